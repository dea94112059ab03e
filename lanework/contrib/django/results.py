"""A job as django.tasks' TaskResult."""

import contextlib
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from django.conf import settings
from django.utils import timezone

from lanework.contrib.django.framework import base
from lanework.contrib.django.instance import app
from lanework.contrib.django.transactions import transactions
from lanework.queues.history.attempts import Attempt
from lanework.queues.jobs.records import Status
from lanework.tasks.run import Run
from lanework.values.encoding import codec
from lanework.values.errors import InvalidValue, JobNotFound, ResultExpired

_STATE = base.TaskResultStatus
_STATES = {
    Status.STARTED: _STATE.RUNNING,
    Status.FINISHED: _STATE.SUCCESSFUL,
    Status.FAILED: _STATE.FAILED,
    Status.CANCELED: _STATE.FAILED,
}
# After a run that ends in one of these ways, the same attempt goes on.
_PAUSES = ("snooze", "wait", "checkpoint", "requeued", "outage")


def ready(task: Any, job_id: str, args: Any, kwargs: Any, enqueued_at: datetime | None) -> Any:
    return base.TaskResult(
        task=task,
        id=job_id,
        status=_STATE.READY,
        enqueued_at=enqueued_at,
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def started(task: Any, run: Run, args: Any, kwargs: Any) -> Any:
    return _with_history(ready(task, run.job_id, args, kwargs, None), run.job_id)


def succeeded(result: Any, value: Any) -> Any:
    return _returning(replace(result, status=_STATE.SUCCESSFUL, finished_at=timezone.now()), value)


def failed(result: Any, error: BaseException) -> Any:
    text = "".join(traceback.format_exception(error))
    errors = [*result.errors, base.TaskError(exception_class_path=_path(type(error)), traceback=text)]
    return replace(result, status=_STATE.FAILED, finished_at=timezone.now(), errors=errors)


def find(job_id: str, tasks: Mapping[str, Any]) -> Any:
    """None unless this is a job of one of these tasks."""
    try:
        job_id = app.job(job_id).id
    except InvalidValue:
        return None
    # Redis is asked twice, since the row may be sent between the first two looks.
    return _in_redis(job_id, tasks) or _in_outbox(job_id, tasks) or _in_redis(job_id, tasks)


def _in_redis(job_id: str, tasks: Mapping[str, Any]) -> Any:
    with contextlib.suppress(JobNotFound, ResultExpired):
        real_id = app.store.jobs.real_id(job_id)
        (payload,) = app.store.jobs.payloads([real_id])
        if not (payload and (result := _from_payload(job_id, payload, tasks))):
            return None
        result = _with_history(result, real_id)
        if result.status == _STATE.SUCCESSFUL:
            _returning(result, _return_value(job_id))
        return result
    return None


def _return_value(job_id: str) -> Any:
    """None if a result_ttl of 0 has erased it, since Django has no word for a value that is gone."""
    try:
        return app.job(job_id).result(0)
    except ResultExpired:
        if app.store.jobs.payloads([app.store.jobs.real_id(job_id)]) == [None]:  # It has left the history.
            raise
        return None


def _in_outbox(job_id: str, tasks: Mapping[str, Any]) -> Any:
    for outbox in transactions.outboxes.values():
        if (found := outbox.unsent(job_id)) and (result := _from_payload(job_id, found[1], tasks)):
            if not found[0].set_aside:
                return result
            error = base.TaskError(exception_class_path=_path(Exception), traceback=found[0].refusal)
            return replace(result, status=_STATE.FAILED, errors=[error])
    return None


def _from_payload(job_id: str, payload: bytes, tasks: Mapping[str, Any]) -> Any:
    name, _, args, kwargs = codec.decode_call(payload)
    return ready(tasks[name], job_id, args, kwargs, None) if name in tasks else None


def _with_history(result: Any, job_id: str) -> Any:
    info, runs = app.store.jobs.info(job_id), app.store.attempts.read(job_id)
    attempts = [run for run in runs if run.ending not in _PAUSES]
    state = _STATES.get(info.status, _STATE.READY)
    return replace(
        result,
        status=state,
        enqueued_at=_local(info.created_at),
        started_at=_local(runs[0].started_at) if runs else None,
        last_attempted_at=_local(runs[-1].started_at) if runs else None,
        finished_at=_local(info.ended_at) if state in (_STATE.SUCCESSFUL, _STATE.FAILED) else None,
        errors=[_error(attempt) for attempt in attempts if attempt.error],
        worker_ids=[attempt.worker for attempt in attempts],
    )


def _returning(result: Any, value: Any) -> Any:
    object.__setattr__(result, "_return_value", value)  # as Django's own backends do
    return result


def _local(moment: datetime | None) -> datetime | None:
    return moment if settings.USE_TZ or moment is None else timezone.make_naive(moment)


def _error(attempt: Attempt) -> Any:
    """Django imports this path, so it names a class that is already loaded, and is never text from Redis."""
    text = attempt.traceback or f"{attempt.error}: {attempt.message}"
    named = [kind for kind in _subclasses(BaseException) if kind.__name__ == attempt.error]
    # A traceback gives the class's full path, unless it is a builtin.
    found = [kind for kind in named if _path(kind) in text] or [
        k for k in named if k.__module__ == "builtins"
    ]
    return base.TaskError(exception_class_path=_path(found[0] if found else Exception), traceback=text)


def _subclasses(kind: type[BaseException]) -> Iterator[type[BaseException]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _subclasses(subclass)


def _path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
