"""What a cancel, a discard and a result_ttl of 0 erase, and what they leave."""

import os
import zlib
from contextlib import suppress

import pytest
import rq

from lanework import JobFailed, ResultExpired
from lanework.queues.claims.values import Ending, RunFailure
from lanework.tasks import registry
from lanework.values.encoding import codec
from tests.support.consumer import advance, sweep
from tests.support.rq_clients import ImportingConsumer, rq_queue
from tests.support.served import served

SECRET = "hunter2"
_READERS = {
    b"hash": lambda redis, key: [*redis.hgetall(key).values()],
    b"list": lambda redis, key: redis.lrange(key, 0, -1),
    b"zset": lambda redis, key: redis.zrange(key, 0, -1),
    b"stream": lambda redis, key: [key],
}


@pytest.fixture
def task(app):
    return app.task(name="t")(lambda secret, more=None: None)


@pytest.fixture
def consumer(app, task):
    return ImportingConsumer(app)


def holders(redis):
    """The keys that hold the secret."""
    found = set()
    for key in redis.scan_iter():
        for value in _READERS.get(redis.type(key), lambda *_: [])(redis, key):
            with suppress(zlib.error):
                value = zlib.decompress(value)
            if SECRET.encode() in value:
                found.add(key)
    return found


def save_progress(app, claim):
    for write in (("record", "charge", codec.encode(SECRET)), ("checkpoint", codec.encode(SECRET))):
        app.store.steps.write(claim, *write)


def fetch(app, job):
    return rq_queue(app).fetch_job(job.id)


def test_a_cancel_erases_the_arguments_of_a_job_and_of_those_that_wait_for_it(app, task, consumer, redis):
    parent = task.enqueue(SECRET)
    child = task.using(after=parent).enqueue(SECRET)
    with app.batch(on_complete=task.prepare(SECRET)) as batch:
        task.using(delay=60).enqueue(SECRET)
    assert len(holders(redis)) == 4
    assert parent.cancel()
    batch.cancel()
    assert holders(redis) == set()
    assert child.info().task == "t"
    with pytest.raises(JobFailed):
        child.result(0)


@pytest.mark.parametrize("how", ["cancel", "discard"])
def test_a_job_that_has_run_loses_its_cursor_and_its_steps_results(app, task, consumer, redis, how):
    job = task.enqueue(SECRET)
    (claim,) = consumer.claim()
    save_progress(app, claim)
    if how == "cancel":
        job.cancel()
        assert len(holders(redis)) == 2, "it has yet to end"
        consumer.finish(claim, result=codec.encode(SECRET))
    else:
        consumer.dead_letter(claim)
        job.discard()
    assert holders(redis) == set()
    assert [(step.name, step.done) for step in job.steps()] == [("charge", True)]
    assert job.attempts()


def test_rqs_jobs_are_erased_however_they_are_canceled(app, task, consumer, redis):
    queue = rq_queue(app)

    def enqueue(**meta):
        return queue.enqueue("t", SECRET, meta={"note": SECRET, **meta})

    first = enqueue(idempotency_key="k", lane="a")
    duplicate, follower = enqueue(idempotency_key="k"), enqueue(lane="a")
    (claim,) = consumer.claim()
    follower.cancel()
    enqueue().cancel()
    app.job(enqueue().id).cancel()
    sweep(app.store)
    assert holders(redis) == {f"rq:job:{first.id}".encode()}
    duplicate.save()  # an old copy
    app.job(first.id).cancel()
    consumer.finish(claim)
    sweep(app.store)
    assert holders(redis) == set()
    assert sweep(app.store) == []


def test_a_canceled_job_of_an_old_rq_app_is_left_alone(app, consumer, redis):
    consumer.beat()
    rq_queue(app, "theirs").enqueue("t", SECRET).cancel()
    assert sweep(app.store) == []
    assert holders(redis)


def test_a_call_that_took_over_the_id_of_a_canceled_job_keeps_its_arguments(app, consumer):
    queue = rq_queue(app)
    queue.enqueue("t", "first", job_id="x")
    consumer.fail(*consumer.claim())
    queue.enqueue("t", "second", job_id="x")
    assert consumer.calls_run() == [("second",)]


def test_the_history_does_not_count_what_was_erased(app, task, consumer, redis):
    task.enqueue(os.urandom(100_000)).cancel()
    rq_queue(app).enqueue("t", 1, meta={"large": os.urandom(100_000)})
    (claim,) = consumer.claim()
    app.job(claim.job_id).cancel()
    consumer.finish(claim)
    task.enqueue(os.urandom(100_000))
    consumer.finish(*consumer.claim(), result=os.urandom(100_000), keep=0)
    assert 3 * 1200 < int(redis.hget("rq:lw:settings", "history_bytes")) < 10_000
    advance(app, 86_401)
    assert (redis.hget("rq:lw:settings", "history_bytes"), redis.keys("rq:job:*")) == (b"0", [])


def test_a_result_ttl_of_0_keeps_only_the_fact_that_the_job_finished(app, task, consumer, redis):
    labels = dict.fromkeys(("lane", "idempotency_key", "subject", "correlation_id", "tenant"), SECRET)
    job = task.using(**labels, delay=1).enqueue(SECRET)
    advance(app, 2)
    (claim,) = consumer.claim()
    save_progress(app, claim)
    consumer.end(claim, Ending.RETRY, failure=RunFailure("Boom", SECRET, SECRET), delay=0)
    consumer.finish(*consumer.claim(), result=codec.encode(SECRET), keep=0)
    assert holders(redis) == set()
    advance(app, 3600)
    assert (job.status(), job.steps(), job.cancel()) == ("finished", [], False)
    assert task.using(**labels).enqueue(SECRET) == job
    with pytest.raises(ResultExpired, match="result_ttl of 0"):
        job.result(0)
    later = task.using(after=job).enqueue(1)
    assert consumer.drain() == [later.id]


