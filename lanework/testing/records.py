"""What the fixture tells a test about jobs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from lanework.app import App
from lanework.queues.jobs.records import JobInfo, Status
from lanework.queues.operations import complete
from lanework.tasks.job import Job
from lanework.tasks.workflows.inputs import needs_inputs, read_inputs
from lanework.testing.sandbox import Sandbox
from lanework.values.encoding import codec
from lanework.values.encoding.codec import Call
from lanework.values.outputs import Output, put_outputs, take_outputs
from lanework.values.parameters import Arguments, Unconverted

_WAITING = (Status.QUEUED, Status.DEFERRED, Status.SCHEDULED)


@dataclass(frozen=True, kw_only=True)
class Enqueued(JobInfo):
    """A waiting job. `arguments` has them all by name, defaults included, however they were passed."""

    job: Job[Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    arguments: dict[str, Any]

    def __repr__(self) -> str:
        arguments = ", ".join([*map(repr, self.args), *(f"{k}={v!r}" for k, v in self.kwargs.items())])
        return f"<{self.task}({arguments}) {self.status}, queue={self.queue!r}, lane={self.lane!r}>"


@dataclass(frozen=True)
class Ran:
    """One run of a job, and the job's status just after it."""

    job: Job[Any]
    task: str
    status: Status
    result: Any = None
    error: BaseException | None = None
    crashed: bool = False
    stopped: Literal["timeout", "cancel"] | None = None


def waiting_jobs(sandbox: Sandbox, app: App) -> list[Enqueued]:
    ids = set(sandbox.redis.job_ids()) - {schedule.id for schedule in sandbox.store.schedules.read_all()}
    infos = [info for info in sandbox.store.jobs.infos([*ids]) if info.status in _WAITING]
    infos.sort(key=lambda info: (str(info.created_at), sandbox.positions.get(info.id, 0), info.id))
    payloads = sandbox.store.jobs.payloads([info.id for info in infos])
    return [_enqueued(app, info, payload or b"") for info, payload in zip(infos, payloads, strict=True)]


def _enqueued(app: App, info: JobInfo, payload: bytes) -> Enqueued:
    call = codec.decode_call(payload)
    name, task = call.name, app.tasks.get(call.name)
    args, kwargs = _arguments_of(app, info, call)
    arguments = task.spec.parameters.bind(args, kwargs) if task else kwargs
    fields: dict[str, Any] = vars(info) | {"task": task.name if task else name}
    return Enqueued(**fields, job=app.job(info.id), args=args, kwargs=kwargs, arguments=arguments)


def _arguments_of(app: App, info: JobInfo, call: Call) -> Arguments:
    """Where a job waits for an output, that equals `job.output`."""
    args, kwargs = call.args, call.kwargs
    if needs_inputs(call.instance):
        if "failure" in call.instance:
            return (complete(read_inputs(app, info.id, call)),), {}
        args, kwargs = put_outputs([args, kwargs], call.instance["outputs"], lambda place: Output(place[0]))
    if not (task := app.tasks.get(call.name)):
        return args, kwargs
    parameters = task.spec.parameters
    marked = parameters.map(
        lambda _, each: Unconverted(each) if take_outputs(each)[1] else each, args, kwargs
    )
    return parameters.unwrap(parameters.load_arguments(*marked))
