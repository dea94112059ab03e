"""Empty queues cost little, and unused ones are forgotten."""

import pytest

from lanework import App
from lanework.queues.maintenance.unused_queues import UNUSED_SECONDS
from lanework.queues.registry import heartbeats
from lanework.scheduler.alerts.notifier import Notifier
from lanework.scheduler.alerts.watcher import Watcher
from lanework.scheduler.rescue import Rescuer
from lanework.tasks import registry
from lanework.workers.registration import register
from lanework.workers.settings import WorkerSettings
from tests.support.consumer import Consumer, advance, state
from tests.support.rq_clients import rq_queue


@pytest.fixture
def ship(app):
    return app.task(name="ship")(lambda: None).using(queue="customer")


@pytest.fixture
def worker(app, ship):
    """Has run one job on the queue, which has left the history."""
    worker = Consumer(app, ["default", "customer"])
    run_one(worker, ship)
    return worker


def run_one(worker, task):
    task.enqueue()
    worker.finish(*worker.claim(), keep=1)
    advance(worker.app, 2)


def look(app):
    forgetting = app.store.maintenance.unused_queues(lambda: registry.declare_queues(app))
    while forgetting.step():
        pass


def an_hour_passes(app, meanwhile=lambda: None):
    look(app)
    advance(app, UNUSED_SECONDS / 2)
    meanwhile()
    advance(app, UNUSED_SECONDS / 2)
    look(app)


def known(app):
    return [each.name for each in app.store.queues.states()]


def mentions(redis, word):
    readers = {b"hash": redis.hgetall, b"set": redis.smembers, b"list": lambda key: redis.lrange(key, 0, -1)}
    readers |= {b"zset": lambda key: redis.zrange(key, 0, -1), b"string": redis.get}
    return [key for key in redis.keys("*") if word in f"{key}{readers[redis.type(key)](key)}"]


def commands(app, action):
    before = app.store.client.info("stats")["total_commands_processed"]
    action()
    return app.store.client.info("stats")["total_commands_processed"] - before


def test_an_unused_queue_leaves_nothing_and_works_again_at_its_next_job(app, redis, ship, worker):
    check_health = Watcher(app, "scheduler", Notifier(app, None)).check
    check_health()
    routes = [worker.beat().routes]
    an_hour_passes(app)
    check_health()
    assert mentions(redis, "customer") == []

    routes.append(worker.beat().routes)
    worker.queues = registry.app_queues(app)
    worker.beat()
    assert (worker.queues, mentions(redis, "customer")) == (["default"], [])

    job = ship.enqueue()
    routes.append(worker.beat().routes)
    worker.queues = registry.app_queues(app)
    worker.beat()
    assert (len(set(routes)), state(app, "customer").workers, worker.drain()) == (3, 1, [job.id])
    assert [(each.accepted, each.missing) for each in app.store.audit.accounts()] == [(1, 0), (0, 0)]


def test_a_worker_that_was_told_to_serve_the_queue_registers_again(app, worker):
    an_hour_passes(app)
    worker.beat()
    worker.beat()
    assert (known(app), state(app, "customer").workers) == (["customer", "default"], 1)


def test_a_list_of_queues_from_before_the_forgetting_brings_none_back(app, worker):
    an_hour_passes(app)
    worker.queues = [*worker.queues, "new"]
    worker.beat()
    worker.queues = ["default", "new"]
    worker.beat()
    assert known(app) == ["default", "new"]


def test_a_worker_leaves_a_queue_that_it_no_longer_lists(app, redis, worker):
    worker.queues = ["default"]
    worker.beat()
    assert (state(app, "customer").workers, redis.exists("rq:workers:customer", "rq:lw:crew:customer")) == (
        0,
        0,
    )


