"""What is inconsistent, `lanework check` reports and the sweep repairs."""

import pytest

from lanework.queues import audit, chores
from tests.support.holder import advance, state
from tests.support.stock import AdoptingHolder


@pytest.fixture
def step(app):
    return app.task(name="step", lane="a")(lambda: None)


@pytest.fixture
def limited(app):
    return app.task(name="limited", limits=[app.limit("one", concurrency=1)])(lambda: None)


def repair(app, problem):
    """Both must name the problem in the same words, and it must be gone afterwards."""
    reported = [job.problem for job in audit.unlisted_jobs(app.link).first if problem in job.problem]
    assert reported
    assert set(reported) <= set(chores.sweep(app.link))
    for _ in range(3):  # A lost lane's jobs wait for a whole sweep that finds no more.
        chores.sweep(app.link)
    assert (audit.unlisted_jobs(app.link).first, chores.sweep(app.link)) == ([], [])


def ids(jobs):
    return [job.id for job in jobs]


def test_a_running_job_with_no_claim_is_recorded_and_runs_again_with_its_slot(app, redis, holder, limited):
    jobs = [limited.enqueue() for _ in range(2)]
    holder.claim()
    redis.hdel(f"rq:lw:claims:{holder.name}", jobs[0].id)
    repair(app, "running with no claim")
    assert (state(app).running, redis.exists("rq:lw:slots")) == (0, 0)
    assert [attempt.error for attempt in jobs[0].attempts()] == ["ClaimLost"]
    assert sorted(holder.drain()) == ids(jobs)


def test_a_running_job_with_no_claim_can_be_canceled(app, redis, holder, step):
    first, second = step.enqueue(), step.enqueue()
    holder.claim()
    redis.hdel(f"rq:lw:claims:{holder.name}", first.id)
    assert first.cancel()
    repair(app, "running with no claim")
    assert (first.status(), holder.drain()) == ("canceled", [second.id])


def test_a_job_whose_process_may_still_run_it_waits_for_that_lease_to_end(app, redis, holder, step):
    job = step.enqueue()
    holder.claim()
    redis.delete(f"rq:lw:claims:{holder.name}")
    assert (chores.sweep(app.link), job.status()) == ([], "started")
    advance(app, app.lease + 1, reclaim=True)
    repair(app, "running with no claim")
    assert job.status() == "queued"


def test_a_claim_on_a_job_that_is_not_running_gives_up_its_slot(app, redis, holder, limited):
    first, second = limited.enqueue(), limited.enqueue()
    holder.claim()
    redis.hset(f"rq:job:{first.id}", mapping={"phase": "finished", "status": "finished"})
    repair(app, "claimed but not running")
    assert (state(app).running, holder.drain()) == (0, [second.id])


@pytest.mark.parametrize("count", [None, 5])
def test_a_count_of_slots_that_has_drifted_is_put_right(app, redis, holder, limited, count):
    limited.enqueue()
    (running,) = holder.claim()
    redis.hset("rq:lw:slots", "limit:one", count) if count else redis.delete("rq:lw:slots")
    repair(app, "slots in use")
    second = limited.enqueue()
    assert holder.claim() == []
    holder.finish(running)
    assert holder.drain() == [second.id]


@pytest.mark.parametrize(
    ("key", "problem"),
    [("waiters:limit:one", "nothing would open"), ("parked:default\nlimited\n", "in no list")],
)
def test_a_parked_job_that_nothing_would_start_runs(app, redis, holder, limited, key, problem):
    _, parked = limited.enqueue(), limited.enqueue()
    (running,) = holder.claim()
    redis.delete(f"rq:lw:{key}")
    holder.finish(running)
    repair(app, problem)
    assert holder.drain() == [parked.id]


