"""The calls by which a consumer claims jobs and acknowledges their runs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from lanework.queues.claims.shard_leases import ShardLeases
from lanework.queues.claims.values import (
    MOST_OUTCOMES,
    Capacity,
    Claim,
    Ending,
    ExchangeReply,
    LeaseLost,
    Metadata,
    Outcome,
    QueueTurn,
    StopReason,
    new_tuple,
)
from lanework.queues.connection.keys import Key
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject

_NO_METADATA = Metadata()
_STOP_REASONS = {reason.encode(): reason for reason in StopReason}
# The stored fields whose names differ from Metadata's.
_STORED_AS = {"lease_expiries": "lapses", "rq_options": "stock"}
_STORED_METADATA = [_STORED_AS.get(name, name) for name in Metadata._fields]
_READERS: dict[object, Callable[[bytes], Any]] = {
    int: number,
    bool: bool,
    str | None: text,
    bytes | None: bytes,
}
_METADATA_READERS = [_READERS[kind] for kind in Metadata.__annotations__.values()]


class Claims(Subject):
    def exchange(
        self,
        worker: str,
        consumer: str,
        call: int,
        outcomes: Sequence[Outcome],
        turns: Sequence[QueueTurn],
        capacity: Capacity,
        leases: ShardLeases | None = None,
    ) -> ExchangeReply:
        """Acknowledge and claim in one call. After an error, repeat it with the same number and outcomes.

        Only a store with several shards needs `leases`.
        """
        reply = scripts.run(
            self._client,
            "claims/exchange",
            scripts.pack((consumer, call, worker, _groups(outcomes), turns, capacity)),
        )
        if reply is None:
            raise LeaseLost
        now, rows, states, refused, next_timer, canceled, active, has_messages = scripts.unpack(reply)
        token = f"{consumer}-{call}"
        claims = [
            new_tuple(
                Claim,
                (
                    job_id.decode(),
                    token,
                    queue.decode(),
                    task.decode("utf-8", "replace"),
                    lane.decode("utf-8", "replace") if lane else None,
                    payload or b"",
                    now,
                    _metadata(metadata) if metadata else _NO_METADATA,
                    max(now - int(since), 0) if since and since.isdigit() else None,
                ),
            )
            for job_id, queue, task, lane, payload, metadata, since in zip(*[iter(rows)] * 7, strict=True)
        ]
        return ExchangeReply(
            claims,
            [turn for turn, _ in states],
            [_STOP_REASONS[stop] for _, stop in states],
            set(map(text, refused)),
            (next_timer - now) / 1000 if next_timer else None,
            set(map(text, canceled)),
            list(map(text, active)),
            has_messages,
        )

    def names_of(self, consumer: str) -> list[str]:
        """Those under which it holds claims. Each claim's token begins with one."""
        return [consumer]

    def recover(self, consumer: str, outcomes: Sequence[Outcome], *, close: bool) -> set[str]:
        """Acknowledge runs for a consumer. With `close`, requeue its other jobs and end its lease.

        Returns the jobs among `outcomes` that ended canceled.
        """
        canceled = []
        for start in range(0, len(outcomes), MOST_OUTCOMES):
            request = scripts.pack((consumer, _groups(outcomes[start : start + MOST_OUTCOMES]), False))
            canceled += scripts.run(self._client, "claims/recover", request)[1]
        closing = scripts.pack((consumer, (), True))
        while close and not scripts.run(self._client, "claims/recover", closing)[0]:
            pass
        return set(map(text, canceled))

    def wait_for_wakeup(self, queues: Sequence[str], seconds: float) -> str | None:
        """Block until one of these queues has a wake-up, and return its name. None if the time runs out."""
        prefix = Key.wakeup.under(self._client.prefix)
        popped = self._client.wait([prefix + queue for queue in queues], seconds)
        return popped[0].decode().removeprefix(prefix) if popped else None

    def read_current(self, runs: Sequence[tuple[str, str]]) -> list[Claim]:
        """For each token and id, the claim as it stands now, without its payload."""
        if not runs:
            return []
        names = ("origin", "task", "lane", *_STORED_METADATA)
        now = scripts.run(self._client, "scripting/read_clock")
        rows = self._pipeline(
            [("HMGET", Key.job.under(self._client.prefix, job_id), *names) for _, job_id in runs]
        )
        found = []
        for (token, job_id), row in zip(runs, rows, strict=True):
            queue, task, lane, *others = row or [None] * len(names)
            lane, metadata = text(lane) or None, _metadata(others)
            found.append(Claim(job_id, token, text(queue), text(task), lane, b"", now, metadata))
        return found


def _groups(outcomes: Sequence[Outcome]) -> list[tuple[Any, ...]]:
    """The rows that claims/_outcomes.lua takes. Jobs that simply finished share rows, and go first."""
    alike: defaultdict[tuple[Any, ...], list[Outcome]] = defaultdict(list)
    others, finish = [], Ending.FINISH
    for each in outcomes:
        if each.task is None or each.details or each.ending != finish:
            others.append(_row([each], task=False))
        else:
            alike[each.task, each.token, each.result_ttl_ms, each.idempotency_ttl_ms].append(each)
    return [_row(group, task=shared[0]) for shared, group in alike.items()] + others


def _row(group: Sequence[Outcome], task: str | bool) -> tuple[Any, ...]:
    """Lua reads None as the end of a list, so False stands for a value that is missing."""
    _, ids, _, times, _, results, sizes, _, _, _, lanes = zip(*group, strict=True)
    first = group[0]
    return (
        first.token,
        ids,
        any(results) and results,
        task,
        any(lanes) and [lane or False for lane in lanes],
        first.ending,
        first.details or {},
        sum(times) // len(group),
        sum(sizes) // len(group),
        first.result_ttl_ms,
        first.idempotency_ttl_ms,
    )


def _metadata(stored: Sequence[object]) -> Metadata:
    """A field that is missing comes as None or False."""
    fields: list[Any] = [*_NO_METADATA]
    for position, value in enumerate(stored):
        if type(value) is bytes:
            fields[position] = _METADATA_READERS[position](value)
    return new_tuple(Metadata, fields)
