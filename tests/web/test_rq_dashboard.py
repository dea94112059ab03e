import subprocess
import sys

import pytest

from lanework import App, JobNotFound
from lanework.queues.jobs.records import Status
from lanework.web import create_app
from tests.support.consumer import Consumer, advance, state
from tests.support.project import until
from tests.web.scenes import SECRET, every_state, rq_and_broken_jobs, task_of


def pages_about(ids):
    yield from ("/rq/", "/rq/0/", "/rq/0/view", "/rq/0/view/queues", "/rq/0/view/workers", "/rq/0/view/jobs")
    yield from ("/rq/0/data/queues.json", "/rq/0/data/workers.json", "/rq/favicon.ico")
    yield "/rq/static/css/main.css"
    for status in Status:
        for order in ("asc", "dsc"):
            yield f"/rq/0/view/jobs/default/{status}/50/{order}/1"
            yield f"/rq/0/data/jobs/default/{status}/50/{order}/1.json"
    for job_id in ids:
        yield from (f"/rq/0/view/job/{job_id}", f"/rq/0/data/job/{job_id}.json")


def buttons_for(ids):
    for job_id in ids:
        yield from (f"/rq/job/{job_id}/requeue", f"/rq/job/{job_id}/delete")
    yield from ("/rq/requeue/default", "/rq/queue/default/compact")
    yield from (f"/rq/queue/default/{status}/empty" for status in Status)


def contents(redis):
    return {key: redis.dump(key) for key in redis.keys()}  # noqa: SIM118


def listed(client, status, size=50, order="asc", page=1):
    reply = client.get(f"/rq/0/data/jobs/default/{status}/{size}/{order}/{page}.json").json
    return [job["id"] for job in reply["jobs"]]


def test_every_route_answers_with_jobs_in_every_state(app, consumer, client, post, tmp_path):
    ids = [job.id for job in every_state(app, consumer).values()] + rq_and_broken_jobs(
        app, tmp_path / "unpickled"
    )
    replies = [*map(client.get, pages_about(ids)), *map(post, buttons_for(ids))]
    for reply in replies:
        path = reply.request.path
        allowed = {404} if "gone" in path or "string" in path else {200, 409} if "/rq/job/" in path else {200}
        assert reply.status_code in allowed, path
        assert SECRET.encode() not in reply.data and app.store.client.url.encode() not in reply.data, path
    assert not (tmp_path / "unpickled").exists()
    routes = client.application.url_map.bind("localhost")
    reached = {routes.match(r.request.path, r.request.method)[0] for r in replies if r.status_code == 200}
    assert reached == {name for name in client.application.view_functions if name.startswith("rq_dashboard.")}


def test_no_get_changes_anything(app, consumer, redis, client, tmp_path):
    ids = [job.id for job in every_state(app, consumer).values()] + rq_and_broken_jobs(
        app, tmp_path / "unpickled"
    )
    before = contents(redis)
    for path in pages_about(ids):
        client.get(path)
    assert {client.get(path).status_code for path in buttons_for(ids)} == {405}
    assert client.head("/rq/requeue/default").status_code == 405
    assert contents(redis) == before


@pytest.mark.parametrize("prefix", ["", "?prefix={shop}"])
def test_each_registry_lists_its_jobs_under_any_key_prefix(app, prefix):
    app = App(app.store.client.url + prefix)
    consumer = Consumer(app)
    jobs = every_state(app, consumer)
    client = create_app(app, login=lambda environ: True).test_client()
    (queue,) = client.get("/rq/0/data/queues.json").json["queues"]
    for status in Status:
        expected = {job.id for job in jobs.values() if job.status() == status}
        assert set(listed(client, status)) == expected != set()
        assert queue[f"{status}_job_registry_count"] == len(expected)
    assert client.get(f"/rq/0/data/job/{jobs['after'].id}.json").json["depends_on"] == [jobs["ready"].id]
    (worker,) = client.get("/rq/0/data/workers.json").json["workers"]
    assert (worker["name"], worker["current_job"]["job_id"]) == (consumer.worker, jobs["running"].id)


def test_pages_cover_the_queue_in_either_order(app, client):
    ids = [task_of(app).enqueue().id for _ in range(7)]
    for order, expected in (("asc", ids), ("dsc", ids[::-1])):
        assert [each for page in range(1, 6) for each in listed(client, "queued", 3, order, page)] == expected


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("0/data/jobs/default/queued/0/asc/0.json", 200),
        ("0/data/jobs/default/queued/999999999/dsc/999999999.json", 200),
        ("0/data/jobs/default/queued/x/asc/-1.json", 400),
        ("0/data/jobs/default/lost/8/asc/1.json", 404),
        ("7/view/queues", 404),
    ],
)
def test_a_mistyped_address_is_no_crash(client, path, status):
    assert client.get(f"/rq/{path}").status_code == status


def test_a_requeued_dead_letter_runs_before_the_rest_of_its_lane(app, consumer, post):
    head, follower = (task_of(app).using(lane="a").enqueue() for _ in range(2))
    consumer.dead_letter(*consumer.claim())
    assert post(f"/rq/job/{head.id}/requeue").json == {"status": "OK"}
    assert post(f"/rq/job/{head.id}/requeue").status_code == 409
    assert consumer.drain() == [head.id, follower.id]


