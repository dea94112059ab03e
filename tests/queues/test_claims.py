from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from lanework import ConfigError
from lanework.queues.claims.values import Ending, LeaseLost, Outcome, QueueTurn, RunFailure
from lanework.workers.child.dispatch.rotation import Rotation
from tests.support.consumer import Consumer, advance, state, sweep


@pytest.fixture
def task(app):
    return app.task(name="job")(lambda: None)


def test_a_claim_stands_when_the_reclaimer_runs_just_after_it(app, task, consumer):
    job = task.enqueue()
    (claim,) = consumer.claim()
    advance(app, 0, reclaim=True)
    sweep(app.store)
    assert Consumer(app).claim() == []
    assert consumer.finish(claim).refused == set()
    assert job.status() == "finished"


def test_a_renewed_lease_is_not_reclaimed(app, task, consumer):
    job = task.enqueue()
    consumer.claim()
    for _ in range(3):
        advance(app, 20, reclaim=True)
        assert consumer.beat().lost == frozenset()
    assert job.status() == "started"


def test_a_run_that_lost_its_claim_changes_nothing(app, task, consumer):
    job = task.enqueue()
    (stale,) = consumer.claim()
    advance(app, 31, reclaim=True)
    (fresh,) = (other := Consumer(app)).claim()
    with pytest.raises(LeaseLost):
        consumer.dead_letter(stale)
    with pytest.raises(LeaseLost):
        app.store.steps.write(stale, "checkpoint", b"1")
    assert consumer.beat().lost == {consumer.name}
    assert (job.status(), fresh.metadata.failures, fresh.metadata.lease_expiries) == ("started", 0, 1)
    other.finish(fresh)
    assert [attempt.ending for attempt in job.attempts()] == ["lapse", "finished"]


def test_an_earlier_claims_token_is_refused(task, consumer):
    job = task.enqueue()
    (first,) = consumer.claim()
    consumer.end(first, Ending.REQUEUE)
    consumer.claim()
    assert consumer.finish(first).refused == {job.id}
    assert job.status() == "started"


def test_a_worker_killed_after_it_said_it_was_stopping_costs_its_jobs_nothing(app, task, consumer):
    task.enqueue()
    consumer.claim()
    consumer.beat(stopping=True)
    advance(app, 31, reclaim=True)
    assert not state(app).is_dead
    assert Consumer(app).claim()[0].metadata.lease_expiries == 0


def test_a_consumer_with_more_claims_than_one_call_frees_gives_them_all_back(app, task, consumer):
    app.enqueue_many(task.prepare() for _ in range(500))
    while consumer.claim(300):
        pass
    advance(app, 31, reclaim=True)
    assert (state(app).ready, state(app).running, state(app).is_dead) == (500, 0, True)


def test_a_repeated_call_gets_the_same_claims_and_acknowledges_once(app, task, consumer, redis):
    app.enqueue_many(task.prepare() for _ in range(5))
    (first,) = consumer.claim(1)
    done = [Outcome(Ending.FINISH, first.job_id, first.token, 1, None, b"", 0, 1000, 1000, "job")]
    once, twice = consumer.exchange(done, 2), consumer.exchange(done, 2, again=True)
    assert sorted(c[:6] for c in once.claims) == sorted(c[:6] for c in twice.claims)
    assert (state(app).ready, state(app).running) == (2, 2)
    assert redis.hget("rq:lw:counts", "finished\ndefault\njob") == b"1"


def test_a_job_is_stored_and_counted_alike_whether_it_finishes_in_a_group_or_alone(app, consumer, redis):
    stored = []
    for name, task_hint in (("in_group", "in_group"), ("by_itself", None)):
        task = app.task(name=name, lane=name)(lambda: None)
        job, follower = task.enqueue(), task.enqueue()
        (claim,) = consumer.claim()
        outcome = Outcome(
            Ending.FINISH, job.id, claim.token, 7, None, b"\x01", 0, 1000, 1000, task_hint, name
        )
        assert consumer.exchange([outcome]).refused == set()
        assert (job.status(), job.result(), follower.status()) == ("finished", 1, "queued")
        fields = [f"{event}\ndefault\n{name}" for event in ("finished", "runs", "microseconds")]
        assert redis.hmget("rq:lw:counts", fields) == [b"1", b"1", b"7"]
        stored.append(sorted(redis.hkeys(f"rq:job:{job.id}")))
        consumer.drain()
    assert stored[0] == stored[1]


def test_waiting_for_a_wakeup_names_the_queue_that_has_work(app, task):
    assert app.store.claims.wait_for_wakeup(["other", "default"], 0.01) is None
    task.enqueue()
    assert app.store.claims.wait_for_wakeup(["other", "default"], 5) == "default"


