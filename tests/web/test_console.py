"""The lists, the buttons of queues, tasks and schedules, and who may press them."""

import html
import logging
import re

import pytest

from lanework.queues.claims.values import Ending, RunFailure
from lanework.scheduler import cron
from lanework.web import Visitor, create_app, guesses
from tests.support.consumer import advance, state, sweep
from tests.web import waiting
from tests.web.scenes import HTML, SECRET, dead_letter_many, every_state, rq_and_broken_jobs, task_of
from tests.web.test_pages import BOOM, words

CHROMIUM = "text/html,application/xml;q=0.9,image/avif,*/*;q=0.8,application/signed-exchange;v=b3;q=0.7"


def on_all_pages(client, path, pattern=r'href="/jobs/([^"]+)"'):
    seen = []
    while path:
        page = client.get(html.unescape(path)).text
        seen += re.findall(pattern, page)
        path = next(iter(re.findall(r'href="([^"]+)">Next', page)), None)
    return seen


def ids(jobs):
    return [job.id for job in jobs]


def every_page(client):
    """All that can be reached by links, but for rq-dashboard's."""
    paths, pages = ["/", "/batches", "/schedules"], {}
    for path in paths:
        pages[path] = reply = client.get(path)
        for link in map(html.unescape, re.findall(r'<a [^>]*href="(/(?!rq/)[^"]*)"', reply.text)):
            link = re.sub(r"back=[^&]*&?", "", link)
            paths += [link] * (link not in paths)
    return pages


def test_every_link_leads_to_a_page_that_shows_html_as_text_and_no_secret(app, consumer, client, tmp_path):
    with app.batch(id="feed", on_complete=task_of(app).prepare(SECRET), keep_results=True):
        every_state(app, consumer)
    rq_and_broken_jobs(app, tmp_path / "unpickled")
    app.schedules.add(HTML, task_of(app).prepare(SECRET), "0 3 * * *")
    pages = every_page(client)
    assert {path.split("?")[0].split("/")[1] for path in pages} >= {
        "batches",
        "schedule",
        "workflows",
        "change",
    }
    for path, reply in pages.items():
        assert reply.status_code == 200, path
        assert SECRET not in reply.text and "<img src=x" not in reply.text, path
    assert not (tmp_path / "unpickled").exists()


def test_each_state_lists_its_jobs_with_what_matters_of_them(app, consumer, client):
    jobs = every_state(app, consumer)
    phases = {
        "queued": ["ready"],
        "deferred": ["parked", "lane", "after"],
        "scheduled": ["backoff", "delayed"],
    }
    phases |= {
        "backing-off": ["backoff"],
        **{name: [name] for name in ("running", "dead", "finished", "canceled")},
    }
    for name, expected in phases.items():
        assert set(on_all_pages(client, f"/jobs?state={name}")) == {jobs[each].id for each in expected}, name
    assert re.search(f"for .* on {consumer.worker} 3 of 4", words(client.get("/jobs?state=running"), "jobs"))
    backing_off = words(client.get("/jobs?state=backing-off"), "jobs")
    assert f"{HTML}backoff" in backing_off and f"{HTML}: {HTML} Attempt 2 in 10 min" in backing_off
    assert not on_all_pages(client, "/jobs?state=running&worker=another")


def test_a_list_goes_on_across_queues_and_past_jobs_that_do_not_match(app, client):
    ship, bill = task_of(app), task_of(app, "bill")
    calls = [
        (bill if n % 40 == 0 or n < 3500 else ship).using(queue=f"q{n // 2000}").prepare()
        for n in range(3700)
    ]
    jobs = app.enqueue_many(calls)
    shipping = [job.id for job, call in zip(jobs, calls, strict=True) if call.task == "ship"]
    assert "Looked at 3,000 of 3,700" in words(client.get("/jobs?state=queued&task=ship"))
    assert on_all_pages(client, "/jobs?state=queued&task=ship") == shipping
    assert on_all_pages(client, "/jobs?state=queued&queue=q1&offset=1560") == ids(jobs[3560:])


def test_search_takes_a_prefix_in_any_case_and_goes_on(app, client):
    subjects = [f"{word} {n}" for n in range(40) for word in ("Żółw order", "żÓŁW ORDER", "żółw other")]
    jobs = app.enqueue_many(task_of(app).using(subject=each).prepare() for each in subjects)
    wanted = [job.id for job, subject in zip(jobs, subjects, strict=True) if "other" not in subject]
    assert sorted(on_all_pages(client, "/search?q=żółw+or")) == sorted(wanted)
    assert set(on_all_pages(client, "/search?q=ŻÓŁW+order+1")[:2]) == set(ids(jobs[3:5]))


