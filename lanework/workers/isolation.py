"""Runs a job in a process of its own, watched by the thread that would have run it."""

import os
import signal
import tempfile
import time
from dataclasses import replace
from typing import IO

import msgpack

from lanework.queues import claims
from lanework.queues.claims import Claim, Ending, Failure, Notes, Outcome
from lanework.tasks.errors import JobNotFound, Unavailable
from lanework.workers import verdicts
from lanework.workers.board import DONE, ISOLATED, WAITING, Board
from lanework.workers.execution import Execution
from lanework.workers.orders import Orders
from lanework.workers.outages import RETRY_SECONDS
from lanework.workers.processes import Subordinate, describe_exit

INTERRUPT_GRACE = 1.0
"""How long an interrupted job has to stop before its process is given up."""

_START_UP_SECONDS = 60.0
_WATCH_SECONDS = 0.05


def write_message(file: IO[bytes], message: Claim | Outcome) -> None:
    file.seek(0)
    file.truncate()
    file.write(msgpack.packb([type(message).__name__, *message]))
    file.flush()


def read_message(file: IO[bytes]) -> Claim | Outcome | None:
    file.seek(0)
    try:
        kind, *fields = msgpack.unpackb(file.read())
    except ValueError:  # The process died while writing.
        return None
    if kind == "Claim":
        return Claim._make([*fields[:-1], Notes(*fields[-1])])
    return Outcome._make([Ending(fields[0]), *fields[1:]])


class Isolator:
    def __init__(self, orders: Orders) -> None:
        self._orders = orders

    def run(self, execution: Execution) -> Outcome:
        if refusal := execution.begin(ISOLATED):
            return refusal
        claim, began, board = execution.claim, time.monotonic(), Board.create(1)
        board.post(0, claim.token, claim.job_id, float("inf"))
        board.deadline[0] = began + _START_UP_SECONDS + verdicts.timeout_of(execution.policy)
        orders = replace(self._orders, parent=os.getpid(), board_descriptor=board.descriptor, board_cells=1)
        try:
            with tempfile.TemporaryFile() as file:
                write_message(file, claim)
                process = Subordinate(
                    ["lanework.workers.solo", str(file.fileno())],
                    environment=orders.environment(),
                    descriptors=(board.descriptor, file.fileno()),
                )
                code, stopped = self._watch(process, board, execution)
                outcome = read_message(file)
        finally:
            board.close()
        if isinstance(outcome, Outcome):
            return outcome
        # A shutdown's SIGTERM can reach the process before it is able to ignore it.
        if board.interrupting or (
            code == -signal.SIGTERM and not board.ready and execution.site.board.draining
        ):
            return verdicts.outcome(claim, Ending.HANDBACK, time.monotonic() - began)
        if board.state[0] == WAITING:
            message = f"Its process {describe_exit(code)} before the job began. See the worker's log."
            return verdicts.cannot_run(claim, execution.policy, Failure("StartFailed", message))
        claim = self._reread(execution)
        if stopped:
            return verdicts.after_timeout(claim, execution.policy, time.monotonic() - began, killed=True)
        return verdicts.after_crash(claim, execution.policy, describe_exit(code), alone=True)

    def _watch(self, process: Subordinate, board: Board, execution: Execution) -> tuple[int, bool]:
        """Returns the exit code, and whether the job was told to stop."""
        own_board, kill_at = execution.site.board, None
        while (code := process.exit_code(_WATCH_SECONDS)) is None:
            now = time.monotonic()
            if board.state[0] != WAITING:  # Or a process that is being replaced could never start one.
                board.draining = own_board.draining
            if board.state[0] == DONE and kill_at is None:  # Threads that the job left must not hold it up.
                kill_at = now + INTERRUPT_GRACE
            if kill_at is None:
                board.interrupting = own_board.interrupting or own_board.is_canceled(execution.cell)
                if board.interrupting or now > board.deadline[0]:
                    kill_at = now + INTERRUPT_GRACE
                    process.send(signal.SIGUSR1)
            elif now > kill_at:
                process.kill()
        return code, kill_at is not None

    def _reread(self, execution: Execution) -> Claim:
        claim = execution.claim
        while True:
            try:
                return claims.reread(execution.site.app.link, claim.job_id, claim.token)
            except JobNotFound:
                return claim
            except Unavailable:
                time.sleep(RETRY_SECONDS)
