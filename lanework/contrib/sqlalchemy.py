"""Enqueue in a SQLAlchemy session's transaction: the job runs if, and only if, that commits."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import Session, SessionTransaction, scoped_session
from sqlalchemy.pool import SingletonThreadPool, StaticPool
from sqlalchemy.util import await_only

from lanework.app import App
from lanework.contrib import outbox
from lanework.contrib.outbox import PAGE, NewRow, Row, TableUnavailable, Unsent
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.operations import Operation, Request, acomplete, complete
from lanework.tasks.batch import Batch
from lanework.tasks.enqueueing.actions import signal_action
from lanework.tasks.enqueueing.full_redis import stop_if_canceled
from lanework.tasks.job import Job
from lanework.tasks.workflows.signals import WEEK, new_signal
from lanework.values.durations import Duration
from lanework.values.errors import ConfigError

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session

    AnyAsyncSession = AsyncSession | async_scoped_session[Any]
    AnySession = Session | scoped_session[Any] | AnyAsyncSession

R = TypeVar("R")


class Outbox(outbox.Outbox):
    """Make one for each database, in the module that makes `app`, so that the scheduler has it too.

    The table joins `metadata`, where `create_all` and Alembic find it. `engine` is a synchronous one.
    """

    def __init__(self, app: App, engine: sa.Engine, metadata: sa.MetaData) -> None:
        if not isinstance(engine, sa.Engine):
            raise ConfigError(
                f"Outbox takes an Engine from create_engine, not {type(engine).__name__}. "
                "An async app makes one for the same database, and can still enqueue on an AsyncSession."
            )
        self.table = _define_table(metadata)
        self._engine = engine
        # Constants in the SQL spare SQLAlchemy from filling in the columns' defaults for each row.
        self._insert = self.table.insert().values(
            created_at=_now(engine.dialect), refusal=sa.literal_column("''"), set_aside=sa.false()
        )
        # These pools would lend us the caller's own connection, in the middle of its transaction.
        shares_connection = isinstance(engine.pool, StaticPool | SingletonThreadPool)
        name = os.path.basename(engine.url.database or "") or engine.dialect.name
        super().__init__(app, _Table(engine, self.table), name, can_read_freely=not shares_connection)

    def enqueue(self, session: Session | scoped_session[Any], prepared: Prepared[R]) -> Job[R]:
        """Write `task.prepare(...)` in the session's transaction, and send it once that has committed."""
        return self.enqueue_many(session, [prepared])[0]

    def enqueue_many(
        self, session: Session | scoped_session[Any], prepared: Iterable[Prepared[R]]
    ) -> list[Job[R]]:
        complete(stop_if_canceled(self._app))
        return self._write(session() if isinstance(session, scoped_session) else session, prepared, False)

    async def aenqueue(self, session: AnyAsyncSession, prepared: Prepared[R]) -> Job[R]:
        return (await self.aenqueue_many(session, [prepared]))[0]

    async def aenqueue_many(self, session: AnyAsyncSession, prepared: Iterable[Prepared[R]]) -> list[Job[R]]:
        await acomplete(stop_if_canceled(self._app))
        return await (session() if callable(session) else session).run_sync(self._write, prepared, True)

    def batch(self, session: AnySession, **options: Any) -> Batch:
        """`app.batch` in the session's transaction, for the jobs that this outbox writes in its `with`."""
        batch = self._app.batch(**options)
        batch.write_rows = partial(self._write_either_way, session)
        return batch

    def signal(
        self,
        session: Session | scoped_session[Any],
        name: str,
        value: object = None,
        *,
        keep: Duration = WEEK,
    ) -> None:
        """`app.signal`, once the session's transaction has committed."""
        self.enqueue(session, signal_action(new_signal(name, value, keep)))

    async def asignal(
        self, session: AnyAsyncSession, name: str, value: object = None, *, keep: Duration = WEEK
    ) -> None:
        await self.aenqueue(session, signal_action(new_signal(name, value, keep)))

    def _write_either_way(self, session: AnySession, rows: list[Prepared[Any]]) -> Operation[list[Job[Any]]]:
        jobs: list[Job[Any]] = yield Request(self.enqueue_many, self.aenqueue_many, session, rows)
        return jobs

    def _write(self, session: Session, prepared: Iterable[Prepared[R]], is_async: bool) -> list[Job[R]]:
        if not isinstance(session, Session):
            raise ConfigError(
                f"enqueue takes a Session, not {type(session).__name__}. aenqueue takes an AsyncSession."
            )
        # As a query would. The locks that pending changes take must come before the row's position.
        if session.autoflush and not session._flushing:
            session.flush()
        connection = session.connection(bind_arguments={"clause": self._insert})
        engine = connection.engine
        if engine is not self._engine and _database_of(engine) != _database_of(self._engine):
            raise ConfigError(
                f"This session writes to the database {engine.url.database!r}, but the outbox "
                f"reads {self._engine.url.database!r}. Give each database an Outbox of its own."
            )
        if self not in session.info:
            session.info[self] = _Watch(self, session, is_async)

        def insert(rows: list[NewRow]) -> None:
            connection.execute(self._insert, [vars(row) for row in rows])

        return self._write_rows(
            prepared, insert, session.info[self].unsent, _await_in_greenlet if is_async else complete
        )


