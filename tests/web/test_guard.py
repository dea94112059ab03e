import re
from pathlib import Path

import pytest
from flask import Flask, redirect
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.test import Client

from lanework import App
from lanework.web import create_app
from lanework.web.events import StreamPlaces
from lanework.web.factory import assemble
from lanework.web.guard import Guard
from tests.web.scenes import task_of

PASSWORD, TOKEN = "zażółć: gęślą", "token-1"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def secrets(monkeypatch):
    monkeypatch.setenv("LANEWORK_WEB_PASSWORD", PASSWORD + "\n")
    monkeypatch.setenv("LANEWORK_API_TOKEN", TOKEN)


@pytest.fixture
def local(app):
    return assemble(app, Guard(own_server=True), StreamPlaces(0)).test_client()


def test_every_route_but_the_health_check_needs_a_secret(app, secrets):
    web = create_app(app)
    asked = 0
    for rule in web.url_map.iter_rules():
        path = re.sub(r"<[^>]+>", "1", rule.rule)
        for method in rule.methods:
            status = web.test_client().open(path, method=method).status_code
            assert (status == 401) == (path != "/healthz"), (method, path, status)
            asked += 1
    assert asked > 60


def test_the_password_opens_the_pages_and_the_token_opens_the_api(app, secrets):
    client = create_app(app).test_client()
    login = ("anyone", PASSWORD)
    assert client.get("/", auth=login).status_code == 200
    assert client.get("/metrics", auth=login).status_code == 200
    assert client.get("/metrics", headers=BEARER).status_code == 200
    assert client.get("/api/jobs/none", headers=BEARER).status_code == 404
    assert client.get("/api/jobs/none", auth=login).status_code == 401
    assert client.get("/", headers=BEARER).status_code == 401


@pytest.mark.parametrize(
    "header",
    [
        "",
        "Bearer",
        "Bearer ",
        "Bearer token-",
        "Bearer ż".encode().decode("latin-1"),
        "Basic !",
        "Basic Og==",
    ],
)
def test_a_wrong_or_malformed_secret_is_refused(app, secrets, header):
    client = create_app(app).test_client()
    assert client.get("/", headers={"Authorization": header}).headers["WWW-Authenticate"].startswith("Basic")
    reply = client.post("/api/jobs", headers={"Authorization": header})
    assert (reply.status_code, reply.mimetype) == (401, "application/problem+json")


