import hmac
import json
import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from lanework.queues.connection.keys import Key
from tests.support.consumer import advance, state
from tests.support.project import until
from tests.support.proxy import Proxy

ROOT = Path(__file__).parents[2]
SECRET = "a secret for this test"


@pytest.fixture(scope="module")
def proxy(shared_server):
    with Proxy(httpx.URL(shared_server.url).port) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def client(proxy):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = ["uvicorn", "examples.webhooks.api:api", "--fd", str(listener.fileno())]
        env = os.environ | {"LANEWORK_REDIS_URL": proxy.url, "WEBHOOK_SECRET": SECRET}
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = subprocess.Popen(
            [sys.executable, "-m", *command], cwd=ROOT, env=env, pass_fds=[listener.fileno()]
        )
    with server, httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
        yield client
        server.kill()


def deliver(client, secret=SECRET, body=None, **fields):
    event = {"id": "evt_1", "customer": "ada", "type": "payment.succeeded", "cents": 500} | fields
    body = body or json.dumps(event).encode()
    signature = hmac.new(secret.encode(), body, "sha256").hexdigest()
    return client.post("/webhooks/payments", content=body, headers={"X-Signature": signature})


def test_events_apply_once_and_in_order_however_late_they_are_redelivered(app, client, project, tmp_path):
    paid = deliver(client)
    refunded = deliver(client, id="evt_2", type="payment.refunded", cents=200)
    assert (paid.status_code, paid.json()["duplicate"]) == (202, False)
    assert client.get(paid.headers["Location"]).json()["status"] == "queued"
    assert client.get(refunded.headers["Location"]).json()["status"] == "deferred"
    assert deliver(client).json() == {"job": paid.json()["job"], "duplicate": True}
    assert deliver(client, cents=501).status_code == 409

    ledger = tmp_path / "ledger"
    project.burst(
        env={"LANEWORK_APP": "examples.webhooks.tasks", "PYTHONPATH": str(ROOT), "LEDGER": str(ledger)}
    )
    assert [app.job(each.json()["job"]).result(0) for each in (paid, refunded)] == [500, 300]
    with closing(sqlite3.connect(ledger)) as database:
        assert database.execute("SELECT event FROM entries ORDER BY rowid").fetchall() == [
            ("evt_1",),
            ("evt_2",),
        ]

    advance(app, 29 * 86400)
    assert not app.store.client.call("EXISTS", Key.job.under(app.store.client.prefix, paid.json()["job"]))
    assert deliver(client).json() == {"job": paid.json()["job"], "duplicate": True}
    assert client.get(paid.headers["Location"]).json()["status"] == "finished"


def test_what_is_unsigned_or_malformed_is_refused_and_makes_no_job(app, client):
    assert deliver(client, secret="another").status_code == 401
    assert client.post("/webhooks/payments", json={}).status_code == 401
    assert deliver(client, cents=-1).status_code == 422
    assert deliver(client, customer="a\nb").status_code == 422
    assert deliver(client, body=b"\xff not JSON").status_code == 422
    assert deliver(client, body=b" " * 70_000).status_code == 413
    assert client.get("/jobs/nothing").status_code == 404
    assert state(app).ready == 0


def test_the_sender_is_told_to_try_again_while_redis_is_away(app, client, proxy):
    proxy.cut()
    try:
        assert deliver(client).status_code == 503
    finally:
        proxy.heal()
    until(lambda: deliver(client).status_code == 202)
    assert state(app).ready == 1
