"""Opening, sealing, canceling and reading batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from lanework.queues.admin.admin import Action
from lanework.queues.admin.operators import operator
from lanework.queues.admin.selection import Selection, Selections
from lanework.queues.connection.client import Client
from lanework.queues.connection.keys import Key
from lanework.queues.enqueue.admission import SenderStopped, job_arguments
from lanework.queues.enqueue.errors import refusal_error
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.history.memory import MemoryUse
from lanework.queues.jobs.records import moment
from lanework.queues.operations import Operation, operation
from lanework.queues.scripting import scripts
from lanework.queues.scripting.replies import plain_name
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject
from lanework.values.errors import ConfigError, InvalidState, JobNotFound, RedisFull

_MOST_LISTED = 1000
_SCAN_SIZE = 500
_PAGE = 200


class BatchState(StrEnum):
    OPEN = "open"
    """Being filled, or left unsealed by an error."""
    SEALED = "sealed"
    COMPLETE = "complete"
    CANCELED = "canceled"


@dataclass(frozen=True)
class BatchInfo:
    """`total` is the sum of the four counts after it."""

    id: str
    state: BatchState
    total: int
    pending: int
    finished: int
    dead: int
    canceled: int
    on_dead: str
    callback_id: str | None
    callback_task: str | None
    created_at: datetime | None
    ended_at: datetime | None

    @property
    def progress(self) -> float:
        """From 0 to 1: the share of its jobs that it no longer waits for."""
        if not self.total:
            return float(self.state is BatchState.COMPLETE)
        return 1 - (self.pending + (self.dead if self.on_dead == "hold" else 0)) / self.total


@dataclass(frozen=True)
class Opening:
    """A request to start a batch, or to open it again."""

    batch_id: str
    token: str
    """Only whoever opened the batch last may seal it, and this proves it."""
    digest: str
    """What a running job knows the batch by, if it was given no id."""
    on_dead: str
    keep_results: bool
    caller: str
    """The id of the running job that asks, or ""."""
    on_failure: str = ""
    receipt: str = ""
    """The id of its row, if it comes from an outbox."""


@dataclass(frozen=True)
class Opened:
    batch_id: str
    target_id: str | None
    """The batch to put jobs in. A job that runs again may get a spare one, or None if its own has ended."""


class Batches(Subject):
    """A `sender` is as in `Admission`, and may likewise get SenderStopped."""

    def __init__(self, client: Client, memory: MemoryUse, selections: Selections) -> None:
        super().__init__(client)
        self._memory, self._selections = memory, selections

    def recent(self, limit: int = 50, offset: int = 0) -> list[BatchInfo]:
        """Those under way, then those that have ended, each newest first. At most 1,000."""
        rows = scripts.run(self._client, "batches/read_batches", min(limit, _MOST_LISTED), offset)
        return [_info(*row) for row in rows]

    @operation
    def info(self, batch_id: str) -> Operation[BatchInfo]:
        for row in (yield self._script("batches/read_batches", 1, 0, batch_id)):
            return _info(*row)
        raise JobNotFound(
            f"There is no batch {batch_id!r}. A batch exists from when its `with` opens, or its transaction "
            "commits, until a day after it has ended."
        )

    @operation
    def open(
        self, opening: Opening, sender: str, callback: Prepared[Any] | None, callback_id: str
    ) -> Operation[Opened | None]:
        """Returns None, and changes nothing, for a job of the batch or a row that was sent before."""
        names = (sender, opening.digest, opening.batch_id, opening.token)
        options = (
            opening.on_dead,
            "1" if opening.keep_results else "",
            opening.on_failure,
            opening.caller,
            opening.receipt,
        )
        job = job_arguments(callback, callback_id) if callback else ()
        request = self._script(
            "batches/open_batch", *names, *options, *job, confirm=True, patient=not opening.receipt
        )
        try:
            reply = yield request
        except RedisFull:
            reply = yield from self._memory.repeat_with_room(request, is_follow_up=bool(sender))
        match reply:
            case b"stop":
                raise SenderStopped
            case [b"member"]:
                return None
            case [b"open", batch_id, target_id]:
                return Opened(text(batch_id), text(target_id) or None)
            case [b"older format", _] if opening.on_failure:
                raise ConfigError(
                    "A batch takes no on_failure until the workers of earlier releases have gone."
                )
        assert callback  # Nothing else can be refused.
        raise refusal_error(callback, *reply)

    @operation
    def seal(
        self, batch_id: str, token: str, digest: str, sender: str, *, patient: bool = True
    ) -> Operation[None]:
        if (
            yield self._script(
                "batches/seal_batch", sender, digest, batch_id, token, confirm=True, patient=patient
            )
        ):
            raise SenderStopped

    @operation
    def job_ids(self, batch_id: str, start: int) -> Operation[Sequence[str]]:
        """One page of its jobs, in the order in which they came."""
        key = Key.batch.under(self._client.prefix, batch_id)
        commands = [("HGET", key, "keep_results"), ("ZRANGE", f"{key}/jobs", start, start + _PAGE - 1)]
        keeps_results, ids = yield from self._pipeline.requests(commands)
        if not keeps_results:
            yield from self.info.requests(batch_id)
            raise InvalidState(f"Batch {batch_id!r} does not list its jobs. Start it with keep_results=True.")
        return _ids(ids)

    @operation
    def sample(self, batch_id: str, parts: Sequence[str], size: int) -> Operation[list[str]]:
        """Up to `size` ids from each of these parts, which are as in `members`."""
        keys = (Key.batch.under(self._client.prefix, f"{batch_id}/{part}") for part in parts)
        samples = yield from self._pipeline.requests([("SRANDMEMBER", key, size) for key in keys])
        return [job_id for each in samples for job_id in _ids(each)]

    def members(self, batch_id: str, part: str, cursor: int, size: int) -> tuple[list[str], int | None]:
        """About `size` ids of its "pending" or "dead" jobs, or the "jobs" it keeps, and the next cursor."""
        key = Key.batch.under(self._client.prefix, f"{batch_id}/{part}")
        if part == "jobs":
            ids = self._pipeline([("ZRANGE", key, cursor, cursor + size)])[0] or []
            return _ids(ids[:size]), cursor + size if len(ids) > size else None
        following, ids = self._pipeline([("SSCAN", key, cursor, "COUNT", size)])[0] or (0, [])
        return sorted(_ids(ids)), int(following) or None

    @operation
    def cancel(self, batch_id: str) -> Operation[bool]:
        """Cancel its callback and every job that it waits for. Returns False if it had completed."""
        if not (yield self._script("batches/cancel_batch", batch_id, operator.get(), confirm=True)):
            return (yield from self.info.requests(batch_id)).state is not BatchState.COMPLETE
        with self._selections.new(Action.CANCEL) as selection:
            yield from self.visit_unended(batch_id, selection.add)
            yield from self.cancel_chosen(batch_id, selection)
        return True

    def visit_unended(self, batch_id: str, visit: Callable[[list[str]], Operation[None]]) -> Operation[None]:
        """It must take no more jobs. Reading one set twice finds a job that moves between the two."""
        for part in ("dead", "pending", "dead"):
            key, cursor = Key.batch.under(self._client.prefix, f"{batch_id}/{part}"), None
            while cursor != b"0":
                (page,) = yield from self._pipeline.requests(
                    [("SSCAN", key, cursor or 0, "COUNT", _SCAN_SIZE)]
                )
                cursor, ids = page or (b"0", [])
                yield from visit([*map(text, ids)])

    def cancel_chosen(self, batch_id: str, selection: Selection) -> Operation[None]:
        yield from selection.put_lanes_in_order()
        for portion in selection.portions():
            yield self._script("batches/cancel_batch", batch_id, operator.get(), *portion, confirm=True)


def _ids(members: Sequence[bytes] | None) -> list[str]:
    return [plain_name(text(each)) for each in members or ()]


def _info(batch_id: bytes, pending: int, dead: bytes | int, *fields: bytes | None) -> BatchInfo:
    state, total, finished, canceled, on_dead, callback_id, callback_task, created, ended = fields
    return BatchInfo(
        id=text(batch_id),
        state=next((each for each in BatchState if each == text(state)), BatchState.OPEN),
        total=number(total),
        pending=pending,
        finished=number(finished),
        dead=number(dead),
        canceled=number(canceled),
        on_dead=text(on_dead),
        callback_id=plain_name(text(callback_id)) or None,
        callback_task=text(callback_task) or None,
        created_at=moment(number(created) / 1000) if created else None,
        ended_at=moment(number(ended) / 1000) if ended else None,
    )
