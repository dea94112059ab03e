"""The records of waits that are not done, as workflows/_waits.lua writes them among a job's steps."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import msgpack

from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import text

WaitKind = Literal["sleep", "signal", "call"]
_GARBAGE = (ValueError, TypeError, AttributeError, msgpack.UnpackException)


@dataclass(frozen=True)
class PendingWait:
    kind: str
    called: str = ""

    def describe(self, name: str) -> str:
        """Completes the sentence "It ..."."""
        if self.kind == "call":
            return f"waits for job {self.called}, which it called as {name!r}"
        return f"sleeps at {name!r}" if self.kind == "sleep" else f"waits for signal {name!r}"


@dataclass(frozen=True)
class FailedWait:
    error: str
    job_id: str
    message: str


def wait_of(record: bytes) -> PendingWait | FailedWait | None:
    with suppress(*_GARBAGE):
        if record.startswith(b"W"):
            kind, _, *call = scripts.unpack(record[1:])
            return PendingWait(text(kind), *map(text, call[:1]))
        if record.startswith(b"F"):
            return FailedWait(*map(text, scripts.unpack(record[1:])))
    return None


def pending_names(packed: bytes | None) -> tuple[str, ...]:
    """Reads a job's field `waits`."""
    with suppress(*_GARBAGE):
        return tuple(map(text, scripts.unpack(packed))) if packed else ()
    return ()
