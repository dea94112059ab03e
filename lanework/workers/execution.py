"""Runs one claimed job in this process, from its payload to its outcome."""

from __future__ import annotations

import asyncio
import contextvars
import ctypes
import inspect
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from time import monotonic
from typing import Any

from lanework.app import App
from lanework.queues import locks
from lanework.queues.claims import Claim, Ending, Failure, How, Outcome
from lanework.tasks import codec
from lanework.tasks.errors import CorruptData, InvalidValue, TooLarge
from lanework.tasks.options import Policy
from lanework.tasks.run import Run, RunEnded, running
from lanework.tasks.task import Task
from lanework.workers import adoption, hooks, logs, offshoots, verdicts
from lanework.workers.board import DONE, ON_LOOP, ON_THREAD, Board
from lanework.workers.failures import describe
from lanework.workers.run_host import RunHost

_Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any], Run]

_DEFAULT_POLICY = Policy()
_raise_in_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc


class Interruption(Enum):
    TIMEOUT = auto()
    HANDBACK = auto()
    """A cancel or a shutdown. Redis knows which."""


@dataclass(frozen=True)
class Site:
    """What the runs of one process share."""

    app: App
    board: Board
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    interrupting: threading.RLock = field(default_factory=threading.RLock)
    pid: int = field(default_factory=os.getpid)


