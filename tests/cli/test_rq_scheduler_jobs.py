"""Jobs that wait in rq-scheduler's schedule."""

from datetime import UTC, datetime, timedelta

import pytest
import rq_scheduler

from tests.support.consumer import advance
from tests.support.rq_clients import ImportingConsumer, PeriodicTasks, rq_queue, rq_scheduler_for

pytestmark = pytest.mark.filterwarnings("ignore:Version 0.22.0:FutureWarning")

HOUR = timedelta(hours=1)


@pytest.fixture
def scheduler(app, ship):
    return rq_scheduler_for(app)


@pytest.fixture
def schedules(app, ship, scheduler, redis):
    """The ids of every kind of entry that repeats, an old RQ app's pickled one among them."""
    now = datetime.now(UTC)
    scheduler.schedule(now + 24 * HOUR, "ship", interval=60)
    scheduler.schedule(now + 24 * HOUR, "ship", interval=60, meta={"long": "x" * 20_000})
    scheduler.cron("0 0 29 2 *", "ship")
    rq_scheduler.Scheduler("old", connection=redis).schedule(now, "old.report", interval=60)
    app.schedules.add("leap", ship.prepare(), "0 0 29 2 *")
    return stored(redis)


def stored(redis):
    return {job_id.decode() for job_id in redis.zrange("rq:scheduler:scheduled_jobs", 0, -1)}


def test_drain_waits_for_one_off_jobs_and_not_for_schedules(run, app, scheduler, schedules):
    assert run("drain").out == "Drained.\n"
    scheduler.enqueue_in(HOUR, "ship", 7)
    waited = run("drain", "--timeout", "0.01", "--json")
    assert (waited.code, waited.json["outcome"], waited.json["scheduled"]) == (4, "timeout", 1)
    assert run("drain", "--due-within", "10m").out == "Drained. Scheduled for later: 1 job.\n"
    app.tasks["mail"].enqueue().cancel()
    assert run("drain", "mail").out == "Drained.\n"
    advance(app, 3601)
    PeriodicTasks(app, "worker")
    assert len(ImportingConsumer(app).calls_run()) == 1
    assert run("drain").out == "Drained.\n"


def test_drain_counts_a_large_store_on_a_queue_that_has_had_no_job(run, scheduler):
    for _ in range(300):
        scheduler.enqueue_in(HOUR, "ship", queue_name="new")
    assert run("drain", "new", "--timeout", "0.01", "--json").json["scheduled"] == 300


@pytest.mark.parametrize(
    ("choice", "canceled"),
    [(["--all"], {"ship", "mail"}), (["--queue", "mail"], {"mail"}), (["--task", "ship"], {"ship"})],
)
def test_cancel_takes_one_off_jobs_out_of_the_store(run, redis, scheduler, schedules, choice, canceled):
    jobs = {
        "ship": scheduler.enqueue_in(HOUR, "ship", job_id="ship", meta={"interval": None}),
        "mail": scheduler.enqueue_in(HOUR, "mail", job_id="mail", queue_name="mail"),
    }
    assert run("cancel", *choice, "--json").json["changed"] == len(canceled)
    assert {name for name, job in jobs.items() if job.get_status() == "canceled"} == canceled
    assert stored(redis) == schedules | (jobs.keys() - canceled)
    assert run("check").code == 0


def test_a_jobs_own_cancel_takes_it_out_of_the_store(app, redis, scheduler):
    assert app.job(scheduler.enqueue_in(HOUR, "ship").id).cancel()
    assert stored(redis) == set()


def test_cancel_finds_a_queued_job_from_rq_by_its_task_before_it_is_imported(run, app, ship):
    unwanted, other = (rq_queue(app).enqueue(name) for name in ("ship", "mail"))
    run("cancel", "--task", "ship")
    assert (unwanted.get_status(), other.get_status()) == ("canceled", "queued")
