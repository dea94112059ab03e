"""Calls with one debounce key become one job, and no call is missed."""

import json
import random
import signal
from dataclasses import dataclass

import pytest

from lanework import ConfigError, Debounce, InvalidValue, JobFailed, QueueClosed
from lanework.queues.claims.values import Ending
from lanework.queues.operations import complete
from lanework.queues.scripting import scripts
from lanework.values.encoding import codec
from tests.chaos.run import stray_keys
from tests.support.consumer import advance, state, sweep
from tests.support.project import until
from tests.support.rq_clients import ImportingConsumer, rq_queue
from tests.support.served import served


def declare(app, delay=5, max_wait=None, **options):
    debounce = Debounce(delay, key="{doc}", max_wait=max_wait)
    return app.task(name="index", debounce=debounce, **options)(lambda doc, version: None)


def calls(claims):
    return [codec.decode_call(claim.payload).args for claim in claims]


def test_one_job_falls_due_after_the_last_call_with_the_latest_arguments(app, consumer):
    index = declare(app, subject="version {version}")
    jobs = []
    for version in range(4):
        jobs.append(index.enqueue("a", version))
        advance(app, 4)
        assert consumer.claim() == []
    other = index.enqueue("b", 0)
    advance(app, 1)
    assert calls(consumer.claim()) == [("a", 3)]
    assert (len(set(jobs)), [job.duplicate for job in jobs]) == (1, [False, True, True, True])
    assert (other not in jobs, jobs[0].info().subject, sweep(app.store)) == (True, "version 3", [])
    assert app.store.stats.by_task()[0].debounced == 3


def test_max_wait_bounds_the_delay(app, consumer):
    index, ran = declare(app, max_wait=10), []
    for version in range(8):
        index.enqueue("a", version)
        advance(app, 3)
        ran += calls(claims := consumer.claim())
        consumer.finish(*claims)
    assert ran == [("a", 3), ("a", 7)]


def test_the_key_is_the_arguments_by_default_and_is_scoped_to_the_lane(app):
    @dataclass
    class Page:
        number: int

    @app.task(name="render", debounce=Debounce(0))
    def render(page: Page, width: float = 1.0): ...

    first = render.enqueue(Page(1))
    assert render.enqueue(page=Page(1), width=1.0) == app.task_named("render").enqueue({"number": 1}) == first
    assert first not in (render.enqueue(Page(2)), render.using(lane="a").enqueue(Page(1)))
    assert first.status() == "queued"


def test_a_call_during_a_run_gives_one_more_run_after_it(app, consumer):
    index = declare(app, 0)
    first = index.enqueue("a", 1)
    running = consumer.claim()
    second = index.enqueue("a", 2)
    assert (index.enqueue("a", 3), consumer.claim(), sweep(app.store)) == (second, [], [])
    consumer.finish(*running, result=codec.encode("old"))
    running = consumer.claim()
    assert calls(running) == [("a", 3)]
    consumer.finish(*running, result=codec.encode("new"))
    assert (first.result(0), second.result(0)) == ("old", "new")


@pytest.mark.parametrize("during_the_run", [False, True])
@pytest.mark.parametrize("ending", [Ending.RETRY, Ending.DEAD, Ending.SNOOZE])
def test_a_newer_call_replaces_a_job_that_failed_and_all_who_wait_follow_it(
    app, consumer, ending, during_the_run
):
    index, note = declare(app, 0, lane="doc:{doc}"), app.task(name="note")(lambda: None)
    with app.batch() as batch:
        first = index.enqueue("a", 1)
    dependent, (claim,) = note.using(after=first).enqueue(), consumer.claim()
    second = during_the_run and index.enqueue("a", 2)
    consumer.end(claim, ending, failure=("Boom", "", ""), delay=60_000, hold=True)
    second = second or index.enqueue("a", 2)
    assert (first.status(), state(app).dead, state(app).scheduled, sweep(app.store)) == ("queued", 0, 0, [])

    claims = consumer.claim()
    assert calls(claims) == [("a", 2)]
    consumer.dead_letter(*claims)
    with pytest.raises(JobFailed, match="dead letter"):
        first.result(0)
    third = index.enqueue("a", 3)
    consumer.finish(*consumer.claim(), result=codec.encode(3))
    assert [job.result(0) for job in (first, second, third)] == [3, 3, 3]
    assert (consumer.drain(), batch.info().state) == ([dependent.id], "complete")
    assert [account.balance for account in app.store.audit.accounts()] == [0]
    app.store.claims.recover(consumer.name, (), close=True)
    assert stray_keys(app) == []


