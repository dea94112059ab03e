"""What happened, kept outside Redis.

Every process appends to one file. An append is one write of whole records, so it survives SIGKILL, and
the file's order is the order in which things happened.
"""

import os
import struct
import time
import zlib
from enum import IntEnum
from pathlib import Path

import psutil

# event, kind, member, pid, job, lane, detail, time. The size divides a page, so no record is ever torn.
RECORD = struct.Struct("<BBHIIIqd")


class Event(IntEnum):
    # By producers. `kind` is the job's Flavour.
    OFFERED = 1  # detail: the number of its batch's callback, or 0
    ACCEPTED = 2  # detail: a digest of the job's id
    REFUSED = 3  # The error said that the job was not stored. After any other error, nobody knows.
    # By jobs. `kind` is the job's Flavour, but for STEP_RETURNED.
    STARTED = 4  # detail: the attempt, and a digest of the job's id
    SUCCEEDED = 5
    FAILED = 6  # as planned
    INTERRUPTED = 7
    STEP_RETURNED = 8
    # By the remote service. `kind` is the Step, and `pid` is the caller's.
    EFFECT = 9
    ABSORBED = 10
    # By the operator. `kind` is a Death.
    REVIVED = 11
    # By the run itself. `kind` is a Harm, `member` is its target or 0 for all, and `job` numbers the fault.
    HARM_BEGAN = 12
    HARM_ENDED = 13
    FROZEN = 14  # pid: the process
    THAWED = 15


class Flavour(IntEnum):
    PLAIN = 0
    ASYNC = 1
    SLOW = 2
    FLAKY = 3
    DOOMED = 4
    DELAYED = 5
    KEYED = 6
    STEPS = 7
    ASYNC_STEPS = 8
    LIMITED = 9
    RATED = 10
    CALLBACK = 11
    GATED = 12


class Step(IntEnum):
    REPEATABLE = 0
    LOOKED_UP = 1
    UNREPEATABLE = 2


class Death(IntEnum):
    PLANNED = 0
    UNKNOWN_OUTCOME = 1
    CRASHES = 2
    OTHER = 3


class Harm(IntEnum):
    """The faults that can make a job run again. Lost replies, SCRIPT FLUSH and a full Redis cannot."""

    SIGNAL = 0
    OUTAGE = 1
    FAILOVER = 2


PRODUCERS = 2
CONCURRENCY, RATE, RATED_CONCURRENCY, DELAY = 3, 40, 2, 0.5


def identity(process):
    """A long run can see a pid used twice, so the history's pids also hold a part of the start time."""
    return round(process.create_time() * 100) % 100 << 22 | process.pid


OWN_IDENTITY = identity(psutil.Process())


def digest(job_id):
    return zlib.crc32(job_id.encode())


def failures_planned(flavour, job):
    return 1 + job % 2 if flavour == Flavour.FLAKY else 0


class History:
    def __init__(self, folder, member=0):
        self.path = Path(folder, "history")
        self._file = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._member, self._pid = member, OWN_IDENTITY

    def write(self, event, kind=0, job=0, lane=0, detail=0, *, member=None, pid=None, at=None):
        member = self._member if member is None else member
        record = RECORD.pack(event, kind, member, pid or self._pid, job, lane, detail, at or time.monotonic())
        os.write(self._file, record)

    def write_many(self, event, rows):
        """Each row is (kind, job, lane, detail)."""
        member, pid, now = self._member, self._pid, time.monotonic()
        records = (RECORD.pack(event, kind, member, pid, *rest, now) for kind, *rest in rows)
        os.write(self._file, b"".join(records))

    def records(self):
        return RECORD.iter_unpack(self.path.read_bytes())

    def close(self):
        os.close(self._file)
