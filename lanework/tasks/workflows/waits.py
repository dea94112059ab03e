"""A wait: a sleep, a signal or a call. It ends the run while it is pending, and is recorded as a step is."""

from typing import Any, NoReturn, Protocol

from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.operations import Operation, Request
from lanework.queues.steps.step_store import StepRecord
from lanework.queues.steps.waits import FailedWait, PendingWait, WaitKind
from lanework.values.control_flow import Permanent
from lanework.values.durations import Duration, seconds
from lanework.values.encoding import codec
from lanework.values.errors import (
    ConfigError,
    InvalidValue,
    JobFailed,
    LaneworkError,
    ResultExpired,
    SignalTimeout,
)


class WaitControl(Protocol):
    waits: tuple[str, ...]
    """The names of those that the run has found pending. It is over once there is one."""

    def ask_to_wait(self, kind: WaitKind, name: str, milliseconds: int | str) -> Operation[StepRecord]:
        """Begin a sleep or the wait for a signal, unless it has a record. Returns its record."""

    def ask_to_call(self, name: str, prepared: Prepared[Any]) -> Operation[StepRecord]: ...

    def suspend(self, name: str, reason: str) -> NoReturn: ...

    async def asuspend(self, name: str, reason: str) -> NoReturn: ...

    def load_result(self, task: str, encoded: bytes) -> Any: ...


def sleep(control: WaitControl, name: str, duration: Duration) -> Operation[None]:
    record = yield from control.ask_to_wait("sleep", name, _milliseconds(duration, "A sleep's duration"))
    yield from _value_of(control, "sleep", name, record)


def wait_for(control: WaitControl, name: str, timeout: Duration | None) -> Operation[Any]:
    milliseconds = "" if timeout is None else _milliseconds(timeout, "timeout")
    record = yield from control.ask_to_wait("signal", name, milliseconds)
    return codec.decode((yield from _value_of(control, "signal", name, record)))


def call(control: WaitControl, name: str, prepared: Prepared[Any]) -> Operation[Any]:
    if type(prepared) is not Prepared:
        raise Permanent(f"call takes a name and task.prepare(...), not {type(prepared).__name__}.")
    if "debounce" in prepared.options:
        raise Permanent(f"{prepared.task} is debounced, so no job of it belongs to one caller. Enqueue it.")
    record = yield from control.ask_to_call(name, prepared)
    return control.load_result(prepared.task, (yield from _value_of(control, "call", name, record)))


def _milliseconds(duration: Duration, what: str) -> int:
    try:
        return round(seconds(duration, what, allow_zero=True) * 1000)
    except ConfigError as error:
        error.is_final = True
        raise


def _value_of(control: WaitControl, kind: WaitKind, name: str, record: StepRecord) -> Operation[bytes]:
    if record.result is not None:
        return record.result
    if isinstance(record.wait, PendingWait) and record.wait.kind == kind:
        yield Request(control.suspend, control.asuspend, name, f"It {record.wait.describe(name)}.")
    if isinstance(record.wait, FailedWait) and kind != "sleep":
        error = _error_of(record.wait, name)
        error.is_final = True  # Every later run would get the same.
        error.add_note(f"A retry gets this again, unless the wait is forgotten first: redo_step({name!r}).")
        raise error
    raise changed_meaning(name)


def _error_of(failed: FailedWait, name: str) -> LaneworkError:
    match failed.error:
        case "SignalTimeout":
            return SignalTimeout(f"Signal {name!r} did not come in time.")
        case "JobFailed":
            return JobFailed(failed.job_id, failed.message)
    return (ResultExpired if failed.error == "ResultExpired" else InvalidValue)(failed.message)


def changed_meaning(name: str) -> Permanent:
    return Permanent(
        f"An earlier run of this job used the name {name!r} for another kind of step or wait, so the task's "
        "code has changed. Give the new one another name, or forget the old with `lanework job --redo-step`."
    )
