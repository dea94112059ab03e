"""A Cluster of three primaries."""

import os
import signal
import time

import psutil
import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

from lanework import Unavailable
from lanework.contrib.sqlalchemy import Outbox
from lanework.queues.shards.growth.growth import describe
from tests.shards.scenes import lane_on
from tests.support.clusters import EvenCluster, set_shards
from tests.support.project import Project, reaches, until

pytestmark = pytest.mark.slow

TASKS = """
    @app.task(lane="{lane}")
    def work(lane, waits_for=None):
        record("began", lane)
        if waits_for:
            wait_for(waits_for)
        return os.getpid()
"""


@pytest.fixture
def cluster(tmp_path):
    with EvenCluster(args=("--appendonly", "yes"), folder=tmp_path) as cluster:
        set_shards(cluster.url, 12)
        yield cluster


@pytest.fixture
def project(cluster, tmp_path):
    with Project(tmp_path, cluster.url) as project:
        yield project


def test_connections_grow_with_the_primaries_and_no_shard_starves(cluster, project):
    tasks = project.define(TASKS)
    tasks.app.enqueue_many(tasks.work.prepare(f"busy{n}") for n in range(20_000))
    pid = tasks.work.enqueue(lane_on(0, 12)).result  # It is last on its shard.
    project.worker("--threads", 1)
    until(lambda: all(each.finished for each in describe(tasks.app.store.client)[:12]))
    assert tasks.app.store.queues.states()[0].ready > 0
    ports = {node.port for node in cluster.nodes}
    connections = [
        each for each in psutil.Process(pid(60)).net_connections() if each.raddr and each.raddr.port in ports
    ]
    assert len(connections) <= 4 * 3


@pytest.mark.parametrize("fault", ["killed", "frozen"])
@pytest.mark.parametrize("victim", [0, 1])
def test_a_primary_that_is_down_holds_up_only_its_own_lanes(cluster, project, fault, victim):
    tasks = project.define(TASKS, lease=12)
    shards = describe(tasks.app.store.client)[:12]
    address = (
        shards[0].primary
        if victim == 0
        else next(s.primary for s in shards if s.primary != shards[0].primary)
    )
    node = cluster.node_at(address)
    own, others = (
        [lane_on(int(s.shard), 12) for s in shards if (s.primary == address) == on] for on in (True, False)
    )
    worker = project.worker()
    ends_meanwhile, goes_on = tasks.work.enqueue(own[0], "down"), tasks.work.enqueue(others[0], "back")
    pid = project.saw("began", own[0]).pid
    project.saw("began", others[0])

    node.kill() if fault == "killed" else os.kill(node.pid, signal.SIGSTOP)
    project.allow("down")
    began = time.monotonic()
    while time.monotonic() < began + 14:  # longer than the lease
        assert {tasks.work.enqueue(lane).result(10) for lane in others[1:]} == {pid}
    node.start() if fault == "killed" else os.kill(node.pid, signal.SIGCONT)
    cluster.await_health()

    project.allow("back")
    assert goes_on.result(30) == pid and project.events().count(("began", others[0])) == 1
    reaches(ends_meanwhile, "finished")
    assert all(tasks.work.enqueue(lane).result(30) for lane in own)
    assert worker.stop() == 0
    worker.says("These shards do not answer")


def kill_another_primary(cluster, app):
    """One that lacks shard 0. Returns the numbers of its shards."""
    shards = describe(app.store.client)[:12]
    address = next(each.primary for each in shards if each.primary != shards[0].primary)
    cluster.node_at(address).kill()
    return [int(each.shard) for each in shards if each.primary == address]


def test_jobs_that_may_go_anywhere_avoid_a_primary_that_is_down(cluster, project):
    tasks = project.define(TASKS + "\n    @app.task\n    def plain(): pass\n")
    down = kill_another_primary(cluster, tasks.app)
    with pytest.raises(Unavailable):
        tasks.work.enqueue(lane_on(down[0], 12))
    assert {tasks.plain.enqueue().status() for _ in range(100)} == {"queued"}
    rows = [line.split() for line in project.run("shards").stdout.splitlines()]
    assert [int(row[0]) for row in rows if row[-1] == "down" and row[0] != "permits"] == down


def test_the_outbox_sends_the_rows_of_the_other_primaries(cluster, project, tmp_path):
    tasks = project.define(TASKS)
    engine, metadata = sa.create_engine(f"sqlite:///{tmp_path}/db"), sa.MetaData()
    outbox = Outbox(tasks.app, engine, metadata)
    metadata.create_all(engine)
    # A row that is as old as the shards could have been sent to any of them.
    until(lambda: time.time() > tasks.app.store.current().shards.layout.since + 2)
    down = kill_another_primary(cluster, tasks.app)
    with Session(engine) as session, session.begin():
        jobs = [outbox.enqueue(session, tasks.work.prepare(lane_on(n % 12, 12))) for n in range(24)]
    with engine.connect() as connection:
        left = {row.job_id for row in connection.execute(sa.select(*metadata.tables.values()))}
    engine.dispose()
    assert left == {job.id for n, job in enumerate(jobs) if n % 12 in down}


def test_a_dead_queue_is_rescued_and_an_alert_fires_while_a_primary_is_down(cluster, project):
    tasks = project.define(TASKS, lease=2)
    worker = project.worker()
    tasks.work.enqueue(lane_on(0, 12)).result(30)
    project.start("scheduler")
    until(tasks.app.store.workers.schedulers)
    down = kill_another_primary(cluster, tasks.app)
    worker.kill()
    assert tasks.work.enqueue(lane_on(0, 12)).result(60)
    (alert,) = until(lambda: [a for a in tasks.app.store.open_alerts.read() if a.kind == "shards_down"], 60)
    assert ", ".join(map(str, down)) in alert.message