class Execution(RunHost):
    __slots__ = ("_began", "_coroutine", "_thread", "interrupted", "on_loop", "outcome", "task")

    outcome: Outcome

    def __init__(self, site: Site, claim: Claim, cell: int) -> None:
        self.site, self.claim, self.cell = site, claim, cell
        self.task: Task[..., Any] | None = site.app.tasks.get(claim.task)
        self.policy = self.task.policy if self.task else _DEFAULT_POLICY
        if claim.notes.stock is not None:
            self.policy = adoption.policy_for(self.policy, claim.notes.stock)
        self.budget_ends, self.enqueued = 0.0, 0
        self.on_loop = False
        self.interrupted: Interruption | None = None
        self._thread = 0
        self._coroutine: asyncio.Task[Any] | None = None

    @property
    def is_running(self) -> bool:
        return bool(self._thread or self._coroutine)

    def has_timed_out(self) -> bool:
        return self.interrupted is Interruption.TIMEOUT

    def run(self) -> Outcome:
        """Run on the calling thread. Each job gets its own context, so nothing leaks into the next."""
        return self.site.context.copy().run(self._run)

    def _run(self) -> Outcome:
        call = self.begin(ON_THREAD) or self._unpack()
        if isinstance(call, Outcome):
            return call
        try:
            try:
                self._thread = threading.get_ident()
                result = self._invoke(call)
            finally:
                self._stop_listening()
        except BaseException as error:
            self._stop_listening()  # The interrupt may have landed in the call above.
            self._end_if_forked(error.code if isinstance(error, SystemExit) else 1)
            return self._failed(error)
        self._end_if_forked(0)
        return self._finished(result)

    def _end_if_forked(self, code: object) -> None:
        """A process that the job forked would go on to settle the job and claim others."""
        if os.getpid() != self.site.pid:
            os._exit(code if isinstance(code, int) else int(code is not None))

    async def arun(self) -> Outcome:
        """Run as the current asyncio task, which must have a context of its own."""
        call = self.begin(ON_LOOP) or self._unpack()
        if isinstance(call, Outcome):
            return call
        self._coroutine = asyncio.current_task()
        function, args, kwargs, run = call
        try:
            with hooks.around(self.site.app, run):
                result = await function(*args, **kwargs)
        except BaseException as error:
            if self.interrupted:
                await offshoots.outlast(run)
            return self._failed(error)
        finally:
            self._coroutine = None
        return self._finished(result)

    def interrupt(self, why: Interruption) -> None:
        """Ask the job to stop, from another thread or a signal handler. A blocking call does not hear it."""
        with self.site.interrupting:
            coroutine, thread = self._coroutine, self._thread
            if self.interrupted or not (coroutine or thread):
                return
            self.interrupted = why
            if coroutine:
                coroutine.get_loop().call_soon_threadsafe(coroutine.cancel)
            elif thread == threading.get_ident():
                raise RunEnded
            else:
                _raise_in_thread(ctypes.c_ulong(thread), ctypes.py_object(RunEnded))

    def begin(self, state: int) -> Outcome | None:
        """Mark the cell as running, or return the outcome of a job that must not start."""
        board, cell = self.site.board, self.cell
        self._began = monotonic()
        board.deadline[cell] = self._began + verdicts.timeout_of(self.policy)
        # In this order: the supervisor hands back a cell that it finds still waiting after `start_by`.
        board.state[cell] = state
        if monotonic() > board.start_by[cell] or board.draining:
            board.state[cell] = DONE
            return verdicts.outcome(self.claim, Ending.HANDBACK)
        if self.claim.notes.stock is not None:
            return adoption.before_start(self.claim, self.policy)
        return verdicts.before_start(self.claim, self.policy)

    def _unpack(self) -> _Call | Outcome:
        claim, task = self.claim, self.task
        try:
            _, _, args, kwargs = codec.decode_call(claim.payload)
        except (CorruptData, TooLarge) as error:
            return verdicts.dead(claim, self.policy, Failure(type(error).__name__, str(error)))
        if task is None:
            failure = verdicts.unknown_task(claim.task, self.site.app.tasks)
            return verdicts.cannot_run(claim, self.policy, failure)
        parameters = task.contract.parameters
        try:
            parameters.check(args, kwargs)
            args, kwargs = parameters.load_arguments(args, kwargs)
        except InvalidValue as error:
            return verdicts.cannot_run(claim, self.policy, Failure("BadArguments", str(error)))
        except Exception as error:  # The author's own classes are built here.
            return self._failed(error)
        run = Run(claim, task.name, self)
        running.set(run)
        return task.function, args, kwargs, run

    def _invoke(self, call: _Call) -> Any:
        function, args, kwargs, run = call
        if not self.site.app.job_hooks:
            return self._resolve(function(*args, **kwargs))
        with hooks.around(self.site.app, run):
            return self._resolve(function(*args, **kwargs))

    def _resolve(self, result: Any) -> Any:
        """An async task on a thread, or one behind a plain decorator, gets an event loop of its own."""
        if result is None or not inspect.iscoroutine(result):
            return result

        async def interruptible() -> Any:
            offshoots.watch(asyncio.get_running_loop())
            self._coroutine = asyncio.current_task()
            try:
                return await result
            except BaseException:
                if self.interrupted and (run := running.get()):
                    await offshoots.outlast(run)
                raise
            finally:
                with self.site.interrupting:
                    self._coroutine = None

        return asyncio.run(interruptible())

    def _stop_listening(self) -> None:
        with self.site.interrupting:
            if self.interrupted:
                _raise_in_thread(ctypes.c_ulong(threading.get_ident()), None)
            self._thread = 0

    def _failed(self, error: BaseException) -> Outcome:
        elapsed = monotonic() - self._began
        if self.interrupted:
            # The interrupt may have landed between the taking of a lock and the code that releases it.
            locks.give_up_own()
            logs.release_own_locks()
        if self.has_timed_out():
            where = describe(error).traceback
            return verdicts.after_timeout(self.claim, self.policy, elapsed, where, killed=False)
        if self.interrupted or _is_run_ended(error):
            return verdicts.outcome(self.claim, Ending.HANDBACK, elapsed)
        return verdicts.after_error(self.claim, self.policy, error, elapsed)

    def _finished(self, value: Any) -> Outcome:
        claim, policy = self.claim, self.policy
        microseconds = int((monotonic() - self._began) * 1e6) + 1
        result = b""
        how: How | None = None
        if value is not None and self.task:
            try:
                result = codec.encode(self.task.contract.parameters.dump_result(value), "the result")
            except Exception as error:  # The job succeeded, so it must not run again.
                how = {"result_error": describe(error).message}
        if claim.notes.stock is not None:
            how = {**(how or {}), **adoption.result_details(result)}
        keep, keep_key = int(policy.result_ttl * 1000), int(policy.idempotency_ttl * 1000)
        return Outcome(
            Ending.FINISH,
            claim.job_id,
            claim.token,
            microseconds,
            how,
            result,
            len(claim.payload),
            keep,
            keep_key,
            claim.task,
            claim.lane,
        )


def _is_run_ended(error: BaseException) -> bool:
    """A checkpoint inside a TaskGroup arrives wrapped."""
    return isinstance(error, RunEnded) or (
        isinstance(error, BaseExceptionGroup) and bool(error.subgroup(RunEnded))
    )
