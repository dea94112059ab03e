"""An unchanged rq-dashboard, in a process of its own."""

import os
import sys

import httpx
import pytest
import rq

from lanework.queues.admin.admin import Action
from lanework.queues.admin.selection import Criteria
from lanework.queues.claims.values import Ending, RunFailure
from tests.support.consumer import sweep
from tests.support.project import Running, reaches, until
from tests.support.topologies import free_port, is_listening

SECRET = "hunter2"


@pytest.fixture
def dashboard(app, tmp_path):
    port, url = str(free_port()), app.store.client.url
    command = [
        sys.executable,
        "-m",
        "rq_dashboard",
        "--bind",
        "127.0.0.1",
        "--port",
        port,
        "--redis-url",
        url,
    ]
    server = Running(command, tmp_path, os.environ, tmp_path / "dashboard.log")
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}/0/data", trust_env=False) as http:
            until(lambda: is_listening(port))

            def get(path):
                reply = http.get(path).raise_for_status()
                assert SECRET not in reply.text
                return reply.json()

            yield get
    finally:
        server.kill()


def listed(dashboard, registry):
    return dashboard(f"/jobs/default/{registry}/10/asc/1.json")["jobs"]


@pytest.mark.needs("rq>=2")  # rq-dashboard itself fails on an earlier one.
def test_it_shows_task_names_errors_and_the_current_job(app, project, dashboard, redis):
    tasks = project.define("""
        app.queue("default", concurrency=5)

        @app.task(lane="a")
        def hold(secret):
            wait_for("end")

        @app.task(max_attempts=1)
        def broken(secret):
            assert allowed("mended"), "<img src=x>" + "é" * 1000
    """)
    running, _, dead = tasks.hold.enqueue(SECRET), tasks.hold.enqueue(SECRET), tasks.broken.enqueue(SECRET)
    assert [job["description"] for job in listed(dashboard, "queued")] == ["tasks.hold", "tasks.broken"]
    worker = project.worker()
    reaches(dead, "failed")
    (failed,) = listed(dashboard, "failed")
    assert failed["exc_info"].startswith("AssertionError: \u2039img src=x>ééé")
    assert dashboard(f"/job/{dead.id}.json")["exc_info"] == failed["exc_info"]
    assert listed(dashboard, "deferred")[0]["description"] == "tasks.hold"

    def current_job():
        return dashboard("/workers.json")["workers"][0]["current_job"]

    shown = until(lambda: (job := current_job()) != "idle" and running.id in job["description"] and job)
    assert shown["call_string"] == "tasks.hold()"
    assert running.id in dashboard(f"/job/{shown['job_id']}.json")["description"]
    with app.store.selections.new(Action.CANCEL) as selection:
        selection.find(Criteria())
        assert shown["job_id"] not in [*selection]
    assert sweep(app.store) == []

    project.allow("end"), project.allow("mended")
    dead.retry()
    until(lambda: len(listed(dashboard, "finished")) == 3 and current_job() == "idle")
    assert [job["exc_info"] for job in listed(dashboard, "finished")] == [None] * 3
    worker.stop()
    assert not redis.keys("*lanework-worker*") + redis.keys("*execution*") + redis.keys("rq:results:*")


@pytest.mark.needs("rq>=2")
def test_a_canceled_job_keeps_its_task_name_as_text(app, dashboard):
    app.task(name="<b>")(lambda secret: None).enqueue(SECRET).cancel()
    assert listed(dashboard, "canceled")[0]["description"] == "\u2039b>"


def test_a_waiting_job_is_smaller_than_rqs_and_its_error_is_small(app, redis, consumer):
    job = app.task(name="shop.orders.ship")(lambda order: None).enqueue(7)
    theirs = rq.Queue("theirs", connection=redis).enqueue("shop.orders.ship", 7)
    assert redis.memory_usage(f"rq:job:{job.id}") < redis.memory_usage(theirs.key)
    consumer.end(*consumer.claim(), Ending.DEAD, failure=RunFailure("Boom", "it broke"))
    assert redis.memory_usage(f"rq:results:{job.id}") < 1200
    redis.delete(f"rq:job:{job.id}")
    sweep(app.store)
    assert not redis.exists(f"rq:results:{job.id}")
