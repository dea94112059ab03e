"""Sleeps and signals."""

import asyncio
import contextlib
import time
from datetime import timedelta

import pytest

from lanework import ConfigError, InvalidValue, Permanent, SignalTimeout, TooLarge, current
from lanework.queues.claims.values import Ending, RunFailure
from lanework.queues.connection.keys import Key
from tests.support.clock import Maintainer, step
from tests.support.consumer import advance, state, sweep
from tests.support.project import reaches, until

DAY = 86400


def task_of(app, body, name="flow", **options):
    return app.task(name=name, **options)(lambda: body(current()))


def suspend(app, consumer, claim, kind, name, milliseconds=""):
    app.store.steps.write(claim, kind, name, milliseconds)
    consumer.end(claim, Ending.WAIT, failure=RunFailure("", "It waits."), waits=[name])


def test_a_sleep_keeps_the_lane_frees_the_limit_and_costs_no_attempt_or_age(flows, lanework):
    attempts, limits = [], [flows.limit("one", concurrency=1)]

    @flows.task(limits=limits, max_age=60, max_attempts=1, at_most_once=True)
    def flow(seconds):
        attempts.append(current().attempt)
        current().sleep("first", seconds)
        current().sleep("second", timedelta(seconds=seconds))

    job, behind = (
        flow.using(lane="a", expires=30).enqueue(DAY),
        flow.using(lane="a", delay=2 * DAY).enqueue(0),
    )
    follower, other = flows.task(name="next")(lambda: None).using(lane="a").enqueue(), flow.enqueue(0)
    assert [(ran.job, ran.status) for ran in lanework.drain()] == [(job, "scheduled"), (other, "finished")]
    info = job.info()
    assert (info.phase, info.waits, round((info.due_at - lanework.now()).total_seconds(), -1)) == (
        "waiting",
        ("first",),
        DAY,
    )
    lanework.advance(DAY - 10)
    assert lanework.drain() == []
    assert [ran.job for ran in lanework.drain(fast_forward=True)] == [job, job, follower, behind]
    assert ([each.ending for each in job.attempts()], set(attempts)) == (["wait", "wait", "finished"], {1})
    assert job.attempts()[0].message == "It sleeps at 'first'."


@pytest.mark.parametrize("when", ["before the job", "before the wait", "during the wait"])
def test_a_signal_gives_its_first_value_whenever_it_comes(flows, lanework, when):
    def send(moment):
        if moment == when:
            assert (flows.signal("paid", {"n": 1}), lanework.signal("paid", {"n": 2})) == (True, False)

    send("before the job")
    task = task_of(flows, lambda run: run.wait_for("paid"))
    jobs = [task.enqueue(), task.enqueue()]
    send("before the wait")
    lanework.drain(fast_forward=True)
    send("during the wait")
    lanework.drain()
    assert [job.result(0) for job in jobs] == [{"n": 1}] * 2


def test_a_value_that_was_delivered_outlasts_its_signal(flows, lanework):
    job = task_of(flows, lambda run: (run.wait_for("s"), run.sleep("later", 60))[0]).enqueue()
    lanework.drain()
    assert (job.info().due_at, flows.signal("s", 1, keep=0)) == (None, True)
    lanework.advance(1)
    assert flows.signal("s", 2, keep=1)
    lanework.drain(fast_forward=True)
    assert (job.result(0), flows.store.client.call("KEYS", "*signal*")) == (1, [])


def test_a_timeout_is_recorded_and_is_final_if_the_task_lets_it_pass(flows, lanework):
    def tolerant(run):
        with contextlib.suppress(SignalTimeout):
            return run.wait_for("s", timeout=DAY)
        run.sleep("grace", DAY)
        return "timed out"

    caught = task_of(flows, tolerant).enqueue()
    uncaught = task_of(flows, lambda run: run.wait_for("s", timeout=DAY), "strict").enqueue()
    lanework.drain()
    lanework.advance(DAY + 1)
    flows.signal("s", "late")
    lanework.drain(fast_forward=True, raise_errors=False)
    assert (caught.result(0), uncaught.info().error, uncaught.info().failures) == (
        "timed out",
        "SignalTimeout",
        1,
    )
    assert [each.description for each in uncaught.steps()] == ["timed out"]
    uncaught.redo_step("s")
    uncaught.retry()
    lanework.drain()
    assert uncaught.result(0) == "late"


