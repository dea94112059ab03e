"""`status`: the state of every queue and worker. What it reads does not grow with the number of jobs."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import click
from rich.console import RenderableType
from rich.live import Live

from lanework.app import App
from lanework.cli import options, output, values
from lanework.cli.bare_output import print_json
from lanework.cli.output import ago, plain, table
from lanework.queues.alerts.alert import Alert
from lanework.queues.batches.batches import BatchInfo
from lanework.queues.lanes.lanes import HeldLane
from lanework.queues.limits.limits import LimitState, PausedTask
from lanework.queues.registry.workers import WorkerInfo
from lanework.queues.reports.queue_states import QueueState
from lanework.queues.schedules.schedules import Schedule
from lanework.values.errors import Unavailable
from lanework.values.wording import counted, duration, shards_left_out

_SHOWN = 10
_SHORTEST_INTERVAL = 0.1


@dataclass(frozen=True)
class _Overview:
    redis: str
    shards_down: list[str]
    alerts: list[Alert]
    queues: list[QueueState]
    workers: list[WorkerInfo]
    schedulers: list[str]
    held_lane_count: int
    held_lanes: list[HeldLane]
    paused_tasks: list[PausedTask]
    limits: list[LimitState]
    schedules: list[Schedule]
    batches: list[BatchInfo]

    @classmethod
    def read(cls, app: App) -> Self:
        with app.store.partial_view() as shards_down:
            return cls._read(app, shards_down)

    @classmethod
    def _read(cls, app: App, shards_down: list[str]) -> Self:
        store = app.store
        queues = store.queues.states()
        if unused := sorted(set(app.queue_names()).difference(queue.name for queue in queues)):
            queues += store.queues.states(unused)
        return cls(
            redis=store.client.safe_url,
            shards_down=shards_down,
            alerts=store.open_alerts.read(),
            queues=queues,
            workers=store.workers.all(),
            schedulers=store.workers.schedulers(),
            held_lane_count=store.lanes.counts()[1],
            held_lanes=store.lanes.held(),
            paused_tasks=store.limits.paused_tasks(),
            limits=app.limit_states(),
            schedules=app.schedules.list(),
            batches=store.batches.recent(),
        )

    def print_json(self) -> None:
        print_json(vars(self) | {"queues": [vars(q) | {"waiting": q.waiting} for q in self.queues]})


@click.command()
@click.option("--watch", is_flag=True, help="Keep it up to date until Ctrl-C. With --json, a line each time.")
@click.option(
    "--interval",
    type=values.duration,
    default="1s",
    metavar="DURATION",
    show_default=True,
    help="How often --watch refreshes.",
)
@options.as_json
@options.connection
def status(watch: bool, interval: float, as_json: bool) -> None:
    """Show queues, workers, held lanes, limits, schedules and alerts."""
    app = options.open_app()
    if watch:
        _watch(app, max(interval, _SHORTEST_INTERVAL), as_json)
    else:
        _print(_Overview.read(app), as_json)


def _watch(app: App, interval: float, as_json: bool) -> None:
    screen = output.console()
    overview: _Overview | Unavailable = _Overview.read(app)
    live = Live(console=screen, auto_refresh=False)
    try:
        if screen.is_terminal and not as_json:
            live.start()
        while True:
            if live.is_started:
                view = _render(overview) if isinstance(overview, _Overview) else plain(overview, "red")
                live.update(view, refresh=True)
            elif isinstance(overview, _Overview):
                _print(overview, as_json)
            else:
                output.say(f"Error: {overview}", stderr=True)
            time.sleep(interval)
            try:
                overview = _Overview.read(app)
            except Unavailable as error:
                overview = error
    except KeyboardInterrupt:
        pass
    finally:
        live.stop()


def _print(overview: _Overview, as_json: bool) -> None:
    if as_json:
        overview.print_json()
    else:
        output.show(_render(overview))


def _render(now: _Overview) -> RenderableType:
    serving = sum(worker.is_serving for worker in now.workers)
    scheduler = counted(len(now.schedulers), "scheduler") if now.schedulers else "no scheduler"
    return output.stack(
        plain(f"Redis at {now.redis}: {counted(serving, 'worker')}, {scheduler}"),
        plain(shards_left_out(now.shards_down), "red") if now.shards_down else None,
        table(
            "Alerts",
            ("Since", "What", "Owner"),
            ((ago(a.since), plain(a.message, "red"), a.owner) for a in now.alerts[:_SHOWN]),
            more=len(now.alerts) - _SHOWN,
        ),
        _queues(now.queues) or plain("There are no queues yet."),
        held_lanes_table(now.held_lanes[:_SHOWN], now.held_lane_count),
        table(
            "Paused tasks",
            ("Task", "Since", "Parked"),
            ((task.name, ago(task.since), task.waiting) for task in now.paused_tasks),
        ),
        _workers(now.workers),
        _limits(now.limits),
        _schedules(now.schedules),
        _batches([batch for batch in now.batches if not batch.ended_at]),
    )


def _queues(queues: Sequence[QueueState]) -> RenderableType | None:
    headers = (
        "Queue",
        "Waiting",
        "Oldest",
        "Blocked",
        "After",
        "Scheduled",
        "Running",
        "Dead",
        "Workers",
        "",
    )
    rows = (
        (
            *(q.name, q.waiting, duration(q.oldest_age) if q.waiting or q.blocked else None),
            *(q.blocked or None, q.after or None),
            *(q.scheduled, q.running, q.dead, q.workers + q.rescue_workers, plain(_note(q), "yellow")),
        )
        for q in queues
    )
    return table("Queues", headers, rows)


def _note(queue: QueueState) -> str:
    notes = {
        "paused": queue.paused,
        "closed": queue.closed,
        "no worker": queue.has_work and not (queue.workers or queue.rescue_workers),
        counted(queue.starting_workers, "worker") + " starting": queue.starting_workers,
        counted(queue.stuck_workers, "worker") + " stuck": queue.stuck_workers,
        "being rescued": queue.rescue_workers,
        f"priority up to {queue.highest_priority}": queue.highest_priority,
        f"{queue.subqueues:,} tenants or priorities": queue.subqueues > 1,
        f"{queue.gathering:,} waiting for a chunk": queue.gathering,
        "has an RQ worker": queue.stock_worker,
    }
    return ", ".join(note for note, applies in notes.items() if applies)


def held_lanes_table(lanes: Sequence[HeldLane], total: int = 0) -> RenderableType | None:
    rows = (
        (
            lane.name,
            lane.blocked,
            *((h.id, h.task, h.error, ago(h.ended_at)) if (h := lane.head) else [None] * 4),
        )
        for lane in lanes
    )
    headers = ("Lane", "Blocked", "Held by", "Task", "Error", "Since")
    return table("Held lanes", headers, rows, more=total - len(lanes), spare=("Since", "Task"))


def _workers(workers: Sequence[WorkerInfo]) -> RenderableType | None:
    def note(worker: WorkerInfo) -> str:
        if not worker.alive:
            return "vanished"
        notes = {
            "rescue": worker.rescue,
            worker.health: not worker.is_serving,
            "stopping": worker.stopping,
        }
        return ", ".join(note for note, applies in notes.items() if applies)

    rows = (
        (w.name, ", ".join(w.queues), w.processes, w.running, ago(w.started_at), plain(note(w), "yellow"))
        for w in workers[: 2 * _SHOWN]
    )
    headers = ("Worker", "Queues", "Processes", "Running", "Started", "Note")
    return table("Workers", headers, rows, more=len(workers) - 2 * _SHOWN, spare=("Started", "Processes"))


def _limits(limits: Sequence[LimitState]) -> RenderableType | None:
    rows = (
        (
            each.name + " (per tenant)" * each.per_tenant,
            *(each.in_use, each.concurrency, each.rate, each.waiting, ago(each.paused_until)),
            (f"open for {each.open_breakers:,}" if each.per_tenant else "open")
            if each.open_breakers
            else None,
        )
        for each in limits
    )
    return table("Limits", ("Limit", "In use", "Concurrency", "Rate", "Waiting", "Resumes", "Breaker"), rows)


def _schedules(schedules: Sequence[Schedule]) -> RenderableType | None:
    rows = (
        (
            s.name,
            None if s.task == s.name else s.task,
            f"{s.expression} {s.tz}" if s.expression else f"every {duration(s.interval or 0)}",
            ago(s.next_at),
        )
        for s in schedules[: 2 * _SHOWN]
    )
    return table("Schedules", ("Schedule", "Task", "When", "Next"), rows, more=len(schedules) - 2 * _SHOWN)


def _batches(batches: Sequence[BatchInfo]) -> RenderableType | None:
    rows = (
        (b.id, b.state, f"{int(b.progress * 100)}%", b.total, b.pending, b.dead, ago(b.created_at))
        for b in batches[:_SHOWN]
    )
    headers = ("Batch", "State", "Done", "Jobs", "Pending", "Dead", "Opened")
    return table("Batches", headers, rows, more=len(batches) - _SHOWN, spare=("Opened",))