def test_a_job_that_has_started_keeps_its_arguments_through_a_crash(app, consumer):
    index = declare(app, 0)
    index.enqueue("a", 1)
    consumer.end(*consumer.claim(), Ending.CRASH, failure=("Crash", "", ""))
    index.enqueue("a", 2)
    assert ImportingConsumer(app).calls_run() == [("a", 1), ("a", 2)]


def test_canceling_a_run_does_not_cancel_the_call_that_waits_for_it(app, consumer):
    index = declare(app, 0)
    first, running = index.enqueue("a", 1), consumer.claim()
    index.enqueue("a", 2)
    assert first.cancel() and consumer.claim() == []
    consumer.finish(*running)
    assert (first.status(), calls(consumer.claim())) == ("canceled", [("a", 2)])


def test_canceling_the_waiting_call_lets_no_later_one_run_beside_the_first(app, consumer):
    index = declare(app, 0)
    index.enqueue("a", 1)
    running = consumer.claim()
    assert index.enqueue("a", 2).cancel()
    index.enqueue("a", 3)
    assert consumer.claim() == []
    consumer.finish(*running)
    assert calls(consumer.claim()) == [("a", 3)]


def test_canceling_a_replaced_job_cancels_the_one_that_covers_it(app, consumer):
    index = declare(app, 0)
    first = index.enqueue("a", 1)
    consumer.fail(*consumer.claim())
    second = index.enqueue("a", 2)
    assert (first.cancel(), first.status(), second.status()) == (True, "canceled", "canceled")


def test_it_joins_its_lane_when_it_falls_due(app, consumer):
    index, note = declare(app, lane="l"), app.task(name="note", lane="l")(lambda: None)
    debounced, before = index.enqueue("a", 1), note.enqueue()
    advance(app, 5)
    after = note.enqueue()
    assert consumer.drain() == [before.id, debounced.id, after.id]


def test_a_repeat_after_a_lost_reply_does_not_undo_a_later_call(app, consumer):
    index = declare(app, 0)
    first, older = index.enqueue("a", 1), index.prepare("a", 2)
    complete(app.producer.deliver([older], ["older"]))
    index.enqueue("a", 3)
    assert complete(app.producer.deliver([older], ["older"])) == ([first], None)
    assert calls(consumer.claim()) == [("a", 3)]


def test_a_full_queue_takes_a_call_that_adds_no_job_and_a_closed_one_does_not(app):
    app.queue("default", max_waiting=1)
    index = declare(app, 0)
    assert index.enqueue("a", 1) == index.enqueue("a", 2)
    app.store.admin.switch_queue("close", "default")
    with pytest.raises(QueueClosed):
        index.enqueue("a", 3)


def test_calls_from_other_services_are_debounced_and_a_late_import_is_not_taken_for_the_latest(app):
    index, consumer = declare(app), ImportingConsumer(app)
    consumer.beat()

    def call_directly(doc, version):
        request = json.dumps({"task": "index", "args": [doc, version]})
        scripts.run(app.store.client, "enqueue/enqueue_v1", f"{doc}{version}", request)

    rq_queue(app).enqueue("index", "a", 1)
    call_directly("a", 2)
    call_directly("b", 1)
    advance(app, 1)
    index.enqueue("b", 2)
    with served(app) as http:
        for version in (1, 2, 1):  # The last repeats the first, and must not bring its arguments back.
            job = {"task": "index", "args": ["c", version]}
            response = http.post("/api/jobs", json=job, headers={"Idempotency-Key": f"k{version}"})
            assert response.status_code == 202
    assert consumer.calls_run() == []
    advance(app, 5)
    assert (sorted(consumer.calls_run()), sweep(app.store)) == ([("a", 2), ("b", 2), ("c", 2)], [])


