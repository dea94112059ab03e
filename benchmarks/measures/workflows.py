"""Jobs that wait. The baseline has none."""

from benchmarks.draining import Workload
from benchmarks.measures.base import Bench, Measure, repeat_drains
from benchmarks.measures.features import PROCESSES, WINDOW
from benchmarks.results import OURS, Row

ROWS = {
    "sleep_once": Row("sleeps", "Drain jobs that sleep for 1 ms, and so run twice", "jobs/s"),
    "call_once": Row("calls", "Drain jobs that call another and wait for its result", "jobs/s"),
    "async_call": Row("async-calls", "The same, async", "jobs/s"),
}


def waits(bench: Bench) -> None:
    workloads = [
        (Workload(release, job, 3000, lane_size=1, window=WINDOW, whole=True), row)
        for release in bench.releases
        for job, row in ROWS.items()
        if release.name == OURS
    ]
    repeat_drains(bench, workloads, processes=[PROCESSES])


MEASURES = (
    Measure(
        "waits",
        "Two processes work through a backlog, timed from its first run until its last job has "
        "finished. Each job has a lane.",
        tuple(ROWS.values()),
        waits,
        lanework_only=True,
    ),
)
