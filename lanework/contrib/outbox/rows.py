"""A job as a row, and what the outbox needs of the table."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Protocol, Self

from lanework.queues.enqueue.prepared import Prepared
from lanework.values.errors import CorruptData, Unavailable

PAGE = 200


def lane_key(lane: str | None) -> str:
    """A digest, so that no database's collation or limit on an index comes into it."""
    return hashlib.sha256(lane.encode()).hexdigest()[:32] if lane else ""


@dataclass
class NewRow:
    """Not frozen, which would make it several times slower to build."""

    job_id: str
    task: str
    queue: str
    lane_key: str
    options: str
    payload: bytes

    @classmethod
    def of(cls, prepared: Prepared[Any], job_id: str) -> Self:
        # A sender of format 1 would ignore newer options. It sets a row aside that has no "lane".
        is_newer = "format" in prepared.options or "needs" in prepared.options
        options = json.dumps({"lane_2" if is_newer else "lane": prepared.lane} | prepared.options)
        key = lane_key(prepared.order_key)
        return cls(job_id, prepared.task, prepared.queue, key, options, prepared.payload)


@dataclass(frozen=True)
class Row:
    """A job that is still in the table. `age` is in seconds, by the database's clock."""

    position: int
    job_id: str
    task: str
    queue: str
    lane_key: str
    options: str
    refusal: str
    set_aside: bool
    size: int
    age: float

    def prepared(self, payload: bytes) -> Prepared[Any]:
        try:
            options = json.loads(self.options)
            lane = options.pop("lane_2" if "lane_2" in options else "lane")
            for from_enqueue in ("delay", "expires"):
                if from_enqueue in options:
                    options[from_enqueue] = max(options[from_enqueue] - round(max(self.age, 0) * 1000), 0)
        except (ValueError, TypeError, LookupError, AttributeError):
            raise CorruptData("The row's options are damaged.") from None
        options["receipt"] = True
        return Prepared(self.task, self.queue, payload, lane, options)


class Table(Protocol):
    """Each call stands alone, gives rows oldest first, and raises `TableUnavailable` if it cannot."""

    def after(self, position: int) -> list[Row]:
        """The next PAGE rows."""

    def matching(self, lane_keys: Collection[str], job_ids: Collection[str]) -> list[Row]:
        """From one query, up to PAGE rows: those of these jobs, and those of these lanes not set aside."""

    def payloads(self, job_ids: Collection[str]) -> dict[str, bytes]: ...

    def mark(self, job_id: str, refusal: str, set_aside: bool) -> None: ...

    def delete(self, job_ids: Collection[str]) -> None: ...

    def sees_uncommitted(self) -> bool:
        """Whether this thread's calls would run inside its own open transaction."""

    def release(self) -> None:
        """Called by a thread that is about to end."""


class TableUnavailable(Unavailable):
    """The outbox's database did not carry out the call."""

    @classmethod
    def because(cls, error: BaseException, fix: str) -> Self:
        cause = str(error).strip().partition("\n")[0]  # Later lines may quote a row.
        return cls(
            f"Cannot use the table lanework_outbox: {cause}. Check that the database is up, and {fix}."
        )
