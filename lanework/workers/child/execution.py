"""Runs one claimed job in this process, from its payload to its outcome."""

from __future__ import annotations

import asyncio
import inspect
import os
import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from time import monotonic
from typing import Any

from lanework.queues.chunks.items import items_of
from lanework.queues.claims.values import Claim, Ending, Outcome, OutcomeDetails, RunFailure, new_tuple
from lanework.queues.operations import Operation, acomplete, complete
from lanework.tasks import lock
from lanework.tasks.hooks import any_async
from lanework.tasks.run import Run, RunEnded, running
from lanework.tasks.task import Task
from lanework.tasks.workflows.inputs import needs_inputs
from lanework.values.encoding import codec
from lanework.values.errors import CorruptData, InvalidValue, TooLarge
from lanework.values.failure import Failure
from lanework.values.parameters import Arguments
from lanework.workers import chunks, logs, retry_policy, rq_jobs
from lanework.workers.child import hooks, interrupts
from lanework.workers.child.run_ending import RunEnding
from lanework.workers.child.run_state import Interruption, ProcessContext
from lanework.workers.failures import describe
from lanework.workers.logs.records import bind_for_structlog, keep_lines
from lanework.workers.logs.sentry import JobScope
from lanework.workers.shared_state import ON_LOOP, ON_THREAD

_Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any], Run]

_LATE_SECONDS = 0.02  # A rate leaves a margin of 30 ms between a claim and its job's start.
_FINISH = Ending.FINISH  # Python 3.11 is slow to look up an enum's member.

INTERRUPT_SIGNAL = signal.SIGURG
"""For a job on the main thread. Apps have no use for it, and it does nothing where it is not handled."""


class _InputsNeeded(Exception):
    """To fetch them takes I/O, which the unpacking of all other jobs does without."""


