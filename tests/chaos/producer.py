"""A producer process: python -m tests.chaos.producer MIX INDEX SEED JOBS BEGINS SECONDS.

It owns its job numbers and its lanes, and makes one call at a time, so a lane's right order is that of the
numbers. A job whose call failed is never offered again, unless it has an idempotency key.
"""

import functools
import itertools
import json
import os
import struct
import sys
import time
import uuid

import redis
from redis.exceptions import AskError, ClusterDownError, ReadOnlyError, TryAgainError

from lanework import InvalidState, JobNotFound, RedisFull, Unavailable
from lanework.queues.shards.layout_copies import look_up_primaries
from tests.chaos.application import KEY_TTL, app, call
from tests.chaos.history import PRODUCERS, Event, Fate, Flavour, dependent_of, digest, fate_of
from tests.chaos.mixes import jobs_of_round
from tests.chaos.recording import FOLDER, history
from tests.chaos.tasks import dependent, lane_name, prepare
from tests.chaos.tasks import index as reindex
from tests.chaos.workflows import order, price, receipt

_PROGRESS = struct.Struct("<QQ")
_BATCH_EVERY = 20
_BACK_OFF = 0.1
_PRICE_DELAY = 0.1
_ELSEWHERE = (AskError, ClusterDownError, ReadOnlyError, TryAgainError)
_DEPENDENT_DELAY = 1.5  # Its parent's result would have expired by then.


def offer(jobs):
    """Sends each (flavour, job, lane) in its own way, in order. Returns how many were accepted."""
    accepted = 0
    for way, group in itertools.groupby(jobs, lambda job: _WAYS.get(job[0])):
        alike = list(group)
        accepted += sum(map(way, alike)) if way else len(_enqueue(alike))
    return accepted


def _enqueue(jobs, batch=0, prepared=None):
    """One call from Python. Returns an item for each accepted job: its handle, if the call gave one."""
    prepared = prepared or [prepare(*job) for job in jobs]
    history.write_many(Event.OFFERED, [(*job, batch) for job in jobs])
    try:
        handles = app.enqueue_many(prepared) if len(jobs) != 1 else [app.submit(prepared[0])]
    except Unavailable as error:
        handles = [None] * (error.accepted or 0)
        if isinstance(error, RedisFull) and not error.job_id:
            history.write_many(Event.REFUSED, [(*job, 0) for job in jobs[len(handles) :]])
        time.sleep(_BACK_OFF)
    ids = [digest(handle.id) if handle else 0 for handle in handles]
    history.write_many(Event.ACCEPTED, [(*job, job_id) for job, job_id in zip(jobs, ids, strict=False)])
    return handles


def _with_dependent(job):
    flavour, number, _ = job
    if not (handles := _enqueue([job])):
        return 0
    parent, child = handles[0], (int(Flavour.DEPENDENT), dependent_of(number), 0)
    prepared = dependent.using(after=parent, delay=_DEPENDENT_DELAY).prepare(*child, parent.id)
    try:
        _enqueue([child], prepared=[prepared])
    except (JobNotFound, InvalidState):  # The parent has already gone, or been canceled.
        history.write(Event.REFUSED, *child)
    if flavour == Flavour.WITHDRAWN:
        call("cancel", number, key=parent.id)
    return 1


@functools.cache
def _client():
    """It never sends a command twice."""
    client, url = app.store.client, app.configured_url
    if client.cluster:
        look_up_primaries(client)
        url = f"redis://{client.topology.last_primary_of(client.prefix)}"
    return redis.Redis.from_url(url, socket_timeout=1, socket_connect_timeout=1)


def _in_lane(lane):
    return {"lane": lane_name(lane)} if lane else {}


def _by_rq(flavour, job, lane):
    import rq  # It is slow to import, and a producer is often started again.

    queue = rq.Queue("default", connection=_client(), serializer="lanework.rq.Serializer")
    return queue.enqueue("work", int(flavour), job, lane, meta=_in_lane(lane)).id


def _by_direct_call(flavour, job, lane):
    prefix = app.store.client.prefix
    script = _client().hget(f"{prefix}lw:settings", "script:enqueue-v1")
    request = {"task": "work", "args": [flavour, job, lane], **_in_lane(lane)}
    return _client().eval(script, 1, prefix, uuid.uuid4().hex, json.dumps(request)).decode()