def test_a_blank_token_leaves_the_api_off(app, monkeypatch):
    monkeypatch.setenv("LANEWORK_API_TOKEN", " ")
    client = assemble(app, Guard(own_server=True), StreamPlaces(0)).test_client()
    reply = client.get("/api/jobs/1", headers={"Authorization": "Bearer  "})
    assert reply.status_code == 401 and "The API is off" in reply.json["detail"]


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:8000"])
def test_without_a_password_this_machine_is_served(local, host):
    assert local.get("/", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize(
    "how",
    [
        {"headers": {"Host": "shop.example"}},
        {"headers": {"Host": "localhost.shop.example"}},
        {"headers": {"X-Forwarded-For": "192.0.2.1"}},
        {"headers": {"Forwarded": "for=192.0.2.1"}},
        {"environ_overrides": {"REMOTE_ADDR": "192.0.2.1"}},
        {"environ_overrides": {"SERVER_PROTOCOL": "HTTP/1.0"}},
    ],
)
def test_without_a_password_other_names_machines_and_proxies_are_refused(local, how):
    for path in ("/", "/rq/0/data/queues.json", "/metrics"):
        reply = local.get(path, **how)
        assert reply.status_code == 403 and "LANEWORK_WEB_PASSWORD" in reply.text
    assert local.get("/healthz", **how).status_code == 200


def test_mounted_with_no_login_even_this_machine_is_refused(app):
    reply = create_app(app).test_client().get("/")
    assert reply.status_code == 403 and "login=" in reply.text


@pytest.mark.parametrize(
    ("answer", "status"), [(True, 200), (False, 403), (None, 403), ("no", 403), (redirect("/login"), 302)]
)
def test_only_true_from_the_host_apps_login_lets_a_visitor_in(app, answer, status):
    assert create_app(app, login=lambda environ: answer).test_client().get("/").status_code == status


def test_a_change_needs_the_pages_token_and_its_origin(app, client):
    job = task_of(app).enqueue()
    path = f"/rq/job/{job.id}/delete"
    assert client.post(path, headers={"X-CSRFToken": ""}).status_code == 403
    token = re.search(r'var CSRF = "(\w+)"', client.get("/rq/").text)[1]
    for headers in (
        {},
        {"X-CSRFToken": "0" * 32},
        {"X-CSRFToken": token, "Sec-Fetch-Site": "same-site"},
        {"X-CSRFToken": token, "Origin": "http://localhost:3000"},
        {"X-CSRFToken": token, "Origin": "null"},
    ):
        assert client.post(path, headers=headers).status_code == 403
    assert job.status() == "queued"
    assert client.post(path, headers={"X-CSRFToken": token, "Origin": "http://localhost"}).status_code == 200
    assert job.status() == "canceled"


@pytest.mark.parametrize("path", ["/", "/rq/", "/nowhere", "/api/jobs"])
def test_no_answer_may_be_framed_cached_or_load_from_elsewhere(client, path):
    headers = client.get(path).headers
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert (headers["X-Frame-Options"], headers["Cache-Control"]) == ("DENY", "no-store")


def test_a_redirect_never_takes_a_visitor_off_https(client):
    assert client.get("/rq?a=1").location == "/rq/?a=1"
    assert client.get("", base_url="http://localhost/jobs").location == "/jobs/"


def test_mounted_under_a_prefix_every_link_stays_under_it(app, consumer):
    job = task_of(app).using(lane="a").enqueue()
    consumer.dead_letter(*consumer.claim())
    mounted = create_app(app, login=lambda environ: True)
    client = Client(DispatcherMiddleware(Flask("shop"), {"/admin/jobs": mounted}))
    seen, waiting = set(), ["/admin/jobs/"]
    while waiting:
        reply = client.get(waiting.pop().replace("&amp;", "&"), follow_redirects=True)
        assert reply.status_code in (200, 400, 405), reply.request.url  # The last two are buttons.
        if reply.mimetype == "text/html":
            links = set(re.findall(r'(?:href|src|action)="(/[^"]*)"', reply.text)) - seen
            assert all(link.startswith("/admin/jobs/") for link in links), links
            seen |= links
            waiting += links
    assert {f"/admin/jobs/jobs/{job.id}", "/admin/jobs/rq/0/view/workers"} <= seen


def test_the_manuals_way_to_mount_uses_the_host_apps_session(app):
    manual = (Path(__file__).parents[2] / "docs/operating/dashboard.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"## Mounting.*?```python\n(.*?)```", manual, re.S)[1], names)
    names["app"].use_url(app.store.client.url)
    names["shop"].secret_key = "test"
    client = names["shop"].test_client()
    assert client.get("/jobs/").location == "/login"
    with client.session_transaction() as session:
        session["role"] = "admin"
    job = task_of(app).enqueue()
    path = f"/jobs/change/job/cancel?id={job.id}"
    token = re.search(r'"csrf_token" value="(\w+)"', client.get(path).text)[1]
    assert client.post(path, data={"csrf_token": token}).location.startswith(f"/jobs/jobs/{job.id}")
    assert job.status() == "canceled"


def test_while_redis_is_down_pages_say_so_without_its_address(tmp_path):
    app = App(f"unix://:hunter2@{tmp_path}/absent.sock")
    client = create_app(app, login=lambda environ: True).test_client()
    for path in ("/", "/rq/0/data/queues.json"):
        reply = client.get(path, headers={"Accept": "text/html"})
        assert reply.status_code == 503 and "Redis is unavailable" in reply.text
        assert "hunter2" not in reply.text and "absent.sock" not in reply.text
