"""A producer process: python -m tests.chaos.producer INDEX SEED JOBS BEGINS SECONDS.

It owns its job numbers and its lanes, and makes one call at a time, so a lane's right order is that of the
numbers. A job whose call failed is never offered again, unless it has an idempotency key.
"""

import os
import random
import struct
import sys
import time

from lanework import RedisFull, Unavailable
from tests.chaos.history import PRODUCERS, Event, Flavour, digest
from tests.chaos.tasks import FOLDER, app, history, prepare

_PROGRESS = struct.Struct("<QQ")
_ROUND, _BATCH_EVERY = 100, 20
_HOT_LANES, _LANES = 3, 300
_COSTLY = {
    Flavour.ASYNC: 50,
    Flavour.SLOW: 1,
    Flavour.FLAKY: 8,
    Flavour.DOOMED: 1,
    Flavour.DELAYED: 20,
    Flavour.KEYED: 30,
    Flavour.STEPS: 6,
    Flavour.ASYNC_STEPS: 4,
    Flavour.LIMITED: 15,
    Flavour.RATED: 5,
}
_PER_THOUSAND = {Flavour.PLAIN: 1000 - sum(_COSTLY.values()), **_COSTLY}
_QUICK = (Flavour.PLAIN, Flavour.ASYNC, Flavour.FLAKY)


def jobs_of_round(seed, number, index):
    """Each is (flavour, job, lane). All producers draw the same flavours, so they know each other's keys."""
    dice = random.Random(f"{seed} {number}")
    jobs = []
    for i, flavour in enumerate(dice.choices(list(_PER_THOUSAND), list(_PER_THOUSAND.values()), k=_ROUND)):
        roll = dice.random()
        if flavour == Flavour.KEYED or roll < 0.5:
            lane = 0
        elif roll < 0.53 and flavour in _QUICK:  # long enough to overflow
            lane = dice.randrange(1, _HOT_LANES + 1) * PRODUCERS + index
        else:
            lane = dice.randrange(_HOT_LANES + 1, _LANES) * PRODUCERS + index
        jobs.append((flavour, (number * _ROUND + i + 1) * PRODUCERS + index, lane))
    return jobs


def offer(jobs, batch=0):
    """Returns how many were accepted."""
    prepared = [prepare(*job) for job in jobs]
    history.write_many(Event.OFFERED, [(*job, batch) for job in jobs])
    try:
        handles = app.enqueue_many(prepared) if len(jobs) != 1 else [app.submit(prepared[0])]
    except Unavailable as error:
        if isinstance(error, RedisFull) and not error.job_id:
            history.write_many(Event.REFUSED, [(*job, 0) for job in jobs])
        time.sleep(0.1)
        return 0
    history.write_many(Event.ACCEPTED, [(*job, digest(h.id)) for job, h in zip(jobs, handles, strict=True)])
    return len(jobs)


def offer_batch(callback, jobs):
    """Opens the batch again until it is sealed. Its members are offered once."""
    call, accepted = (Flavour.CALLBACK, callback, 0), 0
    jobs = [job for job in jobs if job[0] != Flavour.KEYED]  # Another producer may have sent those.
    history.write(Event.OFFERED, *call)
    while True:
        try:
            with app.batch(id=f"batch-{callback}", on_complete=prepare(*call)):
                if jobs:
                    accepted, jobs = offer(jobs, callback), []
        except Unavailable:
            time.sleep(0.1)
        else:
            history.write(Event.ACCEPTED, *call)
            return accepted + 1


def offer_round(seed, number, index):
    jobs = jobs_of_round(seed, number, index)
    accepted = offer(jobs[:1])
    accepted += offer_batch(jobs[1][1], jobs[2:]) if number % _BATCH_EVERY == 1 else offer(jobs[1:])
    # Each keyed job is offered again, by this producer and by the others, until Redis has answered.
    first = [job - index for flavour, job, _ in jobs[2:] if flavour == Flavour.KEYED]
    while first and not offer([(Flavour.KEYED, job + i, 0) for job in first for i in range(PRODUCERS)]):
        pass
    return accepted


def main(index, seed, total, begins, seconds):
    progress = os.open(FOLDER / f"progress-{index}", os.O_RDWR | os.O_CREAT)
    number, accepted = _PROGRESS.unpack(os.pread(progress, _PROGRESS.size, 0) or bytes(_PROGRESS.size))
    if (number - 1) % _BATCH_EVERY == 1:  # The last process may have died with this batch open.
        offer_batch(jobs_of_round(seed, number - 1, index)[1][1], [])
    while accepted < total and not (FOLDER / "enough").exists():
        time.sleep(max(begins + seconds * accepted / total - time.monotonic(), 0))
        os.pwrite(progress, _PROGRESS.pack(number + 1, accepted), 0)
        accepted += offer_round(seed, number, index)
        number += 1
    os.pwrite(progress, _PROGRESS.pack(number, accepted), 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:4]), *map(float, sys.argv[4:]))