def test_a_follower_that_is_ready_goes_back_behind_its_head(app, redis, holder, step):
    jobs = [step.enqueue() for _ in range(3)]
    redis.hset(f"rq:job:{jobs[2].id}", mapping={"phase": "ready", "status": "queued"})
    redis.lpush("rq:queue:default", jobs[2].id)
    repair(app, "before its turn")
    assert (state(app).ready, holder.drain()) == (1, ids(jobs))


def test_a_claim_never_starts_a_job_that_is_not_its_lanes_head(redis, holder, step):
    head, follower = step.enqueue(), step.enqueue()
    redis.hset(f"rq:job:{follower.id}", mapping={"phase": "ready", "status": "queued"})
    redis.lpush("rq:queue:default", follower.id)
    assert holder.claim_ids() == [head.id]


def test_a_head_that_still_waits_in_its_lane_runs(app, redis, holder, step):
    jobs = [step.enqueue() for _ in range(2)]
    redis.hset(f"rq:job:{jobs[0].id}", mapping={"phase": "lane", "status": "deferred"})
    redis.delete("rq:queue:default")
    repair(app, "no job ahead of it")
    assert holder.drain() == ids(jobs)


@pytest.mark.parametrize("head", ["ready", "dead"])
def test_a_lane_that_is_lost_is_rebuilt_in_order(app, redis, holder, step, head):
    jobs = app.enqueue_many(step.prepare() for _ in range(300))
    if head == "dead":
        holder.bury(*holder.claim())
    redis.delete("rq:lw:lanes")
    repair(app, "missing from its lane")
    if head == "dead":
        assert holder.claim() == []
        jobs[0].retry()
    jobs.append(step.enqueue())
    assert AdoptingHolder(app).drain() == ids(jobs)


def test_dependents_whose_list_is_lost_are_released_in_order(app, redis, holder, step):
    parent = step.enqueue()
    jobs = app.enqueue_many(step.using(after=[parent]).prepare() for _ in range(10))
    redis.delete(f"rq:lw:dependents:{parent.id}")
    assert holder.drain() == [parent.id]
    repair(app, "not among the dependents")
    assert holder.drain() == ids(jobs)


def test_jobs_that_lose_their_timers_keep_their_time_and_order(app, redis, holder, step):
    jobs = app.enqueue_many(step.using(delay=60).prepare() for _ in range(10))
    redis.delete("rq:lw:due")
    repair(app, "had no timer")
    assert holder.claim() == []
    advance(app, 61)
    assert holder.drain() == ids(jobs)


@pytest.mark.parametrize("key", ["attempts:{id}", "open:default"])
def test_a_key_of_the_wrong_type_is_moved_aside_and_logged_and_goes_in_a_week(app, redis, holder, step, key):
    jobs = [step.enqueue() for _ in range(2)]
    key = "lw:" + key.format(id=jobs[0].id)
    redis.set(f"rq:{key}", "garbage")
    holder.fail(*holder.claim(), delay=0)
    assert holder.drain() == ids(jobs)
    assert redis.get(f"rq:lw:damaged:{key}") == b"garbage"
    assert chores.sweep(app.link) == [
        f"key rq:{key} held the wrong type, and was moved to rq:lw:damaged:{key}"
    ]
    advance(app, 8 * 86400)
    chores.sweep(app.link)
    assert redis.keys("*damaged*") == []


def test_only_the_last_hundred_damaged_keys_are_kept(app, redis, holder):
    plain = app.task(name="plain")(lambda: None)
    jobs = app.enqueue_many(plain.prepare() for _ in range(110))
    for job in jobs:
        redis.set(f"rq:lw:attempts:{job.id}", "garbage")
    for claim in holder.claim(200):
        holder.fail(claim)
    assert len(redis.keys("rq:lw:damaged:lw:*")) == 100


def test_a_reader_takes_a_key_of_the_wrong_type_as_empty_and_leaves_it(app, redis, step):
    step.enqueue()
    redis.set("rq:wip:default", "garbage")
    assert (state(app).ready, state(app).running, redis.get("rq:wip:default")) == (1, 0, b"garbage")
