"""The last log lines of a run, for a task with `keep_log_lines`."""

import logging
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime

from lanework.workers.logs.formats import printable

_LONGEST_LINE = 500
_MOST_BYTES = 8192  # history/_log_lines.lua keeps no more for a whole job.


class KeptLines:
    def __init__(self, count: int) -> None:
        self._lines: deque[str] = deque(maxlen=count)

    def add(self, record: logging.LogRecord) -> None:
        with suppress(Exception):  # Logging has already reported a message that cannot be formatted.
            time = f"{datetime.fromtimestamp(record.created, UTC):%H:%M:%S}"
            line = f"{time} {record.levelname} {record.name}: {record.getMessage()}"
            self._lines.append(printable(line[:_LONGEST_LINE]))

    def text(self) -> str:
        """As many of the last lines as fit."""
        kept, size = deque[str](), 0
        for line in reversed(self._lines.copy()):
            if (size := size + len(line.encode()) + 1) > _MOST_BYTES:
                break
            kept.appendleft(line)
        return "\n".join(kept)
