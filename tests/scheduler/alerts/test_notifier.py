import logging
import threading
import time
from datetime import UTC, datetime

import pytest

from lanework import ConfigError
from lanework.queues.alerts.alert import Alert
from lanework.scheduler.alerts.notifier import Notifier
from lanework.scheduler.alerts.watcher import Watcher
from lanework.scheduler.alerts.webhook import Webhook
from lanework.workers.logs import log
from tests.support.consumer import advance
from tests.support.inbox import Inbox
from tests.support.project import until

ALERT = Alert("lane_blocked", "default", "Lane <!channel> & co\nis blocked.", "ops", datetime.now(UTC))


@pytest.fixture
def logged(caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    caplog.set_level(logging.INFO, log.name)
    return caplog


def send(url, seconds=30):
    Webhook(url, first_pause=0.01).send(ALERT, time.monotonic() + seconds)


def test_the_webhook_is_retried_and_users_text_cannot_mention_anyone(logged):
    with Inbox(503, 0, 429) as inbox:
        send(inbox.url.replace("//", "//bot:p%40ss@"))
    assert len(inbox.posts) == 4
    assert inbox.posts[-1]["text"] == (
        "Alert (lane_blocked): Lane &lt;!channel&gt; &amp; co\\nis blocked. Owner: ops."
    )
    assert inbox.posts[-1]["alert"]["message"] == ALERT.message
    assert inbox.headers[-1]["Authorization"] == "Basic Ym90OnBAc3M="
    assert "status 503" in logged.text and "PRIVATE" not in logged.text and "Giving up" not in logged.text


@pytest.mark.parametrize(("status", "seconds"), [(404, 30), (302, 30), (500, 0), (0, 0)])
def test_a_refusal_a_redirect_or_the_deadline_ends_the_tries(logged, status, seconds):
    with Inbox(status) as inbox:
        send(inbox.url, seconds)
    assert len(inbox.posts) == 1
    assert "Giving up" in logged.text and "PRIVATE" not in logged.text


@pytest.mark.parametrize(
    "url", ["PRIVATE", "ftp://localhost/PRIVATE", "http://localhost:PRIVATE", "'http://x'"]
)
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(ConfigError, match="LANEWORK_ALERT_URL") as caught:
        Webhook(url)
    assert "PRIVATE" not in str(caught.value) and caught.value.__context__ is None


def test_stuck_and_broken_recipients_hold_up_nobody(app, logged):
    gate, heard = threading.Event(), []
    app.on_alert(lambda alert: gate.wait())
    app.on_alert(lambda alert: 1 / 0)

    @app.on_alert
    async def listen(alert):
        heard.append(alert.subject)

    with Inbox() as inbox:
        inbox.gate.clear()
        notifier = Notifier(app, Webhook(inbox.url))
        watcher = Watcher(app, "scheduler", notifier)
        for subject in "abc":
            app.store.alerts.report("event", subject, "It happened.")
            watcher.check()
            advance(app, 60)
        until(lambda: heard == list("abc"))
        gate.set()
        inbox.gate.set()
        until(lambda: not notifier.in_progress())
    assert [post["alert"]["subject"] for post in inbox.posts] == list("abc")
    assert logged.text.count("Alert (event)") == 3 and "ZeroDivisionError" in logged.text


def test_a_hook_that_never_returns_still_gets_later_alerts(app):
    gate, heard = threading.Event(), []
    app.on_alert(lambda alert: (heard.append(alert.subject), gate.wait()))
    for subject in "ab":
        app.store.alerts.report("event", subject, "It happened.")
    Watcher(app, "scheduler", Notifier(app, None, hook_seconds=0.01)).check()
    until(lambda: sorted(heard) == ["a", "b"])
    gate.set()


def test_an_alert_outlives_the_process_that_was_delivering_it(app):
    app.store.alerts.report("event", "a", "It happened.")
    (taken,) = app.store.alerts.review([], [])
    assert app.store.alerts.review([], []) == []
    advance(app, 31)
    assert app.store.alerts.review([], []) == [taken]
