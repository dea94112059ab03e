"""A store that can only read and write, as many HTTP APIs can. COUNTER_DATABASE names its file."""

import os
import sqlite3
from contextlib import closing


def read(name: str) -> int:
    rows = _execute("SELECT value FROM counters WHERE name = ?", name)
    return rows[0][0] if rows else 0


def write(name: str, value: int) -> None:
    _execute("REPLACE INTO counters VALUES (?, ?)", name, value)


def _execute(statement: str, *values: object) -> list[tuple[int]]:
    path = os.environ.get("COUNTER_DATABASE", "counter.sqlite3")
    with closing(sqlite3.connect(path, timeout=30)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS counters (name PRIMARY KEY, value)")
        return db.execute(statement, values).fetchall()