def test_an_operator_can_end_a_wait_and_a_cancel_leaves_nothing_of_it(flows, lanework):
    task = task_of(flows, lambda run: run.wait_for("s", timeout=DAY), lane="a")
    canceled, marked = task.enqueue(), task.enqueue()
    lanework.drain()
    assert canceled.cancel()
    lanework.drain()
    marked.mark_step_done("s", "by hand")
    lanework.drain()
    assert (marked.result(0), flows.store.client.call("KEYS", "*signal*"), state(flows).scheduled) == (
        "by hand",
        [],
        0,
    )


def test_a_task_that_catches_everything_still_waits_and_takes_no_step_meanwhile(flows, lanework):
    done = []

    @flows.task
    def flow():
        try:
            return current().wait_for("s")
        except BaseException:
            return "wrong"
        finally:
            with contextlib.suppress(BaseException):
                current().step("clean up", done.append, repeatable=False)

    job = flow.enqueue()
    assert ([ran.status for ran in lanework.drain()], done) == (["scheduled"], [])
    flows.signal("s", "right")
    lanework.drain()
    assert (job.result(0), len(done)) == ("right", 1)


def test_a_wait_where_it_cannot_work_makes_a_dead_letter_that_says_why(flows, lanework):
    def locked(run):
        with flows.lock("l"):
            run.sleep("s", 1)

    for words, body in {
        "inside a lock": locked,
        "inside a step": lambda run: run.step("a", lambda key: run.wait_for("s"), repeatable=True),
        "used twice": lambda run: (run.step("a", str, repeatable=True), run.sleep("a", 0)),
        r"task\.prepare": lambda run: run.call("a", "other"),
    }.items():
        job = task_of(flows, body, words.replace(" ", "-")).enqueue()
        with pytest.raises(Permanent, match=words):
            lanework.drain()
        assert (job.status(), job.info().waits) == ("failed", ())
    flows.chunked(name="chunked", wait=0)(lambda items: current().sleep("s", 1)).enqueue(1)
    with pytest.raises(Permanent, match="cannot use a sleep"):
        lanework.drain()


@pytest.mark.parametrize(
    "new", [lambda run: run.wait_for("x"), lambda run: run.step("x", str, repeatable=True)]
)
def test_a_name_that_new_code_uses_for_something_else_is_not_misread(flows, lanework, new):
    bodies = [lambda run: run.sleep("x", DAY)]
    job = task_of(flows, lambda run: bodies[-1](run)).enqueue()
    lanework.drain()
    bodies.append(new)
    flows.store.client.call("HSET", Key.job.under("rq:", job.id), "waits", "")
    assert len(sweep(flows.store)) == 1  # That wakes it early.
    with pytest.raises(Permanent, match="code has changed"):
        lanework.drain()


def test_a_bad_signal_is_refused(flows):
    for error, words, arguments in [
        (TooLarge, "256 KiB", {"name": "s", "value": "x" * 300_000}),
        (InvalidValue, "of type object", {"name": "s", "value": object()}),
        (InvalidValue, "must be a str", {"name": 7}),
        (ConfigError, "keep must be", {"name": "s", "keep": -1}),
    ]:
        with pytest.raises(error, match=words):
            flows.signal(**arguments)
    assert asyncio.run(flows.asignal("s"))


def test_a_signal_that_comes_before_the_run_has_ended_is_not_missed(app, consumer):
    job = task_of(app, print).enqueue()
    (claim,) = consumer.claim()
    app.store.steps.write(claim, "signal", "s", "")
    app.signal("s", 1, keep=0)
    advance(app, 1)
    consumer.end(claim, Ending.WAIT, failure=RunFailure("", "It waits."), waits=["s"])
    (claim,) = consumer.claim()
    assert (claim.job_id, app.store.steps.write(claim, "signal", "s", "").result) == (job.id, b"\x01")


def test_a_signal_reaches_more_jobs_than_one_call_wakes_though_it_has_expired(app, consumer):
    jobs = app.enqueue_many([task_of(app, print).prepare()] * 400)
    while claims := consumer.claim():
        for claim in claims:
            suspend(app, consumer, claim, "signal", "s")
    assert (app.signal("s", keep=0), app.signal("s"), state(app).ready < 400) == (True, False, True)
    advance(app, 1)
    assert (sorted(consumer.drain()), sweep(app.store)) == ([job.id for job in jobs], [])


