"""What a job's timeline says of its runs, its operators and its log lines."""

import json
import re

import pytest

from lanework import App, ConfigError
from lanework.local_redis import LocalRedis
from lanework.queues.admin.operators import acting_as
from lanework.queues.claims.values import Ending, RunFailure
from lanework.web import Visitor, create_app
from tests.support.consumer import Consumer, advance, sweep
from tests.support.project import reaches
from tests.web.scenes import HTML, task_of
from tests.web.test_pages import words

BOOM = RunFailure("Boom", "it broke")


def headings(client, job):
    timeline = re.search(r'<section id="timeline">(.*?)</section>', client.get(f"/jobs/{job.id}").text, re.S)
    return [each.replace("&#39;", "'") for each in re.findall(r"<b>(.*?)</b>", timeline[1])]


def logs(app, job):
    return [run.log for run in app.store.timelines.read(job.id, with_logs=True).runs]


def test_it_has_every_run_and_action_in_order(app, consumer, client, project):
    job = task_of(app).enqueue()
    project.define("")
    consumer.fail(*consumer.claim(), delay=600)
    assert project.run("wake", job.id, env={"USER": "ops"}).returncode == 0
    advance(app, 1)
    consumer.end(*consumer.claim(), Ending.REQUEUE, failure=RunFailure("", "On."), label="checkpoint")
    consumer.end(*consumer.claim(), Ending.REQUEUE, failure=RunFailure("", "Deploy."), label="requeued")
    consumer.dead_letter(*consumer.claim())
    job.mark_step_done("charge\nit")
    job.retry()
    advance(app, 1)
    (claim,) = consumer.claim()
    advance(app, 1)
    with acting_as("a\tscript"):
        job.cancel()
    consumer.finish(claim)
    assert headings(client, job) == [
        "Enqueued",
        "Run 1 failed",
        "Woken by ops at the command line",
        "Run 2 stopped at a checkpoint",
        "Run 3 was cut off",
        "Run 4 failed for good",
        "Step 'charge it' marked done",
        "Retried",
        "Run 5 was canceled",
        "Canceled by a script",
    ]
    assert "Woken by ops at the command line" in project.run("job", job.id).stdout
    assert sweep(app.store) == []


def test_bulk_actions_name_the_visitor_as_text(app, consumer):
    client = create_app(app, login=lambda _: Visitor(HTML)).test_client()
    token = re.search(r'var CSRF = "(\w+)"', client.get("/rq/").text)[1]
    with app.batch() as batch:
        jobs = app.enqueue_many([task_of(app).using(lane="a").prepare()] * 2)
    for _ in jobs:
        consumer.dead_letter(*consumer.claim(), hold=False)
    for path in ("/change/all/retry", f"/change/batch/cancel?id={batch.id}"):
        assert client.post(path, headers={"X-CSRFToken": token}).status_code == 303
    for reply in (client.get(f"/jobs/{job.id}") for job in jobs):
        assert HTML not in reply.text
        assert re.search("Retried by <img.* on the pages.*Canceled by <img", words(reply, "timeline"))


def test_only_the_last_ten_actions_are_kept(app):
    job = task_of(app).enqueue()
    for number in range(30):
        job.mark_step_done(f"step {number}")
    actions = app.store.timelines.read(job.id, with_logs=False).actions
    assert [each.step for each in actions] == [f"step {number}" for number in range(20, 30)]


@pytest.mark.parametrize("kind", ["", "async", "isolated"])
def test_a_failed_run_keeps_its_own_last_lines_as_the_apps_filters_left_them(app, project, kind):
    tasks = project.define(
        f"""
        import logging

        def mask(record):
            record.msg = record.msg.replace("hunter2", "***")
            return True

        log = logging.getLogger("shop")
        log.addFilter(mask)

        @app.task(keep_log_lines=2, max_attempts=2, backoff=Backoff(0.01), isolated={kind == "isolated"})
        {kind.replace("isolated", "")} def charge(name):
            for line in ("first", "card hunter2", "%s\\\\nrun " + str(current().attempt)):
                log.warning(line, *[name] * ("%" in line))
            raise ValueError

        @app.task(max_attempts=1)
        def other():
            log.warning("not kept")
            raise ValueError
    """.replace("\n         def", "\n        def")
    )
    *jobs, other = tasks.charge.enqueue("a"), tasks.charge.enqueue("b"), tasks.other.enqueue()
    project.worker()
    for job in (*jobs, other):
        reaches(job, "failed")
    for job, name in zip(jobs, "ab", strict=True):
        kept = [re.sub(r"\d\d:\d\d:\d\d WARNING shop: ", "", each) for each in logs(app, job)]
        assert kept == [f"card ***\n{name}\\nrun {run}" for run in (1, 2)]
    assert logs(app, other) == [None]


def test_log_lines_are_shown_only_where_arguments_are(app, consumer, project, monkeypatch):
    job = task_of(app).enqueue()
    consumer.end(*consumer.claim(), Ending.DEAD, failure=BOOM, log=f"hunter2 {HTML}")
    project.define("")

    def page(visitor):
        return create_app(app, login=lambda _: visitor).test_client().get(f"/jobs/{job.id}").text

    assert "hunter2" not in page(True) + project.run("job", job.id).stdout
    assert "hunter2" not in project.run("job", job.id, "--json").stdout + repr(job.attempts())
    monkeypatch.setenv("LANEWORK_WEB_SHOW_ARGUMENTS", "1")
    assert "hunter2" in page(True) and HTML not in page(True)
    assert "hunter2" not in page(Visitor(read_only=True))
    assert "hunter2" in project.run("job", job.id, "--show-args").stdout
    assert "hunter2" in json.loads(project.run("job", job.id, "--show-args", "--json").stdout)["logs"]["1"]


@pytest.mark.parametrize("how", ["discard", "finish"])
def test_log_lines_are_erased_with_the_arguments(app, consumer, redis, how):
    job = task_of(app).enqueue()
    consumer.end(*consumer.claim(), Ending.DEAD, failure=BOOM, log="hunter2")
    if how == "discard":
        job.discard()
    else:
        job.retry()
        consumer.finish(*consumer.claim(), keep=0)
    assert b"hunter2" not in b"".join(redis.hvals(f"rq:job:{job.id}"))


def test_the_latest_runs_keep_their_lines_within_one_bound(app, consumer):
    job = task_of(app).enqueue()
    for letter in "abcd":
        consumer.end(*consumer.claim(), Ending.RETRY, failure=BOOM, delay=0, log=letter * 3000)
        advance(app, 1)
    assert logs(app, job) == [None, None, "c" * 3000, "d" * 3000]


def test_log_lines_do_not_fill_a_small_redis():
    with LocalRedis(args=["--maxmemory", "20mb"]) as server:
        consumer = Consumer(app := App(server.url))
        jobs = app.enqueue_many([task_of(app).prepare()] * 2000)
        while claims := consumer.claim():
            for claim in claims:
                consumer.end(claim, Ending.DEAD, failure=BOOM, log="x" * 8000)
        assert (logs(app, jobs[0]), logs(app, jobs[-1])) == (["x" * 8000], [None])
        assert task_of(app).enqueue().status() == "queued"
        app.store.client.close()


@pytest.mark.parametrize("count", [-1, 101, True, "5"])
def test_a_wrong_number_of_lines_is_refused(app, count):
    with pytest.raises(ConfigError, match="keep_log_lines must be a number from 0 to 100"):
        task_of(app, keep_log_lines=count)
