import html
import os
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest

from lanework.queues.claims.values import Ending, RunFailure
from lanework.queues.reports.time_series import Sample
from lanework.web import charts, filters
from tests.support.consumer import advance, state
from tests.web.scenes import HTML, SECRET, dead_letter_many, every_state, rq_and_broken_jobs, task_of

BOOM = "queue=default&task=ship&error=Boom"


def words(reply, section=None):
    page = (
        re.search(rf'<section id="{section}"[^>]*>(.*?)</section>', reply.text, re.S)[1]
        if section
        else reply.text
    )
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def test_every_page_shows_html_as_text_and_no_argument_or_result(app, consumer, client, tmp_path):
    jobs = every_state(app, consumer)
    other_ids = rq_and_broken_jobs(app, tmp_path / "unpickled")
    cause = urlencode({"queue": "default", "task": "ship", "error": HTML})
    with_html = [
        "/",
        "/dead-letters",
        f"/dead-letters/cause?{cause}",
        f"/change/cause/discard?{cause}",
        f"/change/job/discard?id={jobs['dead'].id}",
        f"/lane?{urlencode({'name': HTML})}",
        f"/search?{urlencode({'q': HTML})}",
        *(f"/jobs/{job.id}" for job in jobs.values()),
    ]
    for path in with_html + [f"/jobs/{job_id}" for job_id in other_ids]:
        reply = client.get(path, headers={"Accept": "text/html"})
        assert reply.status_code == (404 if path in ("/jobs/string", "/jobs/gone") else 200), path
        assert SECRET not in reply.text and "<img src=x" not in reply.text, path
        assert (HTML in words(reply)) == (path in with_html), path
    assert not (tmp_path / "unpickled").exists()
    assert jobs["dead"].status() == "failed"


def test_the_overview_has_the_stats_of_queues_tasks_lanes_and_limits(app, consumer, client):
    every_state(app, consumer)
    page = client.get("/")
    assert "Waiting 2 Running 1 Scheduled 2 Dead letters 1 Held lanes 1 Workers 1" in words(page)
    assert "2 scheduled · 1 behind dead letters · 1 held by limits" in words(page, "queues")
    assert f"ship default 1 None this hour None this hour 1 33.3% {HTML} 2" in words(page, "tasks")
    assert f"{HTML} {HTML} {HTML}: {HTML} 1 " in words(page, "held-lanes")
    assert "one 1 of 1" in words(page, "limits")


def test_the_overview_lists_batches_schedules_and_alerts(app, consumer, client):
    ship = task_of(app)
    with app.batch(id="feed-7", on_complete=ship.prepare(SECRET)):
        app.enqueue_many(ship.prepare() for _ in range(4))
    consumer.finish(*consumer.claim(1))
    app.schedules.add(HTML, ship.prepare(SECRET), "0 3 * * *", "Europe/Warsaw")
    app.store.alerts.report("schedule", "ship", HTML, "fulfilment")
    page = client.get("/")
    assert "feed-7 sealed" in words(page, "batches") and "1 of 4 finished" in words(page, "batches")
    assert f"{HTML} ship on default 0 3 * * * Europe/Warsaw in " in words(page, "schedules")
    assert f"{HTML} See its jobs. fulfilment" in words(page, "alerts")
    assert SECRET not in page.text


def test_an_empty_redis_says_what_to_do(client):
    assert "No queues yet" in client.get("/").text


def test_a_jobs_page_tells_its_runs_steps_and_progress(app, consumer, client):
    running = every_state(app, consumer)["running"]
    assert f"Progress 3 of 4 Steps {HTML} done" in words(client.get(f"/jobs/{running.id}"), "details")
    job = task_of(app).enqueue()
    consumer.fail(consumer.claim()[-1], delay=1)
    advance(app, 2)
    consumer.drain()
    timeline = words(client.get(f"/jobs/{job.id}"), "timeline")
    assert re.search("Enqueued .* Run 1 failed .* Boom it broke Run 2 finished", timeline)


