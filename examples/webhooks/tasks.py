"""The worker's side: `lanework worker -A examples.webhooks.tasks`."""

import os
import sqlite3
from contextlib import closing
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from lanework import App

app = App()

Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")]


class Event(BaseModel):
    id: Id
    customer: Id
    type: Literal["payment.succeeded", "payment.refunded"]
    cents: int = Field(gt=0, lt=10**12, strict=True)


@app.task(
    lane="customer:{event.customer}",
    idempotency_key="{event.id}",
    idempotency_ttl=timedelta(days=30),  # longer than the sender goes on redelivering
    subject="customer {event.customer}",
)
def apply_event(event: Event) -> int:
    """Returns the customer's balance in cents."""
    change = event.cents if event.type == "payment.succeeded" else -event.cents
    with closing(sqlite3.connect(os.environ.get("LEDGER", "ledger.sqlite3"), timeout=30)) as ledger, ledger:
        ledger.execute(
            "CREATE TABLE IF NOT EXISTS entries (event TEXT PRIMARY KEY, customer TEXT, cents INT)"
        )
        # The key gives one job, but a job whose worker dies runs again.
        ledger.execute("INSERT OR IGNORE INTO entries VALUES (?, ?, ?)", (event.id, event.customer, change))
        balance = ledger.execute("SELECT sum(cents) FROM entries WHERE customer = ?", (event.customer,))
        return int(balance.fetchone()[0])
