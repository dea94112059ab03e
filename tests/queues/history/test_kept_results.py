"""Results that other jobs will read stay within maxmemory, and go once they have been read."""

import os

import pytest

from lanework import App
from lanework.local_redis import LocalRedis
from lanework.scheduler.alerts import rules
from tests.support.consumer import advance, state, sweep

MIB = 2**20
RESULT = os.urandom(100_000)


@pytest.fixture
def app():
    with LocalRedis(args=["--maxmemory", "25mb"]) as server:
        app = App(server.url)
        yield app
        app.store.client.close()


@pytest.fixture(params=["plain", "limited"])
def part(app, request):
    limits = [app.limit("api", concurrency=2)] if request.param == "limited" else []
    return app.task(name="part", limits=limits)(lambda: None)


@pytest.fixture
def total(app):
    return app.task(name="total")(lambda: None)


def run_all(app, consumer, result=RESULT):
    """Runs what can run, with a large result for each part. Returns the ids, and the most memory in use."""
    ran, peak = [], 0
    advance(app, 1)
    while (reply := consumer.exchange(threads=4)).claims or "more" in reply.stop_reasons:
        for claim in reply.claims:
            consumer.finish(claim, result=result if claim.task == "part" else b"")
        ran += [claim.job_id for claim in reply.claims]
        peak = max(peak, app.store.memory.read().used)
    return ran, peak


def fan_in(app, part, total, how, count):
    if how == "after":
        parts = app.enqueue_many([part.prepare()] * count)
        return parts, total.using(after=parts).enqueue()
    with app.batch(on_complete=total.prepare(), keep_results=True) as batch:
        parts = app.enqueue_many([part.prepare()] * count)
    return parts, batch.callback()


@pytest.mark.parametrize("how", ["batch", "after"])
def test_jobs_whose_results_cannot_be_kept_wait_for_memory_while_others_run(
    app, part, total, consumer, redis, how
):
    parts, last = fan_in(app, part, total, how, 250)
    other = part.enqueue()
    ran, peak = run_all(app, consumer)
    assert (other.status(), last.status()) == ("finished", "deferred")
    assert parts[-1].why().cause == "memory"
    ran.remove(other.id)
    assert len(ran) > 120
    assert peak < 24 * MIB
    room = app.store.memory.read()
    (alert,) = rules.of_memory(room, lambda: app.store.memory.usage(room.used), is_open=False)
    assert f"{250 - len(ran)} jobs wait until there is room" in alert.message

    if how == "batch":
        assert total.enqueue().cancel(), "producers still have room"
    assert sweep(app.store) == []

    redis.config_set("maxmemory", "100mb")
    ran += run_all(app, consumer)[0]
    assert ran == [job.id for job in [*parts, last]]


def test_a_batch_that_fits_completes_in_a_nearly_full_redis(app, part, total, consumer, redis):
    _, last = fan_in(app, part, total, "batch", 10)
    redis.setrange("ballast", 20 * MIB, b"x")
    redis.config_set("maxmemory", app.store.memory.read().used * 100 // 89)
    run_all(app, consumer, RESULT[:20_000])
    assert last.status() == "finished"


def test_chains_whose_results_do_not_all_fit_at_once_complete(app, part, total, consumer):
    jobs = app.enqueue_many([part.prepare()] * 230)
    for task in (part, total):
        jobs = app.enqueue_many(task.using(after=job).prepare() for job in jobs)
    peaks = []
    while (outcome := run_all(app, consumer))[0]:
        peaks.append(outcome[1])
    assert (state(app).ready, state(app).deferred) == (0, 0)
    assert max(peaks) < 26 * MIB  # Redis 8 also counts Lua's garbage, which reaches 2 MB here.


@pytest.mark.parametrize("how", ["batch", "after"])
@pytest.mark.parametrize("ending", ["finished", "canceled"])
def test_kept_results_make_room_as_soon_as_their_reader_has_ended(app, total, consumer, redis, how, ending):
    part = app.task(name="part", queue="parts")(lambda: None)
    _, last = fan_in(app, part, total, how, 80)
    consumer.queues = ["parts"]
    for claim in consumer.claim():
        consumer.finish(claim, result=RESULT, keep=0.001)
    advance(app, 1)
    advance(app, 3600)
    redis.config_set("maxmemory", "8mb")
    consumer.queues = ["default"]
    consumer.drain() if ending == "finished" else last.cancel()
    assert total.enqueue().status() == "queued"
