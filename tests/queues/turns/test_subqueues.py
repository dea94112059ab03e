"""Jobs with a priority or a tenant are counted, listed, repaired and imported as any others are."""

import json

import pytest

from lanework import QueueFull
from lanework.queues.jobs.records import Status
from lanework.queues.scripting import scripts
from lanework.rq.importing import BackgroundImports
from tests.support.consumer import advance, state, sweep
from tests.support.project import until
from tests.support.rq_clients import ImportingConsumer, rq_queue
from tests.support.served import served


@pytest.fixture
def work(app):
    return app.task(name="work")(lambda n=0: None)


def call_directly(app, job_id, **request):
    scripts.run(app.store.client, "enqueue/enqueue_v1", job_id, json.dumps({"task": "work"} | request))


def test_counts_ages_and_lists_see_them(app, work):
    ranked = [work.using(priority=3).enqueue().id, work.using(tenant="a", lane="l").enqueue().id]
    advance(app, 100)
    plain, follower = work.enqueue().id, work.using(tenant="a", lane="l").enqueue().id
    dependent = work.using(after=plain).enqueue().id
    now = state(app)
    assert (now.ready, now.deferred, now.waiting, now.subqueues, now.highest_priority) == (3, 2, 4, 3, 3)
    assert 100 <= now.oldest_age < 110

    listings = app.store.listings
    counts = listings.counts(["default"])["default"]
    assert (counts[Status.QUEUED], counts[Status.DEFERRED]) == (3, 2)
    assert listings.page("default", Status.QUEUED, 0, 2) == (3, [plain, ranked[0]])
    assert listings.page("default", Status.QUEUED, 0, 2, backwards=True) == (3, ranked[::-1])
    assert listings.page("default", Status.DEFERRED, 0, 9) == (2, [follower, dependent])
    assert len(rq_queue(app)) + rq_queue(app).deferred_job_registry.count == 5
    with served(app) as http:
        assert 'lanework_queue_highest_priority{queue="default"} 3.0' in http.get("/metrics").text


def test_they_count_towards_max_waiting(app, work):
    app.queue("default", max_waiting=2)
    work.using(priority=1).enqueue()
    work.using(tenant="a").enqueue()
    with pytest.raises(QueueFull):
        work.enqueue()


@pytest.mark.parametrize("lost", ["rq:lw:turns:*", "rq:lw:ready:*", "rq:deferred:*"])
def test_the_sweep_finds_them_when_a_key_is_lost(app, work, consumer, redis, lost):
    jobs = [work.using(priority=1).enqueue().id, work.using(tenant="a").enqueue().id]
    redis.delete(*redis.keys(lost))
    assert sweep(app.store)
    assert (state(app).ready, sweep(app.store), consumer.drain()) == (2, [], jobs)


@pytest.mark.parametrize("lost", ["rq:lw:waiting:limit:api", "rq:lw:waiting:*default", "rq:lw:waiting:* *"])
def test_the_sweep_finds_groups_that_have_lost_their_place_at_a_limit(app, consumer, redis, lost):
    task = app.task(name="work", limits=[app.limit("api", concurrency=1)])(lambda: None)
    app.enqueue_many(task.using(tenant=str(n)).prepare() for n in range(4))
    running = consumer.claim()
    redis.delete(*redis.keys(lost))
    assert sweep(app.store)
    consumer.finish(*running)
    assert len(consumer.drain()) == 3


def test_rqs_tools_can_cancel_and_delete_them(app, work, consumer):
    canceled, deleted, kept = (work.using(tenant="a").enqueue() for _ in range(3))
    rq_queue(app).fetch_job(canceled.id).cancel()
    rq_queue(app).fetch_job(deleted.id).delete()
    assert (consumer.drain(), canceled.status(), state(app).waiting) == ([kept.id], "canceled", 0)


def test_imported_jobs_take_their_tenants_turns(app, work):
    consumer = ImportingConsumer(app)
    consumer.beat()
    for n in range(4):
        call_directly(app, f"noisy-{n}", args=[n], tenant="noisy", lane=f"lane-{n}")
    rq_queue(app).enqueue(work.using(tenant="small"), 10)
    work.using(lane="unjoined", priority=1).enqueue(20)
    call_directly(app, "urgent", args=[30], priority=2)
    assert consumer.calls_run() == [(30,), (20,), (0,), (10,), (1,), (2,), (3,)]
    assert sweep(app.store) == []


@pytest.mark.parametrize("backlog", [20, 1000])
def test_a_direct_call_with_a_priority_passes_a_backlog(app, work, backlog):
    consumer = ImportingConsumer(app)
    consumer.beat()
    app.enqueue_many([work.prepare()] * backlog)
    call_directly(app, "urgent", priority=1.0)
    BackgroundImports(app, 0, print).look()
    assert (consumer.claim_ids(1), sweep(app.store)) == (["urgent"], [])


def test_a_jobs_jobs_take_its_tenants_turns_but_not_its_allowance(project):
    tasks = project.define("""
        @app.task
        def fan_out():
            app.enqueue_many([part.prepare("noisy")] * 30)
            wait_for("go")

        @app.task
        def part(label):
            record(label, current().tenant)
    """)
    tasks.fan_out.using(tenant="noisy").enqueue()
    worker = project.worker("--burst", "--threads", 1)
    until(lambda: state(tasks.app).ready == 30)
    tasks.app.enqueue_many([tasks.part.prepare("other")] * 3)
    project.allow("go")
    assert worker.wait() == 0
    assert project.events()[:6] == [("noisy", None), ("other", None)] * 3
    assert project.run("check").returncode == 0


def test_a_priority_comes_through_the_command_line_and_http(project):
    tasks = project.define("""
        @app.task(priority=-3)
        def work(): pass
    """)
    job_id = project.run("enqueue", "tasks.work", "--priority", -7).stdout.strip()
    assert "-7" in project.run("job", job_id).stdout
    assert "priority up to -7" in project.run("status").stdout
    with served(tasks.app) as http:
        for given, stored in (({}, -3), ({"priority": 0}, 0), ({"priority": 9}, 9)):
            job_id = http.post("/api/jobs", json={"task": "tasks.work"} | given).json()["id"]
            assert http.get(f"/api/jobs/{job_id}").json()["priority"] == stored
        assert http.post("/api/jobs", json={"task": "tasks.work", "priority": 1.5}).status_code == 422
    assert project.run("check").returncode == 0
