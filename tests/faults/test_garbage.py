"""Whatever another tool writes into a field, the worker's calls go on and readers give Lanework's errors."""

import contextlib
import os
import traceback
from collections import defaultdict

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lanework import App, LaneworkError, Snooze, current
from lanework.queues.claims.values import LeaseLost
from lanework.queues.connection.keys import Key
from lanework.queues.jobs.records import Status
from lanework.queues.operations import complete
from lanework.scheduler.scheduler import common_tasks
from lanework.tasks import registry
from lanework.web import create_app
from lanework.workers import rq_jobs
from lanework.workers.child.execution import Execution
from lanework.workers.child.run_state import ProcessContext
from lanework.workers.logs import log_outcome
from lanework.workers.shared_state import SharedState
from tests.support.consumer import Consumer, advance, sweep
from tests.support.project import until
from tests.support.rq_clients import rq_queue

GARBAGE = (b"", b"\xff\xc1 \n\x00", b"-1e999", b"9" * 18, b"\x81\xa1a\xa1b", b"no queue\nplain")
THOROUGH = "GARBAGE_EXAMPLES" in os.environ
PAGES = ("/", "/metrics", "/dead-letters", "/lane?name=held", "/search?q=s")
# A newer format is refused by design, and only tests set the clock.
EXEMPT = (b"format", b"clock")


class World:
    """Jobs in every phase, with every feature in use, and a way back to that state."""

    def __init__(self, url):
        self.app = app = App(url, lease=10**6)
        self.redis, self.context = app.store.client.redis_py(), ProcessContext(app, SharedState.create(1))
        limits = [app.limit("both", concurrency=1, rate="1000/h")]

        @app.task(name="rich", limits=limits, lane="{n}", idempotency_key="{n}", subject="s", max_age=10**6)
        def rich(n):
            run = current()
            run.step("step", lambda key: 1, repeatable=False)
            run.checkpoint([run.cursor, run.scheduled_for, run.attempt])
            run.progress(1, 2)
            return n

        @app.task(name="plain")
        def plain(error=None):
            if error:
                raise Snooze(5, leave_lane=True) if error == "snooze" else ValueError

        self.consumer = consumer = Consumer(app)
        self.jobs = {"finished": rich.enqueue("done")}
        self.work(consumer.claim())
        self.jobs["dead"] = rich.enqueue("held")
        (claim,) = self.claim_one()
        self.run(claim)
        consumer.dead_letter(claim)
        self.jobs["backoff"] = plain.using(lane="b").enqueue("fail")
        self.work(consumer.claim())
        self.jobs["running"] = rich.enqueue("running")
        self.running = self.claim_one()
        self.jobs["parked"] = rich.using(tenant="t", correlation_id="c").enqueue("parked")
        consumer.claim()
        with app.batch(id="b", on_complete=plain.prepare()):
            self.jobs["lane"] = plain.using(lane="held").enqueue()
            self.jobs["ready"] = plain.using(lane="r").enqueue("snooze")
        self.jobs["delayed"] = plain.using(delay=50, queue="other").enqueue()
        self.jobs["after"] = plain.using(after=[self.jobs["ready"]]).enqueue()
        app.store.admin.switch_queue("pause", "other")
        app.limits["both"].pause(30)
        self.redis.sadd(Key.canceling.under("rq:"), "gone")
        self.redis.sadd(Key.unfinished_lanes.under("rq:"), "gone")
        rq_client = rq_queue(app)
        self.jobs["imported"] = app.job(rq_client.enqueue("plain", job_timeout=9, meta={"lane": "s"}).id)
        rq_jobs.import_jobs(app, "default")
        self.jobs["unimported"] = app.job(rq_client.enqueue("plain", meta={"lane": "s"}).id)
        app.schedules.add("often", plain.prepare(), "* * * * *")
        self.periodic_tasks = [periodic_task for _, periodic_task in common_tasks(app, "scheduler")]
        for periodic_task in self.periodic_tasks:
            periodic_task()
        self.web = create_app(app, login=lambda environ: True).test_client()
        app.store.maintenance.run_round("leader", "worker", 0, reclaim=False)
        app.store.rescues.lease("scheduler", 0).hold(["default"])
        self.redis.hset(Key.settings.under("rq:"), mapping={"sweep:jobs": 0, "max_waiting:default": 100})
        self._calls = consumer.calls
        self._dump = [(key, self.redis.dump(key)) for key in sorted(self.redis.keys())]

    def claim_one(self):
        self.redis.delete("rq:lw:pace:limit:both")
        (claim,) = self.consumer.claim()
        return [claim]

    def restore(self):
        self.app.store.client.pipeline(
            [("FLUSHALL",), *(("RESTORE", key, 0, dump) for key, dump in self._dump)]
        )
        self.consumer.calls, self._corrupted = self._calls, []

    def places(self):
        """Each field of a hash, each string, and one more member for each list and set."""
        self.restore()
        names = {job.id: f"<{name}>" for name, job in self.jobs.items()}
        names |= {self.consumer.name: "<consumer>", self.consumer.worker: "<worker>"}
        for key, _ in self._dump:
            kind = self.redis.type(key)
            for field in self.redis.hkeys(key) if kind == b"hash" else [None]:
                label = f"{key.decode()} {field or kind}"
                for name, shown in names.items():
                    label = label.replace(name, shown)
                if field not in EXEMPT:
                    yield label, (kind, key, field)

    def corrupt(self, place, value):
        kind, key, field = place
        command = {b"hash": ("HSET", key, field), b"list": ("LPUSH", key), b"set": ("SADD", key)}
        command |= {b"zset": ("ZADD", key, 0), b"string": ("SET", key), b"stream": ("XADD", key, "*", "type")}
        self.app.store.client.call(*command[kind], value)
        self._corrupted += [job for job in self.jobs.values() if job.id.encode() in key]

    def run(self, claim):
        self.context.shared.post(0, claim.token, claim.job_id, float("inf"))
        outcome = Execution(self.context, claim, 0).run()
        log_outcome(claim, outcome)
        return outcome

    def work(self, claimed, threads=0):
        return self.consumer.exchange([self.run(claim) for claim in claimed], threads).claims

    def read(self):
        app = self.app
        readers = [
            lambda: app.store.queues.states(),
            app.store.batches.recent,
            app.schedules.list,
        ]
        readers += [lambda: complete(registry.PublishedSpecs(App(app.store.client.url)).look_up("rich"))]
        readers += [lambda: app.tasks["plain"].using(lane="held").enqueue()]
        readers += [
            lambda: app.tasks["plain"].using(delay=5).enqueue(),
            lambda: app.tasks["rich"].enqueue("done"),
        ]
        for job in self._corrupted:
            readers += [job.status, job.attempts, job.steps, lambda job=job: job.result(0)]
        for reader in (*readers, self.jobs["dead"].retry):
            with contextlib.suppress(LaneworkError, TimeoutError):
                reader()
        for page in (*PAGES, *(f"/jobs/{job.id}" for job in self._corrupted)) if THOROUGH else ():
            assert self.web.get(page).status_code != 500, page[:12]

    def do_a_workers_rounds(self):
        store, claimed = self.app.store, self.running
        with contextlib.suppress(LeaseLost):
            for _ in range(3):
                self.consumer.beat()
                rq_jobs.import_jobs(self.app, "default")
                claimed = self.work(claimed, threads=10)
                advance(self.app, 60)
        for queue in registry.app_queues(self.app):
            self.app.queue_options(queue)
        for periodic_task in self.periodic_tasks:
            periodic_task()
        store.maintenance.wake_workers()
        sweep(store)
        store.audit.summary()
        store.claims.recover(self.consumer.name, [], close=True)
        advance(self.app, 10**7, reclaim=True)