class Execution(RunEnding):
    claimed_at = float("inf")
    """When its worker heard of the claim. The test fixture has no such time."""
    interrupted_at = 0.0
    on_loop = False
    """Whether it takes up a place on the loop, and not a thread."""
    must_retire_thread = False
    """It ended by a BaseException, so an `except Exception` that would have rolled back did not."""
    has_raised = False
    _new_payloads: tuple[tuple[Claim, bytes], ...] = ()
    """The jobs whose arguments must be stored again before they start."""
    _items: Sequence[Claim] = ()
    """The jobs of a chunk."""
    _thread = 0
    _hears_signal = False

    def __init__(self, context: ProcessContext, claim: Claim, slot: int) -> None:
        self.context, self.claim, self.slot = context, claim, slot
        self.task: Task[..., Any] | None = context.app.tasks.get(claim.task)
        self.policy = retry_policy.policy_for(self.task.policy if self.task else None, claim)

    def is_task(self, task: asyncio.Task[Any]) -> bool:
        return task is self._coroutine

    def run(self) -> Outcome:
        """Run on the calling thread. Each job gets its own context, so nothing leaks into the next."""
        return self.context.variables.copy().run(self._run)

    def _run(self) -> Outcome:
        try:
            call = self.begin(ON_THREAD) or self._unpack()
        except _InputsNeeded:
            call = complete(self._unpack_with_inputs())
        if isinstance(call, Outcome):
            return call
        try:
            try:
                self._thread = threading.get_ident()
                if self.interrupted:
                    raise RunEnded
                result = self._invoke(call)
            finally:
                self._stop_listening()
        except BaseException as error:
            self._stop_listening()  # The interrupt may have landed in the call above.
            self._end_if_forked(error.code if isinstance(error, SystemExit) else 1)
            if not isinstance(error, Exception | asyncio.CancelledError) and not self.has_yielded:
                self.must_retire_thread = True
            return self._failed(error)
        self._end_if_forked(0)
        return self._finished(result)

    def _end_if_forked(self, code: object) -> None:
        """A process that the job forked would go on to acknowledge the job and claim others."""
        if os.getpid() != self.context.pid:
            os._exit(code if isinstance(code, int) else int(code is not None))

    async def arun(self) -> Outcome:
        """Run as the current asyncio task, which must have a context of its own."""
        self._coroutine = asyncio.current_task()
        try:
            try:
                call = self.begin(ON_LOOP) or self._unpack()
            except _InputsNeeded:
                call = await acomplete(self._unpack_with_inputs())
            if isinstance(call, Outcome):
                return call
            function, args, kwargs, run = call
            try:
                if self._new_payloads or self.policy.has_rate or self.policy.at_most_once:
                    await acomplete(self._write_before_call())
                if job_hooks := self.context.app.job_hooks:
                    result = await hooks.await_around(job_hooks, run, partial(self._await_in_hooks, call))
                else:
                    result = await function(*args, **kwargs)
            except BaseException as error:
                return self._failed(error)
            return self._finished(result)
        finally:
            self._coroutine = None

    def interrupt(self, why: Interruption) -> None:
        """Ask the job to stop, once. Off the main thread, a blocking call does not hear it."""
        if self.work and not self.interrupted:
            self.work.find_descendants()
        with self.context.interrupting:
            if self.interrupted or self.is_over:
                return
            self.interrupted_at, self.interrupted = monotonic(), why
            coroutine, thread = self._coroutine, self._thread
            self.must_retire_thread |= bool(thread)
            if coroutine:
                # The job's own task is about to raise, and a second interrupt would land in its `finally`.
                if coroutine is not lock.current_task():
                    coroutine.get_loop().call_soon_threadsafe(coroutine.cancel)
            elif thread == threading.get_ident():
                pass
            elif thread == threading.main_thread().ident:
                self._hears_signal = True
                signal.pthread_kill(thread, INTERRUPT_SIGNAL)
            elif thread:
                interrupts.raise_in(thread, RunEnded)
            if self.work:
                self.work.stop()

    def on_signal(self) -> None:
        if self._hears_signal and self._thread:
            self._hears_signal = False
            raise RunEnded

    def begin(self, state: int) -> Outcome | None:
        """Mark the slot as running, or return the outcome of a job that must not start."""
        shared, slot = self.context.shared, self.slot
        self.began = monotonic()
        shared.deadline[slot] = self.began + retry_policy.timeout_of(self.policy)
        shared.grace[slot] = self.policy.stop_grace
        # In this order: the supervisor requeues a job that it finds still waiting after `start_by`.
        shared.state[slot] = state
        if monotonic() > shared.start_by[slot] or shared.is_winding_down() or shared.is_canceled(slot):
            return self.never_began()
        if self.claim.metadata.rq_options is not None:
            return rq_jobs.before_start(self.claim, self.policy)
        return retry_policy.before_start(self.claim, self.policy)

    def never_began(self) -> Outcome:
        self.context.shared.mark_never_began(self.slot)
        return retry_policy.outcome(self.claim, Ending.REQUEUE)

    def _unpack(self) -> _Call | Outcome:
        claim, task = self.claim, self.task
        loaded = self._load_chunk() if claim.metadata.chunk else self._load(claim, is_item=False)
        if isinstance(loaded, Outcome):
            return loaded
        assert task
        args, kwargs = loaded
        if self._items:
            claim = chunks.seen_by_task(claim)
        run = Run(claim, task.name, self)
        running.set(run)
        # A chunk's lines would outlive the erasure of the other jobs that they tell of.
        if self.policy.keep_log_lines and claim.metadata.chunk <= 1:
            self._kept_lines = keep_lines(self.policy.keep_log_lines)
        if "structlog" in sys.modules:  # Asked here, so that other apps are spared the calls.
            bind_for_structlog(run)
        if "sentry_sdk" in sys.modules:
            self._scope = JobScope.enter(claim)
        return task.function, args, kwargs, run

    def _unpack_with_inputs(self) -> Operation[_Call | Outcome]:
        try:
            yield from self.fetch_inputs(self._items or [self.claim])
        except (Exception, RunEnded, asyncio.CancelledError) as error:
            return self._failed(error)
        self._new_payloads = ()
        return self._unpack()

    def _load(self, job: Claim, *, is_item: bool) -> Arguments | Outcome:
        """`job` is the claim itself, or one job of its chunk."""
        claim, task = self.claim, self.task
        try:
            _, instance, args, kwargs = codec.decode_call(job.payload)
        except (CorruptData, TooLarge) as error:
            return retry_policy.dead(claim, self.policy, RunFailure(type(error).__name__, str(error)))
        # The second is so only if the code on disk has changed since this worker started.
        if task is None or is_item is not (task.policy.chunking is not None):
            failure = retry_policy.unknown_task(claim.task, self.context.app.tasks)
            return retry_policy.cannot_run(claim, self.policy, failure)
        parameters = task.spec.parameters
        if instance and needs_inputs(instance):
            if self.inputs is None:
                raise _InputsNeeded
            if isinstance(fetched := self.inputs[job.job_id], Failure):
                return (fetched,), {}
            args, kwargs = fetched
        try:
            parameters.check(args, kwargs)
            loaded = parameters.load_arguments(args, kwargs)
            if completed := parameters.with_made_defaults((args, kwargs), loaded):
                self._new_payloads += ((job, codec.encode_call(claim.task, *completed)),)
                loaded = parameters.load_arguments(*completed)  # as later runs will
        except InvalidValue as error:
            return retry_policy.cannot_run(claim, self.policy, RunFailure("BadArguments", str(error)))
        except Exception as error:  # The author's own classes are built here.
            return self._failed(error)
        return loaded

    def _load_chunk(self) -> Arguments | Outcome:
        self._items, values = items_of(self.claim), []
        for item in self._items:
            if isinstance(loaded := self._load(item, is_item=True), Outcome):
                return loaded
            values.append(loaded[0][0] if loaded[0] else loaded[1]["item"])
        return (values,), {}

    def _write_before_call(self) -> Operation[None]:
        for claim, payload in self._new_payloads:
            yield from self.save_arguments(claim, payload)
        if self.policy.at_most_once:
            yield from self.mark_begun()
        if monotonic() - self.claimed_at > _LATE_SECONDS and self.policy.has_rate:
            yield from self.report_late_start()

    def _invoke(self, call: _Call) -> Any:
        function, args, kwargs, run = call
        if self._new_payloads or self.policy.has_rate or self.policy.at_most_once:
            complete(self._write_before_call())
        if not (job_hooks := self.context.app.job_hooks):
            return self._resolve(function(*args, **kwargs))
        if self.task and self.task.is_async and any_async(job_hooks):
            return self._resolve(hooks.await_around(job_hooks, run, partial(self._await_in_hooks, call)))
        return hooks.call_around(job_hooks, run, partial(self._call_in_hooks, call), self._run_hook_on_loop)

    def _call_in_hooks(self, call: _Call) -> Any:
        function, args, kwargs, _ = call
        if self.interrupted:  # A hook has swallowed the interrupt.
            raise RunEnded
        try:
            return self._resolve(function(*args, **kwargs))
        finally:
            self._function_ended()

    async def _await_in_hooks(self, call: _Call) -> Any:
        function, args, kwargs, _ = call
        if self.interrupted:
            raise asyncio.CancelledError
        try:
            return await function(*args, **kwargs)
        finally:
            self._function_ended()

    def _run_hook_on_loop(self, half: Coroutine[Any, Any, None]) -> None:
        """Meanwhile an interrupt goes to the hook, and not to the thread that waits for it."""
        if os.getpid() != self.context.pid:  # A fork has no loop.
            return half.close()
        self._stop_listening()
        _, error = self.context.run_coroutine(self._await(half, even_if_stopped=True))
        with self.context.interrupting:
            self._thread = 0 if self.interrupted else threading.get_ident()
        if error is not None:
            raise error

    def _resolve(self, result: Any) -> Any:
        """An async task is called on a thread if it is behind a plain decorator, or there is one thread."""
        if result is None or not inspect.iscoroutine(result):
            return result
        self._stop_listening()
        value, error = self.context.run_coroutine(self._await(result))
        if error is not None:
            raise error
        return value

    async def _await(
        self, coroutine: Coroutine[Any, Any, Any], *, even_if_stopped: bool = False
    ) -> tuple[Any, BaseException | None]:
        """Errors are returned, since asyncio would change a cancellation and let SystemExit end the loop."""
        self._coroutine = asyncio.current_task()
        try:
            if self.interrupted and not even_if_stopped:
                coroutine.close()
                raise asyncio.CancelledError
            return await coroutine, None
        except BaseException as error:
            return None, error
        finally:
            with self.context.interrupting:
                self._coroutine = None

    def _stop_listening(self) -> None:
        with self.context.interrupting:
            if self.interrupted:
                interrupts.drop_pending()
            self._thread = 0

    def _failed(self, error: BaseException) -> Outcome:
        if self.interrupted:
            _release_locks()
        elif type(error) in (AttributeError, TypeError) and self.task:  # as from a dict in a class's place
            self.task.spec.parameters.note_unresolved(error)
        outcome = self._outcome_of(error)
        outcome, self.error, self._foreseen = self._with_log(outcome), error, None
        self.has_raised = not self.interrupted and outcome.ending not in (Ending.REQUEUE, Ending.WAIT)
        return outcome

    def _finished(self, value: Any) -> Outcome:
        if self.waits:  # The task has caught what was to end its run.
            return self._failed(RunEnded())
        if self.interrupted and self.ended_in_time:
            _release_locks()
        claim, policy, self._foreseen = self.claim, self.policy, None
        microseconds = int((monotonic() - self.began) * 1e6) + 1
        result, size = b"", len(claim.payload)
        details: OutcomeDetails | None = None
        if self._items:
            size //= len(self._items)
            try:
                details = chunks.details_of(self._items, policy, value, self._encode)
            except ValueError as error:
                return self._failed(error)
        elif value is not None or claim.metadata.rq_options is not None:
            result, details = self._encode(claim, value)
        keep, keep_key = int(policy.result_ttl * 1000), int(policy.idempotency_ttl * 1000)
        run = _FINISH, claim.job_id, claim.token, microseconds, details, result
        return new_tuple(Outcome, (*run, size, keep, keep_key, claim.task, claim.lane))

    def _encode(self, job: Claim, value: Any) -> tuple[bytes, OutcomeDetails | None]:
        result = b""
        details: OutcomeDetails | None = None
        if value is not None and self.task:
            try:
                result = codec.encode(self.task.spec.parameters.dump_result(value), "the result")
            except Exception as error:  # The job succeeded, so it must not run again.
                details = {"result_error": describe(error).message}
        if job.metadata.rq_options is not None:
            details = {**(details or {}), **rq_jobs.result_details(result)}
        return result, details


def _release_locks() -> None:
    """An interrupt may have landed between the taking of a lock and the code that releases it."""
    lock.give_up_own()
    logs.release_own_locks()
