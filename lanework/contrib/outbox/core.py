"""One database's outbox, tied to an app."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from typing import Any, TypeVar, cast

from lanework.app import App
from lanework.contrib.outbox import relay
from lanework.contrib.outbox.job import OutboxJob
from lanework.contrib.outbox.rows import PAGE, NewRow, Row, Table, lane_key
from lanework.contrib.outbox.sender import RowSender, log
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.operations import Operation, complete
from lanework.tasks.enqueueing.batch_context import BatchContext, batch_options, open_blocks
from lanework.tasks.enqueueing.producer import portions
from lanework.tasks.job import Job
from lanework.tasks.run import current_control
from lanework.values.errors import InvalidState, JobNotFound, LaneworkError, Unavailable
from lanework.values.size_limits import check_name

R = TypeVar("R")

# Behind a longer backlog a job is left to the relay, so that no request pays for an outage.
_PAGES_AFTER_COMMIT = 3


class Outbox:
    def __init__(self, app: App, table: Table, name: str, *, can_read_freely: bool = True) -> None:
        """`can_read_freely` is false where a query of ours would end the caller's transaction."""
        self._app, self._table, self._can_read_freely = app, table, can_read_freely
        relaying = relay.Relay(app, table, name)
        app.periodic_tasks.append((relay.SECONDS, relaying.wake))
        app.health_checks.append(relaying.findings)
        if can_read_freely:
            app.producer.outbox_senders.append(self._send_lanes)
            others = app.job_handle.outboxes if isinstance(app.job_handle, _Handles) else []
            app.job_handle = _Handles(app, [*others, self])

    def rows(self) -> Iterator[Row]:
        """The jobs that are still in the table, oldest first."""
        position = 0
        while rows := self._table.after(position):
            yield from rows
            position = rows[-1].position

    def unsent(self, job_id: str) -> tuple[Row, bytes] | None:
        """The job's row and payload, if it is still in the table."""
        rows, payloads = self._table.matching((), (job_id,)), self._table.payloads((job_id,))
        return (rows[0], payloads[job_id]) if rows and payloads else None

    def relay(self) -> None:
        """Send what can be sent now, as the scheduler does each second."""
        relay.relay_once(self._app, self._table)

    def retry(self, job_id: str) -> None:
        """Have the relay offer a row that was set aside to Redis again."""
        self._require_set_aside(job_id)
        self._table.mark(job_id, "", False)

    def discard(self, job_id: str) -> None:
        """Give up on a row that was set aside."""
        self._require_set_aside(job_id)
        self._table.delete([job_id])

    def _is_uncommitted(self, job_id: str) -> bool:
        """Whether the table would show this thread the job's row before its commit."""
        return False

    def _require_set_aside(self, job_id: str) -> None:
        rows = self._table.matching((), (check_name(job_id, "The job's id"),))
        if not rows:
            raise JobNotFound(f"There is no job {job_id!r} in the outbox.")
        if not rows[0].set_aside:
            raise InvalidState(f"Job {job_id} is not set aside. It will be sent as soon as Redis takes it.")

    def _write_rows(
        self,
        stream: Iterable[Prepared[R]],
        insert: Callable[[list[NewRow]], object],
        unsent: "Unsent",
        ask_redis: Callable[[Operation[None]], None] | None = complete,
    ) -> list[Job[R]]:
        """Call `stop_if_canceled` first, so that the transaction of a canceled job rolls back."""
        jobs: list[Job[R]] = []
        try:
            for portion in portions(stream):
                ids, action = self._app.store.ids_for(portion), portion[0].options.get("action")
                blocks = open_blocks(self._app) if action in (None, "open") else []
                if blocks:
                    portion = [each.with_options(batch_options(self._app)) for each in portion]
                    if ordered := next((block.rows for block in blocks if block.keeps_order), None):
                        portion = list(map(_after_row, portion, [ordered[-1], *ids]))
                if control := current_control():
                    control.note_enqueue(portion[0])
                if ask_redis and any("after" in each.options for each in portion):
                    ask_redis(self._pin_parents(portion, ids, unsent))
                # The hooks run now, where the caller's trace is at hand, and not when the row is sent.
                hooks = (
                    self._app.producer.run_hooks(portion, ids) if portion[0].queue else nullcontext(portion)
                )
                with hooks as copies:
                    insert(rows := list(map(NewRow.of, copies, ids)))
                unsent.jobs.update((row.job_id, row.lane_key) for row in rows)
                for block in blocks:
                    self._add_to_batch(block, rows, unsent)
                tables, is_uncommitted = [self._table], unsent.is_uncommitted
                jobs += [OutboxJob(self._app, row.job_id, tables, is_uncommitted, row.task) for row in rows]
        except LaneworkError as error:
            error.accepted = len(jobs)
            raise
        return jobs

    def _add_to_batch(self, block: BatchContext, rows: list[NewRow], unsent: "Unsent") -> None:
        if block.rows:
            block.rows += [row.job_id for row in rows]
        else:
            members = block.outbox_members.setdefault(self, _Members(self))
            cast(_Members, members).add(rows, unsent)

    def _pin_parents(self, portion: list[Prepared[R]], ids: list[str], unsent: "Unsent") -> Operation[None]:
        """So that a bad parent raises while the transaction can roll back. An outage must not stop that."""
        pin = self._app.store.workflows.pin_parents.requests
        with suppress(Unavailable):
            for prepared, job_id in zip(portion, ids, strict=True):
                if parents := prepared.options.get("after"):
                    try:
                        yield from pin(prepared, job_id, unsent.jobs.keys() & parents)
                    except JobNotFound:
                        yield from pin(prepared, job_id, (yield from self._among_rows(parents, unsent)))

    def _among_rows(self, ids: list[str], unsent: "Unsent") -> Operation[set[str]]:
        """Those that this transaction has written, or that an earlier one did and that are not sent yet."""
        found = unsent.jobs.keys() & ids
        for start in range(0, len(ids) if self._can_read_freely else 0, PAGE):
            rows = yield self._app.database_call(self._table.matching, (), ids[start : start + PAGE])
            found.update(row.job_id for row in rows)
        return found

    def _send_lanes(self, lanes: list[str]) -> None:
        """Keeps a job that goes straight to Redis from overtaking the rows of its lane."""
        try:
            with RowSender(self._app, self._table) as sender:
                sender.send(map(lane_key, lanes), (), sys.maxsize)
        except Unavailable as error:
            if error.job_id is None:
                raise
            # That id is the older job's, and the caller must not take it for its own.
            raise Unavailable(
                "Older jobs of this lane wait in the outbox, and could not be sent to Redis at "
                f"{self._app.store.client.safe_url}. Nothing was enqueued. Try again, or enqueue inside a "
                "transaction.",
                url=error.url,
            ) from error
        for refusal in sender.stuck_lanes.values():
            raise type(refusal)(f"An older job of this lane waits in the outbox. {refusal}")

    def _send_committed(self, written: Mapping[str, str]) -> None:
        """Never raises, since the commit stands. A job that a savepoint took back has no row to send."""
        jobs = list(written.items())
        try:
            with RowSender(self._app, self._table) as sender:
                for start in range(0, len(jobs), PAGE):
                    page = jobs[start : start + PAGE]
                    lanes, alone = [lane for _, lane in page if lane], [job for job, lane in page if not lane]
                    sender.send(lanes, alone, _PAGES_AFTER_COMMIT)
        except Exception as error:
            surprise = not isinstance(error, LaneworkError)
            log.warning("Committed jobs are left for the scheduler to send. %s", error, exc_info=surprise)


