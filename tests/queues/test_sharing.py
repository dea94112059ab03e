"""Which jobs a claim takes when it has capacity for only some, or shares them with idle processes."""

import time
from collections import Counter

import pytest

from lanework.queues.claims.values import StopReason
from lanework.tasks.options import Queue
from lanework.workers.child.dispatch.rotation import Rotation, kinds_of_capacity
from tests.support.consumer import Consumer, state
from tests.support.project import until


@pytest.fixture
def blocking(app):
    return app.task(name="blocking")(lambda: None)


@pytest.fixture
def awaiting(app):
    async def function(): ...

    return app.task(name="awaiting")(function)


def claim_all(consumer, **capacity):
    ids = []
    while True:
        reply = consumer.exchange(look_past=True, **capacity)
        ids += [claim.job_id for claim in reply.claims]
        if StopReason.MORE not in reply.stop_reasons:
            return ids


def commands(redis):
    return redis.info("stats")["total_commands_processed"]


def test_async_jobs_pass_any_number_of_def_jobs_which_keep_their_order_and_are_read_once(
    app, redis, blocking, awaiting
):
    consumer, waiting, passing = Consumer(app, use_loop=True), [], []
    for _ in range(3):
        waiting += app.enqueue_many([blocking.prepare()] * 2500)
        passing.append(awaiting.enqueue())
    assert claim_all(consumer, loop=10) == [job.id for job in passing]
    assert consumer.claim_ids(200) == [job.id for job in waiting[:200]]
    late, before = awaiting.enqueue(), commands(redis)
    assert claim_all(consumer, loop=10) == [late.id]
    assert commands(redis) - before < 100
    assert consumer.drain() == [job.id for job in waiting[200:]]


def test_a_backlog_is_not_read_for_async_jobs_while_the_queue_has_none(app, redis, blocking, awaiting):
    consumer = Consumer(app, use_loop=True)
    app.enqueue_many([blocking.prepare()] * 1000)
    consumer.beat()
    before = commands(redis)
    assert claim_all(consumer, loop=10, loop_tasks=["awaiting"]) == []
    assert commands(redis) - before < 100
    job = awaiting.enqueue()
    assert claim_all(consumer, loop=10, loop_tasks=["awaiting"]) == [job.id]


def test_def_jobs_pass_async_ones_only_while_the_loop_is_full(app, blocking, awaiting):
    consumer = Consumer(app, use_loop=True)
    awaiting.enqueue()
    job = blocking.enqueue()
    assert claim_all(consumer, threads=1) == []
    assert claim_all(consumer, threads=1, loop_is_full=True) == [job.id]


def test_passing_keeps_to_lanes_limits_and_serial_queues(app, blocking):
    async def function(): ...

    limited = app.task(name="limited", limits=[app.limit("one", concurrency=1)])(function)
    app.queue("serial", concurrency=1)
    consumer = Consumer(app, use_loop=True)
    for options in ({"lane": "a"}, {"queue": "serial"}):
        blocking.using(**options).enqueue()
        limited.using(**options).enqueue()
    first, second = limited.enqueue(), limited.enqueue()
    (claim,) = consumer.exchange(look_past=True, loop=10).claims
    assert (claim.job_id, claim_all(consumer, loop=10), second.info().phase) == (first.id, [], "parked")
    consumer.finish(claim)
    assert claim_all(consumer, loop=10) == [second.id]


def test_a_consumer_takes_none_of_the_tasks_that_it_avoids(app, consumer, blocking):
    other = app.task(name="other")(lambda: None)
    app.enqueue_many([blocking.prepare()] * 3)
    job = other.enqueue()
    assert claim_all(consumer, threads=8, avoid=["blocking"]) == [job.id]
    assert state(app).ready == 3


def test_a_claim_takes_its_share_of_slow_jobs_and_wakes_another_for_the_rest(app, redis, consumer, blocking):
    app.enqueue_many([blocking.prepare()] * 6)
    redis.delete("rq:lw:bell:default")
    reply = consumer.exchange(threads=8, share=2)
    assert (len(reply.claims), reply.stop_reasons, redis.llen("rq:lw:bell:default")) == (
        2,
        [StopReason.SHARE_TAKEN],
        1,
    )
    assert len(consumer.exchange(threads=8, share=2, quick={"blocking": 50}).claims) == 4


def test_idle_processes_take_turns_at_slow_jobs_and_a_def_backlog_blocks_no_async_job(project, redis):
    tasks = project.define("""
        @app.task
        def slow():
            record("began")
            wait_for("the end")

        @app.task
        async def ping(): ...
    """)
    project.worker(processes=2)
    until(lambda: redis.info("clients")["blocked_clients"] == 2)
    tasks.app.enqueue_many([tasks.slow.prepare()] * 6)
    project.saw("began", times=6)
    assert len({entry.pid for entry in project.history()}) == 2
    tasks.app.enqueue_many([tasks.slow.prepare()] * 30)
    project.saw("began", times=16)
    tasks.ping.enqueue().result(45)


