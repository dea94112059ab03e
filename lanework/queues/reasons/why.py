"""What `job.why()` returns."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from lanework.values.wording import duration

WaitCause = Literal[
    "running",
    "ended",
    "dead letter",
    "jobs ahead",
    "no worker",
    "pause",
    "queue concurrency",
    "lane",
    "limit",
    "breaker",
    "memory",
    "chunk",
    "parent",
    "batch",
    "delay",
    "backoff",
    "sleep",
    "signal",
    "call",
    "outbox",
]
RemedyAction = Literal[
    "retry",
    "discard",
    "settle step",
    "wake",
    "skip sleep",
    "send signal",
    "resume queue",
    "resume task",
    "resume limit",
    "start worker",
]

_COMMANDS: dict[RemedyAction, str] = {
    "retry": "job {job} --retry",
    "discard": "job {job} --discard",
    "settle step": "job {job} --step-done {name} --retry",
    "wake": "wake {job}",
    "skip sleep": "job {job} --step-done {name}",
    "send signal": "signal {name}",
    "resume queue": "resume {name}",
    "resume task": "resume --task {name}",
    "resume limit": "resume --limit {name}",
    "start worker": "worker {name}",
}


@dataclass(frozen=True)
class Remedy:
    """What an operator can do. `name` is that of the queue, task, limit, signal, sleep or step."""

    action: RemedyAction
    job_id: str
    name: str = ""

    @property
    def command(self) -> str:
        return "lanework " + _COMMANDS[self.action].format(
            job=shlex.quote(self.job_id), name=shlex.quote(self.name)
        )


@dataclass(frozen=True)
class Why:
    """Why one job is not running. `because` says the same of the job that it waits for."""

    job_id: str
    cause: WaitCause
    message: str
    ahead: int | None = None
    """About how many jobs are to start before it, in its lane, its queue or the line for its limit."""
    until: datetime | None = None
    """When this cause ends by itself, if that is known."""
    estimate: float | None = None
    """Seconds until then, or until the jobs ahead will have started at their recent rate."""
    remedy: Remedy | None = None
    because: Why | None = None

    def chain(self) -> Iterator[Why]:
        """This, and each `because` down to the root."""
        why: Why | None = self
        while why:
            yield why
            why = why.because

    @property
    def root(self) -> Why:
        *_, last = self.chain()
        return last

    def __str__(self) -> str:
        lines = [self.message, *(f"Job {each.job_id}: {each.message}" for each in [*self.chain()][1:])]
        if (root := self.root).estimate is not None:
            lines[-1] += f" That should take about {duration(root.estimate)}."
        return "\n".join([*lines, f"To free it: {root.remedy.command}"] if root.remedy else lines)
