"""Jobs that wait in a database table until their transaction has committed and Redis has them.

This is the part that Django and SQLAlchemy share. Each of them supplies a `Table`.
"""

from lanework.contrib.outbox.core import Outbox, Unsent
from lanework.contrib.outbox.rows import PAGE, NewRow, Row, Table, TableUnavailable

__all__ = ["PAGE", "NewRow", "Outbox", "Row", "Table", "TableUnavailable", "Unsent"]
