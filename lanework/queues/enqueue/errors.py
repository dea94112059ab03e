"""The errors that stand for enqueue/_admission.lua's refusals."""

from typing import Any

from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.scripting.scripts import text
from lanework.values.errors import (
    ConfigError,
    IdempotencyConflict,
    InvalidState,
    JobNotFound,
    LaneworkError,
    QueueClosed,
    QueueFull,
    ResultExpired,
    Unavailable,
)


def refusal_error(prepared: Prepared[Any], reason: bytes, detail: bytes | int) -> LaneworkError:
    task, queue, key = prepared.task, prepared.queue, prepared.options.get("idempotency_key")
    named = text(detail) if isinstance(detail, bytes) else str(detail)
    match reason:
        case b"conflict":
            return IdempotencyConflict(
                named,
                f"The idempotency key {key!r} of {task} belongs to job {named}, which has other arguments. "
                "Use another key, or set on_conflict='keep'.",
            )
        case b"full":
            return QueueFull(f"Queue {queue!r} is at its max_waiting of {named}. Try later, or add workers.")
        case b"unsure":
            return Unavailable(
                f"The reply from Redis was lost, and its history is too short to tell whether job {named} of "
                f"{task} was accepted and has run. Give the task an idempotency key to rule this out.",
                named,
            )
        case b"older format":
            return ConfigError(
                f"Cannot give {task} a priority, a debounce, outputs, expires, timeout or headers yet: "
                "workers of an earlier release would ignore them. Stop those, and start one of this release."
            )
        case b"key moved":
            return Unavailable(f"A call with another lane is taking the idempotency key {key!r} of {task}.")
        case b"closed":
            return QueueClosed(f"Queue {queue!r} is closed to new jobs. `lanework open {queue}` opens it.")
        case b"unknown parent":
            return JobNotFound(
                f"{task} cannot wait for job {named}: there is no such job. Its transaction may not have "
                "committed. If it has left the history, its output is gone, and nothing says whether it "
                "finished. Leave it out of after= if you know that it did."
            )
        case b"canceled parent":
            return InvalidState(
                f"{task} cannot wait for job {named}, which was canceled and will not finish."
            )
        case b"no output":
            return ResultExpired(
                f"{task} cannot be given the output of job {named}, which has finished and whose result "
                "Redis does not have. Enqueue both together, or give its task a longer result_ttl."
            )
        case b"call cycle":
            cause = f"its idempotency key belongs to job {named}, which" if named else "it"
            return InvalidState(
                f"The call of {task} could never end: {cause} would wait for the job that calls it. "
                "Do not call into the lane of this job, or of a job that waits for it."
            )
        case b"too many callers":
            return InvalidState(
                f"1,000 jobs wait in calls for job {named}, which is the limit. Use a signal."
            )
        case b"cycle":
            return InvalidState(
                f"{task} would never let its batch complete: job {named} waits for that batch. "
                "Enqueue it outside the batch."
            )
        case b"too many waiters":
            return InvalidState(
                f"Over 1,000 jobs wait for the batch of {task}, too many to check that job {named} is not "
                "one of them. Fill the batch before you enqueue the jobs that wait for its callback."
            )
        case b"batch ended":
            return InvalidState(
                f"Cannot add {task} to batch {named!r}, which has ended. Give new work a new batch id, "
                "or give these jobs idempotency keys if this is a repeat."
            )
        case b"callback taken":
            return IdempotencyConflict(
                named,
                f"The idempotency key {key!r} of {task} belongs to job {named}, so it cannot be this batch's "
                "callback. Use another key, or open that job's batch by its id.",
            )
        case b"other callback":
            return InvalidState(
                f"Batch {prepared.options['callback_of']!r} was started with on_complete={named or None}, "
                f"not {task}. Use another id, or open it without on_complete."
            )
    return rq_worker_error(queue, named)


def rq_worker_error(queue: str, worker: str) -> ConfigError:
    return ConfigError(
        f"The RQ worker {worker!r} serves queue {queue!r}, and would run its jobs with no regard for "
        "lanes or claims. Stop that worker, or give Lanework a queue of another name."
    )
