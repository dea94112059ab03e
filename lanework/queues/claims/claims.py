"""The calls by which a consumer claims jobs and acknowledges their runs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from lanework.queues.claims.values import (
    MOST_OUTCOMES,
    Capacity,
    Claim,
    ExchangeReply,
    LeaseLost,
    Metadata,
    Outcome,
    QueueTurn,
    StopReason,
)
from lanework.queues.connection.keys import Key
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject

_NO_METADATA = Metadata()
_STOP_REASONS = {reason.encode(): reason for reason in StopReason}
# The stored fields whose names differ from Metadata's.
_RENAMED = {"lapses": "lease_expiries", "stock": "rq_options"}
_NUMBERS = frozenset(name for name, kind in Metadata.__annotations__.items() if kind is int)


class Claims(Subject):
    def exchange(
        self,
        worker: str,
        consumer: str,
        call: int,
        outcomes: Sequence[Outcome],
        turns: Sequence[QueueTurn],
        capacity: Capacity,
    ) -> ExchangeReply:
        """Acknowledge and claim in one call. After an error, repeat it with the same number and outcomes."""
        reply = scripts.run(
            self._client,
            "claims/exchange",
            scripts.pack((consumer, call, worker, *_sort(outcomes), turns, capacity)),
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
        return ExchangeReply(
            claims,
            [turn for turn, _ in states],
            [_STOP_REASONS[stop] for _, stop in states],
            set(map(text, refused)),
            (next_timer - now) / 1000 if next_timer else None,
            set(map(text, canceled)),
            list(map(text, active)),
        )

    def recover(self, consumer: str, outcomes: Sequence[Outcome], *, close: bool) -> None:
        """Acknowledge runs for a consumer. With `close`, requeue its other jobs and end its lease."""
        for start in range(0, len(outcomes), MOST_OUTCOMES):
            scripts.run(
                self._client,
                "claims/recover",
                scripts.pack((consumer, outcomes[start : start + MOST_OUTCOMES], False)),
            )
        while close and not scripts.run(self._client, "claims/recover", scripts.pack((consumer, (), True))):
            pass

    def wait_for_wakeup(self, queues: Sequence[str], seconds: float) -> str | None:
        """Block until one of these queues has a wake-up, and return its name. None if the time runs out."""
        prefix = Key.wakeup.under(self._client.prefix)
        popped = self._client.wait([prefix + queue for queue in queues], seconds)
        return popped[0].decode().removeprefix(prefix) if popped else None

    def read_current(self, runs: Sequence[tuple[str, str]]) -> list[Claim]:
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
        if outcome.task is None or outcome.details:
            others.append(outcome)
        else:
            alike[outcome.token, outcome.task, outcome.result_ttl_ms, outcome.idempotency_ttl_ms].append(
                outcome
            )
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
        name = _RENAMED.get(stored := key.decode(), stored)
        fields[name] = (
            number(value) if name in _NUMBERS else value if name in ("cursor", "rq_options") else text(value)
        )
    fields["isolate"] = "isolate" in fields
    return Metadata(**fields)
