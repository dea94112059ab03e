"""Each of the checker's rules, on a history written by hand."""

import pytest

from tests.chaos.checker import VIOLATIONS, check
from tests.chaos.history import (
    CONCURRENCY,
    RATE,
    Answer,
    Death,
    Event,
    Fate,
    Flavour,
    Harm,
    Hold,
    Step,
    dependent_of,
    follow_ups_of,
    pack_start,
    refund_of,
    shipment_of,
)
from tests.chaos.soak import growth


def record(event, job=0, *, kind=0, member=1, pid=10, lane=0, detail=0, at=0):
    return (event, kind, member, pid, job, lane, detail, at)


def accepted(job, *, batch=0, job_id=1, **fields):
    return [
        record(Event.OFFERED, job, detail=batch, **fields),
        record(Event.ACCEPTED, job, detail=job_id, **fields),
    ]


def wrote(event, job=1, **fields):
    return [record(event, job, **fields)]


def start(job, attempt=1, thread=0, **fields):
    return [record(Event.STARTED, job, detail=pack_start(attempt, 1, thread), **fields)]


def end(job, **fields):
    return [record(Event.SUCCEEDED, job, **fields)]


def ran(job, attempt=1, thread=0, **fields):
    return start(job, attempt, thread, **fields) + end(job, **fields)


def harm(member=1, at=0, kind=Harm.SIGNAL):
    return [record(e, 1, kind=kind, member=member, at=at) for e in (Event.HARM_BEGAN, Event.HARM_ENDED)]


def cancel(returned=True):
    return wrote(Event.CANCEL_CALLED) + wrote(Event.CANCEL_RETURNED, kind=returned, at=1)


def crashes(times):
    return [each for n in range(times) for each in start(1, pid=20 + n) + wrote(Event.CRASHED, pid=20 + n)]


def effect(step, event=Event.EFFECT, **fields):
    return [record(event, 1, kind=step, **fields)]


def verdict(*parts):
    return check(lambda: [each for part in parts for each in part])


ONE, TWO = accepted(1), accepted(1) + accepted(2)
FREEZE = [record(Event.FROZEN), record(Event.THAWED, at=5), *harm()]
CROWD = range(1, CONCURRENCY + 2)
DEPENDENT, FOLLOW_UP = dependent_of(1), follow_ups_of(1)[0]
DELAYED = {"kind": Flavour.DELAYED, "lane": 1}
HANGS = {"kind": Flavour.HANGS, "lane": 1}
CLOCK_STEP = harm(0, at=0.1, kind=Harm.CLOCK_STEP)
REDIS_AWAY = harm(0, at=0.1, kind=Harm.OUTAGE)
DIED_OF_CRASHES = wrote(Event.RETRIED_BY_OPERATOR, kind=Death.CRASHES) + ran(1, pid=30)
TIMED_OUT = start(1, **HANGS) + wrote(Event.INTERRUPTED)
RETRIED = ran(1, attempt=2, pid=11, at=2, **HANGS)
THREAD_WORKED = wrote(Event.THREAD_WORKED, lane=1, detail=1)
SUBPROCESS_WORKED = wrote(Event.SUBPROCESS_WORKED, lane=1, detail=1)
CLEANING = start(1, **HANGS) + wrote(Event.CLEANUP_BEGAN, detail=1)
RESULT_GONE = wrote(Event.RESULT_CALLED) + wrote(Event.RESULT_RETURNED, kind=Answer.GONE)
EDITS = wrote(Event.EDITED, 1, kind=1, lane=1) + wrote(Event.EDITED, 2, kind=1, lane=1)


def held(job, fence, hold=Hold.BEGAN):
    return wrote(Event.LOCK_HELD, job, kind=hold, detail=fence)


def ticked(tick, job_id):
    return wrote(Event.TICKED, tick, lane=1, detail=job_id)


def loaded(job):
    return wrote(Event.ITEM_LOADED, job, lane=1) + end(job)


def indexed(edit, during=()):
    return [*wrote(Event.INDEX_BEGAN, edit, lane=1), *during, *wrote(Event.INDEX_ENDED, edit, kind=1, lane=1)]


