"""The shop's own database: a SQLite file that SHOP_DATABASE names."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

KINDS = ("placed", "paid", "readdressed", "packed", "shipped", "delivered")

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS events (order_id, version, kind, address, PRIMARY KEY (order_id, version));
CREATE TABLE IF NOT EXISTS ledger (line INTEGER PRIMARY KEY, order_id, version, kind, job_id UNIQUE);
CREATE TABLE IF NOT EXISTS labels (order_id PRIMARY KEY, label);
"""


class Event(NamedTuple):
    """Each event takes its order to the next version."""

    order_id: int
    version: int
    kind: str
    address: str | None = None


class Address(NamedTuple):
    version: int
    text: str


@contextmanager
def _transaction() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(os.environ.get("SHOP_DATABASE", "shop.sqlite3"), timeout=30)) as db, db:
        yield db


def add_events(events: Iterable[Event]) -> None:
    with _transaction() as db:
        db.executescript(_SCHEMA)
        db.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", events)


def event(order_id: int, version: int) -> Event:
    with _transaction() as db:
        query = "SELECT * FROM events WHERE order_id = ? AND version = ?"
        return Event(*db.execute(query, (order_id, version)).fetchone())


def address(order_id: int) -> Address:
    """The latest, with the version that set it."""
    with _transaction() as db:
        query = "SELECT max(version), address FROM events WHERE order_id = ? AND address IS NOT NULL"
        return Address(*db.execute(query, (order_id,)).fetchone())


def add_to_ledger(event: Event, job_id: str) -> None:
    """A second run of the same job adds nothing."""
    with _transaction() as db:
        db.execute(
            "INSERT INTO ledger VALUES (NULL, ?, ?, ?, ?) ON CONFLICT (job_id) DO NOTHING",
            (event.order_id, event.version, event.kind, job_id),
        )


def save_label(order_id: int, label: str) -> None:
    with _transaction() as db:
        db.execute("REPLACE INTO labels VALUES (?, ?)", (order_id, label))


def ledger() -> list[Event]:
    with _transaction() as db:
        return [Event(*row) for row in db.execute("SELECT order_id, version, kind FROM ledger ORDER BY line")]


def labels() -> dict[int, str]:
    with _transaction() as db:
        return dict(db.execute("SELECT order_id, label FROM labels"))
