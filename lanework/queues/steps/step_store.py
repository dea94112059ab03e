"""What a run writes while it holds its claim: steps, checkpoints and progress."""

from dataclasses import dataclass

from lanework.queues.claims.values import Claim, LeaseLost
from lanework.queues.scripting import scripts
from lanework.queues.subject import Subject


@dataclass(frozen=True)
class StepRecord:
    """A step that was begun. It has a result once it is done."""

    result: bytes | None


class Steps(Subject):
    def write(self, claim: Claim, action: str, *args: str | bytes | int) -> StepRecord | None:
        """Carry out one action of steps/write_run.lua, and return what its step held before."""
        # An unrepeatable step must not start on a mark that a failover could lose.
        reply = scripts.run(
            self._client,
            "steps/write_run",
            claim.job_id,
            claim.token,
            action,
            *args,
            confirm=action == "begin",
        )
        if reply is None:
            raise LeaseLost
        before: bytes = reply[0]
        return StepRecord(before[1:] if before.startswith(b"D") else None) if before else None

    def mark_stopping(self, token: str, job_id: str) -> None:
        scripts.run(self._client, "steps/write_run", job_id, token, "stopping")
