"""What the pytest fixture does to its own Redis. None of it is safe on a real one, so no Store has it."""

from collections.abc import Iterable
from datetime import UTC, datetime

from lanework.queues.connection.keys import Key
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject

_READER = "#test"


class PrivateRedis(Subject):
    def empty(self) -> None:
        self._client.call("FLUSHALL")

    def job_ids(self) -> list[str]:
        prefix = Key.job.under(self._client.prefix)
        return [text(key).removeprefix(prefix) for key in self._client.call("KEYS", f"{prefix}*")]

    def now(self) -> datetime:
        settings = Key.settings.under(self._client.prefix)
        (whole, micro), ahead = self._client.pipeline([("TIME",), ("HGET", settings, "clock")])
        return datetime.fromtimestamp(int(whole) + int(micro) / 1e6 + number(ahead) / 1000, UTC)

    def move_clock(self, seconds: float) -> None:
        settings = Key.settings.under(self._client.prefix)
        self._client.call("HINCRBY", settings, "clock", round(seconds * 1000), retry=False)

    def add_reader(self, job_ids: Iterable[str]) -> None:
        """Keeps these jobs past their time in the history."""
        self._pipeline([("ZADD", self._readers(job_id), 10**14, _READER) for job_id in job_ids])

    def remove_reader(self, job_ids: Iterable[str]) -> None:
        self._pipeline([("ZREM", self._readers(job_id), _READER) for job_id in job_ids])

    def _readers(self, job_id: str) -> str:
        return Key.readers.under(self._client.prefix, job_id)

    def seconds_to_next_timer(self) -> float | None:
        first = self._client.call("ZRANGE", Key.due.under(self._client.prefix), 0, 0, "WITHSCORES")
        return float(first[1]) / 1000 - self.now().timestamp() if first else None
