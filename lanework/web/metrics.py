"""`/metrics` for Prometheus, and `/healthz`. Metrics come from Redis, so every web process agrees."""

from collections.abc import Iterable, Iterator, Mapping

from flask import Blueprint, Response, request
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from lanework.app import App
from lanework.queues.reports.histograms import Histogram
from lanework.values.errors import ConfigError, Unavailable

_Samples = Iterable[tuple[Mapping[str, str], float]]

# Microseconds, from 1 ms to 14 hours. Each bucket is a series for each task, so few are exported.
_BUCKETS = [step * 10**power for power in range(8) for step in (1000, 2500, 5000)]

# Metric, field of QueueState, help.
_QUEUE_GAUGES = (
    ("queue_waiting_jobs", "waiting", "Jobs that are due, less those behind a dead letter or other jobs."),
    ("queue_blocked_jobs", "blocked", "Jobs behind a dead letter in their lane."),
    ("queue_subqueues", "subqueues", "Pairs of a tenant and a priority among which ready jobs take turns."),
    ("queue_highest_priority", "highest_priority", "The highest priority among the ready jobs."),
    ("queue_gathering_jobs", "gathering", "Jobs that wait for their chunk to fill."),
    ("queue_scheduled_jobs", "scheduled", "Jobs that are delayed or backing off."),
    ("queue_running_jobs", "running", "Jobs that a worker has claimed."),
    ("queue_dead_letters", "dead", "Dead letters that wait for a decision."),
    ("queue_oldest_age_seconds", "oldest_age", "How long the oldest job has waited."),
    ("queue_workers", "workers", "Workers that can run jobs, not counting rescue workers."),
    ("queue_stuck_workers", "stuck_workers", "Workers that run, but have no process that can run jobs."),
    ("queue_paused", "paused", "1 if workers claim nothing from the queue."),
    ("queue_closed", "closed", "1 if the queue refuses new jobs."),
)
_TASK_COUNTERS = (
    ("jobs_accepted", "accepted", "Jobs enqueued."),
    ("jobs_finished", "finished", "Jobs finished."),
    ("jobs_retried", "retried", "Failed runs after which the job was to be tried again."),
    ("jobs_dead", "dead", "Jobs that became dead letters."),
    ("jobs_canceled", "canceled", "Jobs canceled or discarded."),
    ("calls_debounced", "debounced", "Enqueues that went into a job which was already waiting."),
    ("chunks", "chunks", "Chunks started."),
    ("runs", "runs", "Runs, however they ended."),
)


def blueprint(app: App) -> Blueprint:
    routes, registry = Blueprint("metrics", __name__), CollectorRegistry()
    registry.register(_Collector(app))

    @routes.get("/metrics")
    def metrics() -> Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return Response(encode(registry), content_type=content_type)

    @routes.get("/healthz")
    def healthz() -> Response:
        """Anyone may ask, so it tells no more than this."""
        try:
            app.store.server.now()
        except (Unavailable, ConfigError):
            return Response("Redis is unavailable.\n", 503, mimetype="text/plain")
        return Response("ok\n", mimetype="text/plain")

    return routes


class _Collector(Collector):
    def __init__(self, app: App) -> None:
        self._app = app

    def collect(self) -> list[Metric]:
        try:
            with self._app.store.partial_view() as down:
                # Prometheus would take a total that lacks a shard for a reset, and its return for a burst.
                totals = () if down else (*self._of_tasks(), *self._of_timings())
                metrics = [*self._of_queues(), *totals, *self._of_limits(), *self._of_the_whole()]
            metrics.append(_gauge("shards_down", "Shards that do not answer.", [({}, len(down))]))
        except (Unavailable, ConfigError):
            metrics = []
        return [_gauge("redis_up", "1 if Redis answered.", [({}, bool(metrics))]), *metrics]

    def _of_queues(self) -> Iterator[Metric]:
        states = self._app.store.queues.states()
        for name, field, about in _QUEUE_GAUGES:
            yield _gauge(name, about, (({"queue": state.name}, getattr(state, field)) for state in states))

    def _of_tasks(self) -> Iterator[Metric]:
        rows = [({"queue": each.queue, "task": each.task}, each) for each in self._app.store.stats.by_task()]
        for name, field, about in _TASK_COUNTERS:
            yield _counter(name, about, ((labels, getattr(each, field)) for labels, each in rows))
        times = ((labels, each.microseconds / 1e6) for labels, each in rows)
        yield _counter("run_seconds", "Time spent in runs.", times)
        errors = ((labels | {"error": name}, n) for labels, each in rows for name, n in each.errors.items())
        yield _counter("errors", "Failed runs by error type.", errors)

    def _of_timings(self) -> Iterator[Metric]:
        tasks = sorted(self._app.store.timings.totals().items())
        about = "From when a job was due until its first run."
        yield _histogram("task_wait_seconds", about, ((task, each.wait) for task, each in tasks))
        yield _histogram(
            "task_run_seconds", "The length of a run.", ((task, each.run) for task, each in tasks)
        )

    def _of_limits(self) -> Iterator[Metric]:
        rows = [({"limit": state.name}, state) for state in self._app.limit_states()]
        yield _gauge("limit_in_use", "Concurrency slots taken.", ((k, state.in_use) for k, state in rows))
        yield _gauge("limit_waiting_jobs", "Jobs held back.", ((k, state.waiting) for k, state in rows))
        yield _gauge("limit_open_breakers", "Open breakers.", ((k, state.open_breakers) for k, state in rows))

    def _of_the_whole(self) -> Iterator[Metric]:
        store = self._app.store
        (lanes, held), memory = store.lanes.counts(), store.memory.read()
        yield _gauge("lanes", "Lanes that have jobs.", [({}, lanes)])
        yield _gauge("held_lanes", "Lanes that a dead letter holds.", [({}, held)])
        yield _gauge("schedulers", "Running schedulers.", [({}, len(store.workers.schedulers()))])
        if memory.used:
            yield _gauge("redis_used_bytes", "Memory that Redis uses.", [({}, memory.used)])
        if memory.limit:
            yield _gauge("redis_limit_bytes", "The most that Redis may use.", [({}, memory.limit)])
        alerts = [
            {"kind": a.kind, "subject": a.subject, "owner": a.owner or ""} for a in store.open_alerts.read()
        ]
        yield _gauge("alert_open", "1 for each open alert.", ((labels, 1) for labels in alerts))


def _gauge(name: str, about: str, samples: _Samples) -> Metric:
    return _metric(name, about, "gauge", "", samples)


def _counter(name: str, about: str, samples: _Samples) -> Metric:
    return _metric(name, about, "counter", "_total", samples)


def _histogram(name: str, about: str, tasks: Iterable[tuple[str, Histogram]]) -> Metric:
    metric = HistogramMetricFamily(f"lanework_{name}", about, labels=["task"])
    bounds = [*(str(bound / 1e6) for bound in _BUCKETS), "+Inf"]
    for task, each in tasks:
        counts = [*each.up_to(_BUCKETS), each.count]
        metric.add_metric([task], list(zip(bounds, counts, strict=True)), each.microseconds / 1e6)
    return metric


def _metric(name: str, about: str, kind: str, suffix: str, samples: _Samples) -> Metric:
    metric = Metric(f"lanework_{name}", about, kind)
    for labels, value in samples:
        metric.add_sample(metric.name + suffix, dict(labels), float(value))
    return metric