def test_a_canceled_batch_spares_the_calls_that_were_made_outside_it(app, consumer):
    index = declare(app)
    index.enqueue("before", 1)
    with app.batch() as batch:
        for doc in ("before", "inside", "inside", "after"):
            index.enqueue(doc, 2)
    index.enqueue("after", 3)
    assert batch.cancel()
    advance(app, 5)
    assert sorted(calls(consumer.claim())) == [("after", 3), ("before", 2)]
    assert (batch.info().canceled, sweep(app.store)) == (3, [])


def test_what_makes_no_sense_is_refused(app):
    index = declare(app)
    parent = app.task(name="parent")(lambda: None).enqueue()
    for option, value in {"idempotency_key": "k", "after": parent, "delay": 1, "expires": 9}.items():
        with pytest.raises(InvalidValue, match=f"debounced, so it takes no {option}"):
            index.using(**{option: value}).enqueue("a", 1)
    with pytest.raises(InvalidValue, match="cannot be a batch's callback"):
        app.batch(on_complete=index.prepare("a", 1))
    with pytest.raises(ConfigError, match="cannot have an idempotency_key"):
        declare(app, idempotency_key="{doc}")
    with pytest.raises(ConfigError, match="cannot be at_most_once"):
        declare(app, at_most_once=True)
    with pytest.raises(ConfigError, match="max_wait"):
        Debounce(5, max_wait=1)
    with pytest.raises(ConfigError, match="not a parameter"):
        app.task(debounce=Debounce(1, key="{other}"))(lambda doc: None)
    with pytest.raises(ConfigError, match="of type Debounce"):
        app.task(debounce=5)(lambda doc: None)


@pytest.mark.slow
def test_the_last_edit_of_each_document_is_indexed_though_processes_are_killed(project):
    tasks = project.define(
        """
        @app.task(debounce=Debounce(0.02, key="{doc}", max_wait=0.05), backoff=Backoff(base=0.01, cap=0.01))
        def index(doc, version):
            record("began", doc, version)
            time.sleep(0.03)
            record("ended", doc, version)
            if version % 7 == 0 and current().attempt == 1:
                raise ConnectionError
        """,
        lease=2,
    )
    dice, workers, last = random.Random(1), [project.worker(), project.worker()], {}
    for version in range(1000):
        doc = dice.randrange(10)
        last[doc] = version, tasks.index.enqueue(doc, version)
        if version % 10 == 0:
            project.saw("began", doc, version)
        if version % 200 == 100:
            workers.pop(0).signal_all(signal.SIGKILL)
            workers.append(project.worker())
    for _, job in last.values():
        job.result(45)
    until(lambda: not state(tasks.app).has_work)

    history, indexed, runs = project.history(), {}, {}
    for (what, doc, version), _, pid in history:
        if what == "began":
            runs[doc] = version, pid
        else:
            assert runs.pop(doc) == (version, pid), "another run began during this one"
            indexed[doc] = version
    assert indexed == {doc: version for doc, (version, _) in last.items()}
    assert project.run("check").returncode == 0


@pytest.mark.parametrize("during_the_run", [False, True])
@pytest.mark.parametrize("ending", [Ending.RETRY, Ending.DEAD])
def test_a_replacement_keeps_the_place_in_the_lane(app, consumer, ending, during_the_run):
    save, publish = declare(app, lane="l"), app.task(name="publish", lane="l")(lambda: None)
    first = save.enqueue("a", 1)
    advance(app, 5)
    behind, (claim,) = publish.enqueue(), consumer.claim()
    second = during_the_run and save.enqueue("a", 2)
    consumer.end(claim, ending, failure=("Boom", "", ""), delay=60_000, hold=True)
    second = second or save.enqueue("a", 2)
    advance(app, 4)
    assert (save.enqueue("a", 3), consumer.claim(), sweep(app.store)) == (second, [], [])
    advance(app, 1)
    claims = consumer.claim()
    assert calls(claims) == [("a", 3)]
    consumer.finish(*claims)
    assert (consumer.drain(), first.info().started_at) == ([behind.id], second.info().started_at)
