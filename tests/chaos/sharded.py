"""A chaos run on a Redis Cluster with replicas, which gains a primary and loses each of them once."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial

import sqlalchemy as sa

from lanework import App
from lanework.contrib.sqlalchemy import Outbox
from tests.chaos.evidence import note
from tests.chaos.faults import Faults
from tests.chaos.fleet import Fleet
from tests.chaos.history import Harm
from tests.chaos.run import endure, maxmemory_for, start
from tests.support.clusters import EvenCluster, set_shards
from tests.support.project import until
from tests.support.topologies import ask

_PRIMARIES, _SCHEDULES = 3, 4
_SHARES = {
    "sigkill": 5,
    "sigterm": 3,
    "sigstop": 4,
    "drop_connections": 3,
    "script_flush": 2,
    "redis_full": 1,
    "redis_squeezed": 1,
}
_CLUSTER_MEMORY = 6 * 2**20  # for its tables, its links and a replica's backlog


def run(folder, *, shards, jobs, faults, seed, seconds, lease=6, workers=3, schedulers=2):
    maxmemory = maxmemory_for(jobs) + _CLUSTER_MEMORY
    with EvenCluster(
        _PRIMARIES, replicas=True, args=("--maxmemory", str(maxmemory)), folder=folder
    ) as cluster:
        set_shards(cluster.url, shards)
        with Fleet(folder, cluster.url, lease=lease) as fleet:
            count_rows = _make_outbox(folder)
            fleet.env |= {"CHAOS_OUTBOX": "1", "RQ_KEY_PREFIX": "{rq}"}
            start(fleet, "sharded", jobs, seed, seconds, workers, schedulers)
            _add_schedules(fleet.app)
            injector = ClusterFaults(fleet, cluster, seed, maxmemory)
            verdict = endure(fleet, injector, faults, seconds, partial(_wind_down, fleet, count_rows))
    verdict.figures["shards that moved"] = injector.moved_shards
    return verdict


def _make_outbox(folder):
    """Returns a function that counts its rows."""
    engine = sa.create_engine(f"sqlite:///{folder}/outbox.db", poolclass=sa.NullPool)
    table = Outbox(App(), engine, sa.MetaData()).table
    table.create(engine)

    def run(statement):
        with engine.connect() as connection:
            return connection.scalar(statement)

    run(sa.text("PRAGMA journal_mode=WAL"))
    return partial(run, sa.select(sa.func.count()).select_from(table))


def _add_schedules(app):
    tick = app.task_named("tick")
    for n in range(_SCHEDULES):
        app.schedules.add(f"tick-{n}", (tick.using(lane=f"ticks:{n}") if n else tick).prepare(n), 1)


def _wind_down(fleet, count_rows):
    """Every schedule must still tick, and the relay must have emptied the outbox."""
    schedules, now = fleet.app.schedules, datetime.now(UTC)

    def has_ticked(schedule):
        return any(run.tick > now and run.ending == "finished" for run in schedule.runs)

    until(
        lambda: fleet.complaints or all(map(has_ticked, schedules.list())), what="each schedule's next tick"
    )
    until(lambda: fleet.complaints or not count_rows(), what="the outbox to empty")
    for schedule in schedules.list():
        schedules.remove(schedule.name)
    fleet.drain()


class ClusterFaults(Faults):
    """The Cluster names its nodes' own ports, so no proxy can stand between."""

    shares = _SHARES

    def __init__(self, fleet, cluster, seed, maxmemory):
        super().__init__(fleet, None, seed, maxmemory)
        self._cluster, self.moved_shards = cluster, 0

    def inject(self, count, seconds):
        with ThreadPoolExecutor(1) as pool:
            changes = pool.submit(self._change_the_cluster, seconds)
            changes.add_done_callback(self._complain_of_failure)
            super().inject(count, seconds)
        changes.result()

    def drop_connections(self, dice):
        with self._server_for(dice) as server:
            for _ in range(10):
                ask(server, "CLIENT", "KILL", "TYPE", "normal")
                time.sleep(0.1)

    def _complain_of_failure(self, changes):
        """That ends the run at once."""
        if changes.exception():
            self._fleet.complaints.append(repr(changes.exception()))

    @contextmanager
    def _server_for(self, dice):
        with self._redis:
            yield dice.choice(self._cluster.primaries())

    def _change_the_cluster(self, seconds):
        began, (first, *others) = time.monotonic(), self._cluster.primaries()

        def wait_for_share(share):
            time.sleep(max(began + share * seconds - time.monotonic(), 0))

        wait_for_share(0.1)
        self._kill(first)
        wait_for_share(0.25)
        for n, primary in enumerate([*others, self._add_primary()]):
            wait_for_share(0.5 + 0.2 * n)
            self._kill(primary)

    def _add_primary(self):
        with self._redis:
            note(self._fleet.folder, "a primary joins")
            node = self._cluster.add_primary()
        note(self._fleet.folder, "it has taken its slots")
        self.done["primaries that joined"] += 1
        self.moved_shards = len(ask(node, "KEYS", "*:lw:settings"))
        assert self.moved_shards, "The new primary has taken no shard."
        return node

    def _kill(self, primary):
        with self._redis, self._harm(Harm.FAILOVER), self._harm(Harm.OUTAGE):
            note(self._fleet.folder, f"the primary on port {primary.port} is killed")
            self._cluster.fail_over(primary)
        note(self._fleet.folder, "it is back as a replica")
        self.done["primaries killed"] += 1
