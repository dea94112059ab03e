import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from examples.shop import carrier, store
from examples.shop.demo import customers
from examples.shop.demo.audit import audit
from examples.shop.demo.flaky_carrier import FlakyCarrier, Label
from examples.shop.store import Event
from examples.shop.tasks import app as shop
from examples.shop.tasks import ship
from tests.support.consumer import advance
from tests.support.project import is_gone, until

ROOT = Path(__file__).parents[2]
ORDERS = int(os.environ.get("SHOP_ORDERS", 10))


@pytest.fixture
def remote(tmp_path, monkeypatch):
    with FlakyCarrier(failure_rate=0) as remote:
        monkeypatch.setenv("CARRIER_URL", remote.url)
        monkeypatch.setenv("SHOP_DATABASE", str(tmp_path / "shop.sqlite3"))
        yield remote


def test_a_crash_at_any_point_buys_one_label(lanework, remote):
    store.add_events([Event(7, 1, "placed", "1 Old Street")])
    for _ in lanework.crashes():
        remote.labels.clear()
        ship.enqueue(7, 1)
        lanework.drain()
        assert len(remote.labels) == 1


def test_a_purchase_whose_reply_is_lost_is_not_repeated(lanework, remote, monkeypatch):
    def times_out(*args, buy=carrier.buy_label):
        buy(*args)
        raise TimeoutError

    monkeypatch.setattr(carrier, "buy_label", times_out)
    store.add_events([Event(7, 1, "placed", "1 Old Street")])
    job = ship.enqueue(7, 1)
    lanework.drain(raise_errors=False, fast_forward=True)
    assert [label.id for label in remote.labels] == [job.result(0)]


def test_a_job_for_an_address_that_has_changed_is_skipped(lanework, remote):
    store.add_events([Event(7, 1, "placed", "old"), Event(7, 2, "readdressed", "new")])
    ship.enqueue(7, 1), ship.enqueue(7, 2)
    assert [ran.result for ran in lanework.drain()] == [None, "L00001"]
    assert [label.address for label in remote.labels] == ["new"]


@pytest.mark.slow
def test_a_worker_killed_after_each_side_effect_in_turn_leaves_one_label_an_order(project, app, remote):
    (project.folder / "tasks.py").write_text("""if True:
        import os, signal
        from examples.shop import carrier, store
        from examples.shop.tasks import app
        from probes import first_time, record

        def die_after(module, name):
            effect = getattr(module, name)
            def fatal(*args):
                result = effect(*args)
                if first_time(name):
                    record(name)
                    os.kill(os.getppid(), signal.SIGKILL)
                    os.kill(os.getpid(), signal.SIGKILL)
                return result
            setattr(module, name, fatal)

        die_after(carrier, "set_status")
        die_after(store, "add_to_ledger")
        die_after(carrier, "buy_label")
        die_after(store, "save_label")
    """)
    events = customers.make_events(3)
    shop.use_url(project.url)
    try:
        jobs = customers.place(events)
        for _ in range(4):
            assert project.worker("--threads", 1, env={"PYTHONPATH": str(ROOT)}).wait() == -9
            advance(app, shop.lease + 1, reclaim=True)
        project.burst(env={"PYTHONPATH": str(ROOT)})
        dead = [job.info().idempotency_key for job in set(jobs) if job.status() == "failed"]
    finally:
        shop.use_url(None)
    assert project.events() == [("set_status",), ("add_to_ledger",), ("buy_label",), ("save_label",)]
    assert sorted(label.order_id for label in remote.labels) == [1, 2, 3]
    assert not any(each.faults for each in audit(events, store.ledger(), remote.labels, store.labels(), dead))


EVENTS = customers.make_events(1)
LABEL = Label("L1", "key", 1, "1 Old Street")


@pytest.mark.parametrize(
    ("change", "failing"),
    [
        ({}, []),
        ({"ledger": EVENTS[:3]}, [0]),
        ({"ledger": EVENTS[:1] + EVENTS[:4]}, [0]),
        ({"ledger": EVENTS}, [0]),
        ({"ledger": EVENTS[3::-1]}, [1]),
        ({"sold": []}, [2]),
        ({"sold": [LABEL, LABEL._replace(id="L2")]}, [2]),
        ({"sold": [LABEL._replace(address="elsewhere")]}, [2]),
        ({"saved": {}}, [2]),
        ({"dead": []}, [3]),
        ({"dead": ["1:5", "1:4"]}, [3]),
    ],
)
def test_the_audit_finds_each_kind_of_fault(change, failing):
    books = {"ledger": EVENTS[:4], "sold": [LABEL], "saved": {1: "L1"}, "dead": ["1:5"]} | change
    assert [i for i, finding in enumerate(audit(EVENTS, **books)) if finding.faults] == failing


@pytest.fixture
def demo(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "examples.shop.demo", "--orders", str(ORDERS)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_the_demo_passes_its_audit_and_leaves_nothing_running(demo):
    with demo:
        assert any("SIGKILL" in line for line in demo.stdout)
        family = psutil.Process(demo.pid).children(recursive=True)
        output = demo.stdout.read()
    assert demo.returncode == 0, output
    assert output.count("\nok ") == 4
    assert "killed worker: 0" not in output
    until(lambda: all(is_gone(process.pid) for process in family))


def test_a_demo_that_is_killed_leaves_nothing_running(demo):
    with demo:
        assert any("SIGKILL" in line for line in demo.stdout)
        family = psutil.Process(demo.pid).children(recursive=True)
        demo.kill()
    until(lambda: all(is_gone(process.pid) for process in family))
