import pytest

from lanework.queues.admin.admin import Action
from lanework.queues.admin.selection import Criteria
from lanework.queues.claims.values import Ending, RunFailure
from tests.support.consumer import advance, state
from tests.support.rq_clients import ImportingConsumer, rq_queue

COMMANDS = [("cancel",), ("wake",), ("failed", "retry"), ("failed", "discard")]


def die(consumer, job, error):
    (claim,) = consumer.claim()
    consumer.end(claim, Ending.DEAD, failure=RunFailure(error, "it broke"), hold=True, spent=True)
    return job


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("choice", [(), ("--queue", ""), ("",), ("id", "--all"), ("id", "--task", "ship")])
def test_a_choice_that_is_missing_empty_or_mixed_is_refused(run, command, choice):
    run(*command, *choice).fails(2)


def test_dead_letters_are_chosen_by_queue_task_error_and_time(run, app, ship, mail, consumer):
    old = die(consumer, ship.enqueue(), "requests.Timeout")
    advance(app, 3600)
    timed_out = die(consumer, ship.enqueue(), "requests.Timeout")
    rerouted = die(consumer, ship.using(queue="mail").enqueue(), "KeyError")
    mailed = die(consumer, mail.enqueue(), "KeyError")

    def chosen(*choice):
        first = run("failed", "retry", "--dry-run", "--json", *choice).json["first"]
        listed = run("failed", "list", "--json", *choice).json
        assert [job["id"] for job in listed["jobs"]] == first[::-1]
        assert sum(cause["count"] for cause in listed["causes"]) == len(first)
        return list(map(app.job, first))

    assert chosen("--queue", "mail") == [rerouted, mailed]
    assert chosen("--queue", "mail", "--task", "ship") == [rerouted]
    assert chosen("--error", "Timeout") == chosen("--error", "requests.Timeout") == [old, timed_out]
    assert chosen("--error", "Timeout", "--error", "KeyError", "--task", "ship") == [old, timed_out, rerouted]
    assert (
        chosen("--since", "10m")
        == chosen("--since", timed_out.info().ended_at)
        == [timed_out, rerouted, mailed]
    )
    assert chosen("--error", "Time") == []
    assert run("failed", "list").row("2") == [
        "2",
        "default",
        "ship",
        "requests.Timeout",
        "in",
        "1",
        "h",
        "it",
        "broke",
    ]

    assert run("failed", "discard", "--task", "mail").out == "Discarded 1 dead letter.\n"
    assert [job.status() for job in (old, rerouted, mailed)] == ["failed", "failed", "canceled"]


def test_a_lanes_dead_letters_are_retried_in_its_order_across_queues(run, app, ship, mail, consumer):
    jobs = app.enqueue_many((ship if n % 3 else mail).using(lane="one").prepare() for n in range(300))
    while claimed := consumer.claim():
        consumer.dead_letter(*claimed, hold=False)
    assert run("failed", "retry", "--all").out == "Retried 300 dead letters.\n"
    assert consumer.drain() == [job.id for job in jobs]


def test_woken_jobs_run_in_the_order_in_which_they_were_enqueued(run, app, ship, consumer):
    jobs, delayed = app.enqueue_many(ship.prepare() for _ in range(150)), ship.using(delay=60).enqueue()
    for n, claim in enumerate(consumer.claim(150)):
        consumer.fail(claim, delay=1000 - n)
    assert run("wake", "--queue", "default", "--error", "Boom").out == "Woke 150 jobs.\n"
    assert consumer.drain() == [job.id for job in jobs]
    assert delayed.status() == "scheduled"


@pytest.mark.parametrize(("action", "ending"), [(Action.RETRY, "dead_letter"), (Action.WAKE, "fail")])
def test_a_job_that_fails_again_at_once_is_not_taken_twice(app, ship, consumer, action, ending):
    def fail_all():
        while claimed := consumer.claim():
            for claim in claimed:
                getattr(consumer, ending)(claim)

    jobs = app.enqueue_many(ship.prepare() for _ in range(250))
    fail_all()
    with app.store.selections.new(action) as selection:
        selection.find(Criteria())
        for _ in selection.apply():
            fail_all()
    assert {len(job.attempts()) for job in jobs} == {2}


def test_cancel_takes_a_tasks_jobs_in_every_waiting_state(run, app, ship, mail, consumer):
    dead = die(consumer, ship.enqueue(), "Boom")
    backing_off, running = ship.enqueue(), ship.enqueue()
    consumer.fail(consumer.claim()[0])
    waiting = [
        backing_off,
        ship.using(delay=60).enqueue(),
        *(ship.using(lane="a").enqueue() for _ in range(20)),
    ]
    other = mail.using(lane="a").enqueue()
    assert "Would cancel 23 jobs" in run("cancel", "--task", "ship", "--dry-run").out
    assert state(app).deferred == 19
    assert run("cancel", "--task", "ship", "--json").json["changed"] == 23
    assert {job.status() for job in waiting} == {"canceled"}
    assert (dead.status(), other.status()) == ("failed", "queued")
    assert consumer.beat().canceling == {running.id}


def test_cancel_takes_the_rq_jobs_that_wait_for_an_unknown_task(run, app, ship):
    queue = rq_queue(app)
    unwanted, other = queue.enqueue("from_a_bad_release"), queue.enqueue("from_the_next_release")
    assert ImportingConsumer(app).claim() == []
    assert run("cancel", "--task", "from_a_bad_release", "--json").json["changed"] == 1
    assert (unwanted.get_status(), other.get_status()) == ("canceled", "deferred")
    assert run("cancel", "--all", "--json").json["changed"] == 1
    assert state(app).waiting == 0 and run("check").code == 0


def test_canceling_a_long_lane_never_lets_one_of_its_jobs_start(app, ship, consumer):
    app.enqueue_many(ship.using(lane="a").prepare() for _ in range(700))
    (head,) = consumer.claim()
    with app.store.selections.new(Action.CANCEL) as selection:
        selection.find(Criteria())
        assert list(selection)[-1] == head.job_id
        assert [reply for each in selection.apply() for reply in each.values()] == ["done"] * 700
    consumer.fail(head)
    assert consumer.claim() == []


def test_ids_that_do_not_fit_are_named_and_the_others_are_done(run, ship, consumer):
    dead, queued = die(consumer, ship.enqueue(), "Boom"), ship.enqueue()
    for flags, status in ((["--dry-run"], "failed"), ([], "queued")):
        ran = run("failed", "retry", queued.id, dead.id, "nothing", *flags)
        assert (ran.code, dead.status()) == (1, status)
        assert f"{queued.id} is queued, not a dead letter" in ran.err and "no job 'nothing'" in ran.err
