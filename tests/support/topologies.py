"""Real replicated, Sentinel, Cluster and TLS servers on loopback. Each set-up is a context manager."""

import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import redis

from lanework.local_redis import LocalRedis, find_server
from lanework.queues.connection.redis_py import RESP2

HOST = "127.0.0.1"
SERVICE = "jobs"
_QUICK_SYNC = ("--repl-diskless-sync", "no")


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, int(port))) == 0


def eventually(condition, seconds=30):
    """Return the condition's first true value. A server that does not answer yet counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(redis.ConnectionError):
            if value := condition():
                return value
        time.sleep(0.01)
    raise AssertionError(f"Still false after {seconds} s: {condition}")


def ask(server, *command):
    """Run one command through redis-py, so that a test does not take Lanework's word for it."""
    with redis.Redis.from_url(f"redis://{HOST}:{server.port}", **RESP2) as client:
        return client.execute_command(*command)


def await_replica(primary):
    eventually(lambda: ask(primary, "INFO", "replication").get("slave0", {}).get("state") == "online")


@dataclass
class Replicated:
    url: str
    primary: LocalRedis
    replica: LocalRedis


@contextmanager
def replicated(args=()):
    with (
        LocalRedis(args=(*_QUICK_SYNC, *args)) as primary,
        LocalRedis(args=(*_QUICK_SYNC, *args, "--replicaof", HOST, str(primary.port))) as replica,
    ):
        await_replica(primary)
        yield Replicated(primary.url, primary, replica)


@dataclass
class Sentinel(Replicated):
    """`primary` and `replica` keep their names after a failover. `port` is the Sentinel's."""

    port: int
    process: subprocess.Popen


@contextmanager
def sentinel(config="", args=()):
    """One Sentinel over a primary and a replica. Kill the primary to start a failover."""
    with replicated(args) as pair, tempfile.TemporaryDirectory() as folder:
        port, file = free_port(), Path(folder, "sentinel.conf")
        file.write_text(
            f"bind {HOST}\nport {port}\n"
            f"sentinel monitor {SERVICE} {HOST} {pair.primary.port} 1\n"
            f"sentinel down-after-milliseconds {SERVICE} 500\n"
            f"sentinel failover-timeout {SERVICE} 3000\n{config}\n"
        )
        command = [find_server(), file, "--sentinel"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
            try:
                url = f"redis+sentinel://{HOST}:{port}/{SERVICE}"
                watcher = Sentinel(url, pair.primary, pair.replica, port, process)
                eventually(lambda: _knows_a_healthy_replica(watcher))
                yield watcher
            finally:
                process.kill()


def _knows_a_healthy_replica(watcher):
    return any(
        b"ok" in replica and b"slave" in replica for replica in ask(watcher, "SENTINEL", "REPLICAS", SERVICE)
    )


@dataclass
class Cluster(Replicated):
    """`primary` starts with `slot`, the app's. The `others` are primaries too, there to vote."""

    others: list[LocalRedis]
    slot: int

    def start_moving_slot(self, source, target):
        ask(target, "CLUSTER", "SETSLOT", self.slot, "IMPORTING", _node_id(source))
        ask(source, "CLUSTER", "SETSLOT", self.slot, "MIGRATING", _node_id(target))

    def move_keys(self, source, target, count=1000):
        keys = ask(source, "CLUSTER", "GETKEYSINSLOT", self.slot, count)
        if keys:
            ask(source, "MIGRATE", HOST, target.port, "", 0, 5000, "KEYS", *keys)
        return len(keys)

    def finish_moving_slot(self, source, target):
        while self.move_keys(source, target):
            pass
        for node in (target, source):
            ask(node, "CLUSTER", "SETSLOT", self.slot, "NODE", _node_id(target))


@contextmanager
def cluster(tag="{rq}", args=()):
    """Three primaries, and a replica of the one that holds the tag. Kill that one to start a failover."""
    with ExitStack() as stack:
        nodes, buses = [], []
        for _ in range(4):
            buses.append(free_port())  # The default, 10000 above the port, may not exist.
            settings = f"--cluster-enabled yes --cluster-node-timeout 1000 --cluster-port {buses[-1]}"
            nodes.append(stack.enter_context(LocalRedis(args=(*settings.split(), *_QUICK_SYNC, *args))))
        primary, replica, *others = nodes
        slot = ask(primary, "CLUSTER", "KEYSLOT", tag)
        spare = [(slot + 1) % 16384, (slot + 2) % 16384]
        ask(primary, "CLUSTER", "ADDSLOTS", *(n for n in range(16384) if n not in spare))
        for node, its_slot in zip(others, spare, strict=True):
            ask(node, "CLUSTER", "ADDSLOTS", its_slot)
        for n, node in enumerate(nodes):
            ask(node, "CLUSTER", "SET-CONFIG-EPOCH", n + 1)
        for n, node in enumerate(nodes):
            for peer, bus in zip(nodes[:n], buses, strict=False):
                ask(node, "CLUSTER", "MEET", HOST, peer.port, bus)
        eventually(lambda: _node_id(primary) in ask(replica, "CLUSTER", "NODES"))
        ask(replica, "CLUSTER", "REPLICATE", _node_id(primary))
        await_replica(primary)
        eventually(lambda: all(map(_sees_the_whole_cluster, nodes)))
        hosts = ",".join(f"{HOST}:{node.port}" for node in (primary, *others))
        yield Cluster(f"redis+cluster://{hosts}?prefix={tag}", primary, replica, others, slot)


@contextmanager
def all_slots():
    """One Cluster node that serves every slot, and so refuses a command whose keys are in two."""
    with LocalRedis(args=("--cluster-enabled", "yes", "--cluster-port", str(free_port()))) as node:
        ask(node, "CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        eventually(lambda: b"cluster_state:ok" in ask(node, "CLUSTER", "INFO"))
        yield node


def _node_id(node):
    return ask(node, "CLUSTER", "MYID")


def _sees_the_whole_cluster(node):
    return b"cluster_state:ok" in ask(node, "CLUSTER", "INFO") and b"slave" in ask(node, "CLUSTER", "NODES")


@dataclass
class TlsServer:
    """`url` has no options yet. `server` also has a plain port, for the test's own use."""

    url: str
    server: LocalRedis
    port: int
    certificate: Path
    key: Path


def self_signed(folder):
    """Writes a certificate for 127.0.0.1 and its key, and returns their paths."""
    certificate, key = Path(folder, "test.crt"), Path(folder, "test.key")
    request = (
        "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 "
        f"-subj /CN=lanework-test -addext subjectAltName=IP:{HOST}"
    )
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


@contextmanager
def tls_server(*, client_certificates=False, args=()):
    """A server with a self-signed certificate for 127.0.0.1, which also serves as a client's."""
    with tempfile.TemporaryDirectory() as folder:
        (certificate, key), port = self_signed(folder), free_port()
        settings = {
            "--tls-port": port,
            "--tls-cert-file": certificate,
            "--tls-key-file": key,
            "--tls-ca-cert-file": certificate,
            "--tls-auth-clients": "yes" if client_certificates else "no",
        }
        with LocalRedis(args=(*(str(word) for pair in settings.items() for word in pair), *args)) as server:
            yield TlsServer(f"rediss://{HOST}:{port}/0", server, port, certificate, key)
