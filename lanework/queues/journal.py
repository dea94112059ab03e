"""What a run writes while it holds its claim: steps, checkpoints and progress."""

from lanework.queues import scripts
from lanework.queues.claims import Claim, LeaseLost
from lanework.queues.link import Link
from lanework.tasks.steps import StepRecord


def write(link: Link, claim: Claim, action: str, *args: str | bytes | int) -> StepRecord | None:
    """Carry out one action of lua/journal.lua, and return what its step held before."""
    # An unrepeatable step must not start on a mark that a failover could lose.
    reply = scripts.run(link, "journal", claim.job_id, claim.token, action, *args, confirm=action == "begin")
    if reply is None:
        raise LeaseLost
    before: bytes = reply[0]
    return StepRecord(before[1:] if before.startswith(b"D") else None) if before else None


def mark_stopping(link: Link, token: str, job_id: str) -> None:
    scripts.run(link, "journal", job_id, token, "stopping")
