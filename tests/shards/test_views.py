"""The commands, the pages and the metrics add the shards up."""

import inspect
import json
import re
from html import unescape

import pytest

from lanework.queues.admin.admin import Action
from lanework.queues.admin.selection import Criteria
from lanework.queues.connection.client import Client
from lanework.queues.operations import BoundOperation
from lanework.queues.store import Store
from tests.shards.scenes import ShardConsumer, assert_sound
from tests.support.served import served
from tests.web.test_metrics import scrape

# Only another subject of the same shard calls these.
WITHIN_A_SHARD = {
    *(
        "audit.summary",
        "batches.cancel_chosen",
        "batches.visit_unended",
        "dead_letters.deaths",
        "listings.key_of",
    ),
    *(
        "limits.limiter_state",
        "memory.after_refusal",
        "memory.estimates",
        "memory.repeat_with_room",
        "steps.mark_late",
    ),
}


@pytest.fixture
def jobs(app):
    """Sixty lanes, each with a dead letter and a job behind it."""
    task, consumer = app.task(name="t")(lambda: None), ShardConsumer(app)
    jobs = app.enqueue_many(task.using(lane=f"l{n % 60}", subject=f"Order {n}").prepare() for n in range(120))
    for claim in consumer.claim():
        consumer.dead_letter(claim)
    return jobs


def test_a_sharded_store_offers_all_that_a_store_does(app):
    plain, sharded, missing = Store(Client("redis://unused")), app.store.current(), set()
    for subject in (name for name in dir(plain) if not name.startswith("_") and name != "client"):
        for name in dir(part := getattr(plain, subject)) if not callable(getattr(plain, subject)) else ():
            method = getattr(part, name)
            is_offered = not name.startswith("_") and (
                inspect.ismethod(method) or isinstance(method, BoundOperation)
            )
            if is_offered and not hasattr(getattr(sharded, subject), name):
                missing.add(f"{subject}.{name}")
    assert missing == WITHIN_A_SHARD


@pytest.mark.slow
def test_the_commands_count_and_change_jobs_on_every_shard(app, jobs, project):
    project.define("")
    (queue,) = json.loads(project.run("status", "--json").stdout)["queues"]
    assert (queue["dead"], queue["blocked"]) == (60, 60)
    assert jobs[7].id in project.run("find", "Order 7").stdout
    assert project.run("failed", "retry", "--all").returncode == 0
    assert app.store.queues.states()[0].ready == 60
    assert app.store.selections.change_all(Action.CANCEL, Criteria()).total() == 120
    assert json.loads(project.run("check", "--json").stdout)["queues"][0]["canceled"] == 120
    assert_sound(app)


@pytest.mark.parametrize(
    ("path", "first", "last"),
    [
        ("/jobs?state=deferred", 60, 120),
        ("/jobs?state=dead&task=t", 0, 60),
        ("/dead-letters/cause?queue=default&task=t&error=Boom", 0, 60),
        ("/held-lanes", 0, 60),
        ("/search?q=order", 0, 120),
    ],
)
def test_a_list_goes_through_every_shard_once(app, jobs, path, first, last):
    listed = []
    with served(app) as http:
        while path:
            page = http.get(unescape(path)).raise_for_status().text
            listed += re.findall(r'href="/jobs/(\w+)"', page)
            path = (re.findall(r'href="([^"]+)">Next<', page) or [None])[0]
    assert sorted(listed) == sorted(job.id for job in jobs[first:last])


def test_the_pages_and_the_metrics_show_one_app(app, jobs):
    with served(app) as http:
        for path in (
            "/",
            "/batches",
            "/schedules",
            "/lane?name=l7",
            "/task?name=t",
            "/rq/0/data/workers.json",
        ):
            http.get(path).raise_for_status()
        for page in ("jobs", "workflows"):
            assert "Order 67" in http.get(f"/{page}/{jobs[67].id}").text
        assert http.get("/rq/0/data/queues.json").json()["queues"][0]["failed_job_registry_count"] == 60
        metrics = scrape(http)
    assert (metrics["held_lanes",], metrics["jobs_accepted_total", "default", "t"]) == (60, 120)
