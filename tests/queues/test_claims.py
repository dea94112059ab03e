from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from lanework import ConfigError
from lanework.queues import chores, claims, journal
from lanework.queues.claims import Ending, LeaseLost, Outcome, Turn
from lanework.workers.pacing import Rotation
from tests.support.holder import Holder, advance, state


@pytest.fixture
def task(app):
    return app.task(name="job")(lambda: None)


def test_a_claim_stands_when_the_reclaimer_runs_just_after_it(app, task, holder):
    job = task.enqueue()
    (claim,) = holder.claim()
    advance(app, 0, reclaim=True)
    chores.sweep(app.link)
    assert Holder(app).claim() == []
    assert holder.finish(claim).refused == set()
    assert job.status() == "finished"


def test_a_renewed_lease_is_not_reclaimed(app, task, holder):
    job = task.enqueue()
    holder.claim()
    for _ in range(3):
        advance(app, 20, reclaim=True)
        assert holder.beat().lost == frozenset()
    assert job.status() == "started"


def test_a_run_that_lost_its_claim_changes_nothing(app, task, holder):
    job = task.enqueue()
    (stale,) = holder.claim()
    advance(app, 31, reclaim=True)
    (fresh,) = (other := Holder(app)).claim()
    with pytest.raises(LeaseLost):
        holder.bury(stale)
    with pytest.raises(LeaseLost):
        journal.write(app.link, stale, "checkpoint", b"1")
    assert holder.beat().lost == {holder.name}
    assert (job.status(), fresh.notes.failures, fresh.notes.lapses) == ("started", 0, 1)
    other.finish(fresh)
    assert [attempt.ending for attempt in job.attempts()] == ["lapse", "finished"]


def test_an_earlier_claims_token_is_refused(task, holder):
    job = task.enqueue()
    (first,) = holder.claim()
    holder.end(first, Ending.HANDBACK)
    holder.claim()
    assert holder.finish(first).refused == {job.id}
    assert job.status() == "started"


def test_a_worker_killed_after_it_said_it_was_stopping_costs_its_jobs_nothing(app, task, holder):
    task.enqueue()
    holder.claim()
    holder.beat(stopping=True)
    advance(app, 31, reclaim=True)
    assert not state(app).is_dead
    assert Holder(app).claim()[0].notes.lapses == 0


def test_a_holder_with_more_claims_than_one_call_frees_gives_them_all_back(app, task, holder):
    app.enqueue_many(task.prepare() for _ in range(500))
    while holder.claim(300):
        pass
    advance(app, 31, reclaim=True)
    assert (state(app).ready, state(app).running, state(app).is_dead) == (500, 0, True)


def test_a_repeated_call_gets_the_same_claims_and_settles_once(app, task, holder, redis):
    app.enqueue_many(task.prepare() for _ in range(5))
    (first,) = holder.claim(1)
    done = [Outcome(Ending.FINISH, first.job_id, first.token, 1, None, b"", 0, 1000, 1000, "job")]
    once, twice = holder.exchange(done, 2), holder.exchange(done, 2, again=True)
    assert sorted(c[:6] for c in once.claims) == sorted(c[:6] for c in twice.claims)
    assert (state(app).ready, state(app).running) == (2, 2)
    assert redis.hget("rq:lw:counts", "finished\ndefault\njob") == b"1"


def test_a_call_that_arrives_after_a_later_one_claims_nothing(app, task, holder):
    holder.claim(), holder.claim()
    task.enqueue()
    holder.calls = 1
    assert holder.exchange(threads=1, again=True).claims == []
    assert state(app).ready == 1


def claim_ahead(holder, threads, quick):
    holder.exchange()
    holder.calls += 1
    room = {"threads": threads, "loop": 0, "ahead": 10_000, "quick": dict.fromkeys(quick, 1000)}
    turns = [Turn("default", 0, 1)]
    return claims.exchange(holder.app.link, holder.worker, holder.name, holder.calls, [], turns, room).claims


def test_only_quick_tasks_are_claimed_ahead_and_only_behind_a_quick_one(app, task, holder):
    slow = app.task(name="slow")(lambda: None)
    app.enqueue_many([slow.prepare(), *[task.prepare()] * 30])
    assert [claim.task for claim in claim_ahead(holder, 1, ["job"])] == ["slow"]
    assert len(claim_ahead(holder, 1, ["job"])) == 11
    assert len(claim_ahead(holder, 1, [])) == 1


def test_a_second_attempt_is_not_claimed_ahead(app, task, holder):
    app.enqueue_many([task.prepare()] * 3)
    for claim in holder.claim():
        holder.fail(claim, delay=1)
    advance(app, 2)
    assert len(claim_ahead(holder, 1, ["job"])) == 1