def test_empty_queues_are_left_out_of_claims_until_they_have_work(app, consumer, blocking):
    consumer.exchange()
    rotation = Rotation([Queue(f"q{n}") for n in range(1000)])

    def exchange():
        consumer.calls += 1
        capacity = {
            "threads": 8,
            "loop": 0,
            "prefetch": 0,
            "quick": {},
            "many_queues": True,
            "list_active": True,
        }
        reply = app.store.claims.exchange(
            consumer.worker, consumer.name, consumer.calls, [], rotation.turns, capacity
        )
        rotation.advance(reply.turns, reply.stop_reasons)
        rotation.wake(reply.active_queues)
        return [claim.job_id for claim in reply.claims]

    while rotation.turns:
        assert len(rotation.turns) <= 16
        exchange()
    job = blocking.using(queue="q777").enqueue()
    assert (exchange(), [turn.queue for turn in rotation.turns]) == ([], ["q777"])
    assert (exchange(), rotation.turns) == ([job.id], [])


@pytest.mark.slow
def test_many_busy_queues_all_get_their_turns(project):
    tasks = project.define("""
        @app.task
        def job(n):
            record(n)
            time.sleep(0.003)
    """)
    tasks.app.enqueue_many(tasks.job.using(queue=f"q{n}").prepare(n) for n in range(40) for _ in range(10))
    project.worker("--log-level", "warning")
    until(lambda: len(project.events()) == 400)
    assert len(set(project.events()[:120])) == 40
    assert tasks.job.using(queue="q39").enqueue(39).result(45) is None
    assert tasks.job.using(queue="new").enqueue(40).result(45) is None


@pytest.mark.parametrize("weight", [1, 3])
@pytest.mark.parametrize("loop", [0, 5], ids=["a queue is stuck", "a queue races ahead"])
def test_queues_keep_their_shares_beside_one_that_needs_other_capacity(app, blocking, awaiting, weight, loop):
    queues = [app.queue("a"), app.queue("b", weight=weight), app.queue("c")]
    for name, task in [("a", blocking), ("b", blocking), ("c", awaiting)]:
        app.enqueue_many([task.using(queue=name).prepare()] * 250)
    consumer, rotation, taken = Consumer(app, use_loop=True), Rotation(queues), Counter()
    consumer.exchange()
    for call in range(2, 42):
        capacity = {"threads": 1, "loop": loop, "prefetch": 0, "quick": {}}
        reply = app.store.claims.exchange(consumer.worker, consumer.name, call, [], rotation.turns, capacity)
        rotation.advance(reply.turns, reply.stop_reasons)
        taken.update(claim.queue for claim in reply.claims)
        assert max(turn.turn for turn in rotation.turns) <= 2.001
    assert taken["a"] == pytest.approx(40 / (1 + weight), abs=1)


@pytest.mark.parametrize(("hog", "other"), [("def", "async def"), ("async def", "def")])
def test_many_queues_that_wait_for_one_kind_of_capacity_leave_the_other_kind_in_use(
    project, redis, hog, other
):
    tasks = project.define(f"""
        @app.task
        {hog} hog():
            record("began")
            {"time" if hog == "def" else "await asyncio"}.sleep(600)

        @app.task(queue="last")
        {other} ping(): ...
    """)
    tasks.app.enqueue_many(tasks.hog.using(queue=f"q{n}").prepare() for n in range(40) for _ in range(2))
    project.worker("--threads", 2, "--async-jobs", 2)
    project.saw("began", times=2)
    for queue in ["last", "last", "last", "q39"]:
        tasks.ping.using(queue=queue).enqueue().result(45)

    def calls():
        return redis.info("commandstats")["cmdstat_evalsha"]["calls"]

    before, began = calls(), time.monotonic()
    until(lambda: calls() > before + 8)
    assert (calls() - before) / (time.monotonic() - began) < 150


def test_many_queues_of_an_avoided_task_are_asked_once_and_hide_no_other_job(app, consumer, blocking):
    app.enqueue_many(blocking.using(queue=f"q{n}").prepare() for n in range(40))
    job = app.task(name="other", queue="q40")(lambda: None).enqueue()
    consumer.exchange(avoid=["blocking"])
    rotation, taken = Rotation([Queue(f"q{n}") for n in range(41)]), []
    capacity = {"threads": 8, "loop": 0, "prefetch": 0, "quick": {}, "avoid": ["blocking"], "look_past": True}
    for call in range(2, 5):
        assert rotation.has_unasked()
        reply = app.store.claims.exchange(consumer.worker, consumer.name, call, [], rotation.turns, capacity)
        rotation.record_unused(reply, kinds_of_capacity(threads=7, loop=0), looked_past=True)
        rotation.advance(reply.turns, reply.stop_reasons)
        taken += [claim.job_id for claim in reply.claims]
    assert (taken, rotation.has_unasked()) == ([job.id], False)
