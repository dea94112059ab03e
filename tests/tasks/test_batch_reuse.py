"""Batches with no id, in a job that runs again."""

import asyncio
from contextlib import contextmanager, suppress

import pytest

from lanework import App, Run
from lanework.queues.claims.values import Ending
from lanework.queues.scripting.scripts import script
from lanework.tasks.run import RunEnded, running
from lanework.values.encoding import codec
from tests.support.consumer import Consumer, advance, state
from tests.support.proxy import Proxy


class OpeningJob:
    """One job, whose runs the test plays."""

    enqueued = 0

    def __init__(self, app):
        self.app, self.consumer = app, Consumer(app, ["fill"])
        self.job = app.task(name="fill", queue="fill")(lambda: None).enqueue()

    def sender(self, url):
        return f"{self.claim.job_id} {self.claim.token}"

    def has_queued(self, since):
        pass

    def note_enqueue(self, prepared):
        pass

    def stop(self):
        raise RunEnded

    def checkpoint(self, cursor):
        self.app.store.steps.write(self.claim, "checkpoint", codec.encode(cursor))

    @contextmanager
    def run(self, ending=Ending.REQUEUE, **how):
        advance(self.app, 0)
        (self.claim,) = self.consumer.claim()
        token = running.set(Run(self.claim, "fill", self))
        try:
            with suppress(RunEnded):
                yield
        finally:
            running.reset(token)
        self.consumer.end(self.claim, ending, **how)


@pytest.fixture
def opener(app):
    return OpeningJob(app)


@pytest.fixture
def part(app, consumer):
    consumer.queues = ["default"]
    return app.task(name="part")(lambda n=0: None)


@pytest.fixture
def report(app):
    return app.task(name="report", queue="reports")(lambda about=None: None)


def callbacks(app):
    """How many have been released, and how many still wait."""
    reports = state(app, "reports")
    return reports.ready, reports.deferred


def test_a_repeated_run_fills_the_same_batch(app, opener, part, report, consumer):
    ids = set()
    for _ in range(3):
        with opener.run(), app.batch(on_complete=report.using(idempotency_key="r").prepare()) as batch:
            ids.add(batch.id)
            part.using(idempotency_key="k").enqueue()
    consumer.drain()
    assert (len(ids), batch.info().total, callbacks(app)) == (1, 1, (1, 0))


@pytest.mark.parametrize("fate", ["complete", "canceled", "expired"])
def test_a_repeat_of_an_ended_batch_enqueues_ordinary_jobs(app, opener, part, report, consumer, fate):
    with opener.run(), app.batch(on_complete=report.prepare()) as first:
        part.enqueue()
    if fate == "canceled":
        first.cancel()
    consumer.drain()
    Consumer(app, ["reports"]).drain()
    advance(app, 2 * 86400 if fate == "expired" else 0)
    with opener.run(), app.batch(on_complete=report.prepare()) as second:
        job = part.enqueue()
    assert (second.id, job.info().batch, consumer.drain()) == (first.id, None, [job.id])
    assert (callbacks(app), len(app.store.batches.recent())) == ((0, 0), fate != "expired")


def test_batches_are_told_apart_by_their_callbacks_and_then_by_their_order(app, opener, report):
    def fill(*subjects):
        with opener.run():
            for about in subjects:
                with app.batch(on_complete=report.prepare(about)) as batch:
                    yield batch.id

    a, b, second_a = fill({"x": 1, "y": 2}, "b", {"x": 1, "y": 2})
    assert list(fill("b", {"y": 2, "x": 1}, {"y": 2, "x": 1})) == [b, a, second_a]
    assert callbacks(app) == (3, 0)


def test_a_block_around_checkpoints_fills_one_batch(app, opener, part, report, consumer):
    for page in range(3):
        with opener.run(), app.batch(on_complete=report.prepare()) as batch:
            part.enqueue(page)
            opener.checkpoint(page + 1)
            if page < 2:
                raise RunEnded
    for _ in range(2):
        consumer.drain()
        with opener.run(), app.batch(on_complete=report.prepare()) as again:
            pass
    assert (again.id, batch.info().finished, callbacks(app)) == (batch.id, 3, (1, 0))
    assert len(app.store.batches.recent()) == 1


def test_a_batch_for_each_page_calls_back_for_each(app, opener, part, report, consumer):
    for page in range(3):
        for is_repeat in (False, True):
            with opener.run():
                with app.batch(on_complete=report.prepare()):
                    part.enqueue(page)
                if is_repeat:
                    opener.checkpoint(page + 1)
            consumer.drain()
    assert callbacks(app) == (3, 0)


