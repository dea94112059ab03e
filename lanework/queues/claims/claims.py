"""Claiming jobs and settling their runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, NotRequired, TypedDict

from lanework.queues.connection.keys import Key
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject

MOST_CLAIMS = 300  # in one call, as in claims/_claim.lua
MOST_OUTCOMES = 400


class Metadata(NamedTuple):
    """The fields that most jobs lack. Times are milliseconds on Redis's clock."""

    failures: int = 0
    crashes: int = 0
    lapses: int = 0
    outages: int = 0
    isolate: bool = False
    suspects: int = 0
    """How many jobs were in its process when that last died."""
    lost_with: int = 0
    """How many were running with it when its whole worker last vanished, once that has happened twice."""
    since: int = 0
    """When its age began. It is sent for a task with a max_age, and with any other note."""
    unknown_since: int = 0
    scheduled_for: int = 0
    cursor: bytes | None = None
    stock: bytes | None = None
    idempotency_key: str | None = None
    subject: str | None = None
    correlation_id: str | None = None
    tenant: str | None = None
    trace: str | None = None
    batch: str | None = None


_NO_METADATA = Metadata()
_NUMBERS = (
    "since",
    "failures",
    "crashes",
    "lapses",
    "outages",
    "suspects",
    "lost_with",
    "unknown_since",
    "scheduled_for",
)


class Claim(NamedTuple):
    job_id: str
    token: str
    queue: str
    task: str
    lane: str | None
    payload: bytes
    claimed_at: int
    metadata: Metadata


class Ending(StrEnum):
    FINISH = "finish"
    RETRY = "retry"
    DEAD = "dead"
    SNOOZE = "snooze"
    UNKNOWN = "unknown"
    CRASH = "crash"
    REQUEUE = "handback"


class Failure(NamedTuple):
    error: str
    message: str
    traceback: str = ""


class How(TypedDict, total=False):
    """The details of an ending, as claims/_acknowledge.lua reads them."""

    failure: Failure
    label: str
    """What the run's record calls the ending, where that is not its own name."""
    delay: int
    suspects: int
    spent: bool
    hold: bool
    leave_lane: bool
    isolate: bool
    result_error: str
    rq_result: bytes


class Outcome(NamedTuple):
    """Goes to Lua as it stands, so the order of its fields matters. Both `keep`s are milliseconds."""

    ending: Ending
    job_id: str
    token: str
    microseconds: int = 0
    how: How | None = None
    result: bytes = b""
    payload_size: int = 0
    keep: int = 0
    keep_key: int = 0
    task: str | None = None
    """Given with `lane` for a finished job, it spares Redis from reading them."""
    lane: str | None = None


class Turn(NamedTuple):
    """A queue's place in the weighted rotation."""

    queue: str
    turn: float
    weight: int


class Capacity(TypedDict):
    """What a consumer can take: see claims/_claim.lua."""

    threads: int
    loop: int
    ahead: int
    quick: dict[str, int]
    share: NotRequired[int]
    look_past: NotRequired[bool]
    loop_is_full: NotRequired[bool]
    avoid: NotRequired[list[str]]
    many_queues: NotRequired[bool]
    list_active: NotRequired[bool]


class Stop(StrEnum):
    """Why claiming stopped at a queue."""

    EMPTY = "empty"
    SHUT = "shut"
    NO_CAPACITY = "no room"
    MORE = "more"
    SHARED = "shared"
    """The consumer has had its share, and leaves the next job to any that is idle."""
    RQ_JOBS = "strangers"


_STOPS = {stop.encode(): stop for stop in Stop}


@dataclass(slots=True)
class Exchanged:
    claims: list[Claim]
    turns: list[float]
    stops: list[Stop]
    refused: set[str]
    next_timer: float | None
    """Seconds until the first timer that this call set."""
    canceled: set[str]
    """The jobs that ended canceled, whatever their outcomes said."""
    active: list[str]
    """If asked for, the queues that may have work."""


class LeaseLost(Exception):
    """The consumer's jobs have been given to others, or the one job in question is canceled."""


