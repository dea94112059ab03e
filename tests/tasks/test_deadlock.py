"""A job that waits to enqueue, while it holds what the jobs that would make room need."""

import re

import pytest

from lanework import App
from lanework.local_redis import LocalRedis
from tests.support.project import reaches, until

TASKS = """
from lanework.tasks.enqueueing import deadlock

deadlock._FIRST_CHECK_SECONDS = deadlock._CHECK_EVERY_SECONDS = 0.01
app.queue("serial", concurrency=1)
app.queue("small", max_waiting=5)
one, two = app.limit("one", concurrency=1), app.limit("two", concurrency=2)

@app.task({options})
def part(body): {part}

@app.task({options}, max_attempts=1)
def fan_out(lane=None):
    record("began")
    wait_for("go on")
    app.enqueue_many((part.using(lane=lane).prepare(os.urandom(30_000)) for _ in range({parts})), wait=None)
"""


@pytest.fixture
def app():
    with LocalRedis(args=["--maxmemory", "12mb"]) as server:
        app = App(server.url)
        yield app
        app.store.client.close()


@pytest.mark.parametrize(
    ("options", "lane", "error", "holds"),
    [
        ("limits=[one]", None, "RedisFull", "a slot of limit 'one'"),
        ("queue='serial'", None, "RedisFull", "a slot of queue 'serial'"),
        ("queue='default'", "a", "RedisFull", "lane 'a'"),
        ("queue='small', limits=[one]", None, "QueueFull", "a slot of limit 'one'"),
    ],
)
def test_a_job_that_waits_for_itself_fails_at_once_and_says_why(project, options, lane, error, holds):
    tasks = project.define(TASKS.format(options=options, part="...", parts=500))
    job = tasks.fan_out.using(lane=lane).enqueue(lane)
    project.allow("go on")
    project.worker("--threads", 2)
    reaches(job, "failed")
    assert job.info().error == error
    assert f"this job holds {holds}" in job.info().message


def test_of_two_jobs_that_hold_all_the_slots_only_one_fails(project):
    tasks = project.define(TASKS.format(options="queue='small', limits=[two]", part="...", parts=8))
    jobs = [tasks.fan_out.enqueue() for _ in range(2)]
    project.worker("--threads", 3)
    until(lambda: len(project.events()) == 2)
    project.allow("go on")
    until(lambda: sorted(job.status() for job in jobs) == ["failed", "finished"])


def test_a_job_goes_on_waiting_while_a_slot_is_at_work(project, redis):
    options = "queue='small', limits=[two]"
    tasks = project.define(TASKS.format(options=options, part="wait_for('parts')", parts=8))
    job = tasks.fan_out.enqueue()
    project.allow("go on")
    project.worker("--threads", 3)
    until(lambda: redis.exists("rq:lw:stalled:small"))
    project.allow("parts")
    reaches(job, "finished")


def test_a_job_goes_on_waiting_where_something_else_has_filled_redis(project, redis):
    tasks = project.define(TASKS.format(options="queue='serial'", part="...", parts=1))
    job = tasks.fan_out.enqueue()
    tasks.part.enqueue(b"")
    project.worker()
    project.saw("began")
    redis.config_set("maxmemory", 1)
    project.allow("go on")
    # As text, since redis-py 4 does not parse this section.
    until(
        lambda: re.search(
            rb"errorstat_OOM:count=([6-9]|\d\d)", tasks.app.store.client.call("INFO", "errorstats")
        )
    )
    redis.config_set("maxmemory", 0)
    reaches(job, "finished")