def test_held_lanes_and_batches_go_on(app, consumer, client):
    dead = dead_letter_many(app, consumer, 700)
    assert set(on_all_pages(client, "/held-lanes")) == set(ids(dead))
    for number in range(60):
        with app.batch(id=f"b{number}"):
            members = app.enqueue_many([task_of(app).prepare()] * (number % 2 * 3 if number < 59 else 300))
    assert sorted(on_all_pages(client, "/batches", r'href="/batches/b(\d+)"'), key=int) == [
        *map(str, range(60))
    ]
    assert set(on_all_pages(client, "/batches/b59")) == set(ids(members))


def test_a_workflow_shows_what_waits_for_what(app, client):
    task = task_of(app)
    first = task.enqueue()
    parts = [task.enqueue(first.output), task.using(after=first).enqueue()]
    task.enqueue([part.output for part in parts]), task.enqueue()
    page = words(client.get(f"/workflows/{parts[0].id}"))
    assert "4 jobs" in page and page.count("runs after job 1") == 2
    assert re.search("runs after job [23] , job [23]", page)


def test_chosen_jobs_and_all_that_match_are_changed_and_no_others(app, consumer, client, post):
    ship, bill = task_of(app), task_of(app, "bill")
    running, first, second, third, other = app.enqueue_many([ship.prepare()] * 4 + [bill.prepare()])
    consumer.claim(1)
    dependent = bill.using(after=first).enqueue()
    path = f"/change/job/cancel?id={first.id}&id={second.id}&back=/jobs%3Fstate%3Dqueued"
    assert re.search(r"Cancel 2 jobs\? .* also cancels 1 dependent", words(client.get(path)))
    assert post(path).location.startswith("/jobs?state=queued&did=cancel&done=2")
    assert "Cancel 1 job?" in words(client.get("/change/all/cancel?task=ship"))
    post("/change/all/cancel?task=ship")
    statuses = [job.status() for job in (running, first, second, third, other, dependent)]
    assert statuses == ["started", "canceled", "canceled", "canceled", "queued", "canceled"]


@pytest.mark.parametrize(
    "back", ["//example.com/", "/\\example.com", "https://example.com/", "/\t/example.com"]
)
def test_a_button_comes_back_only_to_these_pages(app, client, post, back):
    assert (
        post(f"/change/queue/open?name=default&back={back.replace(chr(9), '%09')}").location == "/?did=open"
    )


def test_a_cause_shows_its_different_messages_before_discard_all(app, consumer, client):
    dead_letter_many(app, consumer, 2)
    assert "different messages" not in client.get(f"/change/cause/discard?{BOOM}").text
    task_of(app).enqueue()
    consumer.end(*consumer.claim(), Ending.DEAD, failure=RunFailure("Boom", "no such user"))
    assert re.search(
        "2 different messages.* 2 it broke 1 no such user", words(client.get(f"/change/cause/discard?{BOOM}"))
    )


def test_queues_and_tasks_are_switched_and_each_change_is_logged_with_its_visitor(app, consumer, caplog):
    client = create_app(app, login=lambda environ: Visitor("ada\nforged")).test_client()
    app.enqueue_many([task_of(app).prepare()] * 3)

    def confirm(path):
        question = client.get(path)
        client.post(path, data={"csrf_token": re.search(r'"csrf_token" value="(\w+)"', question.text)[1]})
        return words(question)

    logging.getLogger("lanework.web").disabled = False  # Django's set-up in another test disables it.
    with caplog.at_level(logging.INFO, "lanework.web"):
        assert "holds 3 waiting jobs" in confirm("/change/queue/pause?name=default")
        confirm("/change/queue/close?name=default")
        assert "It has 3 jobs yet to end" in confirm("/change/task/pause?name=ship")
    assert (state(app).paused, state(app).closed, app.store.limits.paused_tasks()[0].name) == (
        True,
        True,
        "ship",
    )
    assert (
        caplog.messages[0]
        == r"Visitor 'ada\nforged' at 127.0.0.1 did '/change/queue/pause': {'name': 'default'}"
    )
    for path in ("queue/resume?name=default", "queue/open?name=default", "task/resume?name=ship"):
        confirm(f"/change/{path}")
    assert (len(consumer.drain()), state(app).closed) == (3, False)


def test_a_value_that_is_not_json_changes_nothing(app, consumer, post):
    job = waiting.signal(app, consumer)
    reply = post("/change/signal?name=paid+7", value="yes")
    assert (reply.status_code, "text needs quotes" in reply.text, job.status()) == (400, True, "scheduled")


def tick(app, seconds):
    advance(app, seconds)
    for _, periodic_task in cron.periodic_tasks(app, "scheduler"):
        periodic_task()


