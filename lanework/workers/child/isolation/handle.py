"""One isolated process, as the child that starts and watches it sees it. `__main__.py` is its other side.

The two share state and a file. The file holds the claims, and the process appends an outcome for each.
"""

import os
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import IO, TypeVar

import msgpack

from lanework.queues.claims.values import Claim, Ending, LeaseLost, Metadata, Outcome, RunFailure
from lanework.values.errors import Unavailable
from lanework.workers import attribution, retry_policy
from lanework.workers.attribution import Attribution
from lanework.workers.child.execution import Execution
from lanework.workers.child.hooks import STOP_HOOKS_SECONDS
from lanework.workers.child.run_state import ProcessContext
from lanework.workers.child.run_watch import WATCH_SECONDS
from lanework.workers.child_config import ChildConfig
from lanework.workers.logs import sentry
from lanework.workers.logs.outcomes import ErrorReport
from lanework.workers.outages import RETRY_SECONDS
from lanework.workers.processes import START_LIMIT, ManagedProcess, describe_exit
from lanework.workers.shared_state import WAITING, SharedState
from lanework.workers.stuck_jobs import StuckJobs

T = TypeVar("T")

_EXIT_SECONDS = 1.0  # Threads that the jobs left must not hold the process up.
_READ_BYTES = 1 << 20


def read_claims(file: IO[bytes]) -> list[Claim]:
    file.seek(0)
    claims = map(Claim._make, msgpack.unpackb(file.read()))
    return [each._replace(metadata=Metadata(*each.metadata)) for each in claims]


def write_outcome(file: IO[bytes], execution: Execution) -> None:
    file.write(msgpack.packb((execution.outcome, execution.report.pack())))
    file.flush()


class IsolatedProcess:
    def __init__(
        self,
        context: ProcessContext,
        config: ChildConfig,
        executions: Sequence[Execution],
        has_worker: bool,
        end: Callable[[Execution, Outcome], None],
    ) -> None:
        self._context, self._config, self._has_worker, self._end = context, config, has_worker, end
        self._unfinished = {each.claim.job_id: each for each in executions}
        self._unpacker = msgpack.Unpacker()
        self._read_to = 0
        self._last: Outcome | None = None
        self._has_killed = False

    def run(self) -> None:
        """Returns once the process is gone, and each execution has been ended."""
        claims = [each.claim for each in self._unfinished.values()]
        for claim in claims if self._has_worker else ():
            with suppress(LeaseLost):
                _through_outages(partial(self._context.app.store.steps.write, claim, "try", len(claims)))
        with closing(SharedState.create(len(claims))) as shared, tempfile.TemporaryFile() as file:
            for slot, claim in enumerate(claims):
                shared.post(slot, claim.token, claim.job_id, float("inf"))
            self._read_to = file.write(msgpack.packb(claims))
            file.flush()
            config = replace(
                self._config,
                parent=os.getpid(),
                shared_descriptor=shared.descriptor,
                slots=shared.slots,
                started_at=time.monotonic(),
            )
            process = ManagedProcess(
                ["lanework.workers.child.isolation", str(file.fileno())],
                environment=config.environment(),
                descriptors=(shared.descriptor, file.fileno()),
            )
            try:
                code, attributions = self._watch(process, shared, file)
            finally:
                process.kill()
                process.exit_code(_EXIT_SECONDS)
            self._collect(file)
        if attributions is not None or code:
            _through_outages(
                partial(self._context.app.store.locks.free_all_of, config.lock_owner(process.pid))
            )
        self._conclude(shared, code, attributions)

    def _watch(
        self, process: ManagedProcess, shared: SharedState, file: IO[bytes]
    ) -> tuple[int, list[Attribution] | None]:
        """Returns the exit code, and the charges if the process was killed from here."""
        own, stuck_jobs, attributions = (
            self._context.shared,
            StuckJobs(shared, self._config.settings.stop_limit),
            None,
        )
        start_by, exit_by = time.monotonic() + START_LIMIT, float("inf")
        while (code := process.exit_code(WATCH_SECONDS)) is None:
            self._collect(file)
            now, executions = time.monotonic(), self._unfinished.values()
            canceling = frozenset(each.claim.job_id for each in executions if own.is_canceled(each.slot))
            for execution in executions if shared.stalled_tasks.read() else ():
                execution.stalled_until = now + 2 * WATCH_SECONDS
            shared.stop_at = own.stop_at
            if not shared.has_any(WAITING) and (own.draining or (own.paused and not self._has_worker)):
                shared.draining = True
            if self._last:
                for_hooks = STOP_HOOKS_SECONDS if self._context.app.process_stop_hooks else 0
                for_sentry = sentry.PATIENCE if sentry.active_sdk() else 0
                exit_by = min(exit_by, now + _EXIT_SECONDS + for_hooks + for_sentry)
            if attributions is None:
                attributions = stuck_jobs.look(canceling)
            if not shared.ready and (own.stop_at or len(canceling) == len(executions)):
                attributions = []
            if attributions is not None or now > (exit_by if shared.ready else start_by):
                self._has_killed = True
                process.kill()
        return code, attributions

    def _collect(self, file: IO[bytes]) -> None:
        for outcome in self._new_outcomes(file):
            # The last one waits for the process's end, which takes along all that the job left running.
            if len(self._unfinished) == 1:
                self._last = outcome
            else:
                self._end(self._unfinished.pop(outcome.job_id), outcome)

    def _new_outcomes(self, file: IO[bytes]) -> Iterator[Outcome]:
        while data := os.pread(file.fileno(), _READ_BYTES, self._read_to):
            self._read_to += len(data)
            self._unpacker.feed(data)
            for (ending, *fields), report in self._unpacker:
                outcome = Outcome._make([Ending(ending), *fields])
                self._unfinished[outcome.job_id].report = ErrorReport.unpack(*report)
                yield outcome

    def _conclude(self, shared: SharedState, code: int, attributions: list[Attribution] | None) -> None:
        if self._last:
            self._end(self._unfinished.pop(self._last.job_id), self._last)
        # A shutdown's SIGTERM can reach the process before it is able to ignore it.
        is_shutdown = code == -signal.SIGTERM and not shared.ready
        has_failed_to_start = not shared.ready and attributions is None and not is_shutdown
        if attributions is None:
            attributions = attribution.crash_attributions(shared)
        attributions = [each for each in attributions if each.slot.job_id in self._unfinished]
        death = describe_exit(code)
        for claim, outcome in _through_outages(
            lambda: attribution.outcomes_of(self._context.app, attributions, death)
        ):
            self._end(self._unfinished.pop(claim.job_id), outcome)
        for execution in self._unfinished.values():
            claim = execution.claim
            if has_failed_to_start and code == -signal.SIGKILL and not self._has_killed:
                # A kill from outside costs no attempt, whether it comes before the job's start or after.
                what, among = f"{death} before the job began", len(self._unfinished)
                outcome = retry_policy.after_crash(claim, execution.policy, what, among=among)
            elif has_failed_to_start:
                message = f"Its process {death} before the job began. See the worker's log."
                outcome = retry_policy.after_failure(
                    claim, execution.policy, RunFailure("StartFailed", message), 0
                )
            else:
                outcome = execution.never_began()
            self._end(execution, outcome)


def _through_outages(call: Callable[[], T]) -> T:
    while True:
        try:
            return call()
        except Unavailable:
            time.sleep(RETRY_SECONDS)
