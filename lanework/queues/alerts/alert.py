"""What an `@app.on_alert` hook is given."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

AlertState = Literal["firing", "repeating", "resolved"]


@dataclass(frozen=True)
class Alert:
    """One trouble, which `kind` and `subject` identify from its firing until it is resolved."""

    kind: str
    subject: str
    """The queue, task or schedule that it is about."""
    message: str
    owner: str | None
    since: datetime
    state: AlertState = "firing"
    seen: datetime | None = field(default=None, compare=False)
    """When its message was last true. It stays open for a while after that."""

    def __str__(self) -> str:
        label = {"firing": "Alert", "repeating": "Still open", "resolved": "Resolved"}[self.state]
        owner = f" Owner: {self.owner}." if self.owner else ""
        return f"{label} ({self.kind}): {self.message}{owner}"
