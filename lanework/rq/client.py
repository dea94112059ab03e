"""What RQ's client and rq-scheduler need to enqueue Lanework's tasks. See docs/guide/other-services.md."""

import os
from typing import Any

import rq.defaults
import rq.job
import rq_scheduler
from rq.version import VERSION

from lanework.queues.connection.keys import Key
from lanework.rq.plans import NAMED_OPTIONS
from lanework.tasks.task import Task
from lanework.values.encoding import codec
from lanework.values.errors import ConfigError, InvalidValue

_PREFIX = rq.job.Job.redis_job_namespace_prefix.removesuffix("job:")

if not hasattr(rq.defaults, "RQ_KEY_PREFIX") and os.environ.get("RQ_KEY_PREFIX", "rq") != "rq":
    raise ConfigError(
        f"RQ {VERSION} ignores RQ_KEY_PREFIX, so it would put jobs where Lanework's workers do not look. "
        "Upgrade to RQ 3, or use the default prefix."
    )


class Serializer:
    """For `rq.Queue(serializer="lanework.rq.Serializer")`. It writes msgpack, and never unpickles."""

    @staticmethod
    def dumps(value: Any, /) -> bytes:
        if type(value) is tuple and len(value) == 4 and type(value[0]) is str and type(value[3]) is dict:
            return codec.encode(_call(*value), "the job's arguments")
        return codec.encode(value, "the job's meta")

    @staticmethod
    def loads(data: bytes, /) -> Any:
        return codec.decode(data)


class Job(rq.job.Job):
    """For `rq_scheduler.Scheduler(job_class="lanework.rq.Job")`, which takes no serializer."""

    def __init__(self, id: str | None = None, connection: Any = None, serializer: Any = None) -> None:
        super().__init__(id, connection, Serializer)

    @classmethod
    def create(cls, *args: Any, **kwargs: Any) -> Any:
        kwargs.setdefault("status", rq.job.JobStatus.SCHEDULED)  # rq-scheduler 0.13 gives none.
        return super().create(*args, **kwargs)


class Scheduler(rq_scheduler.Scheduler):  # type: ignore[misc]
    """rq-scheduler's client with that job class. Unlike the original, it follows RQ_KEY_PREFIX."""

    job_class = Job
    scheduled_jobs_key = Key.schedules.under(_PREFIX)


def _call(name: str, instance: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """RQ takes a task for an object with a `__call__` method. The options of `using` go in its place."""
    if instance is None:
        return [name, None, list(args), kwargs]
    if not isinstance(instance, Task) or name != "__call__":
        raise InvalidValue("Lanework runs tasks, not methods of objects. Pass a task, or its name.")
    given = instance._given
    if others := [option for option in given if option not in (*NAMED_OPTIONS, "priority")]:
        raise InvalidValue(
            f"With RQ, using({others[0]}=...) has no effect. Use RQ's own queue, enqueue_at or depends_on."
        )
    call = codec.decode_call(instance.prepare(*args, **kwargs).payload)
    if call.instance:
        raise InvalidValue("With RQ, a job cannot take job.output. Use the task's own enqueue.")
    return [call.name, given or None, list(call.args), call.kwargs]