def order(job=1, fate=Fate.SHIPPED, during=(), took=2, label=None):
    began = wrote(Event.ORDERED, job) + wrote(Event.ORDER_RAN, job, lane=1) + wrote(Event.EFFECT, job)
    last = wrote(Event.EFFECT, shipment_of(job) if fate == Fate.SHIPPED else refund_of(job))
    return [*began, *during, *last, *wrote(Event.ORDER_ENDED, job, kind=fate, detail=label or job, at=took)]


DOOMED = ONE + wrote(Event.RETRIED_BY_OPERATOR, detail=Flavour.DOOMED) + ran(1)
RECEIPT_ORDERED = wrote(Event.RECEIPT_ORDERED)

BAD = [
    ("workflows that went astray", [order(), wrote(Event.EFFECT, refund_of(1))]),
    ("workflows that went astray", [wrote(Event.SIGNALED), order(fate=Fate.ABANDONED)]),
    ("doubled step effects", [order(), wrote(Event.EFFECT, shipment_of(1))]),
    ("out of order", [order(during=order(2))]),
    ("out of order", [order(2), order(1)]),
    ("out of order", [order(during=accepted(2) + ran(2, lane=1))]),
    ("run early", [order(took=0.1)]),
    ("results lost", [order(label=9)]),
    ("results lost", [order(), wrote(Event.RECEIPT_RAN, kind=0)]),
    ("lost", [wrote(Event.ORDERED)]),
    ("lost", [RECEIPT_ORDERED, order()]),
    ("handlers missed or doubled", [DOOMED]),
    ("handlers missed or doubled", [DOOMED, wrote(Event.HANDLED, detail=1), wrote(Event.HANDLED, detail=2)]),
    ("edits missed", [EDITS, indexed(1)]),
    ("edits missed", [EDITS, indexed(2), indexed(1)]),
    ("overlapping", [EDITS, indexed(2, during=indexed(1))]),
    ("out of order", [accepted(1), accepted(2), loaded(2), loaded(1)]),
    ("lost", [accepted(1), accepted(2), loaded(2)]),
    ("lost", [ONE]),
    ("lost", [[record(Event.OFFERED, 1)], start(1)]),
    ("out of order", [TWO, ran(2, lane=1), ran(1, lane=1)]),
    ("out of order", [TWO, ran(1, lane=1), harm(), ran(2, lane=1, pid=11), ran(1, lane=1, pid=11, at=1)]),
    ("overlapping", [TWO, start(1, lane=1), ran(2, lane=1), end(1)]),
    ("overlapping", [ONE, start(1), harm(), ran(1, pid=11, at=1), end(1)]),
    ("overlapping", [ONE, start(1), FREEZE, ran(1, pid=11, at=1), end(1, at=60)]),
    ("doubled step effects", [effect(Step.UNREPEATABLE) * 2]),
    ("steps repeated blindly", [ONE, ran(1), effect(Step.LOOKED_UP), effect(Step.LOOKED_UP, Event.ABSORBED)]),
    ("steps skipped", [ONE, ran(1, kind=Flavour.STEPS)]),
    (
        "limits exceeded",
        [*map(accepted, CROWD), *(start(n, kind=Flavour.LIMITED) for n in CROWD), *map(end, CROWD)],
    ),
    ("limits exceeded", [accepted(n) + ran(n, kind=Flavour.RATED) for n in range(1, RATE + 4)]),
    ("unexplained repeats", [ONE, ran(1), ran(1, pid=11, at=1)]),
    ("unexplained repeats", [ONE, ran(1), harm(member=2), ran(1, pid=11, at=1)]),
    ("unexplained repeats", [ONE, ran(1), harm(), ran(1, at=1)]),
    ("unexplained repeats", [ONE, harm(), ran(1, at=60), ran(1, pid=11, at=61)]),
    ("attempts lost", [ONE, ran(1, attempt=2)]),
    ("unexplained dead letters", [[record(Event.RETRIED_BY_OPERATOR, 1, kind=Death.UNKNOWN_OUTCOME)]]),
    ("second jobs for one key", [ONE, accepted(1, job_id=2), ran(1)]),
    ("run though refused", [[record(Event.OFFERED, 1), record(Event.REFUSED, 1)], ran(1)]),
    ("run early", [accepted(1, kind=Flavour.DELAYED), ran(1)]),
    ("run early", [accepted(1, batch=2), accepted(2), ran(2, kind=Flavour.CALLBACK), ran(1)]),
    ("run early", [ONE, accepted(DEPENDENT), ran(DEPENDENT, kind=Flavour.DEPENDENT), ran(1)]),
    # A delayed job has its place by its due time.
    (
        "out of order",
        [accepted(1, **DELAYED), accepted(2, lane=1, at=1), ran(2, lane=1, at=2), ran(1, at=2, **DELAYED)],
    ),
    (
        "out of order",
        [accepted(1, **DELAYED), accepted(2, lane=1), ran(1, at=2, **DELAYED), ran(2, lane=1, at=2)],
    ),
    ("out of order", [*(accepted(n, **DELAYED) for n in (1, 2)), *(ran(n, at=2, **DELAYED) for n in (2, 1))]),
    # A stuck job keeps its lane, and costs its neighbour nothing.
    ("overlapping", [TWO, start(1, lane=1), cancel(), ran(2, lane=1, pid=11), ran(3) + accepted(3)]),
    ("unexplained repeats", [TWO, start(2), start(1, **HANGS), RETRIED, ran(2, pid=11, at=2)]),
    ("unexplained repeats", [TWO, start(2), start(1), cancel(), ran(2, pid=11, at=2)]),
    ("attempts lost", [ONE, TIMED_OUT, ran(1, attempt=3, pid=11, at=2, **HANGS)]),
    # A crash explains repeats in its own process, and the death of the culprit after the third.
    ("unexplained repeats", [TWO, start(2), crashes(1), ran(1, pid=11), ran(2, pid=11)]),
    ("unexplained dead letters", [ONE, crashes(2), DIED_OF_CRASHES]),
    ("unexplained dead letters", [ONE, start(1), harm(), DIED_OF_CRASHES]),
    # Neither a full Redis nor a step in its clock is a reason to start over.
    ("unexplained repeats", [ONE, start(1), wrote(Event.INTERRUPTED), REDIS_AWAY, ran(1, at=1)]),
    ("unexplained repeats", [ONE, start(1), wrote(Event.CUT_OFF), ran(1, at=1)]),
    ("unexplained repeats", [ONE, start(1), CLOCK_STEP, ran(1, pid=11, at=1)]),
    (
        "interrupted threads used again",
        [TWO, start(1, thread=3), cancel(), wrote(Event.INTERRUPTED, detail=3), ran(2, thread=3)],
    ),
    ("cleanups cut short", [ONE, CLEANING, RETRIED]),
    ("work that outlived its run", [ONE, TIMED_OUT, RETRIED, THREAD_WORKED]),
    ("work that outlived its run", [ONE, TIMED_OUT, RETRIED, SUBPROCESS_WORKED]),
    ("work that outlived its run", [TWO, ran(1, lane=1), ran(2, lane=1), THREAD_WORKED]),
    ("cancels that were not true", [ONE, start(1), cancel(), effect(Step.REPEATABLE)]),
    (
        "cancels that were not true",
        [ONE, start(1), cancel(), accepted(FOLLOW_UP, kind=Flavour.FOLLOW_UP), ran(FOLLOW_UP)],
    ),
    ("cancels that were not true", [ONE, accepted(DEPENDENT), cancel(), ran(1), ran(DEPENDENT)]),
    ("cancels that were not true", [ONE, cancel(), ran(1), wrote(Event.RESULT_RETURNED, kind=Answer.RIGHT)]),
    ("lost", [ONE, cancel(returned=False)]),
    ("results lost", [ONE, ran(1), RESULT_GONE]),
    ("results lost", [ONE, ran(1), wrote(Event.RESULT_RETURNED, kind=Answer.WRONG)]),
    ("results lost", [ONE, ran(1), REDIS_AWAY, wrote(Event.RESULT_RETURNED, DEPENDENT, kind=Answer.GONE)]),
    (
        "runs not recorded",
        [ONE, start(1), wrote(Event.SNOOZED), ran(1), wrote(Event.ATTEMPTS_READ, detail=1)],
    ),
    ("locks held twice", [held(1, 1), held(2, 2), held(1, 1, Hold.ENDED)]),
    ("locks held twice", [held(1, 2), held(1, 2, Hold.ENDED), held(2, 2)]),
    ("ticks doubled", [ticked(1, job_id=1), ticked(1, job_id=2)]),
    ("out of order", [ticked(2, job_id=1), ticked(1, job_id=2)]),
]
GOOD = {
    "a lock passes on": [held(1, 1), held(1, 1, Hold.ENDED), held(2, 2), held(2, 2, Hold.ENDED)],
    "a holder is told of its loss": [held(1, 1), held(2, 2), held(1, 1, Hold.ENDED), held(1, 1, Hold.LOST)],
    "a tick's job runs twice": [ticked(1, job_id=1), ticked(1, job_id=1), ticked(2, job_id=2)],
    "an order is shipped": [RECEIPT_ORDERED, order(), wrote(Event.RECEIPT_RAN, kind=1)],
    "a signal comes too late": [order(fate=Fate.ABANDONED, during=wrote(Event.SIGNALED, at=1.5))],
    "a handler runs twice": [DOOMED, wrote(Event.HANDLED, detail=1) * 2],
    "only the last edit is indexed": [EDITS, indexed(2)],
    "a chunk is repeated": [accepted(1), accepted(2), *map(loaded, (1, 2, 1, 2))],
    "a timeout spends an attempt": [ONE, TIMED_OUT, THREAD_WORKED, SUBPROCESS_WORKED, RETRIED],
    "a crash repeats its bystander": [TWO, start(2, pid=20), crashes(1), ran(1), ran(2)],
    "a crash ends the processes that it had isolated": [
        TWO,
        wrote(Event.LOADED, detail=20),
        start(2),
        crashes(1),
        ran(1, pid=11),
        ran(2, pid=11),
    ],
    "the third crash makes a dead letter": [ONE, crashes(3), DIED_OF_CRASHES],
    "an outage ends a run and leaves its process": [
        ONE,
        start(1),
        REDIS_AWAY,
        wrote(Event.CUT_OFF),
        ran(1, at=1),
    ],
    "a signal cuts a cleanup short": [ONE, CLEANING, harm(), RETRIED],
    "a signal orphans a subprocess": [ONE, TIMED_OUT, harm(), RETRIED, SUBPROCESS_WORKED],
    "a cancel frees the lane and drops the dependent": [
        TWO,
        accepted(DEPENDENT),
        start(1, lane=1),
        cancel(),
        wrote(Event.INTERRUPTED),
        ran(2, lane=1),
    ],
    "a step acts before the cancel": [ONE, start(1), effect(Step.REPEATABLE), cancel()],
    "an outage hides a cancel's answer": [ONE, REDIS_AWAY, cancel(returned=False)],
    "an outage keeps a caller from Redis": [ONE, REDIS_AWAY, ran(1), RESULT_GONE],
    "a clock step ends a delay": [accepted(1, **DELAYED), CLOCK_STEP, ran(1, at=0.2, **DELAYED)],
    "a job passes one that is not yet due": [
        accepted(1, **DELAYED),
        accepted(2, lane=1),
        ran(2, lane=1),
        ran(1, at=1, **DELAYED),
    ],
}


