"""Finding jobs by what they are about, from an index."""

from collections.abc import Sequence
from datetime import UTC, datetime

from lanework.queues.connection.keys import Key
from lanework.queues.jobs.reading import Jobs
from lanework.queues.jobs.records import JobInfo
from lanework.queues.scripting.replies import lane_ids
from lanework.queues.scripting.scripts import text
from lanework.queues.subject import Subject
from lanework.values.size_limits import MAX_NAME

FIELDS = ("subject", "correlation_id", "lane", "idempotency_key")
_MOST_SPELLINGS = 64
_LONG_AGO = datetime.fromtimestamp(0, UTC)


class Search(Subject):
    def find(self, value: str, *, fields: Sequence[str] = FIELDS, limit: int = 50) -> list[JobInfo]:
        """Jobs in any state that have exactly this value in one of the fields, newest first."""
        if limit < 1:
            return []
        prefix, raw = self._client.prefix, value.encode(errors="replace")
        # Lanework's ids begin with the time, so the end of a range holds the newest.
        starts = [f"{field}\n".encode() + raw for field in fields]
        key, page = Key.search.under(prefix), ("BYLEX", "REV", "LIMIT", 0, limit)
        ranges = self._pipeline(
            [("ZRANGE", key, b"(%b\1" % start, b"[%b\0" % start, *page) for start in starts]
        )
        ids = {text(entry.rpartition(b"\0")[2]) for entries in ranges for entry in entries or ()}
        if "lane" in fields:
            overflow = Key.overflow.under(prefix).encode() + raw
            record, rest = self._pipeline(
                [("HGET", Key.lanes.under(prefix), raw), ("LRANGE", overflow, -limit, -1)]
            )
            ids.update(lane_ids(record), map(text, rest or ()))
        found = [
            info
            for info in Jobs(self._client).infos(list(ids))
            if any(getattr(info, f) == value for f in fields)
        ]
        return sorted(found, key=lambda info: (info.created_at or _LONG_AGO, info.id), reverse=True)[:limit]

    def by_prefix(self, prefix: str, offset: int, size: int) -> tuple[list[JobInfo], int]:
        """A page of the jobs with a value that begins so, in any case, and how many entries match in all.

        Whole matches come first, newest first. A job is counted once for each of its values that matches.
        """
        key, starts = Key.search.under(self._client.prefix), self._spellings(prefix)
        whole = [(b"(%b\1" % start, b"[%b\0" % start, "REV") for start in starts]
        ranges = [*whole, *((b"[%b\1" % start, b"(%b\xff" % start) for start in starts)]
        counts = self._pipeline([("ZLEXCOUNT", key, *(r[1::-1] if r in whole else r)) for r in ranges])
        ids: list[str] = []
        for (first, last, *order), count in zip(ranges, counts, strict=True):
            if offset < (count or 0) and len(ids) < size:
                page = ("BYLEX", *order, "LIMIT", offset, size - len(ids))
                (entries,) = self._pipeline([("ZRANGE", key, first, last, *page)])
                ids += [text(entry.rpartition(b"\0")[2]) for entry in entries or ()]
            offset = max(offset - (count or 0), 0)
        return Jobs(self._client).infos([*dict.fromkeys(ids)]), sum(count or 0 for count in counts)

    def _spellings(self, prefix: str) -> list[bytes]:
        """Each field's name with each spelling of the prefix that the index has, found a letter at a time."""
        key, starts = Key.search.under(self._client.prefix), [f"{field}\n".encode() for field in FIELDS]
        for letter in prefix[:MAX_NAME]:
            cases = dict.fromkeys((letter, letter.lower(), letter.upper()))
            starts = [start + case.encode(errors="replace") for start in starts for case in cases]
            if len(cases) > 1:
                found = self._pipeline(
                    [("ZLEXCOUNT", key, b"[" + each, b"(%b\xff" % each) for each in starts]
                )
                starts = [each for each, count in zip(starts, found, strict=True) if count][:_MOST_SPELLINGS]
        return starts if 0 < len(prefix) <= MAX_NAME else []