def test_a_call_that_arrives_after_a_later_one_claims_nothing(app, task, consumer):
    consumer.claim(), consumer.claim()
    task.enqueue()
    consumer.calls = 1
    assert consumer.exchange(threads=1, again=True).claims == []
    assert state(app).ready == 1


def prefetch(consumer, threads, quick):
    consumer.exchange()
    consumer.calls += 1
    capacity = {"threads": threads, "loop": 0, "prefetch": 10_000, "quick": dict.fromkeys(quick, 1000)}
    turns = [QueueTurn("default", 0, 1)]
    return consumer.app.store.claims.exchange(
        consumer.worker, consumer.name, consumer.calls, [], turns, capacity
    ).claims


def test_only_quick_tasks_are_prefetched_and_only_behind_a_quick_one(app, task, consumer):
    slow = app.task(name="slow")(lambda: None)
    app.enqueue_many([slow.prepare(), *[task.prepare()] * 30])
    assert [claim.task for claim in prefetch(consumer, 1, ["job"])] == ["slow"]
    assert len(prefetch(consumer, 1, ["job"])) == 11
    assert len(prefetch(consumer, 1, [])) == 1


@pytest.mark.parametrize(
    ("limit", "claimed"), [({"concurrency": 5}, 5), ({"rate": "1000000/s"}, 11), ({"rate": "10/s"}, 1)]
)
def test_jobs_are_prefetched_within_a_concurrency_limit_and_a_rates_pace(app, consumer, limit, claimed):
    task = app.task(name="limited", limits=[app.limit("api", **limit)])(lambda: None)
    app.enqueue_many([task.prepare()] * 30)
    assert len(prefetch(consumer, 1, ["limited"])) == claimed


@pytest.mark.parametrize("per_tenant", [False, True])
def test_a_requeued_job_goes_ahead_of_those_that_were_parked_meanwhile(app, consumer, per_tenant):
    task = app.task(name="limited", limits=[app.limit("api", concurrency=2, per_tenant=per_tenant)])(
        lambda: None
    )
    jobs = app.enqueue_many([task.using(tenant="acme").prepare()] * 5)
    consumer.exchange([Outcome(Ending.REQUEUE, each.job_id, each.token) for each in consumer.claim()[::-1]])
    assert (consumer.drain(), sweep(app.store)) == ([job.id for job in jobs], [])


@pytest.mark.parametrize("starts", [3, 200])
def test_a_job_that_begins_late_counts_against_its_rate_from_then(app, consumer, starts):
    task = app.task(name="limited", limits=[app.limit("api", rate=f"{starts}/m")])(lambda: None)
    app.enqueue_many([task.prepare()] * (2 * starts))

    def claim_for(seconds):
        claims = []
        for _ in range(seconds * 20):
            claims += prefetch(consumer, 1, ["limited"])
            advance(app, 0.05)
        return claims

    first = claim_for(2)
    advance(app, 20)
    app.store.steps.write(first[0], "late")
    advance(app, 38)
    assert (len(first), len(claim_for(3))) == (starts, starts - 1)
    advance(app, 21)
    assert len(claim_for(1)) == 1


@pytest.mark.parametrize(("ending", "claimed"), [(Ending.RETRY, 3), (Ending.CRASH, 1)])
def test_a_job_that_failed_is_prefetched_but_not_one_that_crashed(app, task, consumer, ending, claimed):
    app.enqueue_many([task.prepare()] * 3)
    suspects = {"suspects": 3} if ending is Ending.CRASH else {}
    for claim in consumer.claim():
        consumer.end(claim, ending, failure=RunFailure("Boom", "it broke"), delay=1000, **suspects)
    advance(app, 2)
    assert len(prefetch(consumer, 1, ["job"])) == claimed


