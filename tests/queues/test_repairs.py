"""What is inconsistent, `lanework check` reports and the sweep repairs."""

from datetime import timedelta

import pytest
from redis import ResponseError

from lanework.queues.scripting import scripts
from tests.support.consumer import advance, state, sweep
from tests.support.rq_clients import ImportingConsumer, rq_queue


@pytest.fixture
def step(app):
    return app.task(name="step", lane="a")(lambda: None)


@pytest.fixture
def limited(app):
    return app.task(name="limited", limits=[app.limit("one", concurrency=1)])(lambda: None)


def repair(app, problem):
    """Both must name the problem in the same words, and it must be gone afterwards."""
    reported = [job.problem for job in app.store.audit.unlisted_jobs().first if problem in job.problem]
    assert reported
    assert set(reported) <= set(sweep(app.store))
    for _ in range(3):  # A lost lane's jobs wait for a whole sweep that finds no more.
        sweep(app.store)
    assert (app.store.audit.unlisted_jobs().first, sweep(app.store)) == ([], [])


def ids(jobs):
    return [job.id for job in jobs]


def test_a_running_job_with_no_claim_is_recorded_and_runs_again_with_its_slot(app, redis, consumer, limited):
    jobs = [limited.enqueue() for _ in range(2)]
    consumer.claim()
    redis.hdel(f"rq:lw:claims:{consumer.name}", jobs[0].id)
    repair(app, "running with no claim")
    assert (state(app).running, redis.exists("rq:lw:slots")) == (0, 0)
    assert [attempt.error for attempt in jobs[0].attempts()] == ["ClaimLost"]
    assert sorted(consumer.drain()) == ids(jobs)


def test_a_running_job_with_no_claim_can_be_canceled(app, redis, consumer, step):
    first, second = step.enqueue(), step.enqueue()
    consumer.claim()
    redis.hdel(f"rq:lw:claims:{consumer.name}", first.id)
    assert first.cancel()
    repair(app, "running with no claim")
    assert (first.status(), consumer.drain()) == ("canceled", [second.id])


def test_a_job_whose_process_may_still_run_it_waits_for_that_lease_to_end(app, redis, consumer, step):
    job = step.enqueue()
    consumer.claim()
    redis.delete(f"rq:lw:claims:{consumer.name}")
    assert (sweep(app.store), job.status()) == ([], "started")
    advance(app, app.lease + 1, reclaim=True)
    repair(app, "running with no claim")
    assert job.status() == "queued"


def test_a_claim_on_a_job_that_is_not_running_gives_up_its_slot(app, redis, consumer, limited):
    first, second = limited.enqueue(), limited.enqueue()
    consumer.claim()
    redis.hset(f"rq:job:{first.id}", mapping={"phase": "finished", "status": "finished"})
    repair(app, "claimed but not running")
    assert (state(app).running, consumer.drain()) == (0, [second.id])


@pytest.mark.parametrize("count", [None, 5])
def test_a_count_of_slots_that_has_drifted_is_put_right(app, redis, consumer, limited, count):
    limited.enqueue()
    (running,) = consumer.claim()
    redis.hset("rq:lw:slots", "limit:one", count) if count else redis.delete("rq:lw:slots")
    repair(app, "slots in use")
    second = limited.enqueue()
    assert consumer.claim() == []
    consumer.finish(running)
    assert consumer.drain() == [second.id]


@pytest.mark.parametrize(
    ("key", "problem"),
    [("waiters:limit:one", "nothing would open"), ("parked:default\nlimited\n", "in no list")],
)
def test_a_parked_job_that_nothing_would_start_runs(app, redis, consumer, limited, key, problem):
    _, parked = limited.enqueue(), limited.enqueue()
    (running,) = consumer.claim()
    redis.delete(f"rq:lw:{key}")
    consumer.finish(running)
    repair(app, problem)
    assert consumer.drain() == [parked.id]


def test_a_follower_that_is_ready_goes_back_behind_its_head(app, redis, consumer, step):
    jobs = [step.enqueue() for _ in range(3)]
    redis.hset(f"rq:job:{jobs[2].id}", mapping={"phase": "ready", "status": "queued"})
    redis.lpush("rq:queue:default", jobs[2].id)
    repair(app, "before its turn")
    assert (state(app).ready, consumer.drain()) == (1, ids(jobs))


def test_a_claim_never_starts_a_job_that_is_not_its_lanes_head(redis, consumer, step):
    head, follower = step.enqueue(), step.enqueue()
    redis.hset(f"rq:job:{follower.id}", mapping={"phase": "ready", "status": "queued"})
    redis.lpush("rq:queue:default", follower.id)
    assert consumer.claim_ids() == [head.id]


