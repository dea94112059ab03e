"""How long an operator waits for a page while the backlog is deep."""

from http.client import HTTPConnection

from benchmarks.adapters.base import Adapter
from benchmarks.measures.base import Bench, Measure, each_release
from benchmarks.results import Row
from benchmarks.tally import now
from benchmarks.trial import Trial, fresh_trial

OVERVIEW = Row("page-overview", "The overview with 1,000,000 waiting", "ms")
OTHERS = Row("page-others", "The slowest other page", "ms")
DASHBOARD = Row("page-rq", "The slowest route of rq-dashboard", "ms")
METRICS = Row("page-metrics", "`/metrics`", "ms")
STATUS = Row("status-redis", "`lanework status`, Redis's CPU time", "ms")
STATUS_WHOLE = Row("status-whole", "`lanework status`, from start to exit", "ms")
ROWS = (OVERVIEW, OTHERS, DASHBOARD, METRICS, STATUS, STATUS_WHOLE)


def page_times(bench: Bench, release: Adapter) -> None:
    half = bench.scaled(500_000)
    with bench.attempt(release, *ROWS), fresh_trial(release) as trial:
        trial.fill("noop", half, lane_size=half)
        trial.fill("noop", half)
        port = trial.start_web()
        paths = _paths(trial, half)
        for row in paths:  # the first request compiles templates and loads scripts
            for path in paths[row]:
                _milliseconds(trial, port, path)
        for _ in range(bench.runs):
            for row in paths:
                bench.record(row, release, max(_milliseconds(trial, port, path) for path in paths[row]))
            cpu, start = trial.redis_cpu(), now()
            trial.output_of(trial.command("status"))
            bench.record(STATUS_WHOLE, release, (now() - start) * 1000)
            bench.record(STATUS, release, (trial.redis_cpu() - cpu) * 1000)


def _paths(trial: Trial, half: int) -> dict[Row, list[str]]:
    job, middle = trial.redis.lindex("rq:queue:default", 0).decode(), half // 2
    last_ready = trial.redis.lindex("rq:queue:default", -1).decode()
    last_in_lane = trial.redis.zrange("rq:deferred:default", -1, -1)[0].decode()
    lists = [f"default/{status}/200/asc/{middle // 200 + 1}" for status in ("queued", "deferred")]
    return {
        OVERVIEW: ["/"],
        OTHERS: [
            "/dead-letters",
            f"/jobs/{job}",
            "/search?q=order:0",
            f"/lane?name=order:0&offset={middle}",
            *(f"/{page}/{each}" for page in ("jobs", "workflows") for each in (last_ready, last_in_lane)),
            *(f"/jobs?state={state}&offset={middle}" for state in ("queued", "deferred")),
            "/jobs?state=queued&task=other",
            "/task?name=noop&period=week",
            "/held-lanes",
            "/batches",
            "/schedules",
            "/change/queue/pause?name=default",
        ],
        DASHBOARD: [
            *(f"/rq/0/view/{page}" for page in ("queues", "workers", "jobs", f"job/{job}")),
            *(f"/rq/0/data/{data}.json" for data in ("queues", "workers", f"job/{job}")),
            *(f"/rq/0/data/jobs/{each}.json" for each in lists),
        ],
        METRICS: ["/metrics"],
    }


def _milliseconds(trial: Trial, port: int, path: str) -> float:
    connection, start = HTTPConnection("127.0.0.1", port, timeout=60), now()
    try:
        connection.request("GET", path)
        reply = connection.getresponse()
        reply.read()
    finally:
        connection.close()
    if reply.status != 200:
        raise trial.failure(f"{path} answered {reply.status}")
    return (now() - start) * 1000


MEASURE = Measure(
    "pages",
    "Half of the jobs are ready and half wait in one lane. None is dead and no worker runs. A page's time is "
    "a whole request to `lanework web` over loopback, after one to warm it. Lists are read in the middle, "
    "rq-dashboard's at 200 jobs a page.",
    ROWS,
    each_release(page_times),
    lanework_only=True,
)
