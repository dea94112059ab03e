import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from lanework import (
    App,
    IdempotencyConflict,
    InvalidState,
    InvalidValue,
    JobNotFound,
    QueueClosed,
    RedisFull,
    Run,
)
from lanework.queues.connection.keys import Key
from lanework.queues.operations import complete
from lanework.queues.scripting.scripts import script
from lanework.tasks.run import RunEnded, running
from tests.support.consumer import advance, state, sweep
from tests.support.proxy import Proxy


@pytest.fixture
def task(app):
    return app.task(name="t")(lambda n=0: None)


@pytest.fixture
def report(app):
    return app.task(name="report", queue="reports")(lambda: None)


@pytest.fixture(autouse=True)
def leave_callbacks_queued(consumer):
    consumer.queues = ["default"]


def counts(batch):
    info = batch.info()
    assert info.total == info.pending + info.finished + info.dead + info.canceled
    return info.state, info.pending, info.finished, info.dead, info.canceled


def callbacks(app):
    return state(app, "reports").ready


@contextmanager
def inside(claim):
    token = running.set(Run(claim, claim.task, None))
    try:
        yield running.get()
    finally:
        running.reset(token)


def test_the_callback_comes_when_the_batch_is_sealed_and_its_jobs_have_finished(app, task, report, consumer):
    early = task.prepare()
    with app.batch(on_complete=report.prepare()) as batch:
        app.enqueue_many([early, early])
        consumer.drain()
        assert (counts(batch), callbacks(app)) == (("open", 0, 2, 0, 0), 0)
        task.enqueue()
    app.submit(early)
    last, _outsider = consumer.claim()
    assert (batch.info().progress, callbacks(app)) == (pytest.approx(2 / 3), 0)
    consumer.finish(last)
    assert (counts(batch), callbacks(app)) == (("complete", 0, 3, 0, 0), 1)
    consumer.queues = ["reports"]
    assert [(c.job_id, c.metadata.batch) for c in consumer.claim()] == [(batch.callback().id, batch.id)]


def test_an_empty_batch_completes_as_it_is_sealed(app, report):
    with app.batch(on_complete=report.prepare()) as batch:
        pass
    assert (batch.info().progress, callbacks(app)) == (1, 1)


def test_async_blocks_count_their_own_jobs(app, task):
    async def fill(size):
        async with app.batch() as batch:
            await asyncio.gather(*(task.aenqueue() for _ in range(size)))
            await app.aenqueue_many([task.prepare()])
        return await batch.ainfo()

    async def main():
        return await asyncio.gather(fill(2), fill(5))

    assert [(info.state, info.total) for info in asyncio.run(main())] == [("sealed", 3), ("sealed", 6)]


def test_other_threads_add_through_the_batch(app, task):
    with app.batch() as batch, ThreadPoolExecutor(2) as pool:
        list(pool.map(batch.enqueue_many, [[task.prepare()]] * 4))
    assert batch.info().total == 4
    with pytest.raises(InvalidState, match="only while"):
        batch.enqueue_many([task.prepare()])


@pytest.mark.parametrize("error", [ValueError, RunEnded])
def test_a_block_that_is_cut_short_leaves_the_batch_to_be_reopened(app, task, report, consumer, error):
    with pytest.raises(error), app.batch(id="import", on_complete=report.prepare()):
        task.enqueue()
        raise error
    consumer.drain()
    assert callbacks(app) == 0
    with app.batch(id="import", on_complete=report.prepare()) as batch:
        task.enqueue()
    consumer.drain()
    assert (counts(batch), callbacks(app), state(app, "reports").deferred) == (("complete", 0, 2, 0, 0), 1, 0)


def test_a_sealed_batch_does_not_complete_while_it_is_being_filled_again(app, task, report, consumer):
    with app.batch(id="b", on_complete=report.prepare()):
        task.enqueue()
    with app.batch(id="b"):
        consumer.drain()
        assert callbacks(app) == 0
    assert callbacks(app) == 1


def test_only_the_latest_to_open_a_batch_seals_it(app):
    def open_and_crash():
        with pytest.raises(RunEnded), app.batch(id="b"):
            raise RunEnded

    with app.batch(id="b") as batch, ThreadPoolExecutor(1) as pool:
        pool.submit(open_and_crash).result()
    assert batch.info().state == "open"


def test_a_completed_batch_takes_repeats_but_no_new_job_or_callback(app, task, report, consumer):
    for _ in range(2):
        with app.batch(id="b", on_complete=report.prepare()) as batch:
            task.using(idempotency_key="row 1").enqueue()
        consumer.drain()
    with pytest.raises(InvalidState, match="has ended"), app.batch(id="b"):
        task.enqueue()
    with (
        pytest.raises(InvalidState, match="on_complete=report"),
        app.batch(id="b", on_complete=task.prepare()),
    ):
        pass
    assert (counts(batch), callbacks(app), state(app).ready) == (("complete", 0, 1, 0, 0), 1, 0)


