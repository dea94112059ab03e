"""What an earlier release stored opens whole. Mend the code or add a migration, never a released dump."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from lanework import IdempotencyConflict, ResultExpired
from lanework.queues.connection.keys import FORMAT_VERSION, Key
from lanework.queues.scripting import scripts
from lanework.values.encoding import codec, extension_types
from lanework.values.typed.equality import same
from tests.stored import dump, tasks
from tests.stored.make import ROOT, send_as_outbox
from tests.support.project import reaches, until
from tests.support.rq_clients import rq_queue

RUN_WITH_THEIR_LABEL = [
    *("backoff", "adopted", "dead", "delayed", "paused", "dependent", "dead member", "late member"),
    *("stock delayed", "ready", "rerouted", "key waiting", "stock", "direct"),
    *(f"{kind} {n}" for kind, count in (("long", 20), ("held", 2), ("limited", 3)) for n in range(count)),
]


def load(version):
    return json.loads(dump.path_of(version).read_text())


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, app, redis):
    """A dump in Redis, at the moment when it was made."""
    stored = load(request.param) | {"every_type": tasks.TYPES_BY_FORMAT[request.param]}
    dump.write(redis, stored["keys"])
    dump.set_clock(redis, stored["made_at"])
    tasks.app.use_url(app.store.client.url)
    yield stored
    tasks.app.use_url(None)


@pytest.fixture
def jobs(stored):
    return {label: tasks.app.job(job_id) for label, job_id in stored["jobs"].items()}


def test_history_can_be_read(app, stored, jobs):
    assert jobs["finished"].result(0) == "FINISHED"
    assert jobs["finished"].info().subject == "order 1"
    assert same(jobs["finished value"].result(0), stored["every_type"])
    assert rq_queue(app).fetch_job(jobs["finished stock"].id).return_value() == "FINISHED STOCK"
    assert jobs["canceled"].status() == "canceled"
    assert "kept" not in jobs or jobs["kept"].result(0) == "kept for its reader"
    (attempt,) = jobs["dead"].attempts()
    assert (attempt.error, attempt.message) == ("Permanent", "the address is wrong")
    assert app.batch(id="complete").info().state == "complete"
    batch = app.batch(id="under-way").info()
    assert (batch.total, batch.finished, batch.dead) == (3, 1, 1)
    assert {"digest", "nightly"} <= {schedule.name for schedule in app.schedules.list()}


def test_keys_and_receipts_still_stop_a_second_job(redis, jobs):
    before = set(redis.keys(Key.job.under("rq:", "*")))
    for label in ("key kept", "key alone", "key waiting"):
        again = tasks.keyed.enqueue(label)
        assert (again.id, again.duplicate) == (jobs[label].id, True)
        with pytest.raises(IdempotencyConflict):
            tasks.keyed.enqueue(label, copies=2)
    assert jobs["key alone"].status() == "finished"
    with pytest.raises(ResultExpired):
        jobs["key alone"].result(0)
    assert send_as_outbox(tasks.note.prepare("receipt"), "sent-once") == jobs["receipt"]
    assert set(redis.keys(Key.job.under("rq:", "*"))) == before


def test_workers_finish_everything_in_order_and_repeat_no_step(app, redis, project, stored, jobs):
    dump.set_clock(redis, stored["made_at"] + 2 * 3_600_000)
    project.env |= {"LANEWORK_APP": "tests.stored.tasks", "PYTHONPATH": str(ROOT)}
    project.allow("later")
    project.allow(stored["step_keys"]["label"])  # the remote service has it under the key of that time
    project.worker()
    until(lambda: ("ran", "ready") in project.events())  # or the scheduler would start a rescue worker
    project.start("scheduler")

    reaches(jobs["charge"], "failed")
    assert jobs["charge"].attempts()[-1].error == "OutcomeUnknown"
    waiting = [jobs[label].status() for label in ("held 0", "paused", "dependent", "report")]
    assert waiting == ["deferred"] * 4
    jobs["charge"].mark_step_done("charge", "seen at the bank")
    for label in ("charge", "dead", "dead member"):
        jobs[label].retry()
    app.store.admin.switch_task("resume", "paused")

    for label in RUN_WITH_THEIR_LABEL:
        assert jobs[label].result(45) == label.upper()
    assert jobs["ship"].result(45) == ["reserve done", "label found", "notify done"]
    assert jobs["charge"].result(45) == "seen at the bank"
    assert jobs["import"].result(45) is None
    assert jobs["report"].result(45) == 3
    assert same(jobs["value"].result(45), stored["every_type"])
    assert jobs["compressed"].result(45) == tasks.COMPRESSIBLE
    if "unjoined" in jobs:  # from format 2 on
        assert (jobs["unjoined"].result(45), jobs["reader"].result(45)) == (2, "reader")
        for label in (
            "urgent",
            "last edit",
            *(f"{kind} {n}" for kind in ("item", "tenant") for n in range(3)),
        ):
            assert jobs[label].result(45) == label.upper()
        app.signal("later", "later value")
        app.store.admin.switch_task("resume", "undo")
        assert (jobs["workflow"].result(45), jobs["output"].result(45)) == (
            ("later value", "early value"),
            ["slept"],
        )
        assert app.job(jobs["doomed"].info().handled_by).result(45) == (
            {"label": "doomed"},
            {"first": "done"},
        )
        assert list(app.batch(id="listed").results()) == ["listed"]
        jobs["doomed"].discard()
        assert jobs["stock in lane"].info().ended_at <= jobs["unjoined"].info().started_at
    reaches(jobs["typed"], "finished")
    reaches(jobs["canceling"], "canceled")
    for event in (("ran", "digest"), ("ran", "rq-scheduler"), ("tick", "2200-01-01T01:00:00+00:00")):
        project.saw(*event)

    events = project.events()
    ran = [event[1] for event in events if event[0] == "ran"]
    assert sorted(ran) == sorted([*RUN_WITH_THEIR_LABEL, "report", "digest", "rq-scheduler"])
    for order in (
        ["backoff", *(f"long {n}" for n in range(20)), "adopted"],
        ["dead", "held 0", "held 1"],
        ["limited 1", "limited 2"],
        ["backoff", "dependent"],
        ["dead", "dependent"],
        ["dead member", "report"],
    ):
        assert [label for label in ran if label in order] == order
    assert [event[1] for event in events if event[0] == "effect"] == ["notify"]
    assert [event[1] for event in events if event[0] == "page"] == [3, 4]
    assert ("attempt", "backoff", 2) in events

    of_waiting_work = "lanes overflow held blocked slots parked dependents due canceling wip deferred failed"
    patterns = [Key[name].under("rq:", "*") for name in of_waiting_work.split()]
    until(lambda: not any(map(redis.keys, patterns)), what="nothing to be left waiting")
    assert not redis.hexists(Key.counts.under("rq:"), "repaired\n\n")


def test_the_current_dump_has_every_phase():
    source = (Path(scripts.__file__).parents[1] / "jobs/_record.lua").read_text()
    table = re.search(r"local STATUS = \{(.*?)\}", source, re.DOTALL)[1]
    phases = set(re.findall(r"(\w+) =", table))
    keys = load(FORMAT_VERSION)["keys"]
    hashes = [entry["value"] for name, entry in keys.items() if name.startswith(Key.job.under("rq:"))]
    assert {fields.get("phase") for fields in hashes} == phases | {None}
    assert keys[Key.settings.under("rq:")]["value"]["format"] == str(FORMAT_VERSION)


def test_the_current_dump_has_every_key_that_lasts():
    fleeting = {
        Key.pace,
        Key.open_groups,
        Key.unfinished_lanes,
        Key.releasing,
        Key.notifications,
        Key.lock_wakeup,
    }
    fleeting |= {Key.passed, Key.damaged, Key.stalled, Key.result_wakeup, Key.breaker, Key.open_breakers}
    fleeting |= {Key.passed_over, Key.opened, Key.rechecking, Key.undelivered, Key.abandoned}
    of_other_scenes = {
        Key.confirm,
        Key.room,
        Key.rate_limit,
        Key.rescues,
        Key.served,
        Key.unused,
        Key.idempotency_expiry,
    }
    of_shards = {Key.messages, Key.addressees, Key.received, Key.remote_readers}
    of_shards |= {Key.layout, Key.pointers, Key.fences, Key.permits}
    names = [name.removeprefix("rq:") for name in load(FORMAT_VERSION)["keys"]]
    found = {
        key for key in Key for name in names if name == key or (key[-1] in ":-" and name.startswith(key))
    }
    assert set(Key) - found <= fleeting | of_other_scenes | of_shards
    assert [name for name in names if not name.startswith(tuple(found))] == []


def test_the_stored_value_has_every_extension_type(monkeypatch):
    written, write = set(), extension_types.write
    monkeypatch.setattr(extension_types, "write", lambda value: written.add(type(value)) or write(value))
    codec.encode(tasks.EVERY_TYPE)
    assert written == {*extension_types.SCALARS, *extension_types.COLLECTIONS.values()}


def test_a_dump_is_not_overwritten_unasked():
    before = dump.path_of(FORMAT_VERSION).read_bytes()
    made = subprocess.run(
        [sys.executable, "-m", "tests.stored.make"], cwd=ROOT, capture_output=True, text=True
    )
    assert (made.returncode, dump.path_of(FORMAT_VERSION).read_bytes()) == (1, before)
    assert "--overwrite" in made.stderr
