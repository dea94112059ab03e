"""A real Redis Cluster on loopback whose primaries share the slots evenly."""

import subprocess
from contextlib import ExitStack
from pathlib import Path

from lanework.local_redis import LocalRedis, find_server
from lanework.queues.connection.client import Client
from lanework.queues.shards.growth.growth import grow
from tests.support.topologies import HOST, ask, await_replica, eventually, free_port

SLOTS = 16384


def set_shards(url, count):
    """For an app that has no queue yet."""
    client = Client(url)
    try:
        grow(client, count)
    finally:
        client.close()


def _run_tool(*words):
    words = [f"{HOST}:{each.port}" if isinstance(each, LocalRedis) else str(each) for each in words]
    tool = Path(find_server()).with_name(Path(find_server()).name.replace("server", "cli"))
    return subprocess.run([tool, "--cluster", *words], capture_output=True, text=True, timeout=600)


class EvenCluster(ExitStack):
    def __init__(self, primaries=3, *, replicas=False, args=(), folder=None):
        super().__init__()
        self.nodes, self._buses = [], {}
        self._size, self._has_replicas, self._args, self._folder = primaries, replicas, args, folder

    def __enter__(self):
        super().__enter__()
        primaries = [self._start() for _ in range(self._size)]
        for n, node in enumerate(primaries):
            first, end = (round(SLOTS * each / self._size) for each in (n, n + 1))
            ask(node, "CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            ask(node, "CLUSTER", "SET-CONFIG-EPOCH", n + 1)
        replicas = [self._start() for _ in primaries if self._has_replicas]
        for n, node in enumerate(self.nodes):
            for peer in self.nodes[:n]:
                ask(node, "CLUSTER", "MEET", HOST, peer.port, self._buses[peer])
        for replica, primary in zip(replicas, primaries, strict=False):
            self._replicate(replica, primary)
        self.url = "redis+cluster://" + ",".join(f"{HOST}:{node.port}" for node in primaries)
        self.await_health()
        return self

    def primaries(self):
        return [node for node in self.nodes if ask(node, "INFO", "replication")["role"] == "master"]

    def node_at(self, address):
        return next(node for node in self.nodes if address == f"{HOST}:{node.port}")

    def await_health(self):
        """Until every node knows all the others and their slots, and each replica is in step."""

        def is_healthy(node):
            replication, nodes = ask(node, "INFO", "replication"), ask(node, "CLUSTER", "NODES")
            return (
                b"cluster_state:ok" in ask(node, "CLUSTER", "INFO")
                and replication.get("master_link_status", "up") == "up"
                and nodes.count(b" connected") == len(self.nodes)
                and nodes.count(b"slave") == len(self.nodes) // 2 * self._has_replicas
                and b"fail" not in nodes
            )

        eventually(lambda: all(map(is_healthy, self.nodes)), 60)

    def fail_over(self, primary):
        """Kills it, and starts it again as a replica once its own has taken over."""
        replica = self.node_at("{ip}:{port}".format(**ask(primary, "INFO", "replication")["slave0"]))
        primary.kill()
        eventually(lambda: ask(replica, "INFO", "replication")["role"] == "master", 60)
        primary.start()
        self.await_health()

    def add_primary(self):
        """It takes its share of the slots, as an operator would have it do."""
        known, node = self.nodes[0], self._start()
        self._tool("add-node", node, known)
        if self._has_replicas:
            self._tool("add-node", replica := self._start(), known)
            self._replicate(replica, node)
        self.await_health()
        self._tool("rebalance", known, "--cluster-use-empty-masters", "--cluster-pipeline", 500)
        return node

    def _tool(self, *words):
        """It refuses to begin until all the nodes have heard of the last change."""
        runs = []
        eventually(lambda: runs.append(_run_tool(*words)) or "don't agree" not in runs[-1].stdout, 60)
        done = runs[-1]
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr

    def _replicate(self, replica, primary):
        primary_id = ask(primary, "CLUSTER", "MYID")
        eventually(lambda: primary_id in ask(replica, "CLUSTER", "NODES"))
        ask(replica, "CLUSTER", "REPLICATE", primary_id)
        await_replica(primary)

    def _start(self):
        bus = free_port()
        settings = (
            f"--cluster-enabled yes --cluster-node-timeout 2000 --cluster-port {bus} --repl-diskless-sync no "
            "--cluster-require-full-coverage no --cluster-allow-replica-migration no"
        )
        kept = {"directory": self._folder / f"node-{len(self.nodes)}"} if self._folder else {}
        node = self.enter_context(LocalRedis(args=(*settings.split(), *self._args), **kept))
        self.nodes.append(node)
        self._buses[node] = bus
        return node