def test_a_duplicate_counts_once_and_is_waited_for_by_each_batch(app, task, report, consumer):
    keyed = task.using(idempotency_key="k")
    keyed.enqueue()
    with app.batch(on_complete=report.prepare()) as first:
        keyed.enqueue()
        keyed.enqueue()
    with app.batch(on_complete=report.prepare()) as second:
        keyed.enqueue()
    assert callbacks(app) == 0
    consumer.drain()
    assert (counts(first), counts(second), callbacks(app)) == (*[("complete", 0, 1, 0, 0)] * 2, 2)


def test_a_callback_whose_key_has_another_job_is_refused(app, report):
    job = report.using(idempotency_key="k").enqueue()
    batch = app.batch(on_complete=report.using(idempotency_key="k").prepare())
    with pytest.raises(IdempotencyConflict, match=job.id), batch:
        pass
    assert app.store.batches.recent() == []


def test_a_job_adds_to_its_batch_without_sealing_it(app, task, report, consumer):
    with app.batch(on_complete=report.prepare()) as batch:
        task.enqueue()
        (claim,) = consumer.claim()

        def run():
            with inside(claim) as run, app.batch(id=run.batch_id):
                task.enqueue()

        with ThreadPoolExecutor(1) as pool:
            pool.submit(run).result()
        consumer.finish(claim)
        consumer.drain()
        assert counts(batch) == ("open", 0, 2, 0, 0)
    assert callbacks(app) == 1


def test_an_outer_batch_waits_for_all_of_an_inner_one(app, task, report, consumer):
    with app.batch(on_complete=report.prepare()) as outer, app.batch(on_complete=task.prepare()) as inner:
        task.enqueue()
    (claim,) = consumer.claim()
    with inside(claim) as run, app.batch(id=run.batch_id):
        task.enqueue()
    consumer.finish(claim)
    consumer.finish(*consumer.claim())
    assert (counts(inner), counts(outer)) == (("complete", 0, 2, 0, 0), ("sealed", 1, 2, 0, 0))
    assert (consumer.drain(), callbacks(app)) == ([inner.callback().id], 1)


def test_a_dead_letter_holds_the_callback_until_it_is_retried_or_discarded(app, task, report, consumer):
    with app.batch(on_complete=report.prepare()) as batch:
        retried, discarded, canceled = app.enqueue_many([task.prepare()] * 3)
    canceled.cancel()
    for claim in consumer.claim():
        consumer.dead_letter(claim)
    assert counts(batch) == ("sealed", 0, 0, 2, 1)
    retried.retry()
    consumer.drain()
    assert callbacks(app) == 0
    discarded.discard()
    assert (counts(batch), callbacks(app)) == (("complete", 0, 1, 0, 2), 1)


def test_with_continue_a_dead_letter_is_counted_and_can_still_be_retried(app, task, report, consumer):
    with app.batch(on_complete=report.prepare(), on_dead="continue") as batch:
        job = task.enqueue()
    consumer.dead_letter(*consumer.claim())
    assert callbacks(app) == 1
    job.retry()
    (claim,) = consumer.claim()
    with inside(claim) as run, app.batch(id=run.batch_id):
        added = task.enqueue()
    consumer.finish(claim)
    assert (consumer.drain(), counts(batch), callbacks(app)) == ([added.id], ("complete", 0, 0, 1, 0), 1)


def test_a_wait_on_the_batch_from_within_it_is_refused(app, task, report, consumer):
    with app.batch(id="b", on_complete=report.prepare()) as batch:
        task.enqueue()
    afterwards = task.using(after=batch.callback(), idempotency_key="k").enqueue()
    with app.batch(on_complete=task.prepare()) as other:
        task.using(after=afterwards).enqueue()
    with app.batch(id="b"):
        for parent in (batch.callback(), afterwards, other.callback()):
            with pytest.raises(InvalidState, match="never let its batch complete"):
                task.using(after=parent).enqueue()
        with pytest.raises(InvalidState, match="never let its batch complete"):
            task.using(idempotency_key="k").enqueue()
    consumer.queues = ["default", "reports"]
    assert consumer.drain()[-1] == other.callback().id


