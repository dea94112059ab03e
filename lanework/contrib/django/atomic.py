"""Whether a database connection is inside a transaction."""

from typing import Any


def in_transaction(connection: Any) -> bool:
    return bool(connection.in_atomic_block or (connection.connection and not connection.autocommit))


def only_for_a_test(connection: Any) -> bool:
    blocks = connection.atomic_blocks
    return bool(blocks) and all(getattr(block, "_from_testcase", False) for block in blocks)
