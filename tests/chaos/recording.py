"""How a job of the app under test writes down when it starts and how it ends."""

import functools
import inspect
import itertools
import os
import threading
from pathlib import Path

import psutil

from lanework import Permanent, RedisFull, Snooze, Unavailable, current
from tests.chaos.history import Event, History, digest, identity, pack_start

FOLDER = Path(os.environ["CHAOS_FOLDER"])
history = History(FOLDER, int(os.environ["CHAOS_MEMBER"]))
history.write(Event.LOADED, detail=identity(psutil.Process().parent()))


class PlannedFailure(Exception):
    pass


class _Thread(threading.local):
    """Python gives an ended thread's ident to the next, so threads get numbers of their own."""

    _numbers = itertools.count(1)

    def __init__(self):
        self.number = next(self._numbers)


_thread = _Thread()


def recorded(function):
    """The first three arguments are the flavour, the job and the lane.

    An interrupt can land on any line, also one of these. A `with` would then miss the end of the run.
    """

    @functools.wraps(function)
    def in_thread(flavour, job, lane, *rest):
        thread = _thread.number
        try:
            _write_start(flavour, job, lane, thread)
            result = function(flavour, job, lane, *rest)
            history.write(Event.SUCCEEDED, flavour, job, lane)
        except BaseException as error:
            _write_ending(error, flavour, job, lane, thread)
            raise
        return result

    @functools.wraps(function)
    async def on_loop(flavour, job, lane):
        try:
            _write_start(flavour, job, lane, 0)
            result = await function(flavour, job, lane)
            history.write(Event.SUCCEEDED, flavour, job, lane)
        except BaseException as error:
            _write_ending(error, flavour, job, lane, 0)
            raise
        return result

    return on_loop if inspect.iscoroutinefunction(function) else in_thread


def _write_start(flavour, job, lane, thread):
    run = current()
    history.write(Event.STARTED, flavour, job, lane, pack_start(run.attempt, digest(run.job_id), thread))


def _write_ending(error, flavour, job, lane, thread):
    if isinstance(error, PlannedFailure | Permanent):
        ending = Event.FAILED
    elif isinstance(error, Snooze):
        ending = Event.SNOOZED
    elif isinstance(error, Unavailable) and not isinstance(error, RedisFull):
        ending = Event.CUT_OFF
    else:
        ending = Event.INTERRUPTED
    history.write(ending, flavour, job, lane, 0 if isinstance(error, Exception) else thread)
