"""What goes on while one of three primaries is down, with no replica to take over."""

import asyncio
import json
import os
import signal
import time

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

from lanework import App, Unavailable
from lanework.contrib.sqlalchemy import Outbox
from lanework.queues.alerts.alerts import Finding
from lanework.queues.shards.growth.description import describe
from tests.shards.scenes import lane_on
from tests.support.project import Project, until
from tests.support.served import served
from tests.web.test_metrics import scrape

pytestmark = pytest.mark.slow

TASKS = """
    @app.task(lane="{lane}")
    def work(lane):
        return lane

    @app.task
    def plain():
        pass

    @app.on_alert
    def note(alert):
        record(alert.kind, alert.state)
"""
HOLDS = """
    @app.task(lane="{lane}")
    def holds(lane):
        record("holds", lane)
        wait_for("end")
        return os.getpid()
"""
WITH_OUTBOX = """
    import sqlalchemy as sa
    from lanework.contrib.sqlalchemy import Outbox

    engine, metadata = sa.create_engine("sqlite:///{folder}/db"), sa.MetaData()
    outbox = Outbox(app, engine, metadata)
    metadata.create_all(engine)
"""


@pytest.fixture
def project(cluster, tmp_path):
    with Project(tmp_path, cluster.url) as project:
        yield project


class Victim:
    """The primary of one shard. `down` has the names of all its shards, and `lanes` one on each other."""

    def __init__(self, cluster, app, shard):
        shards = describe(app.store.client)
        address = next(each.primary for each in shards if each.shard == shard)
        self.node = cluster.node_at(address)
        self.down = [each.shard for each in shards if each.primary == address]
        self.own_lane = lane_on(int(self.down[0]), 12)
        self.lanes = [lane_on(n, 12) for n in range(12) if str(n) not in self.down]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_new_processes_start_without_the_first_shard(cluster, project, fault):
    victim = Victim(cluster, project.define(TASKS).app, "0")
    os.kill(victim.node.pid, fault)
    project.worker()
    tasks, awaited = project.define(TASKS), project.define(TASKS).work
    jobs = [tasks.work.enqueue(lane) for lane in victim.lanes]
    assert [job.result(60) for job in jobs] == victim.lanes
    assert asyncio.run(awaited.aenqueue(victim.lanes[0])).result(30) == victim.lanes[0]
    assert project.run("enqueue", "tasks.work", json.dumps(victim.lanes[0])).returncode == 0
    victim.node.kill()


def test_an_app_with_one_shard_is_not_taken_for_its_neighbour(cluster):
    app = App(f"{cluster.url}?prefix={{other}}")
    Victim(cluster, app, "0").node.kill()
    with pytest.raises(Unavailable):
        App(app.configured_url).task(lambda: None, name="t").enqueue()


def test_jobs_that_may_go_anywhere_avoid_a_primary_that_is_down(cluster, project):
    tasks = project.define(TASKS)
    victim = Victim(cluster, tasks.app, "permits")
    victim.node.kill()
    with pytest.raises(Unavailable):
        tasks.work.enqueue(victim.own_lane)
    assert {tasks.plain.enqueue().status() for _ in range(100)} == {"queued"}


@pytest.mark.parametrize("shard", ["0", "permits"])
def test_reports_show_the_rest_and_name_what_they_leave_out(cluster, project, shard):
    tasks = project.define(TASKS + '    app.limit("slots", concurrency=1)\n')
    victim = Victim(cluster, tasks.app, shard)
    hidden, job, *_ = (tasks.work.enqueue(lane) for lane in (victim.own_lane, *victim.lanes))
    victim.node.kill()
    names = ", ".join(victim.down)

    status = json.loads(project.run("status", "--json").stdout)
    assert (status["shards_down"], status["queues"][0]["waiting"]) == (victim.down, len(victim.lanes))
    assert names in " ".join(project.run("status").stdout.split())
    assert project.run("job", job.id).returncode == 0
    rows = [line.split() for line in project.run("shards").stdout.splitlines()]
    assert [row[0] for row in rows if row[-1] == "down"] == victim.down
    assert project.run("check").returncode == 3
    with served(tasks.app) as http:
        for path in (
            "/",
            "/jobs",
            "/dead-letters",
            "/held-lanes",
            "/batches",
            "/schedules",
            "/task?name=tasks.work",
        ):
            assert names in http.get(path).raise_for_status().text
        assert "work" in http.get(f"/jobs/{job.id}").raise_for_status().text
        assert http.get(f"/jobs/{hidden.id}").status_code == 503
        assert http.get("/healthz").status_code == 200
        metrics = scrape(http)
    assert metrics["shards_down",] == len(victim.down)
    assert metrics["queue_waiting_jobs", "default"] == len(victim.lanes)
    assert not [name for name, *_ in metrics if name.endswith("_total")]