def _from_outside(send, job):
    history.write(Event.OFFERED, *job)
    try:
        job_id = send(*job)
        if app.store.client.cluster and not _client().wait(1, 500):  # A failover could lose it.
            return 0
        history.write(Event.ACCEPTED, *job, digest(job_id))
    except (redis.OutOfMemoryError, redis.exceptions.ExecAbortError):
        history.write(Event.REFUSED, *job)
    except (redis.ConnectionError, redis.TimeoutError, *_ELSEWHERE):
        _client.cache_clear()
    else:
        return 1
    time.sleep(_BACK_OFF)
    return 0


def _by_outbox(job):
    from tests.chaos.outbox import commit

    return commit(job, prepare(*job))


def _edit(job):
    """It is written down first, since the process may die before it hears the answer."""
    _, edit, doc = job
    history.write(Event.EDITED, 0, edit, doc)
    try:
        reindex.enqueue(edit, doc)
    except Unavailable:
        time.sleep(_BACK_OFF)
    else:
        history.write(Event.EDITED, 1, edit, doc)
    return 0  # Edits are not counted as jobs.


def _signal(job, value):
    app.signal(f"address:{job}", value, keep=KEY_TTL)
    history.write(Event.SIGNALED, 0, job)


def _order(job):
    """Its signal comes twice. For some orders the first comes before the job exists."""
    _, number, lane = job
    values = [] if fate_of(number) == Fate.ABANDONED else [number, 0]
    try:
        if values and number % 3 == 0:
            _signal(number, values.pop(0))
        placed = order.enqueue(number, lane)
        history.write(Event.ORDERED, 0, number, lane)
        receipt.enqueue(number, [placed.output, price.using(delay=_PRICE_DELAY).enqueue(number).output])
        history.write(Event.RECEIPT_ORDERED, 0, number)
        for value in values:
            _signal(number, value)
    except Unavailable:
        time.sleep(_BACK_OFF)
    except (JobNotFound, InvalidState):
        pass  # A fault held this process up until a parent had gone.
    return 0  # Orders are not counted as jobs.


_WAYS = {
    Flavour.ORDER: _order,
    Flavour.EDIT: _edit,
    Flavour.BY_OUTBOX: _by_outbox,
    Flavour.BY_RQ: functools.partial(_from_outside, _by_rq),
    Flavour.BY_DIRECT_CALL: functools.partial(_from_outside, _by_direct_call),
    **dict.fromkeys(
        (Flavour.PARENT, Flavour.WITHDRAWN, Flavour.CANCELED, Flavour.CANCELED_STUCK), _with_dependent
    ),
}


def offer_batch(callback, jobs):
    """Opens the batch again until it is sealed. Its members are offered once."""
    on_complete, accepted = (Flavour.CALLBACK, callback, 0), 0
    # Another producer may have sent the keyed ones.
    jobs = [job for job in jobs if job[0] != Flavour.KEYED and job[0] not in _WAYS]
    history.write(Event.OFFERED, *on_complete)
    while True:
        try:
            with app.batch(id=f"batch-{callback}", on_complete=prepare(*on_complete)):
                if jobs:
                    accepted, jobs = len(_enqueue(jobs, callback)), []
        except Unavailable:
            time.sleep(_BACK_OFF)
        else:
            history.write(Event.ACCEPTED, *on_complete)
            return accepted + 1


def offer_round(jobs, number, index):
    accepted = offer(jobs[:1])
    accepted += offer_batch(jobs[1][1], jobs[2:]) if number % _BATCH_EVERY == 1 else offer(jobs[1:])
    # Each keyed job is offered again, by this producer and by the others, until Redis has answered.
    first = [job - index for flavour, job, _ in jobs[2:] if flavour == Flavour.KEYED]
    keyed = [(Flavour.KEYED, job + i, 0) for job in first for i in range(PRODUCERS)]
    while offer(keyed) < len(keyed):
        pass
    return accepted


def main(mix, index, seed, total, begins, seconds):
    progress = os.open(FOLDER / f"progress-{index}", os.O_RDWR | os.O_CREAT)
    number, accepted = _PROGRESS.unpack(os.pread(progress, _PROGRESS.size, 0) or bytes(_PROGRESS.size))
    if (number - 1) % _BATCH_EVERY == 1:  # The last process may have died with this batch open.
        offer_batch(jobs_of_round(mix, seed, number - 1, index)[1][1], [])
    while accepted < total and not (FOLDER / "enough").exists():
        time.sleep(max(begins + seconds * accepted / total - time.monotonic(), 0))
        os.pwrite(progress, _PROGRESS.pack(number + 1, accepted), 0)
        accepted += offer_round(jobs_of_round(mix, seed, number, index), number, index)
        number += 1
    os.pwrite(progress, _PROGRESS.pack(number, accepted), 0)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:5]), *map(float, sys.argv[5:]))
