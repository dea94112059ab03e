"""What the death of a process costs each job that was running in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from lanework.app import App
from lanework.queues import claims
from lanework.queues.claims import Claim, Outcome
from lanework.tasks.options import Policy
from lanework.workers import adoption, verdicts
from lanework.workers.board import ISOLATED, ON_LOOP, ON_THREAD, RUNNING, Board, Cell
from lanework.workers.run_host import Interruption


class Blame(Enum):
    CRASH = auto()
    TIMEOUT = auto()
    NEIGHBOUR = auto()
    """It was killed beside a job that would not stop."""
    SHUTDOWN = auto()
    LEASE = auto()
    UNSETTLED = auto()
    PARENT = auto()
    """It was isolated, and died with the process that watched it."""


_REASONS = {
    Blame.NEIGHBOUR: "Its process was killed, because a job there would not stop.",
    Blame.SHUTDOWN: Interruption.SHUTDOWN.value,
    Blame.LEASE: "Its process was killed, because it could not renew its lease.",
    Blame.UNSETTLED: "It had ended, but its process died before Redis heard how.",
    Blame.PARENT: "The worker process that had isolated it died.",
}


@dataclass(frozen=True)
class Charge:
    cell: Cell
    blame: Blame
    among: int = 0
    """How many jobs are under the same suspicion, this one included."""


def charge_all(board: Board, blame: Blame) -> list[Charge]:
    return [Charge(cell, blame) for cell in board.cells_in(*RUNNING)]


def crash_charges(board: Board) -> list[Charge]:
    inside = board.cells_in(ON_THREAD, ON_LOOP)
    return [Charge(cell, Blame.CRASH, len(inside)) for cell in inside] + [
        Charge(cell, Blame.PARENT) for cell in board.cells_in(ISOLATED)
    ]


def unsettled_charges(board: Board) -> list[Charge]:
    return [Charge(cell, Blame.UNSETTLED) for cell in board.unsettled_runs()]


def outcomes_of(app: App, charges: Sequence[Charge], death: str) -> list[tuple[Claim, Outcome]]:
    """Reads the jobs again, since a checkpoint may have reset their counts."""
    current = claims.reread(app.link, [charge.cell.run for charge in charges])
    return [(claim, _outcome(app, claim, each, death)) for claim, each in zip(current, charges, strict=True)]


def _outcome(app: App, claim: Claim, charge: Charge, death: str) -> Outcome:
    task = app.tasks.get(claim.task)
    policy = task.policy if task else Policy()
    if claim.notes.stock is not None:
        policy = adoption.policy_for(policy, claim.notes.stock)
    if charge.blame is Blame.TIMEOUT:
        return verdicts.after_timeout(claim, policy, 0, killed=True)
    if charge.blame is Blame.CRASH:
        return verdicts.after_crash(claim, policy, death, among=charge.among)
    return verdicts.requeued(claim, _REASONS[charge.blame], suspects=charge.among)
