"""A worker that cannot run jobs does not count as one."""

import pytest

from lanework.queues import chores, crew
from lanework.queues.rescues import RescueTurn
from lanework.queues.views.alerts import open_alerts
from lanework.workers import alerts
from tests.support.holder import Holder, advance, state
from tests.support.served import served


@pytest.fixture(autouse=True)
def job(app):
    return app.task(name="ship")(lambda: None).enqueue()


def vanish(app):
    Holder(app).beat()
    advance(app, 31, reclaim=True)


def stop(holder, health="working"):
    holder.beat(stopping=True, health=health)
    crew.sign_off(holder.app.link, holder.worker)


def test_a_stuck_worker_keeps_its_lease_and_leaves_its_queue_dead_until_it_works_again(app, holder):
    holder.beat()
    assert not holder.beat(health="stuck").lost
    assert (state(app).workers, state(app).stuck_workers, state(app).is_dead) == (0, 1, True)
    holder.beat()
    assert (state(app).workers, state(app).stuck_workers, state(app).last_worker) == (1, 0, None)


def test_a_queue_dies_when_only_a_stuck_worker_is_left(app, holder):
    other = Holder(app)
    other.beat()
    holder.beat(health="stuck")
    assert not state(app).is_dead
    stop(other)
    holder.beat(health="stuck")
    assert state(app).is_dead


@pytest.mark.parametrize("health", ["starting", "stuck"])
def test_a_worker_that_never_gets_to_work_hides_no_dead_queue_and_resets_no_deaths(app, holder, health):
    vanish(app)
    RescueTurn(app.link, "scheduler", 15).record_deaths({"default": 2})
    holder.beat(health=health)
    assert (state(app).is_dead, state(app).rescue_deaths) == (True, 2)
    stop(holder, health)
    assert (state(app).is_dead, state(app).rescue_deaths) == (True, 2)
    Holder(app).beat()
    assert (state(app).is_dead, state(app).rescue_deaths) == (False, 0)


def test_a_deploy_leaves_no_dead_queue_at_any_step(app, holder):
    vanish(app)  # long ago
    holder.beat()
    new = Holder(app)
    for step in (
        lambda: holder.beat(health="starting"),  # it replaces its only process
        lambda: holder.beat(health="stuck", stopping=True),  # it drains
        lambda: crew.sign_off(app.link, holder.worker),
        lambda: new.beat(health="starting"),
        lambda: stop(new, "starting"),
    ):
        step()
        assert not state(app).is_dead


def test_a_worker_that_gives_up_starting_leaves_its_queue_dead(app, holder):
    stop(Holder(app))
    holder.beat(health="starting")
    stop(holder, "stuck")
    assert state(app).is_dead


def test_a_stuck_worker_hands_the_chores_to_another(app, holder):
    other = Holder(app)
    holder.beat()
    assert chores.tick(app.link, holder.worker, "worker", 3, reclaim=False)
    assert not holder.beat(health="stuck").chores_are_free
    assert chores.tick(app.link, holder.worker, "worker", 3, reclaim=False) is None
    advance(app, 4)
    assert other.beat().chores_are_free


@pytest.mark.parametrize("has_other_worker", [False, True])
def test_a_stuck_worker_is_an_alert_at_once_only_if_jobs_wait_for_it(app, holder, has_other_worker):
    duties, other = alerts.duties(app, "scheduler"), Holder(app)

    def kinds_after(seconds):
        advance(app, seconds)
        if has_other_worker:
            other.beat()
        holder.beat(health="stuck")
        for _, duty in duties:
            duty()
        return {alert.kind for alert in open_alerts(app.link)}

    assert kinds_after(0) == (set() if has_other_worker else {"stuck_worker", "dead_queue"})
    assert "stuck_worker" in [kinds_after(10) for _ in range(13)][-1]


def test_status_the_overview_and_the_metrics_show_a_stuck_worker_as_such(app, holder, project):
    holder.beat(health="stuck")
    with served(app) as http:
        metrics, page = http.get("/metrics").text, http.get("/").text
    assert 'lanework_queue_workers{queue="default"} 0.0' in metrics
    assert 'lanework_queue_stuck_workers{queue="default"} 1.0' in metrics
    assert "<dt>Workers</dt><dd>0</dd>" in page and "1 worker stuck" in page
    status = project.run("status", env={"LANEWORK_APP": "", "COLUMNS": "200"}).stdout
    assert ": 0 workers" in status and "1 worker stuck" in status
