"""Where jobs go, and their keys, lanes and refusals."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from lanework import Debounce, IdempotencyConflict, QueueClosed, QueueFull
from lanework.queues.operations import complete
from lanework.queues.shards.enqueueing.offers import new_offer
from lanework.queues.shards.keys import pointers
from tests.shards.scenes import LANES, ShardConsumer, assert_sound, keys_like


@pytest.fixture
def task(app):
    return app.task(name="t")(lambda n=0: None)


def waiting_by_shard(app):
    return [sum(state.waiting for state in each.store.queues.states()) for each in app.store.current().shards]


def test_lanes_spread_over_the_shards_and_keep_their_order(app, task):
    jobs = app.enqueue_many(task.using(lane=f"l{n % 40}").prepare(n) for n in range(400))
    assert min(waiting_by_shard(app)) >= 50 and app.store.queues.states()[0].waiting == 400
    order = ShardConsumer(app).drain()
    for lane in range(40):
        ids = [job.id for job in jobs[lane::40]]
        assert [each for each in order if each in ids] == ids
    assert {job.status() for job in jobs} == {"finished"}
    assert_sound(app)


@pytest.mark.parametrize("first_lane", [None, *LANES])
def test_a_key_is_one_job_whatever_its_lanes(app, task, first_lane):
    consumer, first = ShardConsumer(app), task.using(lane=first_lane, idempotency_key="k").enqueue()
    for _ in ("while it waits", "once it has finished"):
        for lane in (None, *LANES):
            again = task.using(lane=lane, idempotency_key="k").enqueue()
            assert (again.id, again.duplicate) == (first.id, True)
            with pytest.raises(IdempotencyConflict):
                task.using(lane=lane, idempotency_key="k").enqueue(1)
        consumer.drain()
    assert app.store.stats.by_queue()[0].accepted == 1


def test_a_key_that_was_freed_goes_to_another_lanes_shard(app, task):
    for lane in LANES:
        job = task.using(lane=lane, idempotency_key="k").enqueue()
        assert not job.duplicate and app.store.lanes.read(lane).length == 1
        assert asyncio.run(task.using(idempotency_key="k").aenqueue()).id == job.id
        job.cancel()


def test_a_producer_that_stalls_after_its_pointer_does_not_make_a_second_job(app, task):
    store, call = app.store.current(), task.using(lane=LANES[0], idempotency_key="k").prepare()
    stalled = new_offer(store.shards, call, app.store.id_for(call))
    complete(pointers.reserve(stalled.key.home, "outside", (), [stalled.key], patient=False))
    assert not task.using(lane=LANES[1], idempotency_key="k").enqueue().duplicate
    late = stalled.shard.store.admission.offer([stalled.as_sent()], [stalled.id], "", "outside")
    assert (late.count, late.has_key_moved, sum(waiting_by_shard(app))) == (0, True, 1)


def test_producers_that_race_with_other_lanes_get_one_job_for_each_key(app, task):
    def produce(seed):
        lanes = random.Random(seed).choices([None, *LANES], k=60)
        calls = [task.using(lane=lane, idempotency_key=f"k{n}").prepare() for n, lane in enumerate(lanes)]
        jobs = app.enqueue_many(calls) if seed % 2 else [app.enqueue_many([call])[0] for call in calls]
        return [job.id for job in jobs]

    with ThreadPoolExecutor(6) as threads:
        first, *others = threads.map(produce, range(6))
    assert others == [first] * 5 and sum(waiting_by_shard(app)) == 60


def test_the_pointers_of_free_keys_are_removed(app, task):
    kept, freed = (task.using(lane=LANES[1], idempotency_key=key).enqueue() for key in "ab")
    freed.cancel()
    store = app.store.current()
    for shard in store.shards:
        shard.client.call("HSET", f"{shard.client.prefix}lw:settings", "clock", 2 * 3600_000)
    for upkeep in store.upkeep() * 2:
        upkeep.review_pointers()
    assert sum(app.store.client.call("HLEN", key) for key in keys_like(app, "pointers")) == 1
    assert task.using(lane=LANES[2], idempotency_key="a").enqueue().id == kept.id


@pytest.mark.parametrize("cause", ["closed", "conflict", "conflict within", "full"])
def test_nothing_after_a_refused_job_is_stored_on_any_shard(app, task, cause):
    calls = [task.using(lane=f"l{n}").prepare(n) for n in range(40)]
    app.queue("small", max_waiting=4)
    earlier = task.using(idempotency_key="k", queue="small", lane=LANES[2]).enqueue()
    app.store.admin.switch_queue("close", "shut")
    calls[3] = task.using(idempotency_key="within", lane=LANES[0]).prepare()
    calls[20], error = {
        "closed": (task.using(queue="shut").prepare(), QueueClosed),
        "conflict": (task.using(idempotency_key="k").prepare(1), IdempotencyConflict),
        "conflict within": (
            task.using(idempotency_key="within", lane=LANES[1]).prepare(1),
            IdempotencyConflict,
        ),
        "full": (task.using(queue="small", lane=earlier.info().lane).prepare(), QueueFull),
    }[cause]
    with pytest.raises(error) as refusal:
        app.enqueue_many(calls, wait=0)
    assert (refusal.value.accepted, sum(waiting_by_shard(app))) == (20, 21)


def test_debounced_calls_meet_on_one_shard(app):
    index = app.task(name="index", debounce=Debounce(60, key="{doc}"))(lambda doc, edit: None)
    ids = [{index.enqueue(doc, edit).id for edit in range(3)} for doc in range(12)]
    assert [len(each) for each in ids] == [1] * 12 and app.store.queues.states()[0].scheduled == 12


@pytest.mark.parametrize("lanes", [1, 50])
def test_a_large_enqueue_keeps_each_lanes_order_and_its_keys(app, task, lanes):
    calls = [task.using(lane=f"l{n % lanes}", idempotency_key=str(n)).prepare() for n in range(1500)]
    ids = [job.id for job in app.enqueue_many(calls)]
    assert [job.id for job in app.enqueue_many(calls)] == ids
    first_lane = set(ids[::lanes][:250])
    consumer, ran = ShardConsumer(app), []
    while len(ran) < len(first_lane):
        claims = consumer.exchange(threads=100, list_active=True).claims
        ran += [claim.job_id for claim in claims if claim.job_id in first_lane]
        consumer.finish(*claims)
    assert ran == ids[::lanes][:250]
    assert app.store.stats.by_queue()[0].accepted == 1500