@pytest.mark.parametrize("cut_short", [False, True])
def test_a_page_is_not_taken_for_a_repeat_of_one_that_checkpointed_inside_its_block(
    app, opener, part, report, consumer, cut_short
):
    for page in range(2):
        consumer.drain()
        with opener.run(), app.batch(on_complete=report.prepare()) as batch:
            part.enqueue(page)
            opener.checkpoint(page + 1)
            if page and cut_short:
                raise RunEnded
    with opener.run(), app.batch(on_complete=report.prepare()) as batch:
        pass
    assert (batch.info().pending, callbacks(app)) == (1, (1, 1))
    consumer.drain()
    assert callbacks(app) == (2, 0)


def test_a_poller_calls_back_in_each_round(app, opener, report):
    for _ in range(3):
        with opener.run(Ending.SNOOZE, delay=0), app.batch(on_complete=report.prepare()):
            pass
    assert callbacks(app) == (3, 0)


def test_a_cursor_that_comes_round_again_starts_new_batches_and_the_job_stays_small(
    app, opener, report, redis
):
    for _ in range(2):
        with opener.run():
            for page in range(100):
                opener.checkpoint(page)
                with app.batch(on_complete=report.prepare(page)):
                    pass
    assert callbacks(app) == (200, 0) and redis.hlen(f"rq:job:{opener.job.id}") < 60


def test_nested_batches_with_equal_callbacks_each_call_back_once(app, opener, part, report, consumer):
    for pages in ([0, 1], [1, 2]):
        with opener.run(), app.batch(on_complete=report.prepare()) as outer:
            for page in pages:
                opener.checkpoint(page)
                with app.batch(on_complete=report.prepare()):
                    part.using(idempotency_key=str(page)).enqueue()
            if page == 1:
                raise RunEnded
        consumer.drain()
    assert (outer.info().total, callbacks(app)) == (6, (3, 1))


def test_concurrent_batches_are_found_again_in_any_order(app, opener, part, report, consumer):
    async def fill(about):
        async with app.batch(on_complete=report.prepare(about)) as batch:
            await part.aenqueue()
        return about, batch.id

    async def main(*subjects):
        return set(await asyncio.gather(*map(fill, subjects)))

    with opener.run():
        first = asyncio.run(main("a", "a", "a", "b"))
    with opener.run():
        assert asyncio.run(main("b", "a", "a", "a")) == first
    consumer.drain()
    assert (len(first), callbacks(app)) == (4, (4, 0))


def test_a_batch_that_was_sealed_by_its_id_does_not_swallow_the_next_page(app, opener, report):
    with opener.run():
        with suppress(ValueError), app.batch(on_complete=report.prepare()) as batch:
            raise ValueError
        with app.batch(id=batch.id):
            pass
        opener.checkpoint(1)
    with opener.run(), app.batch(on_complete=report.prepare()):
        pass
    assert callbacks(app) == (2, 0)


def test_lost_replies_do_not_change_which_batch_is_which(app, opener, report, shared_server):
    for name in ("batches/open_batch", "batches/seal_batch"):
        app.store.client.call("SCRIPT", "LOAD", script(name).source)
    with Proxy(shared_server.port) as proxy, opener.run():
        remote = App(proxy.url)
        proxy.drop_reply(on=script("batches/open_batch").sha.encode())
        with remote.batch(on_complete=report.prepare()) as first:
            proxy.drop_reply(on=script("batches/seal_batch").sha.encode())
        with remote.batch(on_complete=report.prepare()) as second:
            pass
        remote.store.client.close()
    with opener.run():
        for earlier in (first, second):
            with app.batch(on_complete=report.prepare()) as batch:
                assert batch.id == earlier.id
    assert (proxy.strikes, callbacks(app)) == (2, (2, 0))


@pytest.mark.parametrize(
    "garbage", [b"\xff\x00", b"\x93\x01\x90\x90", b"\x81\xa6blocks\x92\x01\x81\xa2id\x90"]
)
def test_a_spoiled_record_only_starts_a_new_batch(app, opener, report, redis, garbage):
    key = f"rq:job:{opener.job.id}"
    for spoiled in (b"opened:", b"opened", b"nothing"):
        with opener.run(), app.batch(on_complete=report.prepare()):
            pass
        for field in redis.hkeys(key):
            if field.startswith(spoiled):
                redis.hset(key, field, garbage)
    assert callbacks(app) == (3, 0)


def test_a_canceled_job_neither_seals_nor_opens_a_batch(app, opener, report):
    with opener.run():
        with pytest.raises(RunEnded), app.batch(on_complete=report.prepare()):
            opener.job.cancel()
        with pytest.raises(RunEnded), app.batch(id="late"):
            pytest.fail("It opened.")
    assert ([info.state for info in app.store.batches.recent()], callbacks(app)) == (["open"], (0, 1))
