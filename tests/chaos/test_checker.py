"""Each of the checker's rules, on a history written by hand."""

import pytest

from tests.chaos.checker import VIOLATIONS, check
from tests.chaos.history import CONCURRENCY, RATE, Death, Event, Flavour, Harm, Step
from tests.chaos.soak import growth


def record(event, job=0, *, kind=0, member=1, pid=10, lane=0, detail=0, at=0):
    return (event, kind, member, pid, job, lane, detail, at)


def accepted(job, *, batch=0, job_id=1, **fields):
    return [
        record(Event.OFFERED, job, detail=batch, **fields),
        record(Event.ACCEPTED, job, detail=job_id, **fields),
    ]


def start(job, attempt=1, **fields):
    return [record(Event.STARTED, job, detail=attempt << 32 | 1, **fields)]


def end(job, **fields):
    return [record(Event.SUCCEEDED, job, **fields)]


def ran(job, attempt=1, **fields):
    return start(job, attempt, **fields) + end(job, **fields)


def harm(member=1, at=0):
    return [
        record(e, 1, kind=Harm.SIGNAL, member=member, at=at) for e in (Event.HARM_BEGAN, Event.HARM_ENDED)
    ]


def effect(step, event=Event.EFFECT, **fields):
    return [record(event, 1, kind=step, **fields)]


def verdict(*parts):
    return check(lambda: [each for part in parts for each in part])


ONE, TWO = accepted(1), accepted(1) + accepted(2)
FREEZE = [record(Event.FROZEN), record(Event.THAWED, at=5), *harm()]
CROWD = range(1, CONCURRENCY + 2)
BAD = [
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
    ("unexplained dead letters", [[record(Event.REVIVED, 1, kind=Death.UNKNOWN_OUTCOME)]]),
    ("second jobs for one key", [ONE, accepted(1, job_id=2), ran(1)]),
    ("run though refused", [[record(Event.OFFERED, 1), record(Event.REFUSED, 1)], ran(1)]),
    ("run early", [accepted(1, kind=Flavour.DELAYED), ran(1)]),
    ("run early", [accepted(1, batch=2), accepted(2), ran(2, kind=Flavour.CALLBACK), ran(1)]),
]


@pytest.mark.parametrize(("violation", "history"), BAD)
def test_a_broken_promise_is_named_and_nothing_else_is(violation, history):
    assert set(verdict(*history).violations) == {violation}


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
