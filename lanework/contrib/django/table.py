"""The outbox of one of Django's databases."""

import contextlib
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from django.core.exceptions import SynchronousOnlyOperation
from django.db import Error, connections
from django.db.models import Q
from django.db.models.functions import Length, Now

from lanework.app import App
from lanework.contrib.django.atomic import in_transaction, only_for_a_test
from lanework.contrib.django.models import OutboxRow
from lanework.contrib.outbox import PAGE, NewRow, Outbox, Row, TableUnavailable, Unsent
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.operations import complete
from lanework.tasks.enqueueing.full_redis import stop_if_canceled
from lanework.tasks.job import Job
from lanework.values.errors import ConfigError

T = TypeVar("T")

_COLUMNS = ("id", "job_id", "task", "queue", "lane_key", "options", "refusal", "set_aside")


class DatabaseOutbox(Outbox):
    def __init__(self, app: App, alias: str) -> None:
        super().__init__(app, _Table(alias), alias)
        self._alias = alias
        self._unsent: WeakKeyDictionary[Any, dict[str, str]] = WeakKeyDictionary()

    def write(self, prepared: Iterable[Prepared[T]]) -> list[Job[T]]:
        connection = connections[self._alias]
        complete(stop_if_canceled(self._app))
        if not connection.run_on_commit:  # What is left over was rolled back.
            self._unsent.pop(connection, None)
        hook = _AfterCommit(self, connection, self._unsent.setdefault(connection, {}))
        # With autocommit off, Django cannot tell us of the commit, and the relay sends the job.
        if connection.in_atomic_block:
            connection.on_commit(hook)
        # A TestCase that holds its own jobs needs no Redis.
        return self._write_rows(
            prepared, self._insert, hook, None if only_for_a_test(connection) else complete
        )

    def _is_uncommitted(self, job_id: str) -> bool:
        connection = connections[self._alias]
        written = self._unsent.get(connection, ()) if connection.run_on_commit else ()
        return job_id in written

    def _insert(self, rows: list[NewRow]) -> None:
        try:
            OutboxRow.objects.using(self._alias).bulk_create(
                [OutboxRow(**vars(row), created_at=Now()) for row in rows]
            )
        except Error as error:  # It stays Django's own, since it is the caller's transaction that has failed.
            error.add_note(f"If the table is missing, run `manage.py migrate --database {self._alias}`.")
            raise


class _AfterCommit(Unsent):
    """One for each enqueue, since a savepoint can take any back. The first to run sends for all."""

    def __init__(self, outbox: DatabaseOutbox, connection: Any, jobs: dict[str, str]) -> None:
        super().__init__()
        self._outbox, self._connection, self.jobs = outbox, connection, jobs

    def __call__(self) -> None:
        self.has_ended = True
        jobs = self.jobs.copy()
        self.jobs.clear()
        self._outbox._send_committed(jobs)

    def is_uncommitted(self) -> bool:
        return not self.has_ended and any(entry[1] is self for entry in self._connection.run_on_commit)


class _Table:
    def __init__(self, alias: str) -> None:
        self._alias = alias

    def after(self, position: int) -> list[Row]:
        return self._rows(Q(id__gt=position))

    def matching(self, lane_keys: Collection[str], job_ids: Collection[str]) -> list[Row]:
        return self._rows(Q(lane_key__in=lane_keys, set_aside=False) | Q(job_id__in=job_ids))

    def payloads(self, job_ids: Collection[str]) -> dict[str, bytes]:
        found = self._query(
            lambda rows: list(rows.filter(job_id__in=job_ids).values_list("job_id", "payload"))
        )
        return {job_id: bytes(payload) for job_id, payload in found}

    def mark(self, job_id: str, refusal: str, set_aside: bool) -> None:
        self._query(lambda rows: rows.filter(job_id=job_id).update(refusal=refusal, set_aside=set_aside))

    def delete(self, job_ids: Collection[str]) -> None:
        self._query(lambda rows: rows.filter(job_id__in=job_ids).delete())

    def sees_uncommitted(self) -> bool:
        connection = connections[self._alias]
        return in_transaction(connection) and not only_for_a_test(connection)

    def release(self) -> None:
        with contextlib.suppress(Error):
            connections[self._alias].close()

    def _rows(self, condition: Q) -> list[Row]:
        columns = (*_COLUMNS, Length("payload"), "created_at", Now())
        found = self._query(
            lambda rows: list(rows.filter(condition).order_by("id").values_list(*columns)[:PAGE])
        )
        return [Row(*fields, (now - created).total_seconds()) for *fields, created, now in found]  # type: ignore[call-arg]

    def _query(self, query: Callable[[Any], T]) -> T:
        connection, rows = connections[self._alias], OutboxRow.objects.using(self._alias)
        try:
            try:
                return query(rows)
            except Error:
                # Outside a request, nothing else replaces a connection that the database has closed.
                if not connection.connection or in_transaction(connection) or connection.is_usable():
                    raise
            self.release()
            return query(rows)
        except Error as error:
            fix = f"that `manage.py migrate --database {self._alias}` has run"
            raise TableUnavailable.because(error, fix) from error
        except SynchronousOnlyOperation:
            raise ConfigError(
                "This call reads the outbox, so async code must await its twin, such as aenqueue."
            ) from None
