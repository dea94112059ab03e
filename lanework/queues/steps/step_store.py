"""What a run writes while it holds its claim: steps, checkpoints and progress."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from lanework.queues.claims.values import Claim, LeaseLost
from lanework.queues.connection.client import Client
from lanework.queues.operations import Operation, complete, operation
from lanework.queues.shared_calls.sending import LARGEST_ITEM
from lanework.queues.shared_calls.shared_calls import SharedCalls
from lanework.queues.steps.waits import FailedWait, PendingWait, wait_of
from lanework.queues.subject import Subject

RunAction = Literal[
    "read",
    "begin",
    "record",
    "abandon",
    "checkpoint",
    "progress",
    "arguments",
    "once",
    "late",
    "try",
    "sleep",
    "signal",
]
"""steps/write_run.lua says what each takes."""

_Write = tuple[str, str, str, str | bytes | int, str | bytes | int]
_CONFIRMED = frozenset(("begin", "arguments", "once"))


@dataclass(frozen=True)
class StepRecord:
    """A step or a wait that was begun. It has a result once it is done."""

    result: bytes | None
    wait: PendingWait | FailedWait | None = None


def step_record(stored: bytes) -> StepRecord | None:
    if stored.startswith(b"D"):
        return StepRecord(stored[1:])
    return StepRecord(None, wait_of(stored)) if stored else None


class Steps(Subject):
    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self._shared = SharedCalls(client, self._send, threads_too=True)

    @operation
    def write(
        self, claim: Claim, action: RunAction, first: str | bytes | int = "", second: str | bytes | int = ""
    ) -> Operation[StepRecord | None]:
        """Returns what the action's step held before. Raises LeaseLost if the run must stop."""
        write = claim.job_id, claim.token, action, first, second
        content = second or first
        if type(content) is bytes and len(content) > LARGEST_ITEM:
            (before,) = yield from self._send([write])
        else:
            before = yield self._shared.request(write)
        if before is None:
            raise LeaseLost
        return step_record(before)

    def mark_stopping(self, token: str, job_id: str) -> None:
        complete(self._send([(job_id, token, "stopping", "", "")]))

    def mark_late(self, claims: Sequence[Claim]) -> None:
        complete(self._send([(claim.job_id, claim.token, "late", "", "") for claim in claims]))

    def _send(self, writes: Sequence[_Write]) -> Operation[list[bytes | None]]:
        args: list[str | bytes | int] = []
        for write in writes:
            args += write
        # Work must not start on a mark, or on arguments, that a failover could lose.
        confirm = not _CONFIRMED.isdisjoint(args[2::5])
        replies: list[bytes | None] = yield self._script("steps/write_run", *args, confirm=confirm)
        return replies
