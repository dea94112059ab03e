"""The same jobs on one Redis, and on Clusters over which the app is spread. The baseline has no shards."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from statistics import mean
from typing import Any

from redis import Redis

from benchmarks.adapters import LANEWORK
from benchmarks.draining import check_order
from benchmarks.measures.base import Bench, Measure
from benchmarks.measures.features import PROCESSES
from benchmarks.results import Row
from benchmarks.tally import now
from benchmarks.trial import Trial, TrialFailed, cpu_of, memory_of, trial_on
from lanework.local_redis import LocalRedis
from lanework.scheduler.maintenance import HEALTH_SECONDS
from tests.support.clusters import EvenCluster, set_shards

JOB, JOBS, WARM_UP_JOBS, LANE_SIZE, SHARDS = "keyed_step", 30_000, 500, 10, 12
CLUSTERS = (3, 6)
"""The numbers of primaries."""
LAST_ACKNOWLEDGEMENTS = 0.1
IDLE_WINDOW = 1.0
SETTLING = HEALTH_SECONDS + 1
"""A process that takes over the maintenance checks every job in its first two sweeps."""


def _rows(primaries: int) -> dict[str, Row]:
    is_cluster = primaries > 1
    place, whose = (f"{primaries} primaries", "the busiest's ") if is_cluster else ("One Redis", "")
    titles = {
        "cpu": (f"{whose}CPU a job", "µs"),
        "enqueue": ("of that, enqueueing", "µs"),
        "drain": ("of that, draining", "µs"),
        "idle": ("what idle workers cost it in as long as the drain took", "µs"),
    }
    if is_cluster:
        titles |= {
            "ratio": ("the busiest's CPU against one Redis's", "times"),
            "total": ("CPU a job, all added up", "µs"),
            "spread": ("memory furthest from the mean", "%"),
        }
    titles["memory"] = ("memory a waiting job" + ", all added up" * is_cluster, "B")
    return {
        name: Row(f"shards-{primaries}-{name}", f"{place}: {title}", unit)
        for name, (title, unit) in titles.items()
    }


ROWS = {primaries: _rows(primaries) for primaries in (1, *CLUSTERS)}


@dataclass(frozen=True)
class Load:
    """What one primary spent, divided by the jobs of the whole app. CPU is in µs, and memory in bytes."""

    enqueue: float
    drain: float
    idle: float
    memory: float

    @property
    def cpu(self) -> float:
        return self.enqueue + self.drain


def figures(loads: Sequence[Load], single: Load) -> dict[str, float]:
    """By the names in `ROWS`."""
    busiest, even = max(loads, key=lambda load: load.cpu), mean(load.memory for load in loads)
    return {
        "cpu": busiest.cpu,
        "enqueue": busiest.enqueue,
        "drain": busiest.drain,
        "idle": busiest.idle,
        "ratio": busiest.cpu / single.cpu,
        "total": sum(load.cpu for load in loads),
        "spread": max(abs(load.memory - even) for load in loads) / even * 100,
        "memory": sum(load.memory for load in loads),
    }


@contextmanager
def trial_with(primaries: int) -> Iterator[tuple[Trial, list[Any]]]:
    """Also gives a client of each primary. One primary is a plain Redis."""
    with ExitStack() as stack:
        if primaries == 1:
            nodes = [stack.enter_context(LocalRedis())]
            app_url = nodes[0].url
        else:
            cluster = stack.enter_context(EvenCluster(primaries))
            nodes, app_url = cluster.nodes, cluster.url
            set_shards(app_url, SHARDS)
        servers = [stack.enter_context(Redis.from_url(node.url, socket_timeout=60)) for node in nodes]
        yield stack.enter_context(trial_on(LANEWORK, nodes[0].url, app_url, task=JOB)), servers


def warm_up(trial: Trial, settling: float = SETTLING) -> None:
    """Loads the scripts, and leaves a scheduler running that is past its start."""
    trial.start_scheduler()
    _drain(trial, trial.fill(JOB, WARM_UP_JOBS, lane_size=LANE_SIZE))
    settled = now() + settling
    worker = trial.workers[-1]
    worker.terminate()
    worker.wait(timeout=40)
    trial.workers.remove(worker)
    time.sleep(max(settled - now(), 0))


def loads_of(trial: Trial, servers: Sequence[Any], count: int) -> list[Load]:
    def cpu() -> list[float]:
        return [cpu_of(server) * 1e6 for server in servers]

    def memory() -> list[float]:
        return [_memory_in_use(server) for server in servers]

    def a_job(before: list[float], after: list[float], factor: float = 1) -> list[float]:
        return [(end - start) * factor / count for start, end in zip(before, after, strict=True)]

    empty, start = memory(), cpu()
    jobs = trial.fill(JOB, count, lane_size=LANE_SIZE)
    enqueued, full = cpu(), memory()
    waiting, began = cpu(), now()
    _drain(trial, jobs)
    drained, ended = cpu(), now()
    time.sleep(IDLE_WINDOW)
    idle = a_job(drained, cpu(), (ended - began) / (now() - ended))
    _check(trial, jobs)
    return list(map(Load, a_job(start, enqueued), a_job(waiting, drained), idle, a_job(empty, full)))


def _memory_in_use(server: Any) -> int:
    """Redis 8 counts Lua's garbage in `used_memory`, and there can be a megabyte of it."""
    server.eval("collectgarbage()", 0)
    return memory_of(server)


