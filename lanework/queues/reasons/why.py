"""What `job.why()` returns."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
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
    "redo step",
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
    "redo step": "job {job} --redo-step {name} --retry",
    "wake": "wake {job}",
    "skip sleep": "job {job} --step-done {name}",
    "send signal": "signal {dashes}{name}",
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
        job, name, dashes = shlex.quote(self.job_id), shlex.quote(self.name), "-- " * (self.name[:1] == "-")
        return "lanework " + _COMMANDS[self.action].format(job=job, name=name, dashes=dashes)

    def __str__(self) -> str:
        if self.action != "settle step":
            return f"To free it: {self.command}"
        return f"If it did: {self.command}\nIf it did not: {replace(self, action='redo step').command}"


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
            words = "It gives up in" if root.cause == "signal" else "That should take"
            lines[-1] += f" {words} about {duration(root.estimate)}."
        return "\n".join([*lines, str(root.remedy)] if root.remedy else lines)