def test_a_pause_reaches_the_other_primaries_and_says_which_it_missed(cluster, project):
    tasks = project.define(TASKS)
    victim = Victim(cluster, tasks.app, "0")
    victim.node.kill()
    done = project.run("pause", "default")
    assert done.returncode == 3 and ", ".join(victim.down) in " ".join(done.stderr.split())
    shards = tasks.app.store.current().shards
    assert all(shards.of_name(lane).store.queues.states(["default"])[0].paused for lane in victim.lanes)


def test_a_new_batch_avoids_a_primary_that_is_down(cluster, project):
    tasks = project.define(TASKS)
    victim = Victim(cluster, tasks.app, "0")
    shards = tasks.app.store.current().shards
    # One that is as old as the shards could be on any of them.
    until(lambda: time.time() > shards.layout.since + 2)
    victim.node.kill()
    with tasks.app.store.partial_view() as down:
        assert down == victim.down
    for _ in range(20):
        with tasks.app.batch() as batch:
            tasks.work.enqueue(victim.lanes[0])
        assert batch.info().total == 1


def test_the_outbox_sends_the_rows_of_the_other_primaries(cluster, project, tmp_path):
    tasks = project.define(TASKS)
    engine, metadata = sa.create_engine(f"sqlite:///{tmp_path}/db"), sa.MetaData()
    outbox = Outbox(tasks.app, engine, metadata)
    metadata.create_all(engine)
    # A row that is as old as the shards could have been sent to any of them.
    until(lambda: time.time() > tasks.app.store.current().shards.layout.since + 2)
    victim = Victim(cluster, tasks.app, "permits")
    victim.node.kill()
    with Session(engine) as session, session.begin():
        jobs = [outbox.enqueue(session, tasks.work.prepare(lane_on(n % 12, 12))) for n in range(24)]
    with engine.connect() as connection:
        left = {row.job_id for row in connection.execute(sa.select(*metadata.tables.values()))}
    engine.dispose()
    assert left == {job.id for n, job in enumerate(jobs) if str(n % 12) in victim.down}


@pytest.mark.timeout(200)
def test_rescues_the_relay_and_the_alert_go_on_without_the_first_shard(cluster, project, tmp_path):
    tasks = project.define(TASKS + WITH_OUTBOX.format(folder=tmp_path), lease=2)
    victim = Victim(cluster, tasks.app, "0")
    worker = project.worker()
    tasks.work.enqueue(victim.lanes[0]).result(30)
    project.start("scheduler")
    until(tasks.app.store.workers.schedulers)
    until(lambda: time.time() > tasks.app.store.current().shards.layout.since + 2)
    victim.node.kill()
    worker.kill()

    tasks.app.use_url(f"redis+cluster://127.0.0.1:{victim.node.port}")
    with Session(tasks.engine) as session, session.begin():
        left_behind = tasks.outbox.enqueue(session, tasks.work.prepare(victim.lanes[0]))
    tasks.app.use_url(cluster.url)
    assert left_behind.result(60) == victim.lanes[0]
    until(lambda: ("shards_down", "firing") in project.events(), 60)
    with tasks.app.store.partial_view():
        (alert,) = tasks.app.store.open_alerts.read()
    assert ", ".join(victim.down) in alert.message

    victim.node.start()
    until(lambda: ("shards_down", "resolved") in project.events(), 60)
    tasks.engine.dispose()


def test_no_other_alert_is_resolved_or_cut_short_while_it_cannot_be_seen(app):
    alerts, shard = app.store.alerts, app.store.current().shards[0].client
    alerts.review([Finding("dead_letters", "default", "There are some.")], [])
    alerts.report("skipped_tick", "nightly", "It skipped a tick.")
    shard.call("HSET", f"{shard.prefix}lw:settings", "clock", 60_000)
    alerts.review([], [], only="shards_down")
    assert len(app.store.open_alerts.read()) == 2
    alerts.review([], [])
    assert [alert.kind for alert in app.store.open_alerts.read()] == ["skipped_tick"]


def test_a_child_that_dies_beside_a_frozen_primary_costs_no_other_its_lease(cluster, project):
    tasks = project.define(TASKS + HOLDS, lease=8)
    victim = Victim(cluster, tasks.app, "permits")
    worker = project.worker("--threads", 1, processes=2)
    kept, killed = (tasks.holds.enqueue(lane) for lane in victim.lanes[:2])
    pids = [project.saw("holds", lane).pid for lane in victim.lanes[:2]]
    os.kill(victim.node.pid, signal.SIGSTOP)
    worker.says("These shards do not answer")
    os.kill(pids[1], signal.SIGKILL)
    project.saw("holds", victim.lanes[1], times=2)
    began = time.monotonic()
    while time.monotonic() < began + 10:  # longer than the lease
        assert kept.status() == "started"
        time.sleep(0.1)
    project.allow("end")
    assert kept.result(30) == pids[0] and killed.result(30)
    victim.node.kill()
