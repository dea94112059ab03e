"""Limits, breakers and a queue's concurrency hold over all the shards together."""

from itertools import accumulate

import pytest

from lanework import Breaker
from tests.shards.scenes import LANES, ShardConsumer, assert_sound, keys_like
from tests.support.project import until


def spread(app, task, jobs=16, **options):
    return app.enqueue_many(task.using(lane=f"l{n}", **options).prepare() for n in range(jobs))


@pytest.mark.parametrize("kind", ["limit", "queue"])
def test_only_so_many_run_at_once_on_all_shards(app, kind):
    app.queue("default", concurrency=3 if kind == "queue" else None)
    limits = [app.limit("api", concurrency=3)] * (kind == "limit")
    jobs = spread(app, app.task(name="t", limits=limits)(lambda: None))
    first, second = ShardConsumer(app), ShardConsumer(app)
    running = first.claim()
    assert (len(running), second.claim()) == (3, [])
    waiting = next(job for job in jobs if job.status() != "started")
    assert waiting.why().cause == {"limit": "limit", "queue": "queue concurrency"}[kind]
    assert [(each.in_use, each.waiting) for each in app.limit_states()] == [(3, 13) if limits else (0, 0)]
    assert_sound(app)
    first.finish(running.pop())
    (other,) = second.claim()
    first.finish(*running), second.finish(other)
    assert len(first.drain()) == 12
    assert keys_like(app, "permits:*") == keys_like(app, "slots") == []


def test_each_tenant_has_its_own_share(app):
    task = app.task(name="t", limits=[app.limit("api", concurrency=2, per_tenant=True)])(lambda: None)
    for tenant in "ab":
        app.enqueue_many(
            task.using(lane=lane + tenant * n, tenant=tenant).prepare() for lane in LANES for n in (1, 2)
        )
    assert sorted(claim.metadata.tenant for claim in ShardConsumer(app).claim()) == [*"aabb"]


def test_failures_on_any_shards_open_one_breaker(app):
    limit = app.limit("api", concurrency=1, breaker=Breaker(failures=3, cooldown=600))
    jobs, consumer = spread(app, app.task(name="t", limits=[limit])(lambda: None)), ShardConsumer(app)
    for _ in range(3):
        consumer.fail(*consumer.claim())
    assert (consumer.claim(), app.limit_states()[0].open_breakers) == ([], 1)
    assert {job.why().cause for job in jobs} == {"backoff", "breaker"}
    app.store.limits.resume("api")
    assert len(consumer.drain()) == 13


def test_the_slots_of_a_consumer_that_died_come_back(app):
    spread(app, app.task(name="t", limits=[app.limit("api", concurrency=2)])(lambda: None))
    dead, other = ShardConsumer(app), ShardConsumer(app)
    assert len(dead.claim()) == 2
    for name in reversed(app.store.claims.names_of(dead.name)):
        app.store.claims.recover(name, [], close=True)
    assert len(other.claim()) == 2 and other.claim() == []


def test_canceled_and_paused_jobs_take_no_slot(app):
    task = app.task(name="t", limits=[app.limit("api", concurrency=1)])(lambda: None)
    jobs, consumer = spread(app, task), ShardConsumer(app)
    (running,) = consumer.claim()
    for job in [job for job in jobs if job.id != running.job_id][:10]:
        job.cancel()
    app.store.admin.switch_task("pause", "t")
    consumer.finish(running)
    assert consumer.claim() == []
    app.store.admin.switch_task("resume", "t")
    assert len(consumer.drain()) == 5
    assert_sound(app)


@pytest.mark.slow
def test_workers_keep_to_a_rate_and_give_a_chunk_one_slot(project):
    tasks = project.define("""
        @app.task(lane="l{n}", limits=[app.limit("rate", rate="20/s")])
        def rated(n):
            record("rated")

        @app.chunked(lane="l{item}", size=10, wait=0.05, limits=[app.limit("one", concurrency=1)])
        def load(items: list[int]):
            record("chunk", 1)
            time.sleep(0.01)
            record("chunk", -1)
    """)
    jobs = tasks.app.enqueue_many(
        [*map(tasks.rated.prepare, range(50)), *map(tasks.load.prepare, range(200))]
    )
    project.worker(processes=2)
    until(lambda: tasks.app.store.stats.by_queue()[0].finished == len(jobs))
    starts = sorted(each.time for each in project.history() if each.event == ("rated",))
    assert min(later - earlier for earlier, later in zip(starts, starts[20:], strict=False)) > 0.95
    chunks = [event[1] for event in project.events() if event[0] == "chunk"]
    assert max(accumulate(chunks)) == 1 and len(chunks) < 2 * 100


def test_a_free_slot_does_not_wait_for_a_round_of_busy_shards(app):
    plain = app.task(name="plain")(lambda: None)
    spread(app, app.task(name="limited", limits=[app.limit("api", concurrency=1)])(lambda: None), jobs=20)
    consumer = ShardConsumer(app)
    consumer.finish(*consumer.claim())
    spread(app, plain, jobs=400)
    tasks = []
    for _ in range(20):
        (claim,) = consumer.exchange(threads=1, list_active=True).claims
        tasks.append(claim.task)
        consumer.finish(claim)
    assert tasks.count("limited") == tasks.count("plain") == 10
