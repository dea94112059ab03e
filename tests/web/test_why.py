"""`why()`, and the same on a job's page, over HTTP and in a terminal."""

import asyncio
import re
import shlex

import pytest

from tests.support.consumer import advance, sweep
from tests.support.served import served
from tests.web import waiting
from tests.web.scenes import task_of
from tests.web.test_pages import words


@pytest.mark.parametrize("name", waiting.SCENES)
def test_each_cause_is_named_down_to_its_root(app, consumer, client, name):
    set_up, causes, button = waiting.SCENES[name]
    job = set_up(app, consumer)
    why, page = job.why(), words(client.get(f"/jobs/{job.id}"), "why")
    assert [each.cause for each in why.chain()] == causes
    assert all(each.message in page for each in why.chain()) and (button or "") in page
    assert asyncio.run(job.awhy()).message == why.message


@pytest.mark.parametrize("name", [name for name, (*_, button) in waiting.SCENES.items() if button])
def test_the_command_that_it_names_frees_the_job(app, consumer, project, name):
    job = waiting.SCENES[name][0](app, consumer)
    project.define("")
    assert project.run(*shlex.split(job.why().root.remedy.command)[1:]).stderr == ""
    consumer.drain()
    assert (job.why().cause, job.status(), sweep(app.store)) == ("ended", "finished", [])


def test_a_step_in_doubt_has_a_command_for_either_answer(app, consumer):
    *_, did, did_not = str(waiting.step_in_doubt(app, consumer).why()).splitlines()
    assert did.startswith("If it did: ") and did.endswith("--step-done charge --retry")
    assert did_not.startswith("If it did not: ") and did_not.endswith("--redo-step charge --retry")


def test_an_answer_about_one_run_does_not_settle_the_next(app, consumer, client, post):
    dead = app.job(waiting.step_in_doubt(app, consumer).why().root.job_id)
    path = f"/change/step/redo?id={dead.id}&name=charge"
    run = re.search(r'name="run" value="([^"]*)"', client.get(path).text)[1]
    assert post(path, run=run).status_code == 303
    (claim,) = consumer.claim()
    app.store.steps.write(claim, "begin", "charge")
    consumer.dead_letter(claim)
    assert "has run again" in post(path, run=run).text
    assert (dead.status(), [step.name for step in dead.steps()]) == ("failed", ["charge"])


def test_among_many_parents_it_follows_one_that_is_behind_a_dead_letter(app, consumer):
    blocked, task = waiting.step_in_doubt(app, consumer), task_of(app)
    delayed = app.enqueue_many([task.using(delay=900).prepare()] * 60)
    why = task.using(after=[*delayed, blocked]).enqueue().why()
    assert [each.cause for each in why.chain()] == ["parent", "lane", "dead letter"]


def test_it_counts_the_jobs_ahead(app, consumer):
    assert waiting.lane_with_a_running_head(app, consumer).why().ahead == 39
    assert waiting.behind_other_jobs(app, consumer).why().message == "It is behind 3 jobs in queue default."


def test_it_estimates_the_wait_for_a_rate(app, consumer):
    assert waiting.rate_limit(app, consumer).why().estimate == pytest.approx(120, abs=10)


def test_it_estimates_the_wait_from_how_fast_the_backlog_has_moved(app, consumer):
    *_, job = app.enqueue_many([task_of(app).prepare()] * 91)
    for finished in (0, 30):
        advance(app, 60)
        app.store.time_series.add_sample({"default": (91, 0, finished, 0, 0)})
    consumer.beat()
    assert job.why().estimate == pytest.approx(180, rel=0.1)


def test_a_batch_that_was_left_open_is_the_root(app):
    with pytest.raises(KeyError), app.batch(on_complete=task_of(app).prepare()) as batch:
        raise KeyError
    assert "is not sealed" in str(batch.callback().why())


def test_a_long_chain_is_cut_short(app):
    job = task_of(app).enqueue()
    for _ in range(40):
        job = task_of(app).using(after=job).enqueue()
    assert [each.cause for each in job.why().chain()] == ["parent"] * 20


def test_the_api_gives_the_chain(app, consumer):
    job = waiting.parent_behind_a_backoff(app, consumer)
    with served(app) as http:
        *_, root = reasons = http.get(f"/api/jobs/{job.id}/why").json()["reasons"]
        assert http.get("/api/jobs/unknown/why").status_code == 404
    assert [each["cause"] for each in reasons] == ["parent", "lane", "backoff"]
    assert root["remedy"] == {"action": "wake", "command": f"lanework wake {root['job_id']}"}
    assert root["estimate"] == pytest.approx(600, abs=30)


def test_the_command_says_why_and_shows_arguments_only_when_asked(app, consumer, project):
    job = task_of(app).enqueue(card={"number": "hunter2\x1b[2J"})
    project.define("")
    plain, shown = project.run("job", job.id).stdout, project.run("job", job.id, "--show-args").stdout
    assert "No worker serves queue default." in plain and "hunter2" not in plain
    assert "hunter2" in shown and "\x1b" not in shown
