"""What happened, kept outside Redis.

Every process appends to one file. An append is one write of whole records, so it survives SIGKILL, and
the file's order is the order in which things happened.
"""

import itertools
import os
import struct
import time
import zlib
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path

import psutil

# event, kind, member, pid, job, lane, detail, time. The size divides a page, so no record is ever torn.
RECORD = struct.Struct("<BBHIIIqd")


class Event(IntEnum):
    # By whoever enqueues. `kind` is the job's Flavour.
    OFFERED = 1  # detail: the number of its batch's callback, or 0
    ACCEPTED = 2  # detail: a digest of the job's id
    REFUSED = 3  # The error said that the job was not stored. After any other error, nobody knows.
    EDITED = 4  # A debounced call. `job` is the edit, `lane` the document, and `kind` 1 if it was accepted.
    ORDERED = 5  # These three are written once Redis has accepted the call. `job` is the order.
    SIGNALED = 6
    RECEIPT_ORDERED = 7
    # By jobs, so each shows that its process lived. `kind` is the job's Flavour, but for STEP_RETURNED.
    STARTED = 10  # detail: see `pack_start`
    SUCCEEDED = 11
    FAILED = 12  # as planned
    SNOOZED = 13
    CUT_OFF = 14  # It could not reach Redis.
    INTERRUPTED = 15  # detail: its thread, if the worker stopped it and it had one
    CRASHED = 16  # It is about to kill its process.
    STEP_RETURNED = 17
    CLEANUP_BEGAN = 18
    CLEANUP_ENDED = 19
    THREAD_WORKED = 20  # Another thread did some of the run's work. detail: the attempt
    ITEM_LOADED = 21  # By a chunk, for each of its jobs.
    INDEX_BEGAN = 22  # By a debounced job. `job` is its edit, and `lane` the document.
    INDEX_ENDED = 23  # kind: 1 if it succeeded
    ORDER_RAN = 24
    ORDER_ENDED = 25  # kind: a Fate. detail: the label that its call returned
    RECEIPT_RAN = 26  # kind: 1 if its outputs were right
    HANDLED = 27  # By a failure handler. `job` is the dead letter. detail: a digest of the handler's id
    LOCK_HELD = 28  # kind: a Hold. `lane` is the lock, and `detail` its fence.
    TICKED = 29  # `job` is the tick's time, and `lane` its schedule. detail: a digest of the job's id
    # By a job's subprocess. `pid` is that of the job's process, and `detail` is the attempt.
    SUBPROCESS_WORKED = 30
    # By each process that loads the app. detail: its parent, without which it cannot live
    LOADED = 31
    # By the remote service. `kind` is the Step, and `pid` is the caller's.
    EFFECT = 40
    ABSORBED = 41
    # By the operator, and by callers that hold a job's handle.
    RETRIED_BY_OPERATOR = 50  # kind: a Death. detail: the job's Flavour
    CANCEL_CALLED = 51
    CANCEL_RETURNED = 52  # kind: what it returned
    RESULT_CALLED = 53
    RESULT_RETURNED = 54  # kind: an Answer
    ATTEMPTS_READ = 55  # detail: how many runs they show
    # By the run itself. `kind` is a Harm, `member` is its target or 0 for all, and `job` numbers the fault.
    HARM_BEGAN = 60
    HARM_ENDED = 61
    FROZEN = 62  # pid: the process
    THAWED = 63


BY_JOBS = range(Event.STARTED, Event.SUBPROCESS_WORKED)


class Flavour(IntEnum):
    """tasks.py says what each does."""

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
    SNOOZES = 13
    BY_RQ = 14
    BY_DIRECT_CALL = 15
    ENQUEUES = 16
    FOLLOW_UP = 17
    AWAITED = 18
    PARENT = 19
    DEPENDENT = 20
    WITHDRAWN = 21
    CANCELED = 22
    CANCELED_STUCK = 23
    OFFLOADS = 24
    OVERRUNS = 25
    ASYNC_OVERRUNS = 26
    SPAWNS = 27
    HANGS = 28
    CRASHES_ONCE = 29
    KILLS_PROCESS = 30
    KILLS_WORKER = 31
    CHUNKED = 32
    EDIT = 33
    ORDER = 34
    LOCKS = 35
    BY_OUTBOX = 36