def test_a_head_that_still_waits_in_its_lane_runs(app, redis, consumer, step):
    jobs = [step.enqueue() for _ in range(2)]
    redis.hset(f"rq:job:{jobs[0].id}", mapping={"phase": "lane", "status": "deferred"})
    redis.delete("rq:queue:default")
    repair(app, "no job ahead of it")
    assert consumer.drain() == ids(jobs)


@pytest.mark.parametrize("followers", [0, 3])
def test_a_lost_lane_stays_held_by_its_dead_letter(app, redis, consumer, step, followers):
    head, *_ = app.enqueue_many(step.prepare() for _ in range(1 + followers))
    consumer.dead_letter(*consumer.claim())
    redis.delete("rq:lw:lanes")
    repair(app, "missing from the head of its lane")
    step.enqueue()
    assert consumer.claim() == []
    assert [(lane.head.id, lane.blocked) for lane in app.store.lanes.held()] == [(head.id, followers + 1)]


@pytest.mark.parametrize("followers", [0, 3])
def test_a_lane_that_is_lost_with_its_dead_letter_is_no_longer_held(app, redis, consumer, step, followers):
    head, *rest = app.enqueue_many(step.prepare() for _ in range(1 + followers))
    consumer.dead_letter(*consumer.claim())
    redis.delete("rq:lw:lanes", f"rq:job:{head.id}")
    for _ in range(3):
        sweep(app.store)
    assert (app.store.lanes.held(), state(app).blocked) == ([], 0)
    assert consumer.drain() == ids(rest)


@pytest.mark.parametrize("head", ["ready", "dead"])
def test_a_lane_that_is_lost_is_rebuilt_in_order(app, redis, consumer, step, head):
    jobs = app.enqueue_many(step.prepare() for _ in range(300))
    if head == "dead":
        consumer.dead_letter(*consumer.claim())
    redis.delete("rq:lw:lanes")
    repair(app, "missing from its lane")
    if head == "dead":
        assert consumer.claim() == []
        jobs[0].retry()
    jobs.append(step.enqueue())
    assert ImportingConsumer(app).drain() == ids(jobs)


def test_dependents_whose_list_is_lost_are_released_in_order(app, redis, consumer, step):
    parent = step.enqueue()
    jobs = app.enqueue_many(step.using(after=[parent]).prepare() for _ in range(10))
    redis.delete(f"rq:lw:dependents:{parent.id}")
    assert consumer.drain() == [parent.id]
    repair(app, "not among the dependents")
    assert consumer.drain() == ids(jobs)


def test_jobs_that_lose_their_timers_keep_their_time_and_order(app, redis, consumer, step):
    jobs = app.enqueue_many(step.using(delay=60).prepare() for _ in range(10))
    redis.delete("rq:lw:due")
    repair(app, "had no timer")
    assert consumer.claim() == []
    advance(app, 61)
    assert consumer.drain() == ids(jobs)


@pytest.mark.parametrize("key", ["attempts:{id}", "open:default"])
def test_a_key_of_the_wrong_type_is_moved_aside_and_logged_and_goes_in_a_week(
    app, redis, consumer, step, key
):
    jobs = [step.enqueue() for _ in range(2)]
    key = "lw:" + key.format(id=jobs[0].id)
    redis.set(f"rq:{key}", "garbage")
    consumer.fail(*consumer.claim(), delay=0)
    assert consumer.drain() == ids(jobs)
    assert redis.get(f"rq:lw:damaged:{key}") == b"garbage"
    assert sweep(app.store) == [f"key rq:{key} held the wrong type, and was moved to rq:lw:damaged:{key}"]
    advance(app, 8 * 86400)
    sweep(app.store)
    assert redis.keys("*damaged*") == []


def test_only_the_last_hundred_damaged_keys_are_kept(app, redis, consumer):
    plain = app.task(name="plain")(lambda: None)
    jobs = app.enqueue_many(plain.prepare() for _ in range(110))
    for job in jobs:
        redis.set(f"rq:lw:attempts:{job.id}", "garbage")
    for claim in consumer.claim(200):
        consumer.fail(claim)
    assert len(redis.keys("rq:lw:damaged:lw:*")) == 100


def test_a_reader_takes_a_key_of_the_wrong_type_as_empty_and_leaves_it(app, redis, step):
    step.enqueue()
    redis.set("rq:wip:default", "garbage")
    assert (state(app).ready, state(app).running, redis.get("rq:wip:default")) == (1, 0, b"garbage")


