import pytest

from lanework import App
from lanework.queues.admin.admin import Action, Change
from lanework.queues.admin.selection import Criteria
from lanework.queues.claims.values import Ending, RunFailure
from lanework.queues.scripting.scripts import script
from lanework.rq.importing import import_jobs
from tests.support.consumer import advance, state
from tests.support.proxy import Proxy
from tests.support.rq_clients import ImportingConsumer, rq_queue


@pytest.fixture
def task(app):
    app.queue("other")
    return app.task(name="t", lane="a")(lambda n=0: None)


def ids(jobs):
    return [job.id for job in jobs]


def dead_letter_in_turn(consumer, count, hold=False):
    for n in range(count):
        (claim,) = consumer.claim()
        consumer.end(claim, Ending.DEAD, failure=RunFailure(f"Error{n % 3}", "it broke"), hold=hold)


def retry_all(app):
    replies = app.store.selections.change_all(Action.RETRY, Criteria())
    return replies.total(), replies[Change.DONE]


def test_a_lane_is_replayed_in_its_order_whatever_its_causes_and_queues(app, task, consumer):
    jobs = app.enqueue_many(
        task.using(queue="other" if n % 2 else "default", delay=100 - n).prepare() for n in range(60)
    )
    advance(app, 101)
    dead_letter_in_turn(consumer, 60)
    assert retry_all(app) == (60, 60)
    assert consumer.drain() == ids(reversed(jobs))


def test_a_dead_letter_that_was_tried_alone_and_died_again_keeps_its_place(app, task, consumer):
    jobs = app.enqueue_many([task.prepare()] * 3)
    dead_letter_in_turn(consumer, 3)
    jobs[0].retry()
    dead_letter_in_turn(consumer, 1)
    retry_all(app)
    assert consumer.drain() == ids(jobs)


@pytest.mark.parametrize(("passed", "followers"), [(1, 0), (3, 40), (210, 3)])
def test_dead_letters_that_a_lane_went_on_without_run_before_the_one_that_holds_it(
    app, task, consumer, passed, followers
):
    jobs = app.enqueue_many([task.prepare()] * (passed + 1 + followers))
    dead_letter_in_turn(consumer, passed)
    dead_letter_in_turn(consumer, 1, hold=True)
    with app.store.selections.new(Action.RETRY) as selection:
        selection.find(Criteria())
        replies, ran = [], []
        for portion in selection.apply():
            replies += portion.values()
            ran += consumer.drain()
    assert (replies, ran) == (["done"] * (passed + 1), ids(jobs))
    rest = state(app)
    assert (rest.ready, rest.deferred, rest.blocked, rest.dead) == (0, 0, 0, 0)


def test_a_replay_goes_on_past_a_lost_reply_and_a_job_discarded_meanwhile(app, task, consumer, shared_server):
    first, discarded, *others = app.enqueue_many([task.prepare()] * 5)
    dead_letter_in_turn(consumer, 3)
    dead_letter_in_turn(consumer, 1, hold=True)
    app.store.client.call("SCRIPT", "LOAD", script("admin/retry_behind").source)
    with (
        Proxy(shared_server.port) as proxy,
        (store := App(proxy.url).store).selections.new(Action.RETRY) as selection,
    ):
        selection.find(Criteria())
        discarded.discard()
        proxy.drop_reply(on=script("admin/retry_behind").sha.encode())
        replies = [reply for portion in selection.apply() for reply in portion.values()]
        store.client.close()
    assert (proxy.strikes, sorted(replies)) == (1, ["canceled", "done", "done", "done"])
    assert consumer.drain() == ids([first, *others])


def test_jobs_from_rq_that_died_in_one_call_are_replayed_in_their_order(app):
    queue, consumer = rq_queue(app), ImportingConsumer(app)
    for n in range(30):
        queue.enqueue("t", n, job_id=f"job-{99 - n}")
    consumer.claim()
    advance(app, 10 * 86400)
    while import_jobs(app, "default", "deferred", 0, lambda *_: None).moved:
        pass
    assert state(app).dead == 30
    app.task(name="t", lane="a")(lambda n: None)
    retry_all(app)
    assert [args[0] for args in consumer.calls_run()] == list(range(30))


def test_ids_are_taken_in_their_lanes_order_however_they_are_given(app, task, consumer):
    jobs = app.enqueue_many([task.prepare()] * 5)
    dead_letter_in_turn(consumer, 5)
    with app.store.selections.new(Action.RETRY) as selection:
        selection.take(reversed(ids(jobs)))
        assert list(*selection.apply()) == ids(jobs)
    assert consumer.drain() == ids(jobs)


def test_a_cancel_takes_a_lane_from_its_back_though_it_was_enqueued_in_another_order(app, task):
    never_due = task.using(delay=9000).enqueue()
    late = app.enqueue_many(task.using(delay=1000 - n).prepare() for n in range(600))
    early = app.enqueue_many([task.prepare()] * 20)
    advance(app, 1001)
    with app.store.selections.new(Action.CANCEL) as selection:
        selection.find(Criteria())
        assert list(selection) == ids([never_due, *late, *reversed(early)])


def test_no_job_runs_after_a_canceled_one_while_a_worker_takes_from_the_lanes(app, task, consumer):
    lanes = {name: app.enqueue_many([task.using(lane=name).prepare()] * 30) for name in "abc"}
    ran = []
    with app.store.selections.new(Action.CANCEL) as selection:
        selection.find(Criteria(spare_running=True))
        for n, job_id in enumerate(selection):
            app.store.admin.change_jobs(Action.CANCEL, [job_id])
            if n % 7 == 0:
                consumer.finish(*(claimed := consumer.claim()))
                ran += [claim.job_id for claim in claimed]
    for jobs in map(ids, lanes.values()):
        of_lane = [job_id for job_id in ran if job_id in jobs]
        assert of_lane == jobs[: len(of_lane)] != jobs
    assert consumer.drain() == []


def test_a_job_that_arrives_during_the_search_is_left_alone(app, task):
    before, after = app.enqueue_many([task.prepare()] * 1200), []
    with app.store.selections.new(Action.CANCEL) as selection:
        selection.find(Criteria(), lambda _: after.extend(app.enqueue_many([task.prepare()] * 20)))
        assert after and set(selection) == set(ids(before))


def test_a_job_stamped_by_a_clock_that_was_ahead_is_still_found(app, task, redis):
    redis.hset(f"rq:job:{task.enqueue().id}", "created_at", "2999-01-01T00:00:00.000000Z")
    assert app.store.selections.change_all(Action.CANCEL, Criteria()) == {Change.DONE: 1}
