"""Follows a job's wait to its root. It only reads, and not at one moment, so a busy job may have moved on."""

from dataclasses import replace
from datetime import datetime
from functools import partial

from lanework.queues.batches.batches import Batches, BatchState
from lanework.queues.connection.client import Client
from lanework.queues.connection.keys import Key
from lanework.queues.jobs.reading import Jobs
from lanework.queues.jobs.records import JobInfo, Phase, Status
from lanework.queues.lanes.lanes import Lanes
from lanework.queues.operations import Operation, operation
from lanework.queues.reasons.queue_reasons import FURTHEST, QueueReasons
from lanework.queues.reasons.why import Remedy, Why
from lanework.queues.scripting.replies import at, lane_ids
from lanework.queues.steps.waits import PendingWait, wait_of
from lanework.queues.subject import Subject
from lanework.values.errors import JobNotFound
from lanework.values.wording import counted

_LONGEST_CHAIN, _MOST_COMPARED = 20, 1000

_Link = tuple[Why, JobInfo | None]
"""A job's own reason, and the job that it waits for."""


class Reasons(Subject):
    def __init__(
        self, client: Client, jobs: Jobs, batches: Batches, lanes: Lanes, queue_reasons: QueueReasons
    ) -> None:
        super().__init__(client)
        self._jobs, self._batches, self._lanes, self._in_queue = jobs, batches, lanes, queue_reasons

    @operation
    def why(self, job: JobInfo) -> Operation[Why]:
        now = at((yield self._script("scripting/read_clock")))
        chain: dict[str, Why] = {}
        blocker: JobInfo | None = job
        while blocker and blocker.id not in chain and len(chain) < _LONGEST_CHAIN:
            why, blocker = yield from self._link(blocker, now)
            if why.until:
                why = replace(why, estimate=max((why.until - now).total_seconds(), 0))
            chain[why.job_id] = why
        *others, why = chain.values()
        for other in reversed(others):
            why = replace(other, because=why)
        return why

    def _link(self, job: JobInfo, now: datetime) -> Operation[_Link]:
        match job.phase:
            case Phase.LANE:
                return (yield from self._in_lane(job))
            case Phase.AFTER:
                return (yield from self._after(job))
            case Phase.WAITING:
                return (yield from self._waiting(job))
            case Phase.DEAD:
                return (yield from self._dead(job)), None
            case Phase.PARKED:
                return (yield from self._in_queue.parked(job, now)), None
        if job.status is Status.QUEUED:
            return (yield from self._in_queue.ready(job, now)), None
        if job.due_at and job.due_at < now and (unserved := (yield from self._in_queue.unserved(job))):
            return unserved, None
        return _by_status(job), None

    def _in_lane(self, job: JobInfo) -> Operation[_Link]:
        prefix, lane = self._client.prefix, job.lane or ""
        record, further = yield from self._pipeline.requests(
            [
                ("HGET", Key.lanes.under(prefix), lane),
                ("LPOS", Key.overflow.under(prefix, lane), job.id, "MAXLEN", FURTHEST),
            ]
        )
        ids = lane_ids(record)
        ahead = ids.index(job.id) if job.id in ids else None if further is None else len(ids) + further
        behind = "earlier jobs" if ahead is None else counted(ahead, "job")
        heads = yield from self._jobs.infos.requests(ids[:1])
        return Why(job.id, "lane", f"It is behind {behind} in lane {lane!r}.", ahead), next(iter(heads), None)

    def _after(self, job: JobInfo) -> Operation[_Link]:
        if job.after or not job.batch:
            parents = yield from self._jobs.infos.requests(job.after[:_MOST_COMPARED])
            message = f"It waits for {counted(len(job.after), 'other job')} to finish."
            return Why(job.id, "parent", message), (yield from self._most_stuck(parents))
        why = partial(Why, job.id, "batch")
        try:
            batch = yield from self._batches.info.requests(job.batch)
        except JobNotFound:
            return why(f"It is the callback of batch {job.batch!r}, which Redis no longer has."), None
        parts = ("dead", "pending") if batch.on_dead == "hold" else ("pending",)
        sample = yield from self._batches.sample.requests(batch.id, parts, _MOST_COMPARED)
        members = yield from self._jobs.infos.requests(sample)
        if batch.state is BatchState.OPEN:
            advice = "If nobody is still filling it, open it again by its id to seal it."
            return why(f"It is the callback of batch {batch.id!r}, which is not sealed. {advice}"), None
        left = counted(batch.pending + (batch.dead if "dead" in parts else 0), "job")
        blocker = yield from self._most_stuck(members)
        return why(f"It is the callback of batch {batch.id!r}, with {left} to go."), blocker

    def _waiting(self, job: JobInfo) -> Operation[_Link]:
        key, names = Key.steps.under(self._client.prefix, job.id), job.waits[:_MOST_COMPARED]
        records = yield from self._pipeline.requests([("HGET", key, name) for name in names])
        waits = {
            n: wait
            for n, r in zip(names, records, strict=True)
            if type(wait := wait_of(r or b"")) is PendingWait
        }
        called = yield from self._jobs.infos.requests([wait.called for wait in waits.values() if wait.called])
        blocker = yield from self._most_stuck(called)
        for name, wait in sorted(waits.items(), key=lambda each: each[1].kind != "signal"):
            message = f"It {wait.describe(name)}."
            if wait.kind == "signal":
                return Why(
                    job.id, "signal", message, until=job.due_at, remedy=Remedy("send signal", job.id, name)
                ), None
            if blocker and blocker.id == wait.called:
                return Why(job.id, "call", message), blocker
            if wait.kind == "sleep" and not blocker:
                return Why(
                    job.id, "sleep", message, until=job.due_at, remedy=Remedy("skip sleep", job.id, name)
                ), None
        return Why(job.id, "call", "What it waited for has gone, and it is about to wake."), None

    def _dead(self, job: JobInfo) -> Operation[Why]:
        why = partial(Why, job.id, "dead letter")
        message = f"It is a dead letter, after {job.error or 'an unknown error'}."
        if job.handled_by:
            told = f"Job {job.handled_by} was told, and may have undone its steps."
            return why(f"{message} {told}", remedy=Remedy("discard", job.id))
        for step in (yield from self._jobs.steps.requests(job.id)):
            if step.error and step.error == (job.error or "").rpartition(".")[2]:
                cause = f"Job {step.called}, which it called, failed" if step.called else "Its wait timed out"
                advice = f"{cause}, and a plain retry would get the same from {step.name!r}."
                return why(f"{message} {advice}", remedy=Remedy("redo step", job.id, step.name))
            if not (step.done or step.waiting or step.error):
                doubt = f"First find out whether step {step.name!r} had its effect."
                return why(f"{message} {doubt}", remedy=Remedy("settle step", job.id, step.name))
        return why(message, remedy=Remedy("retry", job.id))

    def _most_stuck(self, jobs: list[JobInfo]) -> Operation[JobInfo | None]:
        """A dead letter needs an operator, as does a job behind one. A job that runs needs nobody."""
        held = yield from self._lanes.held_among.requests(
            [j.lane for j in jobs if j.phase is Phase.LANE and j.lane]
        )

        def rank(job: JobInfo) -> tuple[bool, ...]:
            is_blocked = job.phase is Phase.LANE and job.lane in held
            return job.phase is not Phase.DEAD, not is_blocked, job.phase is Phase.RUNNING

        return min(jobs, key=rank, default=None)


def _by_status(job: JobInfo) -> Why:
    why = partial(Why, job.id)
    if job.phase is Phase.BACKOFF:
        message = (
            f"It is backing off after {job.error}." if job.error else "It has snoozed, or is backing off."
        )
        return why("backoff", message, until=job.due_at, remedy=Remedy("wake", job.id))
    match job.status:
        case Status.STARTED:
            return why("running", f"It is {'stopping' if job.stopping else 'running'} on {job.worker}.")
        case Status.SCHEDULED:
            return why("delay", "It is not due yet.", until=job.due_at)
        case Status.DEFERRED:
            return why("parent", "It waits for the jobs that RQ's client made it depend on.")
        case Status.CANCELED:
            return why("ended", f"It was {job.reason or 'canceled'}.")
    return why("ended", f"It has {job.status}.")
