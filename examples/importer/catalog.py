"""Where the products go: a SQLite file that CATALOG_DATABASE names."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from examples.importer.supplier import Product


@contextmanager
def _transaction() -> Iterator[sqlite3.Connection]:
    path = os.environ.get("CATALOG_DATABASE", "catalog.sqlite3")
    with closing(sqlite3.connect(path, timeout=30)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS products (id INTEGER PRIMARY KEY, name, cents)")
        yield db


def save(products: Sequence[Product]) -> None:
    with _transaction() as db:
        db.executemany("REPLACE INTO products VALUES (?, ?, ?)", products)


def price(product_id: int) -> int | None:
    with _transaction() as db:
        row = db.execute("SELECT cents FROM products WHERE id = ?", (product_id,)).fetchone()
        return row[0] if row else None


def count() -> int:
    with _transaction() as db:
        return db.execute("SELECT count(*) FROM products").fetchone()[0]