@pytest.mark.parametrize("threads", [1, 8])
def test_a_queue_that_never_empties_leaves_the_others_their_weights_share(app, task, consumer, threads):
    queues = [app.queue(name, weight=weight) for name, weight in [("big", 10), ("mid", 4), ("small", 1)]]
    for queue in queues:
        app.enqueue_many([task.using(queue=queue.name).prepare()] * 400)
    consumer.exchange()
    rotation, taken = Rotation(queues), Counter()
    for call in range(2, 2 + 240 // threads):
        capacity = {"threads": threads, "loop": 0, "prefetch": 0, "quick": {}}
        reply = app.store.claims.exchange(consumer.worker, consumer.name, call, [], rotation.turns, capacity)
        rotation.advance(reply.turns, reply.stop_reasons)
        taken.update(claim.queue for claim in reply.claims)
    assert taken == pytest.approx({"big": 160, "mid": 64, "small": 16}, abs=1)


def test_a_job_delayed_by_30_days_waits_in_redis_and_runs_once(app, task, consumer):
    job = task.using(delay=timedelta(days=30)).enqueue()
    advance(app, 30 * 86400 - 60)
    assert consumer.claim() == []
    assert not state(app).has_work
    advance(app, 61)
    assert consumer.drain() == [job.id]


@pytest.mark.slow
def test_100_000_delayed_jobs_each_run_once(app, task, consumer):
    at = datetime.now(UTC) + timedelta(hours=1)
    jobs = app.enqueue_many([task.using(at=at).prepare()] * 100_000)
    assert consumer.claim() == []
    advance(app, 3601)
    assert consumer.drain() == [job.id for job in jobs]
    assert state(app).scheduled == 0


@pytest.mark.parametrize("day", ["2028-02-29T23:59:59", "2100-03-01T00:00:01", "2031-01-01T12:30:00"])
def test_times_are_written_as_rq_reads_them(app, task, redis, day):
    from rq.utils import utcparse

    moment = datetime.fromisoformat(day).replace(tzinfo=UTC)
    advance(app, moment.timestamp() - redis.time()[0])
    written = utcparse(redis.hget(f"rq:job:{task.enqueue().id}", "created_at").decode()).replace(tzinfo=UTC)
    assert timedelta(0) <= written - moment < timedelta(seconds=30)


def test_data_in_a_newer_format_is_refused(task, consumer, redis):
    task.enqueue()
    assert redis.hget("rq:lw:settings", "format") == b"2"
    redis.hset("rq:lw:settings", "format", 3)
    for call in (task.enqueue, consumer.claim):
        with pytest.raises(ConfigError, match=r"format 3.*Upgrade Lanework"):
            call()
    assert redis.llen("rq:queue:default") == 1


def test_the_sweep_puts_back_a_job_that_is_in_no_list(app, task, consumer, redis):
    jobs = app.enqueue_many([task.prepare()] * 3)
    redis.lrem("rq:queue:default", 1, jobs[1].id)
    advance(app, 1)
    assert sweep(app.store) == [f"job {jobs[1].id} was in no list"]
    assert sorted(consumer.drain()) == sorted(job.id for job in jobs)


def test_the_sweep_leaves_a_sound_backlog_alone(app, task):
    app.enqueue_many(task.using(lane=f"{n % 900}").prepare() for n in range(2000))
    advance(app, 1)
    assert sweep(app.store) == []


def test_one_task_finished_in_two_queues_is_counted_in_each(app, redis):
    task = app.task(name="t")(lambda: None)
    consumer = Consumer(app, ["a", "b"])
    for queue in "aab":
        task.using(queue=queue).enqueue()
    consumer.finish(*consumer.claim())
    assert redis.hmget("rq:lw:counts", "finished\na\nt", "finished\nb\nt") == [b"2", b"1"]


def test_a_job_deleted_while_it_runs_is_not_made_anew(app, consumer, redis):
    job = app.task(name="t")(lambda: None).enqueue()
    (claim,) = consumer.claim()
    redis.delete(f"rq:job:{job.id}")
    consumer.finish(claim)
    assert redis.hgetall(f"rq:job:{job.id}") == {}


def test_the_history_spares_a_new_job_that_has_a_deleted_ones_id(app, consumer, redis):
    job = app.task(name="t")(lambda: None).enqueue()
    consumer.finish(*consumer.claim(), keep=1000)
    redis.delete(f"rq:job:{job.id}")
    redis.zrem("rq:finished:default", job.id)  # as RQ's Job.delete does
    redis.hset(f"rq:job:{job.id}", mapping={"status": "queued", "origin": "default", "data": "x"})
    advance(app, 5)
    assert redis.exists(f"rq:job:{job.id}")


def test_expired_plain_jobs_leave_nothing(app, consumer, redis):
    task = app.task(name="t")(lambda: None)
    app.enqueue_many(task.prepare() for _ in range(50))
    consumer.finish(*consumer.claim(), keep=1000)
    advance(app, 5)
    assert not redis.keys("rq:job:*") + redis.keys("rq:finished:*") + redis.keys("rq:lw:history")


def test_a_job_with_only_common_metadata_keeps_none_of_the_shortcuts_once_it_has_more(app, task, consumer):
    parent, canceled, failed = jobs = [task.using(idempotency_key=key).enqueue() for key in "abc"]
    claims = consumer.claim()
    dependent = task.using(after=parent).enqueue()
    canceled.cancel()
    for claim in claims:
        app.store.steps.write(claim, "record", "step", b"\xc0")
    consumer.finish(*claims[:2])
    consumer.fail(claims[2], delay=1)
    advance(app, 2)
    assert [job.status() for job in jobs[:2]] == ["finished", "canceled"]
    again = {claim.job_id: claim.metadata for claim in consumer.claim()}
    assert again.keys() == {dependent.id, failed.id}
    assert (again[failed.id].failures, again[failed.id].idempotency_key) == (1, "c")
