"""What a run leaves in its folder besides the history and the logs, and the story of one job."""

import threading
import time
from contextlib import contextmanager, suppress
from datetime import datetime

from lanework import Unavailable
from tests.chaos.fleet import QUEUES
from tests.chaos.history import RECORD, Event, Flavour, Harm, origin_of
from tests.support.consumer import stores_of

_PROGRESS_SECONDS, _MARGIN_SECONDS = 5, 8
_WITH_FLAVOUR = (*range(Event.OFFERED, Event.STEP_RETURNED), Event.THREAD_WORKED, Event.SUBPROCESS_WORKED)
_READS = {
    b"string": ("GET",),
    b"hash": ("HGETALL",),
    b"set": ("SMEMBERS",),
    b"list": ("LRANGE", 0, -1),
    b"zset": ("ZRANGE", 0, -1, "WITHSCORES"),
    b"stream": ("XRANGE", "-", "+"),
}


def note(folder, text):
    """Each line has both clocks: the processes' logs go by the first, and the history by the second."""
    with (folder / "run.log").open("a") as log:
        log.write(f"{datetime.now().astimezone():%H:%M:%S} {time.monotonic():.3f} {text}\n")


@contextmanager
def logging_progress(fleet):
    ended = threading.Event()

    def log():
        while not ended.wait(_PROGRESS_SECONDS):
            with suppress(Unavailable):
                states = fleet.app.store.queues.states(QUEUES)
                counts = (
                    f"{sum(getattr(state, name) for state in states)} {name}"
                    for name in ("ready", "deferred", "scheduled", "running", "dead")
                )
                note(fleet.folder, f"{fleet.finished()} finished, {', '.join(counts)}")

    thread = threading.Thread(target=log, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def keys_of(app):
    """Each key, with the prefix of its shard and a client of redis-py for its server."""
    for shard in (store.client for store in stores_of(app)):
        client = shard.redis_py()
        for key in sorted(client.scan_iter(f"{shard.prefix}*" if shard.cluster else "*", count=1000)):
            yield key, shard.prefix, client


def save_keys(folder, app):
    with (folder / "keys.txt").open("w") as file:
        for key, _, client in keys_of(app):
            if read := _READS.get(client.type(key)):
                file.write(f"{key!r} {client.execute_command(read[0], key, *read[1:])!r}\n")


def story(folder, job):
    """The records of a job and its offspring, among those of its lane and of the faults of that time."""
    history = (folder / "history").read_bytes()
    is_about_jobs = {event: event < Event.HARM_BEGAN for event in Event}
    own = [
        r for r in RECORD.iter_unpack(history) if is_about_jobs[r[0]] and origin_of(r[4]) == origin_of(job)
    ]
    if not own:
        return [f"The history has no job {job}."]
    lanes = {record[5] for record in own} - {0}
    since, until = own[0][-1] - _MARGIN_SECONDS, own[-1][-1] + _MARGIN_SECONDS
    lines = [
        (record[-1], _describe(record, is_own=record in own))
        for record in RECORD.iter_unpack(history)
        if since <= record[-1] <= until
        and (record[5] in lanes or not is_about_jobs[record[0]] or record in own)
    ]
    with suppress(FileNotFoundError):
        for line in (folder / "run.log").read_text().splitlines():
            clock_time, at, text = line.split(" ", 2)
            if since <= float(at) <= until:
                lines.append((float(at), f"  at {clock_time}: {text}"))
    return [f"{at:.3f} {text}" for at, text in sorted(lines, key=lambda line: line[0])]


def _describe(record, is_own):
    event, kind, member, pid, job, lane, detail, _ = record
    if event in (Event.HARM_BEGAN, Event.HARM_ENDED):
        return f"  {Event(event).name} {Harm(kind).name}, member {member or 'all'}"
    what = Flavour(kind).name if event in _WITH_FLAVOUR else kind
    where = f"lane {lane}, member {member}, pid {pid}, detail {detail:x}"
    return f"{'*' if is_own else ' '} {Event(event).name} {what}, job {job}, {where}"
