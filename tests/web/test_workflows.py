"""Signals, server-sent events and handled dead letters, over HTTP."""

import json
import re
from contextlib import ExitStack

import httpx
import pytest

from lanework.web import create_app
from tests.support.served import served


@pytest.fixture
def http(app):
    with served(app) as client:
        yield client


@pytest.fixture
def job(app):
    return app.task(name="work")(lambda secret: None).enqueue("hunter2")


def events(response):
    """Each event's id and data."""
    for line in response.iter_lines():
        assert "hunter2" not in line
        if line.startswith("id: "):
            event_id = line[4:]
        elif line.startswith("data: "):
            yield event_id, json.loads(line[6:])


def test_a_signal_is_stored_once_and_a_bad_one_is_refused(app, http, job, consumer):
    replies = [http.post("/api/signals", json={"name": "a/b", "value": [n], "keep": 60}) for n in (1, 2)]
    assert [(each.status_code, each.json()["duplicate"]) for each in replies] == [(202, False), (202, True)]
    assert app.store.steps.write(*consumer.claim(), "signal", "a/b", "").result == b"\x91\x01"
    for status, body in [
        (422, []),
        (422, {"value": 1}),
        (422, {"name": ""}),
        (422, {"name": "s", "values": 1}),
        (422, {"name": "s", "keep": "1d"}),
        (413, {"name": "s", "value": "x" * 300_000}),
    ]:
        assert http.post("/api/signals", json=body).status_code == status, body
    assert http.post("/api/signals", json={"name": "s"}, headers={"Authorization": ""}).status_code == 401
    assert app.signal("s")


def test_a_stream_has_each_change_without_the_result_and_ends_with_the_job(app, http, job, consumer):
    path = f"/api/jobs/{job.id}/events"
    with http.stream("GET", path) as response:
        stream = events(response)
        assert next(stream)[1] == http.get(f"/api/jobs/{job.id}").json()
        (claim,) = consumer.claim()
        assert next(stream)[1]["status"] == "started"
        app.store.steps.write(claim, "progress", "1 2", "one\n\ndata: 1")
        assert next(stream)[1]["progress"] == {"done": 1, "total": 2, "message": "one\n\ndata: 1"}
        consumer.finish(claim, result=b"\xa7hunter2")
        ((last_id, last),) = stream
    assert (last["status"], http.get(path, headers={"Last-Event-ID": last_id}).status_code) == (
        "finished",
        204,
    )
    assert http.get("/api/jobs/nobody/events").status_code == 404


def test_more_watchers_than_streams_starve_no_request_and_all_see_the_end(http, job, consumer):
    path, limits = f"/api/jobs/{job.id}/events", httpx.Limits(max_connections=None)
    with ExitStack() as stack:
        watchers = httpx.Client(
            base_url=http.base_url, headers=http.headers, limits=limits, trust_env=False, timeout=60
        )
        stack.enter_context(watchers)
        streams = [events(stack.enter_context(watchers.stream("GET", path))) for _ in range(130)]
        ((first_id, _),) = {(event_id, data["status"]) for event_id, data in map(next, streams)}
        assert http.post("/api/signals", json={"name": "s"}).status_code == 202
        assert list(events(http.get(path, headers={"Last-Event-ID": first_id}))) == []
        consumer.drain()
        ends = [[data["status"] for _, data in stream][-1:] for stream in streams]
    assert ends == [["finished"]] * 100 + [[]] * 30
    assert [data["status"] for _, data in events(http.get(path, headers={"Last-Event-ID": first_id}))] == [
        "finished"
    ]


def test_a_mounted_app_keeps_no_thread_unless_it_is_told_to(app, job, monkeypatch):
    monkeypatch.setenv("LANEWORK_API_TOKEN", "token")
    response = (
        create_app(app)
        .test_client()
        .get(f"/api/jobs/{job.id}/events", headers={"Authorization": "Bearer token"})
    )
    assert response.text.startswith("retry: 1000\n\nid: ")


def test_the_pages_skip_a_handled_job_and_ask_before_they_force_it(app, http, consumer):
    app.task(name="handler", queue="other")(lambda failure: None)
    job = app.task(name="work", on_failure="handler")(lambda: None).enqueue()
    consumer.dead_letter(*consumer.claim())
    token = re.search(r'var CSRF = "(\w+)"', http.get("/rq/").text)[1]
    form = {"headers": {"X-CSRFToken": token}, "data": {"csrf_token": token}, "follow_redirects": True}
    retry_all = http.post("/change/cause/retry?queue=default&task=work&error=Boom", **form)
    assert "Retried 0 jobs. Skipped 1 job: an on_failure task" in retry_all.text
    assert (http.post(f"/rq/job/{job.id}/requeue", **form).status_code, job.status()) == (409, "failed")
    forced = f"/change/job/retry?id={job.id}&force=1"
    assert "may have undone its steps" in http.get(forced).text
    assert ("Retried 1 job." in http.post(forced, **form).text, job.status()) == (True, "queued")
