import asyncio
import contextlib
import threading
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from lanework import ConfigError, Debounce, InvalidState, JobFailed, JobNotFound, QueueFull, Unavailable
from lanework.contrib.sqlalchemy import Outbox
from lanework.local_redis import LocalRedis
from lanework.queues.connection.keys import Key
from lanework.scheduler.scheduler import common_tasks
from lanework.values.encoding import codec
from tests.support.project import until


class Shop:
    def __init__(self, app, url):
        self.app, self.engine = app, sa.create_engine(url)
        if self.engine.dialect.name == "sqlite":
            sa.event.listen(self.engine, "connect", lambda raw, _: raw.execute("PRAGMA synchronous=OFF"))
        self.outbox = Outbox(app, self.engine, metadata := sa.MetaData())
        metadata.create_all(self.engine)
        self.ship = app.task(name="ship")(lambda n: None)

    def call(self, n, lane=None, **options):
        return self.ship.using(lane=lane, **options).prepare(n)

    def commit(self, *calls):
        with Session(self.engine) as session, session.begin():
            return self.outbox.enqueue_many(session, calls)

    def leave_behind(self, *calls):
        """As a producer does that dies just after its commit."""
        with self.engine.begin() as connection, Session(connection) as session, session.begin():
            return self.outbox.enqueue_many(session, calls)

    def change_rows(self, **values):
        with self.engine.begin() as connection:
            connection.execute(self.outbox.table.update().values(**values))

    def left(self):
        return [row.job_id for row in self.outbox.rows()]


@pytest.fixture
def shop(app, database_url):
    shop = Shop(app, database_url)
    yield shop
    shop.engine.dispose()


def ids(jobs):
    return [job.id for job in jobs]


def test_a_job_starts_after_the_commit_and_never_after_a_rollback(shop, consumer):
    with Session(shop.engine) as session:
        lost = [shop.outbox.enqueue(session, shop.call(0, "a"))]
        session.rollback()
        kept = [shop.outbox.enqueue(session, shop.call(1, "a"))]
        with contextlib.suppress(KeyError), session.begin_nested():
            lost.append(shop.outbox.enqueue(session, shop.call(2, "a")))
            raise KeyError
        with session.begin_nested():
            kept.append(shop.outbox.enqueue(session, shop.call(3, "a")))
        assert (consumer.claim(), kept[0].status()) == ([], "deferred")
        with pytest.raises(InvalidState, match="until its transaction commits"):
            kept[0].result()
        session.commit()
        lost.append(shop.outbox.enqueue(session, shop.call(4)))
    shop.outbox.relay()
    assert consumer.drain() == ids(kept)
    for job in lost:
        with pytest.raises(JobNotFound):
            job.status()


@pytest.mark.parametrize("scoped", [False, True])
def test_an_async_session_sends_after_its_commit(shop, database_url, consumer, scoped):
    async def produce():
        engine = create_async_engine(database_url.replace("sqlite:", "sqlite+aiosqlite:"))
        sessions = async_scoped_session(async_sessionmaker(engine), lambda: "this request")
        async with sessions() as plain:
            session = sessions if scoped else plain
            await shop.outbox.aenqueue(session, shop.call(1))
            await session.rollback()
            job = await shop.outbox.aenqueue(session, shop.call(2))
            await session.commit()
        await engine.dispose()
        return job

    assert [asyncio.run(produce()).id] == consumer.drain()


def test_a_commit_stands_while_redis_is_down_and_the_scheduler_sends_later(app, shop, consumer):
    url = app.store.client.url
    with LocalRedis() as stopped:
        stopped.stop()
        app.use_url(stopped.url)
        jobs = shop.commit(shop.call(1, "a"), shop.call(2, "a"))
        assert jobs[0].status() == "deferred"
        with pytest.raises(TimeoutError):
            jobs[0].result(0)
    app.use_url(url)
    ((_, periodic_task),) = app.periodic_tasks
    periodic_task()
    until(lambda: not shop.left())
    assert consumer.drain() == ids(jobs)


def test_no_job_overtakes_an_older_row_of_its_lane(shop, consumer):
    jobs = shop.leave_behind(*(shop.call(n, "a") for n in range(250)))
    jobs += shop.commit(shop.call(250, "a"))
    jobs += shop.leave_behind(shop.call(251, "a"))
    jobs.append(shop.ship.using(lane="a").enqueue(252))
    assert consumer.drain() == ids(jobs)