@pytest.mark.parametrize("field", ["subject", "correlation_id", "lane", "idempotency_key"])
def test_search_finds_a_job_by(app, client, field):
    job, other = (task_of(app).using(**{field: value}).enqueue() for value in ("a/7 ż", "a/7 x"))
    for typed in ("a/7 ż", " a/7 ż\t"):
        page = client.get("/search", query_string={"q": typed}).text
        assert job.id in page and other.id not in page


def test_search_goes_straight_to_a_job_by_its_id(app, client):
    job = task_of(app).enqueue()
    assert client.get(f"/search?q={job.id}").location == f"/jobs/{job.id}"
    assert "No job matches" in client.get("/search?q=").text


@pytest.mark.parametrize(("action", "ready"), [("retry", True), ("discard", False)])
def test_a_whole_cause_is_retried_or_discarded_and_no_other(app, consumer, client, post, action, ready):
    count = int(os.environ.get("WEB_TEST_DEAD_LETTERS", 2100))
    dead_letter_many(app, consumer, count)
    task_of(app, "bill").enqueue()
    consumer.dead_letter(*consumer.claim())
    reply = post(f"/change/cause/{action}?{BOOM}")
    assert f"ed {count:,} jobs." in client.get(reply.location).text
    assert (state(app).dead, state(app).ready) == (1, count * ready)


def test_a_causes_button_spares_an_error_of_the_same_name_in_a_module(app, consumer, post):
    (plain,), other = dead_letter_many(app, consumer, 1), task_of(app).enqueue()
    consumer.end(*consumer.claim(), Ending.DEAD, failure=RunFailure("shop.Boom", "it broke"))
    post(f"/change/cause/discard?{BOOM}")
    assert (plain.status(), other.status()) == ("canceled", "failed")


def test_a_discard_spares_jobs_that_died_after_the_question(app, consumer, client, post):
    (seen,) = dead_letter_many(app, consumer, 1)
    question = client.get(f"/change/cause/discard?{BOOM}")
    assert "Discard 1 dead letter?" in words(question)
    advance(app, 1)
    unseen = task_of(app).enqueue()
    consumer.dead_letter(*consumer.claim())
    post(f"/change/cause/discard?{BOOM}", until=re.search(r'"until" value="(\d+)"', question.text)[1])
    assert (seen.status(), unseen.status()) == ("canceled", "failed")


def test_a_button_on_a_stale_page_says_that_it_did_nothing(app, consumer, client, post):
    (job,) = dead_letter_many(app, consumer, 1)
    job.retry()
    reply = post(f"/change/job/discard?id={job.id}")
    assert "Discarded 0 jobs. Left 1 job" in client.get(reply.location).text
    assert job.status() == "queued"


def test_a_causes_pages_list_each_dead_letter_once(app, consumer, client):
    jobs, seen, path = dead_letter_many(app, consumer, 120), [], f"/dead-letters/cause?{BOOM}"
    while path:
        page = client.get(html.unescape(path)).text
        seen += re.findall(r'href="/jobs/([^"]+)"', page)
        path = next(iter(re.findall(r'href="([^"]+)">Next', page)), None)
    assert sorted(seen) == sorted(job.id for job in jobs)


def test_a_chart_is_to_scale_and_breaks_where_samples_are_missing():
    now = datetime.now(UTC)
    samples = [Sample(now - timedelta(minutes=ago), n, 0, 3, 1) for ago, n in ((31, 5), (30, 10), (0, 0))]
    chart = charts.draw(samples, now)
    assert chart.waiting_line == "M290.0 50.0L290.0 50.0L300.0 0.0M600.0 100.0L600.0 100.0"
    assert chart.failed_bars.endswith("M593.0 100.0v-25.0h7v25.0z")
    assert chart.finished_bars.endswith("M593.0 75.0v-75.0h7v75.0z")


def test_a_success_rate_is_never_rounded_up_to_all():
    assert [filters.percent(share) for share in (0.99999, 1, 0.29)] == ["99.9%", "100%", "29%"]
