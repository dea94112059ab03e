"""The arguments that a worker must fetch before a run: the outputs of other jobs, and a handler's Failure."""

from contextlib import suppress
from typing import Any

from lanework.queues.operations import Operation
from lanework.queues.workflows.workflows import StoredFailure, StoredResult
from lanework.tasks.app_state import AppState
from lanework.tasks.workflows.results import load_result
from lanework.values.control_flow import Permanent
from lanework.values.encoding import codec
from lanework.values.encoding.codec import Call
from lanework.values.errors import CorruptData, InvalidValue
from lanework.values.failure import Failure
from lanework.values.outputs import Output, Place, put_outputs
from lanework.values.parameters import Arguments


def needs_inputs(instance: object) -> bool:
    """Takes what a payload has in place of RQ's instance."""
    return type(instance) is dict and ("outputs" in instance or "failure" in instance)


def read_inputs(app: AppState, job_id: str, call: Call) -> Operation[Arguments | Failure]:
    """The arguments are as if they had been stored whole, and have yet to be loaded."""
    if "outputs" in call.instance:
        return (yield from _with_outputs(app, call, must_have_all=True))
    if stored := (yield from app.store.workflows.failure.requests(job_id)):
        return (yield from _failure_of(app, stored))
    raise Permanent("Redis no longer has the failure that this job was to handle.")


def _with_outputs(app: AppState, call: Call, *, must_have_all: bool) -> Operation[Arguments]:
    places, task = call.instance["outputs"], app.tasks.get(call.name)
    ids = list(dict.fromkeys(place[0] for place in places))
    results: dict[str, StoredResult | None] = {}
    while unread := ids[len(results) :]:
        results.update(zip(unread, (yield from app.store.workflows.results.requests(unread)), strict=False))

    def result_for(place: Place) -> Any:
        if not (result := results[place[0]]):
            if must_have_all:
                raise Permanent(
                    f"Job {place[0]} has no result to pass on. It was deleted, or its result could not be "
                    "stored. Discard this job, and enqueue both again."
                )
            return Output(place[0])
        if task and task.spec.parameters.converts(place[2]):  # The parameter's own annotation builds it.
            return codec.decode(result.encoded) if result.encoded else None
        return load_result(app, result.task, result.encoded)

    args, kwargs = put_outputs([call.args, call.kwargs], places, result_for)
    return args, kwargs


def _failure_of(app: AppState, stored: StoredFailure) -> Operation[Failure]:
    steps = {name: codec.decode(result) for name, result in stored.steps.items()}
    arguments = yield from _arguments_of(app, stored)
    task = app.tasks.get(stored.task)
    name = task.spec.name if task else stored.task
    return Failure(stored.job_id, name, arguments, stored.error, stored.message, steps)


def _arguments_of(app: AppState, stored: StoredFailure) -> Operation[dict[str, Any]]:
    """The arguments may be what the job died of, and its handler must run all the same."""
    try:
        call = codec.decode_call(stored.payload)
    except (CorruptData, InvalidValue):
        return {}
    args, kwargs = call.args, call.kwargs
    if needs_inputs(call.instance) and "outputs" in call.instance:
        args, kwargs = yield from _with_outputs(app, call, must_have_all=False)
    names: tuple[str, ...] = ()
    if task := app.tasks.get(stored.task):
        parameters = task.spec.parameters
        names = parameters.positional
        with suppress(Exception):  # The author's own classes are built here.
            args, kwargs = parameters.load_arguments(args, kwargs)
        with suppress(InvalidValue):
            return parameters.bind(args, kwargs)
    return {names[i] if i < len(names) else str(i): value for i, value in enumerate(args)} | kwargs
