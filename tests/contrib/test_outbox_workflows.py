"""Batches, dependencies, outputs and signals in an outbox, whose rows must reach Redis in their order."""

import asyncio
import json
import random

import pytest
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from lanework import InvalidState, JobNotFound, Unavailable
from lanework.contrib.outbox.sender import RowSender
from tests.contrib.test_sqlalchemy import Shop, ids
from tests.support.consumer import advance, sweep


@pytest.fixture
def shop(app, database_url):
    shop = Shop(app, database_url)
    yield shop
    shop.engine.dispose()


@pytest.fixture
def left_behind(shop):
    """A session whose commit sends nothing, as if its process had died just after it."""
    with shop.engine.connect() as connection, Session(connection) as session:
        connection.begin()

        def commit():
            session.commit()
            connection.commit()

        session.commit_and_die = commit
        yield session


def fill(shop, session, members=3):
    enqueue = shop.outbox.enqueue
    with shop.outbox.batch(session, on_complete=shop.call("done"), keep_results=True) as batch:
        jobs = [enqueue(session, shop.call(0, "a"))]
        jobs += shop.outbox.enqueue_many(session, [shop.call(jobs[0].output, "b")] * (members - 1))
    shop.outbox.signal(session, "s", 1)
    return batch, [*jobs, batch.callback(), enqueue(session, shop.call(batch.callback().output))]


def test_all_of_it_exists_after_the_commit_and_none_after_a_rollback(app, shop, consumer):
    with Session(shop.engine) as session:
        lost, _ = fill(shop, session)
        session.rollback()
        batch, jobs = fill(shop, session, members=450)
        assert consumer.claim() == []
        session.commit()
    assert (shop.left(), list(batch.jobs()), app.signal("s")) == ([], jobs[:-2], False)
    ran = consumer.drain()
    advance(app, 0)  # One call releases only so many dependents.
    assert (ran + consumer.drain(), batch.info().state, sweep(app.store)) == (ids(jobs), "complete", [])
    assert app.store.client.call("ZRANGE", f"rq:lw:readers:{jobs[-2].id}", 0, -1) == [jobs[-1].id.encode()]
    with pytest.raises(JobNotFound):
        lost.info()


def test_an_async_session_takes_them_too(app, shop, database_url, consumer):
    async def produce():
        engine, outbox = (
            create_async_engine(database_url.replace("sqlite:", "sqlite+aiosqlite:")),
            shop.outbox,
        )
        async with AsyncSession(engine) as session, session.begin():
            async with outbox.batch(session, on_complete=shop.call("done")) as batch:
                first = await outbox.aenqueue(session, shop.call(1))
                second = await outbox.aenqueue(session, shop.call(first.output))
            await outbox.asignal(session, "s")
        await engine.dispose()
        return [first, second, await batch.acallback()]

    assert (ids(asyncio.run(produce())), app.signal("s")) == (consumer.drain(), False)


@pytest.mark.parametrize("seed", range(5))
def test_rows_may_be_asked_for_in_any_order_and_sent_twice(app, shop, consumer, left_behind, seed):
    batch, jobs = fill(shop, left_behind)
    left_behind.commit_and_die()
    with shop.engine.connect() as connection:
        copies = [row._asdict() for row in connection.execute(shop.outbox.table.select())]
    ran = []
    for again in (False, True):
        if again:  # A sender died before it had deleted them.
            with shop.engine.begin() as connection:
                connection.execute(shop.outbox.table.insert(), random.Random(seed).sample(copies, 4))
        for row in random.Random(seed).sample(rows := list(shop.outbox.rows()), len(rows)):
            RowSender(app, shop.outbox._table).send([row.lane_key] if row.lane_key else [], [row.job_id], 1)
            ran += consumer.drain()
    assert (ran, shop.left(), batch.info().state) == (ids(jobs), [], "complete")


