"""Which jobs a producer sends."""

import random

from tests.chaos.history import PRODUCERS, Flavour

# Jobs in a million. The rest are plain.
_ORDINARY = {
    Flavour.ASYNC: 50_000,
    Flavour.SLOW: 1000,
    Flavour.FLAKY: 8000,
    Flavour.DOOMED: 1000,
    Flavour.DELAYED: 20_000,
    Flavour.KEYED: 30_000,
    Flavour.STEPS: 6000,
    Flavour.ASYNC_STEPS: 4000,
    Flavour.LIMITED: 15_000,
    Flavour.RATED: 5000,
    Flavour.CHUNKED: 60_000,
    Flavour.EDIT: 10_000,
}
_AWKWARD = {
    Flavour.SNOOZES: 1000,
    Flavour.BY_RQ: 4000,
    Flavour.BY_DIRECT_CALL: 4000,
    Flavour.ENQUEUES: 3000,
    Flavour.AWAITED: 1000,
    Flavour.PARENT: 1500,
    Flavour.WITHDRAWN: 1500,
    Flavour.CANCELED: 1000,
    Flavour.OFFLOADS: 500,
    Flavour.OVERRUNS: 200,
    Flavour.ASYNC_OVERRUNS: 200,
    Flavour.ORDER: 4000,
}
# Each can cost a process, or several.
_DESTRUCTIVE = {
    Flavour.SPAWNS: 100,
    Flavour.HANGS: 30,
    Flavour.CANCELED_STUCK: 20,
    Flavour.CRASHES_ONCE: 20,
    Flavour.KILLS_PROCESS: 6,
    Flavour.KILLS_WORKER: 2,
}
_FROM_OUTSIDE = (Flavour.BY_RQ, Flavour.BY_DIRECT_CALL)
MIXES = {
    "ordinary": _ORDINARY,
    "awkward": _ORDINARY | _AWKWARD,
    "all": _ORDINARY | _AWKWARD | _DESTRUCTIVE,
}
MIXES["sharded"] = MIXES["all"] | {Flavour.LOCKS: 2000, Flavour.BY_OUTBOX: 10_000}

_ROUND = 100
# Each flavour is sure to come once, in the first round. These take too long for the shortest runs.
_SURE_ROUND = {Flavour.KILLS_PROCESS: 30, Flavour.KILLS_WORKER: 60}
_HOT_LANES, _ONE_QUEUE_LANES, _LANES = range(1, 4), range(4, 10), range(10, 300)
_CHUNKED_LANES, _DOCUMENTS, _ORDER_LANES = range(300, 304), range(304, 309), range(309, 329)
_QUICK = (Flavour.PLAIN, Flavour.ASYNC, Flavour.FLAKY)
_IN_ONE_QUEUE = (Flavour.PLAIN, Flavour.FLAKY, Flavour.DELAYED)
# While one of those waits, all jobs join their lanes by a slower way. The usual way must be tried too.
_OUTSIDE_ROUNDS, _OUTSIDE_EVERY = 50, 500
_RARE = frozenset({*_AWKWARD, *_DESTRUCTIVE, Flavour.LOCKS, Flavour.BY_OUTBOX})


def jobs_of_round(mix, seed, number, index):
    """Each is (flavour, job, lane). All producers draw the same keyed jobs, so each knows the others'."""
    dice, shares = random.Random(f"{seed} {number}"), MIXES[mix]
    if number % _OUTSIDE_EVERY >= _OUTSIDE_ROUNDS:
        shares = {flavour: 0 if flavour in _FROM_OUTSIDE else share for flavour, share in shares.items()}
    # Only one producer sends each rare job that is drawn. Else two would always run side by side.
    weights = [share * (PRODUCERS if flavour in _RARE else 1) for flavour, share in shares.items()]
    flavours = dice.choices([Flavour.PLAIN, *shares], [1_000_000 - sum(weights), *weights], k=_ROUND)
    for i, flavour in enumerate(shares):
        if number == _SURE_ROUND.get(flavour, 0):
            flavours[2 * i + 2 : 2 * i + 4] = flavour, Flavour.PLAIN
    flavours = [
        Flavour.PLAIN if flavour in _RARE and (number + i // 2) % PRODUCERS != index else flavour
        for i, flavour in enumerate(flavours)
    ]
    jobs = []
    for i, flavour in enumerate(flavours):
        # A plain job follows a rare one in its lane, and so would show that the lane moved too soon.
        follows = flavour == Flavour.PLAIN and jobs and jobs[-1][0] in _RARE
        lane = jobs[-1][2] if follows else _lane(dice, flavour, index)
        if mix == "sharded" and flavour in _FROM_OUTSIDE:  # Those cannot use a lane there.
            lane = 0
        jobs.append((flavour, (number * _ROUND + i + 1) * PRODUCERS + index, lane))
    return jobs


def _lane(dice, flavour, index):
    roll = dice.random()
    if flavour == Flavour.EDIT:
        lanes = _DOCUMENTS
    elif flavour == Flavour.ORDER:
        lanes = _ORDER_LANES
    elif flavour == Flavour.CHUNKED and roll >= 0.5:
        lanes = _CHUNKED_LANES  # A chunk that is cut off repeats several jobs of a lane, so these are apart.
    elif flavour in _FROM_OUTSIDE or (roll > 0.97 and flavour in _IN_ONE_QUEUE):
        lanes = _ONE_QUEUE_LANES  # Only there is the order promised across all ways in.
    elif flavour == Flavour.KEYED or (roll < 0.5 and flavour not in _RARE):
        return 0
    elif roll < 0.53 and flavour in _QUICK:
        lanes = _HOT_LANES  # long enough to overflow
    else:
        lanes = _LANES
    return dice.choice(lanes) * PRODUCERS + index
