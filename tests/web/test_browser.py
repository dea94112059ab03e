import re

import pytest
from flask import Flask
from playwright.sync_api import expect
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from lanework.web import create_app
from tests.support.consumer import state
from tests.support.project import until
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
    expect(page.locator("#timeline")).to_contain_text("Discarded")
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
    for path in ("", f"jobs/{dead}", "rq/", "rq/0/view/workers", f"rq/0/view/job/{dead}", failed):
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
