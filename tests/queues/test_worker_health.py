"""A worker that cannot run jobs does not count as one."""

import pytest

from lanework.scheduler.scheduler import common_tasks
from tests.support.consumer import Consumer, advance, state
from tests.support.served import served


@pytest.fixture(autouse=True)
def job(app):
    return app.task(name="ship")(lambda: None).enqueue()


def vanish(app):
    Consumer(app).beat()
    advance(app, 31, reclaim=True)


def stop(consumer, health="working"):
    consumer.beat(stopping=True, health=health)
    consumer.app.store.heartbeats.sign_off(consumer.worker)


def test_a_stuck_worker_keeps_its_lease_and_leaves_its_queue_dead_until_it_works_again(app, consumer):
    consumer.beat()
    assert not consumer.beat(health="stuck").lost
    assert (state(app).workers, state(app).stuck_workers, state(app).is_dead) == (0, 1, True)
    consumer.beat()
    assert (state(app).workers, state(app).stuck_workers, state(app).last_worker) == (1, 0, None)


def test_a_queue_dies_when_only_a_stuck_worker_is_left(app, consumer):
    other = Consumer(app)
    other.beat()
    consumer.beat(health="stuck")
    assert not state(app).is_dead
    stop(other)
    consumer.beat(health="stuck")
    assert state(app).is_dead


@pytest.mark.parametrize("health", ["starting", "stuck"])
def test_a_worker_that_never_gets_to_work_hides_no_dead_queue_and_resets_no_deaths(app, consumer, health):
    vanish(app)
    app.store.rescues.lease("scheduler", 15).record_deaths({"default": 2})
    consumer.beat(health=health)
    assert (state(app).is_dead, state(app).rescue_deaths) == (True, 2)
    stop(consumer, health)
    assert (state(app).is_dead, state(app).rescue_deaths) == (True, 2)
    Consumer(app).beat()
    assert (state(app).is_dead, state(app).rescue_deaths) == (False, 0)


def test_a_deploy_leaves_no_dead_queue_at_any_step(app, consumer):
    vanish(app)  # long ago
    consumer.beat()
    new = Consumer(app)
    for step in (
        lambda: consumer.beat(health="starting"),  # it replaces its only process
        lambda: consumer.beat(health="stuck", stopping=True),  # it drains
        lambda: app.store.heartbeats.sign_off(consumer.worker),
        lambda: new.beat(health="starting"),
        lambda: stop(new, "starting"),
    ):
        step()
        assert not state(app).is_dead


def test_a_worker_that_gives_up_starting_leaves_its_queue_dead(app, consumer):
    stop(Consumer(app))
    consumer.beat(health="starting")
    stop(consumer, "stuck")
    assert state(app).is_dead


def test_a_stuck_worker_leaves_maintenance_to_another(app, consumer):
    other = Consumer(app)
    consumer.beat()
    assert app.store.maintenance.run_round(consumer.worker, "worker", 3, reclaim=False)
    assert not consumer.beat(health="stuck").needs_leader
    assert app.store.maintenance.run_round(consumer.worker, "worker", 3, reclaim=False) is None
    advance(app, 4)
    assert other.beat().needs_leader


@pytest.mark.parametrize("has_other_worker", [False, True])
def test_a_stuck_worker_is_an_alert_at_once_only_if_jobs_wait_for_it(app, consumer, has_other_worker):
    periodic_tasks, other = common_tasks(app, "scheduler"), Consumer(app)

    def kinds_after(seconds):
        advance(app, seconds)
        if has_other_worker:
            other.beat()
        consumer.beat(health="stuck")
        for _, periodic_task in periodic_tasks:
            periodic_task()
        return {alert.kind for alert in app.store.open_alerts.read()}

    assert kinds_after(0) == (set() if has_other_worker else {"stuck_worker", "dead_queue"})
    assert "stuck_worker" in [kinds_after(10) for _ in range(13)][-1]


def test_status_the_overview_and_the_metrics_show_a_stuck_worker_as_such(app, consumer, project):
    consumer.beat(health="stuck")
    with served(app) as http:
        metrics, page = http.get("/metrics").text, http.get("/").text
    assert 'lanework_queue_workers{queue="default"} 0.0' in metrics
    assert 'lanework_queue_stuck_workers{queue="default"} 1.0' in metrics
    assert '<dt>Workers</dt><dd><a href="#workers">0</a></dd>' in page and "1 worker stuck" in page
    status = project.run("status", env={"LANEWORK_APP": "", "COLUMNS": "200"}).stdout
    assert ": 0 workers" in status and "1 worker stuck" in status
