import re

import pytest
from flask import Flask
from playwright.sync_api import expect
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from lanework.web import create_app
from tests.support.consumer import state
from tests.support.project import until
from tests.web import waiting
from tests.web.browser import DESKTOP, PHONE, chromium, served
from tests.web.scenes import HTML, dead_letter_many, every_state, task_of

pytestmark = pytest.mark.external
both_widths = pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def viewport():
    return PHONE


@pytest.fixture
def page(app, browser, viewport, monkeypatch):
    """Mounted under a prefix, behind the password. It fails on a script error or an outside load."""
    monkeypatch.setenv("LANEWORK_WEB_PASSWORD", "sesame")
    with served(DispatcherMiddleware(Flask("shop"), {"/ops": create_app(app)})) as origin:
        context = browser.new_context(
            base_url=f"{origin}/ops/",
            viewport=viewport,
            http_credentials={"username": "me", "password": "sesame"},
            timezone_id="Asia/Tokyo",
            reduced_motion="reduce",
        )
        page, troubles = context.new_page(), []
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda line: "Content Security" in line.text and troubles.append(line.text))
        page.on("request", lambda r: r.url.startswith(f"{origin}/ops/") or troubles.append(r.url))
        yield page
        context.close()
        assert troubles == []


def press(page, name):
    page.locator("button, a").filter(visible=True).get_by_text(name, exact=True).first.click()


def confirm(page, name):
    press(page, name)
    press(page, "Yes")
    expect(page.locator(".modal-backdrop")).to_have_count(0)


@both_widths
def test_the_overviews_buttons_retry_and_discard(app, consumer, page):
    first, second, *_ = dead_letter_many(app, consumer, 5)
    page.goto("")
    press(page, "Retry")
    expect(page.get_by_role("status")).to_have_text("Retried 1 job.")
    assert first.status() == "queued"

    page.get_by_role("searchbox").fill("order:1")
    page.keyboard.press("Enter")
    page.wait_for_url("**/search?*")
    press(page, "Discard")
    press(page, "Yes, discard")
    expect(page.locator("#jobs")).to_contain_text("canceled")
    assert second.status() == "canceled"

    press(page, "Dead letters")
    press(page, "Retry all")
    expect(page.get_by_role("status")).to_have_text("Retried 3 jobs.")
    for claim in consumer.claim():
        consumer.dead_letter(claim)
    page.reload()
    press(page, "Discard all")
    press(page, "Yes, discard")
    expect(page.get_by_role("status")).to_have_text("Discarded 4 jobs.")


@both_widths
def test_rq_dashboards_buttons_requeue_delete_compact_and_empty(app, consumer, redis, page):
    dead_letter_many(app, consumer, 4)
    first, second, third, _ = (app.job(each.decode()) for each in redis.zrange("rq:failed:default", 0, -1))
    page.goto("rq/")
    page.locator("a[href*='/failed/']").click()
    press(page, "Requeue")
    expect(page.locator("tr[data-role=job]")).to_have_count(3)
    confirm(page, "Delete")
    expect(page.locator("tr[data-role=job]")).to_have_count(2)
    assert (first.status(), second.status()) == ("queued", "canceled")

    page.get_by_role("link", name=third.id).click()
    press(page, "Requeue")
    until(lambda: third.status() == "queued")
    press(page, "Requeue")
    expect(page.get_by_role("alert")).to_contain_text("is queued, so it cannot be requeued")

    page.go_back()
    confirm(page, "Requeue All")
    until(lambda: state(app).ready == 3)
    page.select_option("#select-registry", "queued")
    redis.delete(f"rq:job:{first.id}")
    confirm(page, "Compact")
    until(lambda: state(app).ready == 2)
    confirm(page, "Empty queue")
    expect(page.locator("#jobs")).to_contain_text("No jobs.")
    assert third.status() == "canceled"


def test_html_stays_text_and_every_page_fits_a_phone(app, consumer, redis, page):
    jobs = every_state(app, consumer)
    redis.sadd("rq:queues", f"rq:queue:{HTML}")
    redis.hset(f"rq:worker:{consumer.worker}", "queues", HTML)
    dead = jobs["dead"].id
    failed = "rq/0/view/jobs/default/failed/8/asc/1"
    for path in (
        "",
        f"jobs/{dead}",
        "jobs",
        f"workflows/{dead}",
        "held-lanes",
        "rq/",
        "rq/0/view/workers",
        f"rq/0/view/job/{dead}",
        failed,
    ):
        page.goto(path)
        expect(page.locator("body")).to_contain_text(HTML, use_inner_text=True)
        assert page.locator("img[src=x]").count() == 0, path
        assert page.evaluate("() => document.documentElement.scrollWidth") <= PHONE["width"], path
    expect(page.locator(".creation_date")).to_contain_text(re.compile("second|minute"))  # not Tokyo's 9 hours

    page.goto("rq/0/view/jobs/it's/queued/8/asc/1")
    expect(page.locator("#jobs")).to_contain_text("No jobs.")


def test_the_overview_keeps_itself_current(app, page):
    page.clock.install()
    page.goto("")
    task_of(app).enqueue()
    page.clock.run_for(5000)
    expect(page.locator(".totals dd").first).to_have_text("1")


@pytest.mark.parametrize("name", [name for name, (*_, button) in waiting.SCENES.items() if button])
def test_the_button_of_each_cause_frees_the_job(app, consumer, page, name):
    set_up, _, button = waiting.SCENES[name]
    job = set_up(app, consumer)
    page.goto(f"jobs/{job.id}")
    with page.expect_navigation():
        page.locator("#why").get_by_text(button, exact=True).click()
    if "/change/" in page.url:
        page.get_by_role("button", name="Yes").click()
    expect(page.get_by_role("status")).to_be_visible()
    assert f"/ops/jobs/{job.id}?" in page.url
    consumer.drain()
    assert job.status() == "finished"


def test_chosen_jobs_are_discarded_by_keyboard(app, consumer, page):
    jobs = dead_letter_many(app, consumer, 3)
    page.goto("jobs?state=dead")
    for job in jobs[:2]:
        page.get_by_label(f"Choose job {job.id}").press("Space")
    page.get_by_role("button", name="Discard chosen").press("Enter")
    page.get_by_role("button", name="Yes, discard").press("Enter")
    expect(page.get_by_role("status")).to_have_text("Discarded 2 jobs.")
    assert [job.status() for job in jobs] == ["canceled", "canceled", "failed"]


def test_a_page_refreshes_past_an_open_traceback_and_the_focus_and_says_when_it_cannot(app, consumer, page):
    job = every_state(app, consumer)["backoff"]
    page.clock.install()
    page.goto(f"jobs/{job.id}")
    page.get_by_text("Traceback").press("Enter")
    job.cancel()
    page.clock.run_for(5000)
    expect(page.locator("#timeline")).to_contain_text("Canceled")
    expect(page.locator("details[open] summary")).to_be_focused()
    page.locator("h1").select_text()
    page.clock.run_for(5000)
    expect(page.get_by_role("alert")).to_contain_text("not refreshed while you select")


def test_rq_dashboard_says_when_it_cannot_refresh(app, redis, page):
    page.goto("rq/")
    expect(page.locator("#stale")).to_be_hidden()
    page.route("**/queues.json*", lambda route: route.fulfill(status=503))
    expect(page.locator("#stale")).to_be_visible()
    page.unroute("**/queues.json*")
    expect(page.locator("#stale")).to_be_hidden()