class Claims(Subject):
    def exchange(
        self,
        worker: str,
        consumer: str,
        call: int,
        outcomes: Sequence[Outcome],
        turns: Sequence[Turn],
        room: Capacity,
    ) -> Exchanged:
        """Settle and claim in one call. After an error, repeat it with the same `call` number and outcomes."""
        reply = scripts.run(
            self._client,
            "claims/exchange",
            scripts.pack((consumer, call, worker, *_sort(outcomes), turns, room)),
        )
        if reply is None:
            raise LeaseLost
        now, rows, states, refused, next_timer, canceled, active = scripts.unpack(reply)
        token = f"{consumer}-{call}"
        claims = [
            Claim(
                job_id.decode(),
                token,
                queue.decode(),
                task.decode(errors="replace"),
                lane.decode(errors="replace") if lane else None,
                payload or b"",
                now,
                _metadata(metadata) if metadata else _NO_METADATA,
            )
            for job_id, queue, task, lane, payload, metadata in zip(*[iter(rows)] * 6, strict=True)
        ]
        return Exchanged(
            claims,
            [turn for turn, _ in states],
            [_STOPS[stop] for _, stop in states],
            set(map(text, refused)),
            (next_timer - now) / 1000 if next_timer else None,
            set(map(text, canceled)),
            list(map(text, active)),
        )

    def recover(self, consumer: str, outcomes: Sequence[Outcome], *, close: bool) -> None:
        """Settle runs on a consumer's behalf. With `close`, hand back its other claims and end its lease."""
        for start in range(0, len(outcomes), MOST_OUTCOMES):
            scripts.run(
                self._client,
                "claims/recover",
                scripts.pack((consumer, outcomes[start : start + MOST_OUTCOMES], False)),
            )
        while close and not scripts.run(self._client, "claims/recover", scripts.pack((consumer, (), True))):
            pass

    def reread(self, runs: Sequence[tuple[str, str]]) -> list[Claim]:
        """For each token and id, the claim as it stands now, without its payload."""
        if not runs:
            return []
        names = (
            "origin",
            "task",
            "lane",
            "since",
            "failures",
            "crashes",
            "subject",
            "correlation_id",
            "stock",
        )
        now = scripts.run(self._client, "scripting/read_clock")
        rows = self._client.pipeline(
            [("HMGET", Key.job.under(self._client.prefix, job_id), *names) for _, job_id in runs]
        )
        found = []
        for (token, job_id), row in zip(runs, rows, strict=True):
            queue, task, lane, *others = row if isinstance(row, list) else [None] * len(names)
            metadata = _metadata(
                {name.encode(): value for name, value in zip(names[3:], others, strict=True) if value}
            )
            found.append(
                Claim(job_id, token, text(queue), text(task), text(lane) or None, b"", now, metadata)
            )
        return found


def _sort(outcomes: Sequence[Outcome]) -> tuple[list[tuple[Any, ...]], list[Outcome]]:
    """Those that simply finished, in the groups that claims/_outcomes.lua takes, and the others."""
    alike: defaultdict[tuple[Any, ...], list[Outcome]] = defaultdict(list)
    others = []
    for outcome in outcomes:
        if outcome.task is None or outcome.how:
            others.append(outcome)
        else:
            alike[outcome.token, outcome.task, outcome.keep, outcome.keep_key].append(outcome)
    groups = []
    for shared, group in alike.items():
        _, ids, _, times, _, results, sizes, _, _, _, lanes = zip(*group, strict=True)
        means = sum(times) // len(group), sum(sizes) // len(group)
        groups.append(
            (*shared, *means, ids, any(lanes) and [lane or False for lane in lanes], any(results) and results)
        )
    return groups, others


def _metadata(raw: dict[bytes, bytes]) -> Metadata:
    fields: dict[str, Any] = {}
    for key, value in raw.items():
        name = key.decode()
        fields[name] = (
            number(value) if name in _NUMBERS else value if name in ("cursor", "stock") else text(value)
        )
    fields["isolate"] = "isolate" in fields
    return Metadata(**fields)