@pytest.mark.parametrize("waiter", ["caller", "dependent", "callback"])
def test_whoever_already_waits_gets_the_result_and_then_it_goes(app, task, consumer, redis, waiter):
    if waiter == "callback":
        with app.batch(on_complete=task.prepare(1), keep_results=True):
            job = task.enqueue(SECRET)
    else:
        job = task.enqueue(SECRET)
    if waiter == "dependent":
        task.using(after=job).enqueue(1)
    if waiter == "caller":
        app.store.jobs.await_result(job.id, "#token", 0)
    consumer.finish(*consumer.claim(), result=codec.encode(SECRET), keep=0)
    advance(app, 2)
    assert job.result(0) == SECRET
    app.store.jobs.await_result(job.id, "#token", 0)
    assert len(consumer.drain()) == (waiter != "caller")
    advance(app, 2)
    assert (holders(redis), job.status()) == (set(), "finished")
    assert redis.hmget("rq:lw:settings", "kept_bytes", "kept_result_bytes") == [b"0", b"0"]


def test_a_caller_keeps_its_claim_to_a_result_through_an_outage(app, task, consumer, redis):
    job = task.enqueue(SECRET)
    app.store.maintenance.watch_clock(30).poll()
    app.store.jobs.await_result(job.id, "#token", 0)
    assert redis.ttl(f"rq:lw:readers:{job.id}") > 60
    redis.hincrby("rq:lw:settings", "clock", 60_000)
    app.store.maintenance.run_round("test", "scheduler", 0, reclaim=False, watches_clock=True)
    app.store.jobs.await_result(job.id, "#other", 0)
    app.store.jobs.remove_reader(job.id, "#other")
    consumer.beat()
    consumer.finish(*consumer.claim(), result=codec.encode(SECRET), keep=0)
    assert job.result(0) == SECRET


def test_the_sweep_erases_the_steps_and_attempts_of_a_job_that_rq_deleted(app, task, consumer, redis):
    job = task.enqueue(SECRET)
    (claim,) = consumer.claim()
    save_progress(app, claim)
    consumer.end(claim, Ending.RETRY, failure=RunFailure("Boom", SECRET, SECRET), delay=60)
    assert holders(redis) > {f"rq:lw:{kind}:{job.id}".encode() for kind in ("steps", "attempts")}
    fetch(app, job).delete()
    assert f"job {job.id} was deleted, and its steps or attempts were not" in sweep(app.store)
    assert (holders(redis), redis.exists("rq:lw:tracebacks")) == (set(), 0)


@pytest.mark.parametrize("ending", ["canceled", "canceled before its import", "finished", "left the history"])
def test_rq_cannot_run_an_erased_job_again(app, task, consumer, ending):
    is_imported = ending != "canceled before its import"
    job = task.enqueue(SECRET) if is_imported else app.job(rq_queue(app).enqueue("t", SECRET).id)
    if ending == "finished":
        consumer.finish(*consumer.claim(), keep=0)
    else:
        job.cancel()
    copy = fetch(app, job)
    if ending == "left the history":
        advance(app, 86_401)
    rq_queue(app).enqueue_job(copy)
    assert consumer.claim() == []
    assert (job.status(), job.info().error) == ("failed", "ArgumentsErased")
    job.retry()
    assert (consumer.claim(), job.status()) == ([], "failed")


@pytest.mark.parametrize("has_arguments", [False, True])
def test_the_key_of_an_erased_job_stops_rq_from_repeating_it(app, task, consumer, redis, has_arguments):
    job = task.using(idempotency_key="k").enqueue(SECRET)
    old_copy = fetch(app, job)
    consumer.finish(*consumer.claim(), keep=0)
    rq_queue(app).enqueue_job(old_copy if has_arguments else fetch(app, job))
    assert (consumer.claim(), job.status(), holders(redis)) == ([], "finished", set())


@pytest.mark.slow
def test_a_worker_honours_a_result_ttl_of_0_and_the_tools_show_erased_jobs(project, redis):
    tasks = project.define("""
        @app.task(name="brief", result_ttl=0)
        def brief(secret): return secret

        @app.task(name="usual")
        def usual(secret): return secret
    """)
    app = tasks.app
    registry.publish(app)
    jobs = [tasks.brief.enqueue(SECRET), rq_queue(app).enqueue("usual", SECRET, result_ttl=0)]
    jobs.append(tasks.usual.enqueue(SECRET))
    jobs[-1].cancel()
    project.burst()
    assert (holders(redis), redis.keys("rq:results:*")) == (set(), [])
    copies = [fetch(app, job) for job in jobs]
    assert [(copy.get_status(), copy.func_name, list(copy.args)) for copy in copies] == [
        ("finished", "brief", []),
        ("finished", "usual", []),
        ("canceled", "usual", []),
    ]
    assert rq.registry.FinishedJobRegistry(queue=rq_queue(app)).count == 2
    with served(app) as http:
        for job in jobs:
            assert http.get(f"/jobs/{job.id}").status_code == 200
            assert http.get(f"/rq/0/data/job/{job.id}.json").status_code == 200
    assert project.run("job", jobs[0].id).returncode == project.run("check").returncode == 0