@pytest.mark.parametrize("threads", [1, 8])
def test_a_queue_that_never_empties_leaves_the_others_their_weights_share(app, task, holder, threads):
    queues = [app.queue(name, weight=weight) for name, weight in [("big", 10), ("mid", 4), ("small", 1)]]
    for queue in queues:
        app.enqueue_many([task.using(queue=queue.name).prepare()] * 400)
    holder.exchange()
    rotation, taken = Rotation(queues), Counter()
    for call in range(2, 2 + 240 // threads):
        room = {"threads": threads, "loop": 0, "ahead": 0, "quick": {}}
        reply = claims.exchange(app.link, holder.worker, holder.name, call, [], rotation.turns, room)
        rotation.advance(reply.turns, reply.stops)
        taken.update(claim.queue for claim in reply.claims)
    assert taken == pytest.approx({"big": 160, "mid": 64, "small": 16}, abs=1)


def test_a_job_delayed_by_30_days_waits_in_redis_and_runs_once(app, task, holder):
    job = task.using(delay=timedelta(days=30)).enqueue()
    advance(app, 30 * 86400 - 60)
    assert holder.claim() == []
    assert not state(app).has_work
    advance(app, 61)
    assert holder.drain() == [job.id]


def test_100_000_delayed_jobs_each_run_once(app, task, holder):
    at = datetime.now(UTC) + timedelta(hours=1)
    jobs = app.enqueue_many([task.using(at=at).prepare()] * 100_000)
    assert holder.claim() == []
    advance(app, 3601)
    assert holder.drain() == [job.id for job in jobs]
    assert state(app).scheduled == 0


@pytest.mark.parametrize("day", ["2028-02-29T23:59:59", "2100-03-01T00:00:01", "2031-01-01T12:30:00"])
def test_times_are_written_as_rq_reads_them(app, task, redis, day):
    from rq.utils import utcparse

    moment = datetime.fromisoformat(day).replace(tzinfo=UTC)
    advance(app, moment.timestamp() - redis.time()[0])
    written = utcparse(redis.hget(f"rq:job:{task.enqueue().id}", "created_at").decode())
    assert timedelta(0) <= written - moment < timedelta(seconds=30)


def test_data_in_a_newer_format_is_refused(task, holder, redis):
    task.enqueue()
    assert redis.hget("rq:lw:settings", "format") == b"2"
    redis.hset("rq:lw:settings", "format", 3)
    for call in (task.enqueue, holder.claim):
        with pytest.raises(ConfigError, match=r"format 3.*Upgrade Lanework"):
            call()
    assert redis.llen("rq:queue:default") == 1


def test_the_sweep_puts_back_a_job_that_is_in_no_list(app, task, holder, redis):
    jobs = app.enqueue_many([task.prepare()] * 3)
    redis.lrem("rq:queue:default", 1, jobs[1].id)
    advance(app, 1)
    assert chores.sweep(app.link) == [f"job {jobs[1].id} was in no list"]
    assert sorted(holder.drain()) == sorted(job.id for job in jobs)


def test_the_sweep_leaves_a_sound_backlog_alone(app, task):
    app.enqueue_many(task.using(lane=f"{n % 900}").prepare() for n in range(2000))
    advance(app, 1)
    assert chores.sweep(app.link) == []


def test_one_task_finished_in_two_queues_is_counted_in_each(app, redis):
    task = app.task(name="t")(lambda: None)
    holder = Holder(app, ["a", "b"])
    for queue in "aab":
        task.using(queue=queue).enqueue()
    holder.finish(*holder.claim())
    assert redis.hmget("rq:lw:counts", "finished\na\nt", "finished\nb\nt") == [b"2", b"1"]


def test_a_job_deleted_while_it_runs_is_not_made_anew(app, holder, redis):
    job = app.task(name="t")(lambda: None).enqueue()
    (claim,) = holder.claim()
    redis.delete(f"rq:job:{job.id}")
    holder.finish(claim)
    assert redis.hgetall(f"rq:job:{job.id}") == {}


def test_the_history_spares_a_new_job_that_has_a_deleted_ones_id(app, holder, redis):
    job = app.task(name="t")(lambda: None).enqueue()
    holder.finish(*holder.claim(), keep=1000)
    redis.delete(f"rq:job:{job.id}")
    redis.zrem("rq:finished:default", job.id)  # as RQ's Job.delete does
    redis.hset(f"rq:job:{job.id}", mapping={"status": "queued", "origin": "default", "data": "x"})
    advance(app, 5)
    assert redis.exists(f"rq:job:{job.id}")


def test_expired_plain_jobs_leave_nothing(app, holder, redis):
    task = app.task(name="t")(lambda: None)
    app.enqueue_many(task.prepare() for _ in range(50))
    holder.finish(*holder.claim(), keep=1000)
    advance(app, 5)
    assert not redis.keys("rq:job:*") + redis.keys("rq:finished:*") + redis.keys("rq:lw:history")
