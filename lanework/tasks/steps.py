"""A step: a side effect that a job does once, however often it runs."""

from __future__ import annotations

import hashlib
import inspect
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from lanework.queues.operations import Operation, Request, acomplete, complete
from lanework.queues.steps.step_store import StepRecord
from lanework.tasks.workflows.waits import changed_meaning
from lanework.values.control_flow import OutcomeUnknown, Permanent, Retry, Snooze
from lanework.values.encoding import codec
from lanework.values.errors import InvalidValue
from lanework.values.exception_groups import leaves

in_async_step = ContextVar("lanework_in_async_step", default=False)


class StepStore(Protocol):
    def step_under_way(self, *, once: bool) -> AbstractContextManager[None]:
        """Delays a cancel or a shutdown for a while, so that the step can end and be recorded."""

    def read_step(self, name: str) -> Operation[StepRecord | None]: ...

    def begin_step(self, name: str) -> Operation[StepRecord | None]:
        """Mark the step as begun, unless it has a record already. Returns that record."""

    def record_step(self, name: str, result: bytes) -> Operation[None]: ...

    def abandon_step(self, name: str) -> Operation[None]: ...


def step_key(task: str, step: str, operation: str) -> str:
    """Shaped as a UUID, which any API takes as a key. It must never change between releases."""
    parts = [b"%d:%b" % (len(part), part) for part in map(str.encode, (task, step, operation))]
    digits = hashlib.sha256(b"".join(parts)).hexdigest()
    variant = "89ab"[int(digits[16], 16) % 4]  # `UUID` would take longer than all the rest.
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:32]}"


async def _call_and_await(function: Callable[[str], Any], key: str) -> Any:
    value = function(key)
    return await value if inspect.isawaitable(value) else value


@dataclass(slots=True)
class Step:
    step_store: StepStore
    name: str
    key: str
    lookup: Callable[[str], Any] | None
    once: bool

    def take(self, do: Callable[[str], Any]) -> Any:
        with self.step_store.step_under_way(once=self.once):
            return complete(self._take(do))

    async def atake(self, do: Callable[[str], Any]) -> Any:
        token = in_async_step.set(True)
        try:
            with self.step_store.step_under_way(once=self.once):
                return await acomplete(self._take(do))
        finally:
            in_async_step.reset(token)

    def _take(self, do: Callable[[str], Any]) -> Operation[Any]:
        step_store, name = self.step_store, self.name
        try:
            record = yield from step_store.begin_step(name) if self.once else step_store.read_step(name)
        except GeneratorExit:
            raise
        except BaseException:  # It was cancelled or interrupted before `do`, so its outcome is not unknown.
            if self.once:
                yield from step_store.abandon_step(name)
            raise
        if record and record.result is not None:
            return codec.decode(record.result)
        if record and record.wait:
            raise changed_meaning(name)
        if record and self.once:
            raise self._unknown("An earlier run began it and recorded no result")

        try:
            result = (yield self._calling(self.lookup)) if self.lookup else None
            if result is None:
                result = yield self._calling(do)
        except Exception as error:
            causes = leaves(error)
            if unknown := [each for each in causes if isinstance(each, OutcomeUnknown)]:
                raise self._unknown(unknown[0].reason or "The task could not tell") from error
            if self.once and not all(isinstance(each, Retry | Snooze) for each in causes):
                raise self._unknown(f"It raised {type(error).__name__}") from error
            if self.once:
                yield from step_store.abandon_step(name)
            raise

        if inspect.iscoroutine(result):
            result.close()
            raise Permanent(f"Step {name!r} was given an async function. Use `await run.astep(...)`.")
        try:
            encoded = codec.encode(result, f"the result of step {name!r}")
        except InvalidValue as error:
            raise Permanent(
                f"{error} The step has run. Make it return a plain value, such as an id."
            ) from None
        yield from step_store.record_step(name, encoded)
        return codec.decode(encoded)  # in the types that a later run would get

    def _calling(self, function: Callable[[str], Any]) -> Request:
        return Request(operator.call, _call_and_await, function, self.key)

    def _unknown(self, why: str) -> OutcomeUnknown:
        return OutcomeUnknown(
            f"The outcome of step {self.name!r} is unknown. {why.rstrip('.')}. Look for key {self.key} "
            "at the remote service, then mark the step done or have it redone with `lanework job`."
        )
