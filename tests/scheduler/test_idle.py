"""An idle deployment sends Redis few commands, and still does everything on time."""

import socket
import time
from datetime import timedelta
from itertools import takewhile

import pytest

from lanework.queues.maintenance.maintenance import Pending
from lanework.scheduler.maintenance import Maintenance
from lanework.scheduler.scheduler import common_tasks
from tests.support.clock import step
from tests.support.consumer import state
from tests.support.project import until
from tests.support.rq_clients import rq_queue, rq_scheduler_for


class Monitor:
    """The commands that clients send, without those that scripts run."""

    def __init__(self, redis):
        self._redis = redis
        self._socket = socket.create_connection(("127.0.0.1", redis.info("server")["tcp_port"]))
        self._lines = self._socket.makefile("rb")
        self._socket.sendall(b"MONITOR\r\n")
        self._lines.readline()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._lines.close()
        self._socket.close()

    def __iter__(self):
        return (line for line in self._lines if b" lua] " not in line)

    def so_far(self):
        self._redis.echo("end of count")
        return list(takewhile(lambda line: b"end of count" not in line, self))


def plan(app, role="scheduler"):
    return app.store.maintenance.run_round(
        "test", role, 3, reclaim=False, watches_clock=True, own_queues=app.queue_names()
    )


@pytest.fixture
def task(app):
    return app.task(name="t")(lambda: None)


def test_an_idle_round_is_one_command_and_a_health_check_is_six_more(app, task, consumer, redis, monkeypatch):
    consumer.beat()
    maintenance = Maintenance(app, "test", "worker", common_tasks(app, "worker"))
    maintenance.stand_for_leader()
    while maintenance.round() == 0:
        pass
    counts, start = [], time.monotonic()
    with Monitor(redis) as monitor:
        for second in range(1, 16):
            step(app, 1)
            monitor.so_far()
            monkeypatch.setattr(time, "monotonic", lambda second=second: start + second * 1.001)
            monkeypatch.setattr("lanework.queues.maintenance.clock.monotonic", time.monotonic)
            assert maintenance.round() > 0.2
            counts.append(len(monitor.so_far()))
    # The first sweeps are full ones, and one check in a minute takes a sample.
    assert sorted(counts)[:13] == [1] * 12 + [7]


def test_a_round_names_the_periodic_tasks_that_have_work(app, task, consumer, redis):
    consumer.beat()
    assert (plan(app).pending, plan(app).next_in) == (set(), 1)
    queue = rq_queue(app)
    queue.enqueue("t", depends_on=queue.enqueue("t"))
    queue.enqueue_in(timedelta(seconds=-1), "t")
    rq_scheduler_for(app).enqueue_in(timedelta(seconds=-1), "t")
    redis.zadd("rq:lw:locks", {"forgotten": 1})
    redis.hset("rq:lw:limits", "review", 1)
    redis.hset("rq:lw:served", "default", "vanished")
    assert plan(app).pending == set(Pending) - {Pending.MESSAGES}  # Those pass only between shards.
    assert redis.llen("rq:lw:bell:default") == 1


def test_a_worker_does_not_keep_reading_ticks_that_only_a_scheduler_fires(app, task):
    app.schedules.add("often", task.prepare(), "* * * * *")
    step(app, 61)
    assert plan(app, "worker").pending == set()
    assert plan(app).pending == {Pending.SCHEDULES}


def test_the_next_round_is_at_the_next_tick_or_timer_and_soon_while_jobs_end(app, task, consumer, redis):
    redis.zadd("rq:scheduler:scheduled_jobs", {"entry": time.time() + 0.9})
    assert 0 < plan(app).next_in < 0.95
    task.using(delay=0.6).enqueue()
    assert plan(app).next_in <= 0.6
    task.enqueue()
    consumer.drain()
    assert plan(app).next_in <= 0.2


def test_rounds_come_sooner_when_a_lease_is_about_to_end(app, consumer):
    consumer.beat()
    step(app, app.lease - 0.9)
    assert plan(app).next_in == 0.2


def test_a_consumer_is_woken_for_a_timer_that_is_due_before_the_next_round(app, task, consumer, redis):
    consumer.beat()
    plan(app)
    redis.hincrby("rq:lw:clock", "next_round", 60_000)  # however slowly this test runs
    task.using(delay=30).enqueue()
    assert (redis.llen("rq:lw:bell:default"), consumer.exchange(threads=1).next_timer) == (0, None)
    step(app, 29.1)
    assert 0 < consumer.exchange(threads=1).next_timer <= 0.9
    task.using(delay=0.5).enqueue()
    assert redis.llen("rq:lw:bell:default") == 1


@pytest.mark.slow
@pytest.mark.parametrize("has_scheduler", [True, False])
def test_an_idle_deployment_sends_four_commands_a_second_at_most(project, redis, has_scheduler):
    tasks = project.define("""
        @app.task(name="t")
        def t(): return time.time() - current().scheduled_for.timestamp()

        @app.cron("0 0 1 1 *")
        def yearly(): pass
    """)
    project.worker(processes=2)
    if has_scheduler:
        project.start("scheduler").says("runs on")
    until(lambda: state(tasks.app).workers and redis.zcard("rq:lw:leases") == 2)
    with Monitor(redis) as monitor:
        # Redis's own times mark out the 20 s that are counted, after 12 s for the processes to settle.
        times = (float(line[1:].split()[0]) for line in monitor)
        start, count = next(times) + 12, 0
        while (sent := next(times)) < start + 20:
            count += sent >= start
    assert count <= 4 * 20
    # A delay is shorter than the time between two rounds, wherever in that time it begins.
    lateness = []
    for _ in range(5):
        until(lambda: int(redis.hget("rq:lw:clock", "next_round")) > time.time() * 1000 + 800)
        lateness.append(tasks.t.using(delay=0.1).enqueue().result(30))
    assert sorted(lateness)[2] < 0.3