def test_relays_that_run_together_send_each_row_once_and_in_order(shop, consumer):
    jobs = shop.leave_behind(*(shop.call(n, f"lane {n % 20}") for n in range(500)))
    relays = [threading.Thread(target=shop.outbox.relay) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for relay in relays:
            step(relay)
    ran = consumer.drain()
    assert sorted(ran) == sorted(ids(jobs))
    for lane in range(20):
        assert sorted(ids(jobs[lane::20]), key=ran.index) == ids(jobs[lane::20])


def test_a_row_that_outlives_its_sending_makes_no_second_job(app, shop, consumer, redis):
    (job,) = shop.leave_behind(shop.call(1))
    with shop.engine.begin() as connection:
        row = connection.execute(shop.outbox.table.select()).mappings().one()
    shop.outbox.relay()
    assert consumer.drain() == [job.id]
    assert redis.delete(Key.job.under(app.store.client.prefix, job.id))
    with shop.engine.begin() as connection:
        connection.execute(shop.outbox.table.insert().values(**row))
    shop.outbox.relay()
    assert (consumer.drain(), shop.left()) == ([], [])


def test_the_id_of_a_duplicate_finds_the_real_job(app, shop, consumer):
    real = shop.ship.using(idempotency_key="k").enqueue(1)
    (job,) = shop.commit(shop.call(1, idempotency_key="k"))
    assert consumer.drain() == [real.id]
    assert (app.job(job.id).info().id, job.info().id, job.result(0)) == (real.id, real.id, None)


def test_a_delay_counts_from_the_enqueue(shop):
    soon, later = shop.leave_behind(shop.call(1, delay=600), shop.call(2, delay=7200))
    with shop.engine.connect() as connection:
        created = connection.scalar(sa.select(shop.outbox.table.c.created_at))
    shop.change_rows(created_at=created - timedelta(hours=1))
    shop.outbox.relay()
    assert soon.status() == "queued"
    assert 3500 < (later.info().due_at - later.info().created_at).total_seconds() <= 3601


def test_a_row_refused_by_a_full_queue_keeps_its_place_while_other_lanes_go_on(app, shop, consumer):
    app.queue("small", max_waiting=1)
    first_in_queue = shop.ship.using(queue="small").enqueue(0)
    stuck = shop.leave_behind(shop.call(1, "a", queue="small"), *(shop.call(n, "a") for n in range(2, 230)))
    free = shop.leave_behind(shop.call(1, "b"), shop.call(2))
    shop.outbox.relay()
    assert shop.left() == ids(stuck)
    assert "max_waiting of 1" in next(shop.outbox.rows()).refusal
    with pytest.raises(QueueFull, match="older job of this lane"):
        shop.ship.using(lane="a").enqueue(999)
    assert sorted(consumer.drain()) == sorted(ids([first_in_queue, *free]))
    shop.outbox.relay()
    assert consumer.drain() == ids(stuck)


def test_a_conflict_is_set_aside_and_its_lane_goes_on(shop, consumer):
    first, conflict, last = shop.commit(
        shop.call(1, "a", idempotency_key="k"), shop.call(2, "a", idempotency_key="k"), shop.call(3, "a")
    )
    shop.outbox.relay()
    assert consumer.drain() == ids([first, last])
    assert shop.app.job(conflict.id).status() == "failed"
    with pytest.raises(JobFailed, match="has other arguments"):
        conflict.result()
    shop.outbox.discard(conflict.id)
    assert shop.left() == []


def test_a_damaged_row_is_set_aside(shop, consumer):
    (damaged,) = shop.leave_behind(shop.call(1, "a"))
    shop.change_rows(options="[")
    jobs = shop.commit(shop.call(2, "a"))
    assert (consumer.drain(), damaged.status()) == (ids(jobs), "failed")


def test_any_lane_name_and_a_large_payload_survive_the_table(shop, consumer):
    lane, call = "\0'é%" * 100, shop.call(bytes(range(256)) * 12_000, "\0'é%" * 100)
    shop.commit(call)
    assert [(claim.lane, claim.payload) for claim in consumer.claim()] == [(lane, call.payload)]


def test_enqueue_hooks_see_a_job_once_and_where_it_is_enqueued(app, shop):
    sources = ["request", "relay"]

    @contextlib.contextmanager
    def stamp(calls, ids):
        calls[0].options["subject"] = sources.pop(0)
        yield

    app.enqueue_hooks.append(stamp)
    (job,) = shop.leave_behind(shop.call(1))
    shop.outbox.relay()
    assert (job.info().subject, sources) == ("request", ["relay"])


def test_a_listener_can_enqueue_in_the_middle_of_a_flush(shop, consumer):
    class Base(DeclarativeBase):
        pass

    class Order(Base):
        __tablename__ = "orders"
        id: Mapped[int] = mapped_column(primary_key=True)

    Base.metadata.create_all(shop.engine)
    jobs = []
    with Session(shop.engine) as session, session.begin():
        sa.event.listen(
            session, "after_flush", lambda *_: jobs.append(shop.outbox.enqueue(session, shop.call(1)))
        )
        session.add(Order())
    assert consumer.drain() == [jobs[0].id]


def test_a_row_that_is_set_aside_raises_an_alert(app, shop):
    shop.commit(shop.call(1, idempotency_key="k"), shop.call(2, idempotency_key="k"))
    heard = []
    app.on_alert(heard.append)
    periodic_tasks = [*app.periodic_tasks, *common_tasks(app, "scheduler")]

    def hears():
        for _, periodic_task in periodic_tasks:
            periodic_task()
        return [alert for alert in heard if alert.kind == "outbox_refused"]

    assert shop.left()[0] in until(hears)[0].message


def test_a_relay_without_its_table_is_a_finding_until_the_table_is_back(app, shop):
    ((_, nudge),), (check,) = app.periodic_tasks, app.health_checks
    shop.outbox.table.drop(shop.engine)
    until(lambda: nudge() or [finding.kind for finding in check()] == ["outbox_stalled"])
    with pytest.raises(Unavailable, match="that the table has been created"):
        shop.ship.using(lane="a").enqueue(1)
    shop.outbox.table.create(shop.engine)
    until(lambda: nudge() or not list(check()))


def test_a_session_on_another_database_is_refused(shop):
    with Session(sa.create_engine("sqlite://")) as session, pytest.raises(ConfigError, match="of its own"):
        shop.outbox.enqueue(session, shop.call(1))


def test_an_async_enqueue_does_not_wait_for_the_apps_own_threads(shop, consumer):
    release = threading.Event()

    async def produce():
        hogs = [asyncio.create_task(asyncio.to_thread(release.wait)) for _ in range(40)]
        await asyncio.sleep(0)
        try:
            return await asyncio.wait_for(shop.ship.using(lane="a").aenqueue(1), 30)
        finally:
            release.set()
            await asyncio.gather(*hogs)

    assert [asyncio.run(produce()).id] == consumer.drain()


def test_a_row_gets_its_headers_at_the_enqueue_and_expires_from_then(shop, consumer):
    locale = ["pl"]
    shop.app.on_enqueue(lambda job: job.headers.update(locale=locale[0]))
    shop.leave_behind(shop.call(1, expires=60, timeout=5), shop.call(2, expires=7200))
    locale[0] = "en"
    shop.change_rows(created_at=datetime.now(UTC) - timedelta(hours=1))
    shop.outbox.relay()
    first, second = consumer.claim()
    assert (first.metadata.headers, first.metadata.run_timeout) == ('{"locale":"pl"}', 5000)
    assert first.metadata.expires_at <= first.claimed_at < second.metadata.expires_at


def test_the_rows_of_a_debounce_key_are_not_overtaken(shop, consumer):
    index = shop.app.task(name="index", debounce=Debounce(0, key="{doc}"))(lambda doc, version: None)
    handles = shop.leave_behind(index.prepare("a", 1), index.using(priority=3).prepare("b", 1))
    handles += shop.commit(index.prepare("a", 2))
    handles.append(index.enqueue("b", 2))
    shop.outbox.relay()
    claims = consumer.claim()
    assert [codec.decode_call(claim.payload).args for claim in claims] == [("b", 2), ("a", 2)]
    consumer.finish(*claims)
    assert [job.status() for job in handles] == ["finished"] * 4