TIMING_OUT = frozenset({Flavour.OVERRUNS, Flavour.ASYNC_OVERRUNS, Flavour.SPAWNS, Flavour.HANGS})
WITH_HANDLER = frozenset({Flavour.DOOMED, Flavour.STEPS, Flavour.KILLS_PROCESS, Flavour.KILLS_WORKER})


class Fate(IntEnum):
    """How an order ends."""

    SHIPPED = 0
    UNDELIVERABLE = 1
    ABANDONED = 2


class Hold(IntEnum):
    BEGAN = 0
    ENDED = 1
    LOST = 2


class Step(IntEnum):
    REPEATABLE = 0
    LOOKED_UP = 1
    UNREPEATABLE = 2


class Death(IntEnum):
    PLANNED = 0
    UNKNOWN_OUTCOME = 1
    CRASHES = 2
    OTHER = 3


class Answer(IntEnum):
    """What `result()` gave."""

    RIGHT = 0
    WRONG = 1
    GONE = 2
    FAILED = 3


class Harm(IntEnum):
    """The faults that the checker allows for. Lost replies, SCRIPT FLUSH and a full Redis excuse nothing."""

    SIGNAL = 0
    OUTAGE = 1
    FAILOVER = 2
    KILLED_BY_JOB = 3
    CLOCK_STEP = 4  # It moves due times and rates' windows, and explains no repeat.


PRODUCERS = 2
CONCURRENCY, RATE, RATED_CONCURRENCY, DELAY = 3, 40, 2, 0.5
TIMEOUT = 1.0
SLEEP, SIGNAL_TIMEOUT = 0.2, 1.0
HEAD_START = 0.3  # An awaited job ends only when its caller has been in result() for this long.

_OFFSPRING = 1 << 28


def dependent_of(job):
    return job + _OFFSPRING


def follow_ups_of(job):
    return [job + n * _OFFSPRING for n in (2, 3, 4)]


def shipment_of(job):
    return job + 5 * _OFFSPRING


def refund_of(job):
    return job + 6 * _OFFSPRING


def fate_of(job):
    """What is planned. A fault that holds up its signal can get any order abandoned."""
    return Fate(job // PRODUCERS % 5 % len(Fate))


def origin_of(job):
    """The job that this one depends on or was enqueued by, or else itself."""
    return job % _OFFSPRING


def pack_start(attempt, job_id_digest, thread=0):
    """A process numbers its threads from 1. An async job has none."""
    return thread << 40 | attempt << 32 | job_id_digest


def unpack_start(detail):
    return detail >> 32 & 0xFF, detail & 0xFFFFFFFF, detail >> 40


def identity(process):
    """A long run can see a pid used twice, so the history's pids also hold a part of the start time."""
    return round(process.create_time() * 100) % 100 << 22 | process.pid


OWN_IDENTITY = identity(psutil.Process())


def digest(job_id):
    return zlib.crc32(job_id.encode())


def failures_planned(flavour, job):
    return 1 + job % 2 if flavour == Flavour.FLAKY else int(flavour in TIMING_OUT)


class History:
    def __init__(self, folder, member=0):
        self.path = Path(folder, "history")
        self._file = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._member, self._pid = member, OWN_IDENTITY
        self._harms = itertools.count(1)

    def pack(self, event, kind=0, job=0, lane=0, detail=0, *, member=None, pid=None, at=None):
        member = self._member if member is None else member
        return RECORD.pack(event, kind, member, pid or self._pid, job, lane, detail, at or time.monotonic())

    def write(self, *fields, **named):
        os.write(self._file, self.pack(*fields, **named))

    @contextmanager
    def harm(self, kind, member=0):
        number = next(self._harms)
        self.write(Event.HARM_BEGAN, kind, number, member=member)
        yield
        self.write(Event.HARM_ENDED, kind, number, member=member)

    def write_many(self, event, rows):
        """Each row is (kind, job, lane, detail)."""
        member, pid, now = self._member, self._pid, time.monotonic()
        records = (RECORD.pack(event, kind, member, pid, *rest, now) for kind, *rest in rows)
        os.write(self._file, b"".join(records))

    def records(self):
        return RECORD.iter_unpack(self.path.read_bytes())

    def close(self):
        file, self._file = self._file, -1  # A late write must not reach whatever gets the number next.
        os.close(file)