def _await_in_greenlet(operation: Operation[None]) -> None:
    await_only(acomplete(operation))


class _Watch:
    """Follows one session's transactions."""

    def __init__(self, box: Outbox, session: Session, is_async: bool) -> None:
        self.unsent = Unsent()
        self._box, self._is_async, self._committed = box, is_async, False
        sa.event.listen(session, "after_commit", self._after_commit)
        sa.event.listen(session, "after_transaction_end", self._after_end)

    def _after_commit(self, session: Session) -> None:
        self._committed = not session.in_nested_transaction()

    def _after_end(self, session: Session, transaction: SessionTransaction) -> None:
        """By now the session's connection is back in the pool, so even a pool of one will do."""
        if transaction.parent is not None:
            return
        unsent, committed = self.unsent, self._committed
        self.unsent, self._committed, unsent.has_ended = Unsent(), False, True
        # A session that joined a connection's own transaction has not committed that.
        joined = isinstance(session.bind, sa.Connection) and session.bind.in_transaction()
        if not unsent.jobs or not committed or joined:
            return
        if self._is_async:
            await_only(asyncio.to_thread(self._box._send_committed, unsent.jobs))
        else:
            self._box._send_committed(unsent.jobs)


class _Table:
    def __init__(self, engine: sa.Engine, table: sa.Table) -> None:
        self._engine, self._table = engine, table
        c = table.c
        columns = (c.id, c.job_id, c.task, c.queue, c.lane_key, c.options, c.refusal, c.set_aside)
        extras = (sa.func.length(c.payload), c.created_at, _now(engine.dialect))
        # Built once, since building a statement takes longer than running it.
        page = sa.select(*columns, *extras).order_by(c.id).limit(PAGE)
        is_named = c.job_id.in_(sa.bindparam("job_ids", expanding=True))
        is_in_lane = c.lane_key.in_(sa.bindparam("lane_keys", expanding=True)) & ~c.set_aside
        self._after, self._matching = (
            page.where(c.id > sa.bindparam("position")),
            page.where(is_in_lane | is_named),
        )
        self._payloads = sa.select(c.job_id, c.payload).where(is_named)
        self._delete = table.delete().where(is_named)

    def after(self, position: int) -> list[Row]:
        return self._rows(self._after, position=position)

    def matching(self, lane_keys: Collection[str], job_ids: Collection[str]) -> list[Row]:
        return self._rows(self._matching, lane_keys=[*lane_keys], job_ids=[*job_ids])

    def payloads(self, job_ids: Collection[str]) -> dict[str, bytes]:
        with self._connection() as connection:
            return dict(connection.execute(self._payloads, {"job_ids": [*job_ids]}).all())

    def mark(self, job_id: str, refusal: str, set_aside: bool) -> None:
        update = self._table.update().where(self._table.c.job_id == job_id)
        with self._connection() as connection:
            connection.execute(update.values(refusal=refusal, set_aside=set_aside))

    def delete(self, job_ids: Collection[str]) -> None:
        with self._connection() as connection:
            connection.execute(self._delete, {"job_ids": [*job_ids]})

    def sees_uncommitted(self) -> bool:
        return False

    def release(self) -> None:
        """Every call has already given its connection back."""

    def _rows(self, query: sa.Executable, **values: object) -> list[Row]:
        with self._connection() as connection:
            found: Any = connection.execute(query, values).all()
        return [Row(*fields, (now - created).total_seconds()) for *fields, created, now in found]  # type: ignore[call-arg]

    @contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.SQLAlchemyError as error:
            raise TableUnavailable.because(error, "that the table has been created") from error


def _define_table(metadata: sa.MetaData) -> sa.Table:
    return sa.Table(
        "lanework_outbox",
        metadata,
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("job_id", sa.String(32), nullable=False, unique=True),
        sa.Column("task", sa.Text(), nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("lane_key", sa.String(32), nullable=False, index=True),
        sa.Column("options", sa.Text(), nullable=False),
        sa.Column("payload", sa.LargeBinary(2**24 - 1), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("refusal", sa.Text(), nullable=False, default=""),
        sa.Column("set_aside", sa.Boolean(), nullable=False, default=False),
        keep_existing=True,
    )


def _now(dialect: sa.Dialect) -> sa.ColumnElement[Any]:
    """The standard `now` is the transaction's start on PostgreSQL, and has whole seconds on SQLite."""
    moment = sa.DateTime(timezone=True)
    if dialect.name == "postgresql":
        return sa.func.statement_timestamp(type_=moment)
    if dialect.name == "sqlite":
        return sa.func.strftime("%Y-%m-%d %H:%M:%f000", "now", type_=moment)
    return sa.func.now()


def _database_of(engine: sa.Engine) -> tuple[str, str]:
    """Not the host or the driver, which may differ for one database."""
    kind, name = engine.dialect.name, engine.url.database or ""
    return kind, os.path.realpath(name) if kind == "sqlite" else name
