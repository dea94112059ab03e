"""Reading one job or a few."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from lanework.queues.connection.keys import Key
from lanework.queues.jobs.records import (
    ENDLESS,
    INFO_FIELDS,
    Found,
    JobInfo,
    Missing,
    Phase,
    Status,
    StepInfo,
    job_info,
    moment,
    not_found,
    status_of,
    step_info,
)
from lanework.queues.jobs.result_waiters import ResultWaiter, ResultWaiters
from lanework.queues.operations import Operation, operation
from lanework.queues.scripting.replies import pairs
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject


class Jobs(Subject):
    _waiters: ResultWaiters | None = None

    def new_waiter(self, job_id: str) -> ResultWaiter:
        """A forked child has none of its parent's threads, and so starts afresh."""
        if not (self._waiters and self._waiters.pid == os.getpid()):
            self._waiters = ResultWaiters(self._client)
        return self._waiters.add(job_id)

    @operation
    def find(self, job_id: str) -> Operation[Found | Missing]:
        return self._find(("jobs/read_job",), job_id)

    @operation
    def await_result(self, job_id: str, reader: str, since: int) -> Operation[Found | Missing]:
        """One look by a caller that waits for the result, which Redis then keeps for some seconds.

        `reader` is the caller's token, or "" if it looks only once. Redis also spares the jobs that have
        ended after `since`.
        """
        fields = ("result", "task", "result_error", "error", "message", "reason", "erased", "watched")
        return self._find(("jobs/await_job", reader, str(since)), job_id, *fields)

    @operation
    def watch(self, job_id: str, reader: str) -> Operation[JobInfo | Missing]:
        """One look by a caller that follows the job, which Redis then keeps as for `await_result`."""
        reply = yield self._script("jobs/await_job", reader, 0, job_id, *INFO_FIELDS)
        if isinstance(reply, bytes):
            job_id = text(reply)
            reply = yield self._script("jobs/await_job", reader, 0, job_id, *INFO_FIELDS)
        match reply:
            case [_, values]:
                info = job_info(job_id, dict(zip(INFO_FIELDS, values, strict=True)), None)
                is_timed = info.status is Status.SCHEDULED
                return ((yield from self.infos.requests([job_id])) or [info])[0] if is_timed else info
            case [_]:
                return JobInfo(job_id, Status.FINISHED, Phase.FINISHED)
        return Missing(number(reply))

    @operation
    def remove_reader(self, job_id: str, reader: str) -> Operation[None]:
        key = Key.readers.under(self._client.prefix, (yield from self.real_id.requests(job_id)))
        yield self._command("ZREM", key, reader, retry=False)

    @operation
    def real_id(self, job_id: str) -> Operation[str]:
        """An id that an outbox gave out stands for an earlier job, if it proved a duplicate of that one.

        A debounced job's id stands for the job that has replaced it.
        """
        reply = yield self._script("jobs/read_job", job_id, "phase")
        return text(reply) if isinstance(reply, bytes) else job_id

    @operation
    def info(self, job_id: str) -> Operation[JobInfo]:
        return read_info(self, job_id)

    @operation
    def infos(self, ids: Sequence[str]) -> Operation[list[JobInfo]]:
        """Ids without a job are left out."""
        prefix = self._client.prefix
        rows = yield from self._pipeline.requests(
            [("HMGET", Key.job.under(prefix, i), *INFO_FIELDS) for i in ids]
        )
        found = {
            job_id: dict(zip(INFO_FIELDS, row, strict=True))
            for job_id, row in zip(ids, rows, strict=True)
            if row and any(row)
        }
        delayed = [i for i, f in found.items() if status_of(f["phase"], f["status"]) is Status.SCHEDULED]
        scores = yield from self._pipeline.requests(
            [("ZSCORE", Key.scheduled.under(prefix, text(found[i]["origin"])), i) for i in delayed]
        )
        due = {
            i: moment(float(score))
            for i, score in zip(delayed, scores, strict=True)
            if score and float(score) != ENDLESS
        }
        return [job_info(job_id, fields, due.get(job_id)) for job_id, fields in found.items()]

    @operation
    def fields(self, ids: Sequence[str], names: Sequence[str]) -> Operation[list[list[bytes | None]]]:
        keys = (Key.job.under(self._client.prefix, job_id) for job_id in ids)
        rows = yield from self._pipeline.requests([("HMGET", key, *names) for key in keys])
        return [row or [None] * len(names) for row in rows]

    @operation
    def payloads(self, ids: Sequence[str]) -> Operation[list[bytes | None]]:
        """Each job's encoded call, or None where there is none."""
        return self._pipeline.requests([("HGET", Key.job.under(self._client.prefix, i), "data") for i in ids])

    @operation
    def steps(self, job_id: str) -> Operation[list[StepInfo]]:
        (fields,) = yield from self._pipeline.requests(
            [("HGETALL", Key.steps.under(self._client.prefix, job_id))]
        )
        return [step_info(text(name), record) for name, record in pairs(fields)]

    def _find(self, script: tuple[str, ...], job_id: str, *fields: str) -> Operation[Found | Missing]:
        reply = yield self._script(*script, job_id, "phase", "status", *fields)
        if is_duplicate := isinstance(reply, bytes):  # the id of the job that this one proved a duplicate of
            reply = yield self._script(*script, reply, "phase", "status", *fields)
        match reply:
            case [now, [phase, status, result, *texts, watched]]:
                is_watched = bool(watched) and not is_duplicate
                return Found(now, status_of(phase, status), True, is_watched, result, *map(text, texts))
            case [now, [phase, status]]:
                return Found(now, status_of(phase, status))
            case [now]:
                return Found(now, Status.FINISHED, has_record=False)
        return Missing(number(reply))


def read_info(jobs: Any, job_id: str) -> Operation[JobInfo]:
    """`jobs` is a `Jobs`, or that of an app with shards."""
    infos: list[JobInfo] = yield from jobs.infos.requests([job_id])
    if not infos and isinstance((yield from jobs.find.requests(job_id)), Missing):
        raise not_found(job_id)
    return infos[0] if infos else JobInfo(job_id, Status.FINISHED, Phase.FINISHED)