@pytest.fixture
def world(app, caplog):
    caplog.set_level("CRITICAL", "lanework")
    world = World(app.store.client.url)
    yield world
    world.context.shared.close()
    world.app.store.client.close()


@pytest.mark.slow
def test_garbage_in_any_one_place_stops_no_worker_and_no_reader(world):
    failures, places = defaultdict(set), list(world.places())
    assert len(places) > 150
    every = 1 if THOROUGH else len(GARBAGE)  # By default, one value in each place.
    for i, (label, place) in enumerate(places):
        for value in GARBAGE[i % every :: every]:
            world.restore()
            world.corrupt(place, value)
            for part in (world.read, world.do_a_workers_rounds):
                try:
                    part()
                except Exception as error:
                    frames = [
                        f for f in traceback.extract_tb(error.__traceback__) if "/tests/" not in f.filename
                    ]
                    failures[label].add(
                        f"{[frame.name for frame in frames[-2:]]} {type(error).__name__} {str(error)[:70]}"
                    )
    assert not failures, "\n".join(f"{label}: {sorted(errors)}" for label, errors in failures.items())


def test_random_garbage_in_several_places_stops_no_worker_and_no_reader(world):
    places = [place for _, place in sorted(world.places())]
    values = st.binary(max_size=20) | st.floats().map(repr) | st.integers().map(str) | st.text(max_size=8)

    @settings(
        max_examples=int(os.environ.get("GARBAGE_EXAMPLES", 30)),
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(st.tuples(st.integers(0, len(places) - 1), values), min_size=3, max_size=10))
    def survives(corruptions):
        world.restore()
        for position, value in corruptions:
            world.corrupt(places[position], value)
        world.read()
        world.do_a_workers_rounds()

    survives()


def test_an_id_with_no_hash_is_counted_and_a_hash_of_garbage_is_a_dead_letter(project, redis):
    tasks = project.define("@app.task\ndef add(a, b): return a + b")
    bad_data, bad_hash, missing, wrong_type = (tasks.add.enqueue(1, n) for n in range(4))
    redis.hset(f"rq:job:{bad_data.id}", "data", b"\xc1\xff")
    redis.hset(
        f"rq:job:{bad_hash.id}", mapping=dict.fromkeys(redis.hkeys(f"rq:job:{bad_hash.id}"), b"\xff\n")
    )
    redis.delete(f"rq:job:{missing.id}")
    redis.set(f"rq:job:{wrong_type.id}", "text")
    redis.rpush("rq:queue:default", b"\xff\xfe", b"")
    redis.hset(b"rq:job:\xff\xfe", mapping={"phase": "ready", "status": "queued", "task": "tasks.add"})
    good = tasks.add.enqueue(2, 3)
    worker = project.worker("--burst")
    until(lambda: worker.process.poll() == 0 or "thread failed" in worker.output)
    assert "thread failed" not in worker.output
    assert good.result(0) == 5
    assert bad_data.status() is bad_hash.status() is Status.FAILED
    assert int(redis.hget("rq:lw:counts", "dropped\ndefault\n")) >= 3