def _drain(trial: Trial, jobs: range) -> None:
    tally = trial.tally
    trial.start_workers(PROCESSES)
    trial.wait_until(
        lambda: all(tally.sample(jobs)) and not tally.waiting(jobs),
        "the backlog to end",
        timeout=60 + len(jobs) / 500,
    )
    time.sleep(LAST_ACKNOWLEDGEMENTS)


def _check(trial: Trial, jobs: range) -> None:
    check_order(trial, jobs, LANE_SIZE)
    if wrong := trial.tally.miscounted(jobs, 1):
        raise TrialFailed(f"{wrong} jobs did not run their step exactly once")
    if (finished := trial.ask("finished")) != trial.enqueued:
        raise TrialFailed(f"Redis counts {finished} finished jobs of {trial.enqueued}")
    if not trial.ask("kept", job=JOB, number=jobs[-1]):
        raise TrialFailed("a finished job has lost its key or its result")


def shards(bench: Bench) -> None:
    if LANEWORK not in bench.releases:
        return
    # One failure ends the measure, since each ratio needs the single Redis of its own run.
    with bench.attempt(LANEWORK, *MEASURE.rows):
        for _ in range(bench.runs):
            loads = {}
            for primaries, rows in ROWS.items():
                with trial_with(primaries) as (trial, servers):
                    warm_up(trial)
                    loads[primaries] = loads_of(trial, servers, bench.scaled(JOBS))
                values = figures(loads[primaries], single=loads[1][0])
                for name, row in rows.items():
                    bench.record(row, LANEWORK, values[name])


MEASURE = Measure(
    "shards",
    f"{JOBS:,} jobs, each with an idempotency key and one step, in lanes of {LANE_SIZE}, are enqueued in "
    "bulk and then drained by two processes. A run does that on one plain Redis, and then on each Cluster, "
    f"with {SHARDS} shards and no replicas. CPU is each server's `INFO cpu`, from the first enqueue until "
    "the last job has finished, divided by all of the app's jobs. Memory is what `used_memory` gains from "
    f"the waiting jobs, apart from clients' buffers and Lua's garbage. {WARM_UP_JOBS} jobs run first, to "
    f"load the scripts. A scheduler runs throughout and has {SETTLING:g} s to settle, so the figures have "
    "its routine sweeps but not the full ones with which it starts. "
    f"The idle cost is taken for {IDLE_WINDOW:g} s after the drain, and is not subtracted. The trial fails "
    "unless every job finishes, in its lane's order, and runs its step exactly once.",
    tuple(row for rows in ROWS.values() for row in rows.values()),
    shards,
    lanework_only=True,
)
