"""The primary dies under load. Producers, workers and a lock's users carry on by themselves."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from lanework import App, LockLost, Unavailable
from lanework.local_redis import LocalRedis, find_server
from tests.chaos.fleet import Fleet
from tests.chaos.history import Harm
from tests.chaos.run import conclude, report
from tests.support.project import until
from tests.support.topologies import (
    HOST,
    SERVICE,
    Replicated,
    ask,
    await_replica,
    cluster,
    eventually,
    free_port,
    tls_server,
)


def acl_user(prefix):
    return ("--user", "app", "on", ">secret", f"~{prefix}:*", "+@all", "-@dangerous", "+info")


@contextmanager
def sentinel_with_tls(folder):
    """Clients, replication and the Sentinel all use TLS."""
    common = (*acl_user("rq"), "--tls-replication", "yes", "--repl-diskless-sync", "no")
    with tls_server(args=common) as tls:
        files = {"cert": tls.certificate, "key": tls.key, "ca-cert": tls.certificate}
        secure = [word for name, path in files.items() for word in (f"--tls-{name}-file", str(path))]
        secure += ["--tls-auth-clients", "no"]
        follow = ("--tls-port", str(free_port()), "--replicaof", HOST, str(tls.port))
        with LocalRedis(args=(*common, *secure, *follow)) as replica:
            await_replica(tls.server)
            port, file = free_port(), folder / "sentinel.conf"
            file.write_text(
                f"bind {HOST}\nport 0\ntls-port {port}\ntls-replication yes\n"
                f"sentinel monitor {SERVICE} {HOST} {tls.port} 1\n"
                f"sentinel down-after-milliseconds {SERVICE} 1000\nsentinel failover-timeout {SERVICE} 3000\n"
            )
            with subprocess.Popen(
                [find_server(), file, "--sentinel", *secure], stdout=subprocess.DEVNULL
            ) as it:
                try:
                    eventually(lambda: "known-replica" in file.read_text())
                    url = (
                        f"rediss+sentinel://app:secret@{HOST}:{port}/{SERVICE}?ssl_ca_certs={tls.certificate}"
                    )
                    yield Replicated(url, tls.server, replica)
                finally:
                    it.kill()


@contextmanager
def cluster_with_a_user(folder):
    with cluster(args=acl_user("{rq}")) as nodes:
        yield Replicated(nodes.url.replace("://", "://app:secret@"), nodes.primary, nodes.replica)


def collect_fences(app, fences, stop):
    """The failover may lose a release, and the lock then comes free with its lease."""
    while not stop.wait(0.01):
        with suppress(Unavailable, LockLost), app.lock("fenced") as lock:
            fences.append(lock.fence)


@pytest.mark.parametrize("topology", [sentinel_with_tls, cluster_with_a_user])
@pytest.mark.slow
def test_a_failover_under_load_loses_nothing_and_keeps_lanes_in_order_and_fences_growing(topology, tmp_path):
    fences, stop = [], threading.Event()
    with topology(tmp_path) as servers, Fleet(tmp_path, servers.url, lease=10) as fleet:
        fleet.add_worker()
        fleet.add_worker()
        fleet.add_producers("ordinary", seed=1, jobs=40_000, seconds=100)
        with ThreadPoolExecutor(1) as pool:
            locker = pool.submit(collect_fences, App(servers.url, lease=4), fences, stop)
            try:
                until(lambda: fleet.finished() > 300 and fences)
                with fleet.history.harm(Harm.FAILOVER):
                    servers.primary.kill()
                    eventually(lambda: ask(servers.replica, "INFO", "replication")["role"] == "master")
                before, granted = fleet.finished(), len(fences)
                until(lambda: locker.done() or len(fences) > granted + 1)
                until(lambda: fleet.finished() > before + 600)
            finally:
                stop.set()
        locker.result()
        fleet.stop_producing()
        verdict = conclude(fleet)
    assert not verdict.violations, report(verdict)
    assert fences == sorted(set(fences))