class Unsent:
    """What one transaction has written: each job's id and lane key."""

    def __init__(self) -> None:
        self.jobs: dict[str, str] = {}
        self.has_ended = False

    def is_uncommitted(self) -> bool:
        return not self.has_ended


class _Members:
    """The rows of a batch that was opened outside their transactions. They must be sent before its seal."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._jobs: dict[str, str] = {}
        self._transactions: set[Unsent] = set()

    def add(self, rows: list[NewRow], unsent: Unsent) -> None:
        self._jobs.update((row.job_id, row.lane_key) for row in rows)
        self._transactions.add(unsent)

    def __call__(self) -> None:
        if any(each.is_uncommitted() for each in self._transactions):
            raise InvalidState(
                "The batch cannot be sealed, since the transaction of its jobs has not ended. Commit inside "
                "its `with`, or open it in the transaction with `outbox.batch(session, ...)`."
            )
        table, ids = self._outbox._table, list(self._jobs)
        for start in range(0, len(ids), PAGE):
            if rows := table.matching((), page := ids[start : start + PAGE]):
                self._outbox._send_committed({row.job_id: row.lane_key for row in rows})
                for row in table.matching((), page):
                    why = f"job {row.job_id} is still in the outbox. {row.refusal}".strip()
                    raise Unavailable(f"The batch cannot be sealed, since {why}")


class _Handles:
    """Has `app.job` find a job that is committed, and not yet sent."""

    def __init__(self, app: App, outboxes: list[Outbox]) -> None:
        self._app, self.outboxes = app, outboxes

    def __call__(self, job_id: str) -> Job[Any]:
        boxes = self.outboxes
        tables = [box._table for box in boxes]
        return OutboxJob(self._app, job_id, tables, lambda: any(box._is_uncommitted(job_id) for box in boxes))


def _after_row(prepared: Prepared[R], row_id: str) -> Prepared[R]:
    return prepared.with_options({"needs": [*prepared.options["needs"], row_id]})