def test_the_callback_is_enqueued_though_its_queue_is_full_and_closed_and_redis_is_full(
    app, task, report, consumer, redis
):
    app.queue("reports", max_waiting=1)
    with app.batch(on_complete=report.prepare()) as batch:
        task.enqueue()
        claimed = consumer.claim()
    report.enqueue()
    redis.hset(Key.settings.under(app.store.client.prefix), "closed:reports", 1)
    with pytest.raises(QueueClosed):
        report.enqueue()
    redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(RedisFull):
            task.enqueue()
        consumer.finish(*claimed)
    finally:
        redis.config_set("maxmemory", 0)
    assert (batch.callback().status(), callbacks(app)) == ("queued", 2)


def test_lost_replies_change_no_count(app, task, report, consumer, shared_server):
    with Proxy(shared_server.port) as proxy:
        remote = App(proxy.url)
        proxy.drop_reply(on=script("batches/open_batch").sha.encode())
        for name in ("batches/open_batch", "enqueue/enqueue", "batches/seal_batch"):
            app.store.client.call("SCRIPT", "LOAD", script(name).source)
        with remote.batch(id="lossy", on_complete=report.prepare()):
            proxy.drop_reply(on=script("enqueue/enqueue").sha.encode())
            remote.enqueue_many([task.prepare()] * 3)
            consumer.drain()
            proxy.drop_reply(on=script("batches/seal_batch").sha.encode())
        remote.store.client.close()
    assert (proxy.strikes, counts(app.batch(id="lossy"))) == (3, ("complete", 0, 3, 0, 0))
    assert (callbacks(app), state(app, "reports").deferred) == (1, 0)


def test_jobs_that_an_rq_tool_deleted_count_as_canceled(app, task, report, consumer, redis):
    with app.batch(on_complete=report.prepare()) as batch:
        jobs = app.enqueue_many([task.prepare()] * 300)
    consumer.dead_letter(*consumer.claim(1))
    (still_running,) = consumer.claim(1)
    redis.delete(*(Key.job.under(app.store.client.prefix, job.id) for job in jobs))
    sweep(app.store)
    assert counts(batch) == ("sealed", 1, 0, 0, 299)
    consumer.finish(still_running)
    sweep(app.store)
    assert callbacks(app) == 1


def test_canceling_a_batch_cancels_its_jobs_and_its_callback(app, task, report, consumer):
    with app.batch(on_complete=report.prepare()) as batch:
        app.enqueue_many([task.prepare()] * 700)
    consumer.dead_letter(*consumer.claim(1))
    (claim,) = consumer.claim(1)
    assert batch.cancel()
    with pytest.raises(InvalidState, match="has ended"), inside(claim), app.batch(id=batch.id):
        task.enqueue()
    consumer.fail(claim)
    assert (counts(batch), batch.callback().status()) == (("canceled", 0, 0, 0, 700), "canceled")
    assert consumer.drain() == []


def test_its_record_goes_a_day_after_it_ended_unless_the_callback_has_yet_to_run(
    app, report, consumer, redis
):
    with app.batch(id="done", on_complete=report.prepare()) as batch:
        pass
    with pytest.raises(RunEnded), app.batch(id="open"):
        raise RunEnded
    advance(app, 86401)
    assert [info.id for info in app.store.batches.recent()] == ["open", "done"]
    assert (len(app.store.batches.recent(1)), batch.cancel()) == (1, False)
    consumer.queues = ["reports"]
    consumer.drain()
    app.batch(id="open").cancel()
    advance(app, 86401)
    with pytest.raises(JobNotFound, match="no batch 'done'"):
        batch.info()
    assert redis.keys("*lw:batch*") == []


def test_a_job_that_an_outbox_sends_meanwhile_stays_out(app, task):
    from_outbox = task.prepare().with_options({"receipt": True})
    with app.batch() as batch:
        complete(app.producer.deliver([from_outbox], ["earlier"]))
    assert batch.info().total == 0


def test_keep_results_is_stored_and_needs_a_callback(app, report, redis):
    with app.batch(id="b", on_complete=report.prepare(), keep_results=True):
        assert redis.hget(Key.batch.under(app.store.client.prefix, "b"), "keep_results") == b"1"
    with pytest.raises(InvalidValue, match="Give it on_complete"):
        app.batch(keep_results=True)
    with pytest.raises(InvalidValue, match="True or False"):
        app.batch(on_complete=report.prepare(), keep_results="no")


def test_canceling_a_batch_never_moves_a_follower_to_the_head_of_its_lane(app, task, redis):
    with app.batch() as batch:
        jobs = app.enqueue_many([task.using(lane="a").prepare()] * 450)
    assert batch.cancel()
    assert counts(batch) == ("canceled", 0, 0, 0, 450)
    assert not any(
        redis.hexists(Key.job.under(app.store.client.prefix, job.id), "head_since") for job in jobs
    )