def test_jobs_behind_a_waiting_one_are_not_late_and_hide_none_that_is(app, consumer):
    task = task_of(app, print)
    app.enqueue_many([task.using(lane="waits").prepare()] * 120)
    suspend(app, consumer, *consumer.claim(), "signal", "s")
    advance(app, 3 * DAY)
    assert (state(app).oldest_age, app.store.alerts.blocked_lanes("default", 900)) == (0, [])

    app.enqueue_many([task.using(lane="stuck").prepare()] * 2)
    consumer.fail(*consumer.claim(), delay=DAY)
    advance(app, 1000)
    assert state(app).has_stale_ages
    app.store.queues.correct_ages("default")
    app.signal("s")
    assert 1000 <= state(app).oldest_age < 1100
    assert [lane.name for lane in app.store.alerts.blocked_lanes("default", 900)] == ["stuck"]


def test_a_sleep_ends_on_time_after_the_clock_has_stepped_back(app, consumer):
    advance(app, 2 * DAY)
    maintainer = Maintainer(app)
    maintainer()
    task_of(app, print).enqueue()
    suspend(app, consumer, *consumer.claim(), "sleep", "s", 60_000)
    step(app, -DAY)
    maintainer()
    advance(app, 61)
    (claim,) = consumer.claim()
    assert app.store.steps.write(claim, "sleep", "s", 60_000).result == b"\xc0"


@pytest.mark.parametrize("key", ["lw:due", "scheduled:default", "lw:signal-waiters:s", "lw:lanes"])
def test_the_sweep_restores_what_a_waiting_job_needs(app, redis, consumer, key):
    task = task_of(app, print)
    jobs = [task.using(lane=lane).enqueue() for lane in "ab"]
    sleeper, waiter = consumer.claim()
    suspend(app, consumer, sleeper, "sleep", "s", 60_000)
    suspend(app, consumer, waiter, "signal", "s")
    assert (redis.delete(f"rq:{key}"), bool(sweep(app.store)), sweep(app.store)) == (1, True, [])
    assert (consumer.claim(), state(app).scheduled) == ([], 2)
    advance(app, 61)
    app.signal("s")
    assert consumer.drain() == [job.id for job in jobs]


@pytest.mark.parametrize("options", ["", "isolated=True"])
def test_waits_hold_no_thread_and_survive_a_killed_worker(project, options):
    tasks = project.define(f"""
        @app.task({options})
        def blocking(n):
            current().sleep("nap", 0.05)
            return n, current().wait_for("go")

        @app.task({options})
        async def awaiting(n):
            await current().asleep("nap", 0.05)
            return n, await current().await_for("go")
    """)
    jobs = [
        task.enqueue(n) for n, task in enumerate([tasks.blocking, tasks.awaiting] * (1 if options else 10))
    ]
    worker = project.worker("--threads", 2, "--async-jobs", 2).says("waiting")
    until(
        lambda: {(info.phase, info.waits) for info in map(type(jobs[0]).info, jobs)} == {("waiting", ("go",))}
    )
    worker.kill()
    assert project.run("signal", "go", '"now"').returncode == 0
    project.worker()
    assert [job.result(45) for job in jobs] == [(n, "now") for n in range(len(jobs))]
    assert {each.ending for job in jobs for each in job.attempts()} == {"wait", "finished"}


@pytest.mark.slow
@pytest.mark.timeout(500)
def test_sleeping_workflows_are_small_and_cost_an_idle_redis_no_commands(project, redis):
    tasks = project.define("""
        @app.task(lane="order:{order_id}")
        def fulfil(order_id: int):
            current().step("charge", lambda key: f"ch_{order_id}", repeatable=True)
            current().sleep("cool-off", 86400)
    """)
    project.start("scheduler")
    project.worker("--log-level", "warning", processes=2)

    def commands_a_second():
        began, before = time.monotonic(), redis.info("stats")["total_commands_processed"]
        until(lambda: time.monotonic() > began + 6)
        return (redis.info("stats")["total_commands_processed"] - before) / 6

    reaches(tasks.fulfil.enqueue(-1), "scheduled")
    commands_a_second()
    with_one, memory = commands_a_second(), redis.info("memory")["used_memory"]
    tasks.app.enqueue_many(tasks.fulfil.prepare(n) for n in range(100_000))
    until(lambda: state(tasks.app).scheduled == 100_001, 400)
    assert (redis.info("memory")["used_memory"] - memory) / 100_000 < 2000
    assert min(commands_a_second(), commands_a_second()) < 1.5 * with_one
