"""A Cluster of three primaries."""

import os
import signal
import time

import psutil
import pytest

from lanework.queues.shards.growth.description import describe
from tests.shards.scenes import lane_on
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
