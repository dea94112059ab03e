"""Why a job that is due, and heads its lane, has not started. limits/_parking.lua makes the real decision."""

from datetime import datetime, timedelta
from functools import partial

from lanework.queues.connection.client import Client
from lanework.queues.connection.keys import Key
from lanework.queues.jobs.records import JobInfo
from lanework.queues.limits.limits import Limits
from lanework.queues.operations import Operation
from lanework.queues.reasons.why import Remedy, Why
from lanework.queues.reports.queue_states import Queues, QueueState
from lanework.queues.reports.time_series import TimeSeries
from lanework.queues.scripting.replies import at
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject
from lanework.values.wording import counted

FURTHEST = 100_000
"""How far into a list a job is looked for."""

_RECENT = timedelta(minutes=5)


class QueueReasons(Subject):
    def __init__(
        self, client: Client, queues: Queues, limits: Limits, time_series: TimeSeries, shards: int = 1
    ) -> None:
        super().__init__(client)
        self._queues, self._limits, self._time_series = queues, limits, time_series
        self._shards = shards

    def unserved(self, job: JobInfo) -> Operation[Why | None]:
        return _unserved(job, (yield from self._queue_of(job)))

    def ready(self, job: JobInfo, now: datetime) -> Operation[Why]:
        prefix, queue = self._client.prefix, (yield from self._queue_of(job))
        if stop := (yield from self._pause(job, queue)) or _unserved(job, queue):
            return stop
        subqueue, most = yield from self._pipeline.requests(
            [
                ("HGET", Key.job.under(prefix, job.id), "subqueue"),
                ("GET", Key.concurrency.under(prefix, queue.name)),
            ]
        )
        own = Key.subqueue.under(prefix, f"{queue.name}\n{text(subqueue)}")
        ahead = yield from self._position(own if subqueue else Key.queue.under(prefix, queue.name), job)
        where = (
            f"of its priority and tenant in queue {queue.name}"
            if queue.subqueues > 1
            else f"in queue {queue.name}"
        )
        message = f"It is {_place(ahead)} {where}."
        estimate = None if queue.subqueues > 1 else (yield from self._seconds_for(ahead, queue, now))
        if most and queue.running >= number(most):
            message += f" {_only(most)}"
            return Why(job.id, "queue concurrency", message, ahead, estimate=estimate)
        return Why(job.id, "jobs ahead", message, ahead, estimate=estimate)

    def parked(self, job: JobInfo, now: datetime) -> Operation[Why]:
        prefix, queue = self._client.prefix, (yield from self._queue_of(job))
        if stop := (yield from self._pause(job, queue)) or _unserved(job, queue):
            return stop
        group = text(
            (yield from self._pipeline.requests([("HGET", Key.job.under(prefix, job.id), "group")]))[0]
        )
        _, _, tenant, needs_room, *_ = f"{group}\n\n\n".split("\n")
        ahead = yield from self._position(Key.parked.under(prefix, group), job)
        if needs_room:
            message = "Redis has no room to keep its result for the jobs that will read it. Raise maxmemory."
            return Why(job.id, "memory", message, ahead)
        if limited := (yield from self._limited(job, tenant, ahead, now)):
            return limited
        is_gathering, most, starts = yield from self._pipeline.requests(
            [
                ("EXISTS", Key.waiters.under(prefix, f"chunk:{group}")),
                ("GET", Key.concurrency.under(prefix, queue.name)),
                ("ZSCORE", Key.due.under(prefix), f"@chunk:{group}"),
            ]
        )
        if is_gathering:
            return Why(
                job.id, "chunk", "It waits for its chunk to fill.", until=at(starts) if starts else None
            )
        if most and queue.running >= number(most):
            return Why(
                job.id, "queue concurrency", f"It is {_place(ahead)} of its task. {_only(most)}", ahead
            )
        return Why(job.id, "jobs ahead", f"It is {_place(ahead)} of its task for a free worker.", ahead)

    def _limited(self, job: JobInfo, tenant: str, ahead: int | None, now: datetime) -> Operation[Why | None]:
        settings, tasks = yield from self._limits.published.requests()
        for name in (name for name in settings if job.task in tasks[name]):
            concurrency, rate, per_tenant, has_breaker = settings[name]
            limiter = f"limit:{name}\t{tenant}" if per_tenant else f"limit:{name}"
            paused_until, breaker, slots, opens = yield from self._limits.limiter_state.requests(
                name, limiter
            )
            why, resume = partial(Why, job.id, ahead=ahead), Remedy("resume limit", job.id, name)
            limit = f"limit {name} for its tenant" if per_tenant else f"limit {name}"
            if at(paused_until) > now:
                return why("pause", f"Limit {name} is paused.", until=at(paused_until), remedy=resume)
            failures, cooldown_ends, *_ = (breaker or b"").split() + [None] * 2
            if has_breaker and number(cooldown_ends):
                message = f"The breaker of {limit} has opened, after {counted(number(failures), 'failure')}."
                until = at(cooldown_ends) if at(cooldown_ends) > now else None
                return why(
                    "breaker",
                    message if until else f"{message} It now lets a few jobs try.",
                    until=until,
                    remedy=resume,
                )
            line = f"It is {_place(ahead)} of its task for {limit}"
            if concurrency and number(slots) >= concurrency:
                return why("limit", f"{line}, which has all of its {counted(concurrency, 'slot')} in use.")
            if rate and opens:
                first = max((at(opens) - now).total_seconds(), 0)
                estimate = None if ahead is None else first + ahead * rate.period / rate.starts
                return why("limit", f"{line}, which allows {rate}.", estimate=estimate)
        return None

    def _pause(self, job: JobInfo, queue: QueueState) -> Operation[Why | None]:
        if queue.paused:
            remedy = Remedy("resume queue", job.id, queue.name)
            return Why(job.id, "pause", f"Queue {queue.name} is paused.", remedy=remedy)
        key = Key.paused.under(self._client.prefix)
        if job.task and any((yield from self._pipeline.requests([("HEXISTS", key, f"task:{job.task}")]))):
            remedy = Remedy("resume task", job.id, job.task)
            return Why(job.id, "pause", f"Task {job.task} is paused.", remedy=remedy)
        return None

    def _queue_of(self, job: JobInfo) -> Operation[QueueState]:
        return (yield from self._queues.states.requests([job.queue or "default"]))[0]

    def _position(self, key: str, job: JobInfo) -> Operation[int | None]:
        (position,) = yield from self._pipeline.requests([("LPOS", key, job.id, "MAXLEN", FURTHEST)])
        # The shards take turns, so about as many are ahead of it on each of the others.
        return None if position is None else int(position) * self._shards

    def _seconds_for(self, jobs: int | None, queue: QueueState, now: datetime) -> Operation[float | None]:
        """Only minutes that ended with a backlog show how fast the workers can go."""
        samples = (yield from self._time_series.last_hour.requests()).get(queue.name, []) if jobs else []
        rates = [each.finished + each.failed for each in samples if each.waiting and each.at > now - _RECENT]
        return jobs * 60 * len(rates) / sum(rates) if jobs and sum(rates) else None


def _unserved(job: JobInfo, queue: QueueState) -> Why | None:
    if queue.workers or queue.rescue_workers:
        return None
    if queue.starting_workers:
        return Why(job.id, "no worker", f"The workers of queue {queue.name} are still starting.")
    trouble = f"The workers of queue {queue.name} are stuck." if queue.stuck_workers else ""
    remedy = Remedy("start worker", job.id, queue.name)
    return Why(job.id, "no worker", trouble or f"No worker serves queue {queue.name}.", remedy=remedy)


def _only(most: bytes) -> str:
    return f"That queue may run only {counted(number(most), 'job')} at once."


def _place(ahead: int | None) -> str:
    if ahead is None:
        return "behind very many jobs"
    return f"behind {counted(ahead, 'job')}" if ahead else "the next job"
