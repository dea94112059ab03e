"""How a job's runs are stored."""

import msgpack
import pytest

from lanework.queues.claims.values import Ending, RunFailure
from lanework.workers.failures import describe, traceback_text
from tests.support.consumer import advance
from tests.workers.test_failures import caught, tangle, throw

TRACEBACKS = "rq:lw:tracebacks"


@pytest.fixture
def task(app):
    return app.task(name="ship")(lambda: None)


def run(consumer, *failures, ending=Ending.CRASH):
    """A crash is recorded as it is reported, and leaves the job ready."""
    for failure in failures:
        (claim,) = consumer.claim(1)
        consumer.end(claim, ending, failure=failure, hold=False)


def test_jobs_share_their_frames_and_each_reads_back_its_own_text(task, consumer, redis):
    failures = [describe(tangle(f"hunter{n}")) for n in range(3)]
    jobs = [task.enqueue() for _ in failures]
    run(consumer, *failures, ending=Ending.DEAD)
    for job, failure in zip(jobs, failures, strict=True):
        (attempt,), info = job.attempts(), job.info()
        assert (attempt.error, attempt.message) == failure[:2]
        assert attempt.traceback == traceback_text(failure).strip()
        assert (attempt.worker, attempt.started_at, attempt.ended_at) == (
            consumer.worker,
            info.started_at,
            info.ended_at,
        )
        assert b"in throw" not in b"".join(redis.hvals(f"rq:job:{job.id}"))
    assert redis.hlen(TRACEBACKS) == 2
    assert b"hunter" not in b"".join(redis.hvals(TRACEBACKS))


def test_frames_go_with_the_last_job_that_uses_them(app, task, consumer, redis):
    shared, own = describe(caught(throw, KeyError(1))), describe(tangle("x"))
    first = task.enqueue()
    run(consumer, shared, own, shared)
    consumer.drain()
    second = task.enqueue()
    run(consumer, shared, ending=Ending.DEAD)
    advance(app, 2 * 86_400)
    assert not redis.exists(f"rq:job:{first.id}")
    assert redis.hlen(TRACEBACKS) == 2
    assert "in throw" in second.attempts()[0].traceback
    second.discard()
    advance(app, 2 * 86_400)
    assert not redis.exists(TRACEBACKS)


def test_the_same_failure_again_costs_a_few_bytes_and_all_of_it_is_counted(task, consumer, redis):
    job, failure = task.enqueue(), describe(tangle("x" * 200))

    def stored():
        return sum(map(len, [*redis.lrange(f"rq:lw:attempts:{job.id}", 0, -1), *redis.hvals(TRACEBACKS)]))

    run(consumer, failure)
    once = stored()
    run(consumer, *[failure] * 30)
    assert stored() - once < 30 * 40
    assert stored() < int(redis.hget(f"rq:job:{job.id}", "extra_bytes")) < stored() + 1000
    assert [each.traceback for each in job.attempts()] == [traceback_text(failure).strip()] * 31


def test_the_latest_thousand_stay_whole(task, consumer, redis):
    job, first = task.enqueue(), describe(caught(throw, KeyError("first")))
    run(consumer, *[first] * 1001, RunFailure("Last", "last"))
    attempts = job.attempts()
    assert [each.message for each in attempts] == ["'first'"] * 999 + ["last"]
    assert (attempts[0].worker, attempts[0].traceback) == (consumer.worker, traceback_text(first).strip())


def test_a_job_with_ever_new_frames_shares_only_so_many(task, consumer, redis):
    job = task.enqueue()
    failures = [describe(caught(eval, compile("1 / 0", f"rule{n}", "eval"))) for n in range(30)]
    run(consumer, *failures)
    assert redis.hlen(TRACEBACKS) == 2 * 20
    assert [each.traceback for each in job.attempts()] == [traceback_text(each).strip() for each in failures]


def test_runs_that_did_not_fail_leave_the_error_alone_and_fold_in_a_long_record(task, consumer, redis):
    job, pause = task.enqueue(), RunFailure("", "It had to wait.")
    run(consumer, RunFailure("Boom", "it broke"), *[pause] * 50)
    attempts = job.attempts()
    assert [each.runs for each in attempts] == [1] * 19 + [32]
    assert (attempts[-1].error, attempts[-1].message) == (None, "It had to wait.")
    assert attempts[-1].ended_at > job.info().started_at > attempts[-1].started_at
    assert (job.info().error, job.info().message) == ("Boom", "it broke")
    assert [name for name in redis.hkeys("rq:lw:counts") if name.startswith(b"error")] == [
        b"error\ndefault\nship\nBoom"
    ]
    run(consumer, RunFailure("", "Another reason."), RunFailure("Boom", "again"), RunFailure("Boom", "again"))
    assert [each.runs for each in job.attempts()[-4:]] == [32, 1, 1, 1]


def test_new_entries_follow_those_of_format_1(task, consumer, redis):
    job = task.enqueue()
    old = ["retry", "w", "2026-01-01T00:00:00.000000Z", "2026-01-01T00:00:01.000000Z", "Old", "was", "frames"]
    redis.rpush(f"rq:lw:attempts:{job.id}", msgpack.packb(old))
    run(consumer, RunFailure("New", "is"))
    assert [(each.worker, each.error, each.traceback) for each in job.attempts()] == [
        ("w", "Old", "frames"),
        (consumer.worker, "New", None),
    ]


def test_an_attempt_whose_frames_were_deleted_keeps_its_messages(task, consumer, redis):
    job = task.enqueue()
    run(consumer, describe(caught(throw, KeyError("kept"))))
    redis.delete(TRACEBACKS)
    assert job.attempts()[0].traceback.endswith("no longer in Redis.]\nKeyError: 'kept'")