@pytest.mark.parametrize(("violation", "history"), BAD)
def test_a_broken_promise_is_named_and_nothing_else_is(violation, history):
    assert set(verdict(*history).violations) == {violation}


@pytest.mark.parametrize("story", GOOD)
def test_what_the_promises_allow_is_no_violation(story):
    assert not verdict(*GOOD[story]).violations


def test_every_violation_has_a_history_that_shows_it():
    assert {violation for violation, _ in BAD} == set(VIOLATIONS)


def test_a_run_that_a_fault_cut_short_may_be_repeated():
    result = verdict(ONE, start(1), harm(), ran(1, pid=11, at=1))
    assert not result.violations
    assert result.figures["repeated runs"] == 1


def test_a_job_whose_enqueue_had_no_answer_may_run_late_or_never():
    unanswered = [record(Event.OFFERED, 1), record(Event.OFFERED, 3)]
    assert not verdict(unanswered, accepted(2), ran(2, lane=1), ran(1, lane=1)).violations


def test_a_run_frozen_past_its_lease_is_counted_apart():
    elsewhere = start(1, pid=11, at=4) + effect(Step.UNREPEATABLE, pid=11) + end(1, pid=11)
    result = verdict(ONE, start(1), FREEZE, elsewhere, effect(Step.UNREPEATABLE, at=5), end(1, at=5))
    assert not result.violations
    assert result.figures["frozen runs"] == result.figures["effects doubled by frozen runs"] == 1


def test_the_soak_tells_memory_that_levels_off_from_memory_that_grows():
    assert growth([*range(1, 50), *[50] * 50]) == 0
    assert growth(range(100, 200)) > 0.1
