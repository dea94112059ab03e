"""Dead letters, grouped by cause: their queue, task and error type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from lanework.queues.connection.keys import Key
from lanework.queues.scripting.replies import at, pairs
from lanework.queues.scripting.scripts import text
from lanework.queues.subject import Subject

_MOST_CAUSES = 1000


@dataclass(frozen=True)
class Cause:
    queue: str
    task: str
    error: str
    count: int
    first_at: datetime
    last_at: datetime
    last_id: str
    message: str
    """The error message of the newest."""


class DeadLetters(Subject):
    def causes(self) -> list[Cause]:
        """Up to 1,000, the largest first. `all_causes` has no such bound."""
        (names,) = self._pipeline([("SRANDMEMBER", Key.causes.under(self._client.prefix), _MOST_CAUSES)])
        return sorted(self._describe(names or []), key=lambda c: (-c.count, c.queue, c.task, c.error))

    def all_causes(self) -> Iterator[Cause]:
        cursor, seen = b"0", set[bytes]()
        while page := self._pipeline(
            [("SSCAN", Key.causes.under(self._client.prefix), cursor, "COUNT", 500)]
        )[0]:
            cursor, names = page
            yield from self._describe(sorted(set(names) - seen))
            seen.update(names)
            if cursor == b"0":
                return

    def ids(self, queue: str, task: str, error: str, *, offset: int = 0, limit: int = 50) -> list[str]:
        """A page of one cause's ids, the latest to die first."""
        return [job_id for _, job_id in self.deaths(queue, task, error, offset, limit)]

    def deaths(
        self, queue: str, task: str, error: str, offset: int, limit: int
    ) -> list[tuple[datetime, str]]:
        key = Key.dead.under(self._client.prefix, f"{queue}\n{task}\n{error}")
        (size,) = self._pipeline([("ZCARD", key)])
        end = min(offset + limit, size or 0)
        if not 0 <= offset < end:
            return []
        (page,) = self._pipeline([("ZRANGE", key, offset, end - 1, "REV", "WITHSCORES")])
        return [(at(score), text(job_id)) for job_id, score in pairs(page)]

    def _describe(self, names: Sequence[bytes]) -> list[Cause]:
        keys = [Key.dead.under(self._client.prefix).encode() + name for name in names]
        counts = self._pipeline([("ZCARD", key) for key in keys])
        firsts = self._pipeline([("ZRANGE", key, 0, 0, "WITHSCORES") for key in keys])
        lasts = self._pipeline([("ZRANGE", key, -1, -1, "WITHSCORES") for key in keys])
        rows = [row for row in zip(names, counts, firsts, lasts, strict=True) if all(row)]
        messages = self._pipeline(
            [("HGET", Key.job.under(self._client.prefix, text(row[3][0])), "message") for row in rows],
        )
        found = []
        for (name, count, first, last), message in zip(rows, messages, strict=True):
            queue, task, error, *_ = [*text(name).split("\n", 2), "", ""]
            found.append(
                Cause(queue, task, error, count, at(first[1]), at(last[1]), text(last[0]), text(message))
            )
        return found