def test_a_row_that_redis_refuses_holds_back_its_dependents_and_its_batchs_seal(app, shop, consumer):
    app.store.admin.switch_queue("close", "closed")
    with Session(shop.engine) as session, session.begin():
        with shop.outbox.batch(session, on_complete=shop.call("done")) as batch:
            free, stuck = shop.outbox.enqueue_many(session, [shop.call(1), shop.call(2, queue="closed")])
        dependent = shop.outbox.enqueue(session, shop.call(stuck.output))
    shop.outbox.relay()
    assert (consumer.drain(), batch.info().state, dependent.status()) == ([free.id], "open", "deferred")
    assert [row.set_aside for row in shop.outbox.rows()] == [False] * 3
    app.store.admin.switch_queue("open", "closed")
    shop.outbox.relay()
    consumer.queues = ["closed", "default"]
    assert set(consumer.drain()) == {stuck.id, dependent.id, batch.callback().id}


def test_a_bad_parent_raises_in_the_transaction_and_one_canceled_later_cancels_its_dependent(
    app, shop, left_behind
):
    canceled, doomed = shop.ship.enqueue(1), shop.ship.enqueue(2)
    canceled.cancel()
    for parent, error in ((app.job("nobody"), JobNotFound), (canceled, InvalidState)):
        with pytest.raises(error, match=parent.id):
            shop.outbox.enqueue(left_behind, shop.call(parent.output))
    dependent = shop.outbox.enqueue(left_behind, shop.call(doomed.output))
    left_behind.commit_and_die()
    (last,) = shop.leave_behind(shop.call(dependent.output))
    doomed.cancel()
    shop.outbox.relay()
    advance(app, 0)
    assert (dependent.status(), last.status(), shop.left()) == ("canceled", "canceled", [])


def test_a_parents_result_is_kept_while_its_dependent_waits_in_the_outbox(app, shop, consumer):
    parent = shop.ship.enqueue(1)
    (dependent,) = shop.leave_behind(shop.call(parent.output))
    consumer.finish(*consumer.claim(), result=b"\x07", keep=1)
    advance(app, 600)
    shop.outbox.relay()
    assert (parent.result(0), consumer.drain()) == (7, [dependent.id])


def test_a_direct_signal_does_not_overtake_a_committed_one(app, shop, left_behind):
    shop.outbox.signal(left_behind, "s", "first")
    left_behind.commit_and_die()
    assert (app.signal("s", "second"), shop.left()) == (False, [])


def test_a_batch_around_transactions_is_sealed_only_once_their_jobs_are_sent(app, shop, consumer):
    with app.batch(on_complete=shop.call("done")) as batch:
        jobs = shop.commit(shop.call(1)) + shop.leave_behind(shop.call(2))
    assert consumer.drain() == ids([*jobs, batch.callback()])
    app.store.admin.switch_queue("close", "closed")
    with pytest.raises(Unavailable, match="still in the outbox"), app.batch() as held:
        shop.commit(shop.call(3, queue="closed"))
    with Session(shop.engine) as session, pytest.raises(InvalidState, match="has not ended"), app.batch():
        shop.outbox.enqueue(session, shop.call(4))
    assert held.info().state == "open"


def test_a_job_cannot_go_straight_to_redis_from_a_batch_in_a_transaction(shop):
    with (
        Session(shop.engine) as session,
        pytest.raises(InvalidState, match="in that transaction too"),
        shop.outbox.batch(session),
    ):
        shop.ship.enqueue(1)


def test_a_sender_of_format_1_would_set_newer_rows_aside(shop, left_behind):
    fill(shop, left_behind)
    left_behind.commit_and_die()
    assert ["lane" in json.loads(row.options) for row in shop.outbox.rows()] == [False] * 7


def test_a_batch_that_keeps_results_keeps_its_order_past_a_closed_queue(app, shop):
    app.store.admin.switch_queue("close", "closed")
    with Session(shop.engine) as session:
        with shop.outbox.batch(session, on_complete=shop.call("done"), keep_results=True) as batch:
            jobs = shop.outbox.enqueue_many(session, [shop.call(1, queue="closed"), shop.call(2)])
            jobs.append(shop.outbox.enqueue(session, shop.call(3)))
        session.commit()
    app.store.admin.switch_queue("open", "closed")
    shop.outbox.relay()
    assert ids(batch.jobs()) == ids(jobs)


def test_why_says_that_a_job_is_still_in_the_outbox(shop, left_behind):
    job = shop.outbox.enqueue(left_behind, shop.call(0))
    assert job.why().cause == "outbox"
    left_behind.commit_and_die()
    assert job.why().cause == "outbox"