def test_deleting_a_lanes_head_moves_the_lane_and_frees_its_key(app, consumer, post):
    ship = task_of(app).using(lane="a")
    head, follower = ship.using(idempotency_key="k").enqueue(), ship.enqueue()
    post(f"/rq/job/{head.id}/delete")
    again = ship.using(idempotency_key="k").enqueue()
    assert consumer.drain() == [follower.id, again.id]


def test_a_deleted_finished_job_keeps_its_key_and_a_canceled_one_is_gone(app, consumer, client, post):
    ship = task_of(app).using(idempotency_key="k")
    finished = ship.enqueue()
    consumer.drain()
    canceled = task_of(app).enqueue()
    canceled.cancel()
    post(f"/rq/job/{finished.id}/delete")
    post("/rq/queue/default/canceled/empty")
    assert listed(client, "finished") == listed(client, "canceled") == []
    assert ship.enqueue().duplicate
    with pytest.raises(JobNotFound):
        canceled.status()


def test_empty_cancels_all_that_waits_in_the_queue_and_nothing_else(app, consumer, post):
    ship, jobs = task_of(app), every_state(app, consumer)
    app.enqueue_many(ship.prepare() for _ in range(600))
    app.enqueue_many(ship.using(lane="a").prepare() for _ in range(40))
    elsewhere = ship.using(queue="other").enqueue()
    assert post("/rq/queue/default/queued/empty").json["count"] == 646
    left = {phase: job.status() for phase, job in jobs.items() if job.status() != "canceled"}
    assert left == {"finished": "finished", "dead": "failed", "running": "started"}
    assert (consumer.drain(), consumer.beat().canceling, elsewhere.status()) == ([], set(), "queued")


@pytest.mark.parametrize("status", ["deferred", "scheduled", "failed"])
def test_emptying_a_registry_ends_the_jobs_that_it_lists(app, consumer, client, post, status):
    jobs = every_state(app, consumer).values()
    ended = {*listed(client, status), *listed(client, "canceled")}
    post(f"/rq/queue/default/{status}/empty")
    assert {job.id for job in jobs if job.status() == "canceled"} == ended


def test_emptying_the_started_registry_stops_the_running_jobs(app, consumer, post):
    running = every_state(app, consumer)["running"]
    assert post("/rq/queue/default/started/empty").json["count"] == 1
    assert consumer.beat().canceling == {running.id}


@pytest.mark.parametrize(
    "button", ["/rq/requeue/default", "/change/cause/retry?queue=default&task=ship&error=Boom"]
)
def test_retrying_all_replays_a_lane_in_its_order(app, consumer, post, button):
    # Delayed jobs join their lane as they fall due, so their ids and enqueues are in the other order.
    jobs = app.enqueue_many(task_of(app).using(lane="a", delay=600 - n).prepare() for n in range(300))
    advance(app, 601)
    while claimed := consumer.claim():
        consumer.dead_letter(*claimed, hold=False)
    post(button)
    assert consumer.drain() == [job.id for job in reversed(jobs)]


def test_compact_drops_only_stale_ids(app, redis, consumer, post):
    ids = [task_of(app).enqueue().id for _ in range(3)]
    redis.delete(f"rq:job:{ids[1]}")
    post("/rq/queue/default/compact")
    assert state(app).ready == 2
    assert consumer.drain() == [ids[0], ids[2]]


PLAIN_DASHBOARD = """
import sys, flask, rq.cli, rq_dashboard
web = flask.Flask("original")
web.config["RQ_DASHBOARD_REDIS_URL"] = sys.argv[1]
rq_dashboard.web.setup_rq_connection(web)
web.register_blueprint(rq_dashboard.blueprint, url_prefix="/rq")
for path in sys.argv[2:]:
    web.test_client().get(path)
rq.cli.main(["info", "--url", sys.argv[1]])
"""


@pytest.mark.slow
def test_viewing_while_a_worker_is_dead_fails_and_loses_no_job(app, consumer, client):
    app.lease = 1  # RQ's tools go by the real clock, so the lease must really run out
    jobs = every_state(app, consumer)
    until(lambda: not app.store.workers.all()[0].alive)
    phases = {job.id: job.info().phase for job in jobs.values()}
    before, paths = state(app), list(pages_about(phases))
    for path in paths:
        client.get(path)
    assert client.get("/rq/0/data/workers.json").json["workers"][0]["remark"] == "(not responding)"
    look = subprocess.run(
        [sys.executable, "-c", PLAIN_DASHBOARD, app.store.client.url, *paths], capture_output=True, text=True
    )
    assert look.returncode == 0 and "1 executing" in look.stdout, look.stderr[-2000:]

    after = state(app)
    assert {job.id: job.info().phase for job in jobs.values()} == phases
    for count in ("ready", "deferred", "scheduled", "running", "finished", "dead"):
        assert getattr(after, count) == getattr(before, count), count
    advance(app, 0, reclaim=True)
    assert jobs["running"].id in Consumer(app).drain()