@pytest.mark.parametrize("status", ["deferred", "scheduled", "failed", "started"])
def test_an_entry_with_no_job_is_removed_from_its_list(app, redis, consumer, status):
    consumer.beat()
    key = f"rq:{status.replace('started', 'wip')}:default"
    redis.zadd(key, {"gone": 2e10})
    repair(app, f"job gone was still counted as {status}")
    assert not redis.exists(key)


def test_a_batch_stops_waiting_for_a_job_that_was_deleted(app, redis, consumer, limited):
    with app.batch(on_complete=limited.prepare()):
        job = limited.enqueue()
    redis.delete(f"rq:job:{job.id}")
    repair(app, f"still waited for job {job.id}, which was gone")
    assert len(consumer.drain()) == 1


def test_a_worker_is_listed_again_for_its_queue(app, redis, consumer):
    consumer.beat()
    redis.delete("rq:lw:crew:default")
    repair(app, "was not listed for queue default")


class Backlog:
    """3,000 healthy jobs, and a sweeper that has made the full passes with which it starts."""

    def __init__(self, app, redis):
        plain = app.task(name="plain")(lambda: None)
        self.jobs = app.enqueue_many(plain.using(delay=60).prepare() for _ in range(3000))
        self.redis, self.sweep = redis, app.store.maintenance.sweeper().sweep_as_needed
        assert self.sweep() == self.sweep() == []

    def reads_in_a_sweep(self):
        """Each job that is checked takes one or two."""
        self.redis.config_resetstat()
        assert self.sweep() == []
        return self.redis.info("commandstats")["cmdstat_hmget"]["calls"]

    def make_due(self):
        self.redis.hincrby("rq:lw:settings", "clock", 61_000)

    def lose_timers(self, amount):
        """Damage that leaves every count as it should be, and matters once the jobs are due."""
        self.make_due()
        self.redis.zremrangebyrank("rq:lw:due", 0, amount - 1)


@pytest.fixture
def backlog(app, redis):
    return Backlog(app, redis)


def test_sweeps_of_healthy_data_are_light_and_still_reach_every_job(backlog):
    backlog.make_due()
    assert 300 < backlog.reads_in_a_sweep() < 1500
    backlog.lose_timers(1)
    assert any(backlog.sweep() for _ in range(7))


def test_sweeps_read_next_to_nothing_while_no_job_moves_or_is_due(backlog):
    assert backlog.reads_in_a_sweep() < 100


def test_a_sweep_that_finds_damage_goes_on_to_repair_it_all(backlog):
    backlog.reads_in_a_sweep()
    backlog.lose_timers(300)
    assert len(backlog.sweep()) == 300


def test_a_job_that_leaves_its_list_is_found_by_the_next_sweep_and_a_loss_prompts_no_more(backlog, redis):
    backlog.reads_in_a_sweep()
    unlisted, deleted = backlog.jobs[:2]
    redis.zrem("rq:scheduled:default", unlisted.id, deleted.id)
    redis.delete(f"rq:job:{deleted.id}")
    assert backlog.sweep() == [f"job {unlisted.id} was in no list"]
    backlog.sweep(), backlog.sweep()
    assert backlog.reads_in_a_sweep() < 1500


def test_a_lane_whose_head_an_rq_tool_deletes_goes_on_at_the_next_sweep(app, backlog, step):
    head, *_, follower = app.enqueue_many(step.using(lane=f"l{n % 3000}").prepare() for n in range(3001))
    rq_queue(app).fetch_job(head.id).delete()
    assert backlog.sweep() == [f"lane l0 had lost its head, job {head.id}"]
    assert follower.status() == "queued"


def test_a_script_that_fails_prompts_a_full_sweep(app, backlog):
    with pytest.raises(ResponseError):
        scripts.run(app.store.client, "admin/set_flag", "hold", "limit", "one", "no number")
    assert backlog.reads_in_a_sweep() >= 3000


def test_a_job_that_awaits_import_does_not_hide_a_lost_head_from_the_next_sweep(app, backlog, step):
    head, *_ = app.enqueue_many(step.using(lane=f"l{n % 3000}").prepare() for n in range(3001))
    rq_queue(app).enqueue_in(timedelta(days=30), "step")
    assert backlog.sweep() == []
    rq_queue(app).fetch_job(head.id).delete()
    assert backlog.sweep() == [f"lane l0 had lost its head, job {head.id}"]