def test_a_schedule_is_run_and_paused_and_keeps_its_runs_past_the_history(app, consumer, client, post):
    app.schedules.add("sync", task_of(app, idempotency_key="sync").prepare(), 3600)
    (schedule,) = app.schedules.list()
    page, change = f"/schedule?id={schedule.id}", "/change/schedule/{}?name=sync".format
    for end in (consumer.finish, consumer.dead_letter):
        post(change("run"))
        end(*consumer.claim())
    assert app.schedules.list()[0].next_at == schedule.next_at
    post(change("pause"))
    app.schedules.add("sync", task_of(app).prepare(), 3600)
    tick(app, 7200)
    assert (state(app).ready, "paused" in words(client.get(page))) == (0, True)
    post(change("resume"))
    tick(app, 3600)
    app.job(app.schedules.list()[0].last_job).cancel()
    advance(app, 3 * 86400, reclaim=True)
    assert [run.ending for run in app.schedules.list()[0].runs] == ["canceled", "dead", "finished"]
    assert re.search(
        "canceled It has left .* dead letter .* finished It has left", words(client.get(page), "runs")
    )
    assert "overdue" in words(client.get("/"), "schedules") and sweep(app.store) == []


def test_a_schedule_is_run_and_paused_from_a_terminal(app, project):
    app.schedules.add("sync", task_of(app).prepare(), 3600)
    project.define("")
    project.run("pause", "--schedule", "sync")
    assert app.schedules.list()[0].paused
    assert app.job(project.run("tick", "sync").stdout.strip()).status() == "queued"


def test_arguments_are_shown_only_by_the_setting_and_never_to_a_reader(app, consumer, monkeypatch):
    jobs = every_state(app, consumer)
    jobs["html"] = task_of(app).enqueue(HTML)
    monkeypatch.setenv("LANEWORK_WEB_SHOW_ARGUMENTS", "1")
    admin, reader = (
        create_app(app, login=lambda _, each=each: Visitor(read_only=each)).test_client()
        for each in (False, True)
    )
    assert f"Arguments card '{SECRET}'" in words(admin.get(f"/jobs/{jobs['dead'].id}"))
    assert "They were erased" in admin.get(f"/jobs/{jobs['canceled'].id}").text
    assert "<img src=x" not in admin.get(f"/jobs/{jobs['html'].id}").text
    assert SECRET not in reader.get(f"/jobs/{jobs['dead'].id}").text


def test_a_read_only_login_sees_no_button_and_changes_nothing(app, consumer, monkeypatch):
    dead = every_state(app, consumer)["dead"]
    app.schedules.add("sync", task_of(app).prepare(), 3600)
    monkeypatch.setenv("LANEWORK_WEB_READ_PASSWORD", "look")
    client = create_app(app).test_client()
    client.environ_base["HTTP_AUTHORIZATION"] = "Basic bWU6bG9vaw=="  # me:look
    for path, reply in every_page(client).items():
        assert reply.status_code == 200 and "/change/" not in reply.text, path
    token = {"X-CSRFToken": re.search(r'var CSRF = "(\w+)"', client.get("/rq/").text)[1]}
    for path in (f"/change/job/retry?id={dead.id}", f"/rq/job/{dead.id}/requeue"):
        assert client.post(path, headers=token).status_code == 403
    assert dead.status() == "failed"


def test_wrong_passwords_are_slowed_down_without_locking_out_a_known_browser(app, monkeypatch):
    monkeypatch.setenv("LANEWORK_WEB_PASSWORD", "sesame")
    monkeypatch.setattr(guesses, "SECONDS_A_GUESS", 600)
    web = create_app(app)
    operator, stranger = web.test_client(), web.test_client()
    assert operator.get("/", auth=("me", "sesame")).status_code == 200
    assert [stranger.get("/", auth=("me", f"guess {n}")).status_code for n in range(12)] == [401] * 10 + [
        429
    ] * 2
    assert stranger.get("/", auth=("me", "sesame")).status_code == 429
    assert operator.get("/", auth=("me", "sesame")).status_code == 200
    assert (
        stranger.get("/", auth=("me", "sesame"), environ_base={"REMOTE_ADDR": "127.0.0.2"}).status_code == 200
    )


def test_a_browser_gets_the_error_page(client):
    assert client.get("/jobs/gone", headers={"Accept": CHROMIUM}).mimetype == "text/html"


def test_a_running_job_that_was_canceled_says_so_and_has_no_cancel_button(app, consumer, client):
    job = task_of(app).enqueue()
    consumer.claim()
    job.cancel()
    for path in (f"/jobs/{job.id}", "/jobs?state=running"):
        assert "stopping" in (page := client.get(path).text) and ">Cancel<" not in page


def test_an_alert_that_is_no_longer_seen_says_how_old_its_numbers_are(app, client):
    app.store.alerts.report("schedule", "ship", "500 jobs wait.")
    assert "Last seen" not in client.get("/").text
    advance(app, 120)
    assert "Last seen 2 min ago : 500 jobs wait." in words(client.get("/"), "alerts")


def test_a_timeline_has_clock_times_and_the_attempts_that_remain(app, consumer, client):
    page = words(client.get(f"/jobs/{waiting.backoff(app, consumer).id}"), "timeline")
    assert re.search(r"Next run \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC, in 10 min · 19 attempts left", page)
