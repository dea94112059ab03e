"""Redis goes away, goes silent, changes its role, loses writes or fills up."""

import os

import pytest

from lanework import App, RedisFull, Status, Unavailable
from lanework.local_redis import LocalRedis
from tests.support.consumer import Consumer
from tests.support.project import Project, is_gone, reaches, until
from tests.support.topologies import HOST, ask

TASKS = """
    @app.task(lane="one", max_attempts=1)
    def gated(name):
        record("start", name)
        wait_for(name)
        record("end", name, current().attempt)

    @app.task
    def quick(padding=""):
        return "done"
"""


def assert_nothing_was_charged(job):
    info = job.info()
    assert (info.status, info.failures, info.crashes) == (Status.FINISHED, 0, 0)


@pytest.mark.slow
def test_redis_away_for_longer_than_the_lease_twice_costs_no_attempt_and_no_crash(own_project, server):
    project = own_project
    tasks = project.define(TASKS, lease=1.5)
    job, worker = tasks.gated.enqueue("a"), project.worker()
    for outage in (1, 2):
        running = project.saw("start", "a", times=outage)
        server.kill()
        until(lambda running=running: is_gone(running.pid))
        server.start()
    project.saw("start", "a", times=3)
    project.allow("a")
    reaches(job, "finished")
    assert_nothing_was_charged(job)
    assert project.events()[-1] == ("end", "a", 1)
    assert worker.process.poll() is None


@pytest.mark.slow
def test_a_connection_that_goes_silent_is_replaced_before_the_lease_ends(app, proxy, tmp_path):
    with Project(tmp_path, proxy.url) as project:
        tasks = project.define(TASKS, lease=6)
        job = tasks.gated.enqueue("a")
        project.worker()
        project.saw("start", "a")
        (consumer,) = app.store.client.call("ZRANGE", "rq:lw:leases", 0, -1)
        proxy.silence(on=b"stopping")  # a heartbeat
        until(lambda: proxy.strikes)
        renewed = app.store.client.call("ZSCORE", "rq:lw:leases", consumer)
        until(lambda: app.store.client.call("ZSCORE", "rq:lw:leases", consumer) != renewed)
        proxy.silence(on=job.id.encode())  # its acknowledgement
        project.allow("a")
        reaches(app.job(job.id), "finished")
        assert proxy.strikes == 2
        assert project.events() == [("start", "a"), ("end", "a", 1)]


@pytest.mark.slow
def test_workers_and_producers_carry_on_after_the_primary_is_demoted_or_restarts(own_project, server):
    own_project.url += "?failover_wait=0"
    tasks = own_project.define(TASKS)
    job, worker = tasks.gated.enqueue("a"), own_project.worker()
    own_project.saw("start", "a")
    with LocalRedis() as other:
        ask(other, "CONFIG", "SET", "requirepass", "so that it hands over no data")
        ask(server, "REPLICAOF", HOST, other.port)
        with pytest.raises(Unavailable, match="replica"):
            tasks.quick.enqueue()
        worker.says("Waiting for it")
        ask(server, "REPLICAOF", "NO", "ONE")
    assert tasks.quick.enqueue().result(30) == "done"
    server.restart()
    assert tasks.quick.enqueue().result(30) == "done"
    own_project.allow("a")
    reaches(job, "finished")
    assert own_project.events() == [("start", "a"), ("end", "a", 1)]


def test_a_redis_that_loses_a_workers_last_call_strands_no_job(tmp_path):
    with LocalRedis() as server, Project(tmp_path, server.url) as project:
        tasks = project.define(TASKS)
        jobs = [tasks.gated.enqueue(name) for name in "ab"]
        project.worker("--threads", 1)
        project.saw("start", "a")
        ask(server, "SAVE")
        project.allow("a")
        unclaimed = project.saw("start", "b")
        server.kill()
        server.start()  # from the snapshot, in which the first job is running
        until(lambda: is_gone(unclaimed.pid))
        project.allow("b")
        for job in jobs:
            reaches(job, "finished")
            assert_nothing_was_charged(job)


def test_a_full_redis_refuses_jobs_clearly_and_workers_drain_it(own_project, server):
    tasks, jobs = own_project.define(TASKS), []
    ask(server, "CONFIG", "SET", "maxmemory", ask(server, "INFO", "memory")["used_memory"] + 6_000_000)
    with pytest.raises(RedisFull, match="maxmemory") as caught:
        while True:
            jobs.append(tasks.quick.enqueue(os.urandom(2000).hex()))
    assert caught.value.job_id is None
    own_project.burst("--log-level", "warning")
    assert int(ask(server, "HGET", "rq:lw:counts", "finished\ndefault\ntasks.quick")) == len(jobs) > 500
    assert tasks.quick.enqueue().status() is Status.QUEUED


def test_memory_stays_flat_though_jobs_finish_faster_than_maintenance_could_trim_them():
    with LocalRedis(args=("--maxmemory", "16mb")) as server:
        app = App(server.url)
        work = app.task(name="work", lane="{n}", subject="{n}")(lambda n: None)
        consumer, used = Consumer(app), []
        for burst in range(8):  # No round or sweep ever runs.
            app.enqueue_many(work.prepare(burst * 2000 + n) for n in range(2000))
            assert len(consumer.drain()) == 2000
            app.store.client.call("EVAL", "collectgarbage()", 0)  # Redis 8 counts it.
            used.append(app.store.client.info("memory")["used_memory"])
        app.store.client.close()
    assert max(used[4:]) < max(used[:4]) * 1.1 < 8_000_000