@pytest.mark.parametrize(
    "use",
    [
        "waiting",
        "delayed",
        "running",
        "dead",
        "finished",
        "canceled",
        "came and went",
        "pause",
        "close",
        "lost",
    ],
)
def test_a_queue_in_use_is_kept(app, redis, ship, worker, use):
    uses = {
        "waiting": ship.enqueue,
        "delayed": ship.using(delay=10**6).enqueue,
        "running": lambda: (ship.enqueue(), worker.claim()),
        "dead": lambda: (ship.enqueue(), worker.dead_letter(*worker.claim())),
        "finished": lambda: (ship.enqueue(), worker.drain()),
        "canceled": lambda: ship.enqueue().cancel(),
        "came and went": lambda: run_one(worker, ship),
    }
    if use == "lost":
        redis.delete(f"rq:job:{ship.enqueue().id}", "rq:queue:customer")
    elif use in ("pause", "close"):
        app.store.admin.switch_queue(use, "customer")
    an_hour_passes(app, uses.get(use, lambda: None))
    assert "customer" in registry.app_queues(app)
    assert sum(each.missing for each in app.store.audit.accounts()) == (use == "lost")


def test_a_job_that_comes_just_before_the_last_step_keeps_its_queue(app, ship, worker):
    look(app)
    advance(app, UNUSED_SECONDS)
    forgetting = app.store.maintenance.unused_queues(lambda: registry.declare_queues(app))
    for _ in ("counts", "queues", "schedules"):
        assert forgetting.step()
    ship.enqueue()
    while forgetting.step():
        pass
    assert "customer" in registry.app_queues(app)


def test_a_queue_with_a_schedule_is_kept(app, ship, worker):
    app.schedules.add("yearly", ship.prepare(), "0 0 1 1 *")
    an_hour_passes(app)
    assert "customer" in registry.app_queues(app)


def test_another_apps_queue_and_rqs_are_kept(app, worker):
    other = App(app.store.client.url)
    other.store = app.store
    other.queue("customer")
    registry.publish(other)
    rq_queue(app, "legacy").enqueue("os.getpid").delete()
    an_hour_passes(app)
    assert known(app) == ["customer", "default", "legacy"]


def test_a_vanished_workers_marks_go_with_the_queue(app, redis, ship):
    worker = Consumer(app, ["default", "customer"])
    worker.registration = register(
        app, worker.worker, use_loop=False, size=heartbeats.ProcessSize(1, 1, None)
    )
    run_one(worker, ship)
    advance(app, 31, reclaim=True)
    assert state(app, "customer").last_worker == "vanished"
    an_hour_passes(app)
    assert mentions(redis, "customer") == []


def test_empty_queues_cost_an_idle_worker_and_scheduler_about_a_command_each_per_health_check(app, ship):
    names = [f"q{n}" for n in range(1000)]
    app.store.client.call("SADD", "rq:lw:routes", *(f"{name}\nship" for name in names))
    worker, rescuer = Consumer(app, names), Rescuer(app, WorkerSettings("tasks"), "scheduler")
    check_health = Watcher(app, "scheduler", Notifier(app, None)).check
    worker.beat()
    check_health()
    assert commands(app, rescuer.check) < 5
    assert commands(app, worker.beat) < 30
    assert commands(app, check_health) < 1400
    worker.queues = [*names, "one more"]
    assert commands(app, worker.beat) < 40


def test_the_samples_hold_an_idle_queue_once_and_read_as_if_they_held_it_each_minute(app, redis):
    for minute in range(6):
        rows = {"idle": (0, 0, 7, 0, 0), "bursty": (0, 0, 60 * (minute >= 3), 0, 0)}
        app.store.time_series.add_sample(rows | ({"new": (0, 0, 30, 0, 0)} if minute >= 4 else {}))
        advance(app, 60)
    assert sum(b"idle" in entry for entry in redis.lrange("rq:lw:samples", 0, -1)) == 1
    rates = {
        queue: [round(s.finished, -1) for s in samples]
        for queue, samples in app.store.time_series.last_hour().items()
    }
    assert rates == {"idle": [0] * 5, "bursty": [0, 0, 60, 0, 0], "new": [0, 0, 0, 30, 0]}
