"""Who is changing jobs, and the record that jobs/_actions.lua keeps of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime

from lanework.queues.scripting.replies import at
from lanework.queues.scripting.scripts import text

_LONGEST_NAME = 100
_DESCRIPTIONS = {
    "cancel": "Canceled",
    "discard": "Discarded",
    "retry": "Retried",
    "force retry": "Retried by force",
    "wake": "Woken",
    "step done": "Step {} marked done",
    "redo step": "Step {} set to be done again",
}

operator: ContextVar[str] = ContextVar("lanework.operator", default="")


@contextmanager
def acting_as(name: str) -> Iterator[None]:
    """The changes that are made inside this are recorded under the name."""
    token = operator.set("".join(c if c.isprintable() else " " for c in name[:_LONGEST_NAME]))
    try:
        yield
    finally:
        operator.reset(token)


@dataclass(frozen=True)
class OperatorAction:
    at: datetime
    action: str
    by: str | None
    """None for a call from the app's own code."""
    step: str | None

    @property
    def description(self) -> str:
        words = _DESCRIPTIONS.get(self.action, "Changed").format(repr(self.step))
        return f"{words} by {self.by}" if self.by else words


def actions_of(stored: bytes | None) -> list[OperatorAction]:
    rows = [line.split(b"\t") for line in (stored or b"").split(b"\n")]
    return [
        OperatorAction(at(row[0]), text(row[1]), text(row[2]) or None, text(row[3]) or None)
        for row in rows
        if len(row) == 4
    ]
