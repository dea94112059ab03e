import io
import json
import socket
from pathlib import Path

import jsonschema
import pytest
from openapi_spec_validator import validate

import lanework.web
from lanework import App
from lanework.tasks import registry
from lanework.tasks.job_request import FIELDS
from lanework.values.encoding.strict_json import MAX_JSON
from tests.support.consumer import advance, state
from tests.support.proxy import Proxy
from tests.support.served import served

SPEC = json.loads(Path(lanework.web.__file__).with_name("openapi.json").read_text())
SECRET = "hunter2-secret"


def conforms(response):
    """Every answer in these tests must be one that the OpenAPI file describes."""
    response.read()
    assert SECRET not in response.text
    if "/api/jobs" in response.url.path:
        posted = response.request.method == "POST"
        operation = SPEC["paths"]["/api/jobs"]["post"] if posted else SPEC["paths"]["/api/jobs/{id}"]["get"]
        content = operation["responses"][str(response.status_code)]["content"]
        kind = response.headers["Content-Type"].partition(";")[0]
        schema, body = content[kind]["schema"], response.text if kind == "text/plain" else response.json()
        jsonschema.Draft202012Validator(schema | {"components": SPEC["components"]}).validate(body)


@pytest.fixture
def http(app):
    @app.task(name="ship")
    def ship(order: int, note: str = ""): ...

    @app.task(name="bill", lane="order:{order}", idempotency_key="bill:{order}")
    def bill(order: int): ...

    app.queue("small", max_waiting=2)
    registry.publish(app)
    with served(App(app.store.client.url)) as client:  # as a web process that lacks the code
        client.event_hooks["response"] = [conforms]
        yield client


def ship(order=1, **options):
    return {"task": "ship", "args": [order], "kwargs": {"note": SECRET}, **options}


def post(http, body, key=None):
    return http.post("/api/jobs", json=body, headers={} if key is None else {"Idempotency-Key": key})


def test_the_openapi_file_is_served_valid_and_complete(http):
    assert http.get("/api/openapi.json").json() == SPEC
    validate(SPEC)
    assert set(SPEC["components"]["schemas"]["JobRequest"]["properties"]) == set(FIELDS)


def test_a_job_is_accepted_and_followed_to_its_end(http, consumer):
    response = post(http, ship(lane="a", subject="order 1"))
    assert (response.status_code, response.json()["status"]) == (202, "queued")
    assert post(http, ship(lane="a")).json()["status"] == "deferred"
    assert post(http, ship(delay=60)).json()["status"] == "scheduled"
    consumer.finish(*consumer.claim(), result=SECRET.encode())
    job = http.get(response.headers["Location"]).json()
    assert (job["status"], job["task"], job["lane"], job["subject"]) == ("finished", "ship", "a", "order 1")
    assert http.get("/api/jobs/nothing").json()["code"] == "not_found"
    assert http.post("/api/jobs", json=ship(), headers={"Authorization": "Bearer no"}).status_code == 401


def test_the_idempotency_key_header_gives_one_job(app, http):
    first, again = (post(http, ship(), key).json() for key in ("k", '"k"'))
    assert again == first | {"duplicate": True}
    conflict = post(http, ship(2), "k")
    assert (conflict.status_code, conflict.json()["job_id"]) == (409, first["id"])
    assert {post(http, ship(), key).status_code for key in ("", '""', "k" * 501, "é".encode())} == {422}
    assert state(app).ready == 1


@pytest.mark.parametrize("job", [{"task": "bill", "args": [7]}, ship(idempotency_key="own")])
def test_the_header_does_not_displace_a_jobs_own_key(http, job):
    assert post(http, job, "one").json()["id"] == post(http, job, "two").json()["id"]


def test_a_list_keeps_its_order_and_is_safe_to_repeat(http, consumer):
    jobs = [ship(lane="a")] * 3 + [ship(n) for n in range(300)]
    ids = [receipt["id"] for receipt in post(http, jobs, "k").json()]
    again = post(http, jobs, "k").json()
    assert [receipt["id"] for receipt in again] == ids and all(receipt["duplicate"] for receipt in again)
    ran = consumer.drain()
    assert sorted(ran) == sorted(set(ids)) and [each for each in ran if each in ids[:3]] == ids[:3]
    assert post(http, []).json() == []


def test_each_receipt_has_its_jobs_present_status(app, http, consumer):
    jobs = [ship(lane="a"), ship(lane="a"), ship(2, delay=3600)]
    assert [each["status"] for each in post(http, jobs, "k").json()] == ["queued", "deferred", "scheduled"]
    consumer.finish(*consumer.claim(), keep=1)
    advance(app, 1)
    assert [each["status"] for each in post(http, jobs, "k").json()] == ["finished", "queued", "scheduled"]


def test_a_list_with_a_bad_job_stores_nothing(app, http):
    problem = post(http, [ship(), {"task": "nope"}]).json()
    assert (problem["status"], problem["index"], problem["accepted"], state(app).ready) == (422, 1, [], 0)


def test_a_list_refused_midway_says_what_was_accepted_and_can_be_sent_again(app, http, consumer):
    jobs = [ship(n, queue="small") for n in range(3)]
    refused = post(http, jobs, "k")
    assert (refused.status_code, refused.json()["index"], refused.headers["Retry-After"]) == (429, 2, "5")
    assert consumer.drain() == [receipt["id"] for receipt in refused.json()["accepted"]]
    assert [receipt["duplicate"] for receipt in post(http, jobs, "k").json()] == [True, True, False]


@pytest.mark.parametrize(
    "bodies",
    [
        [b"", b"{", b"\xff", b"7", b"[[]]", b'{"task": "ship", "args": [NaN]}', b'{"task": "\\ud800"}'],
        [{"task": "os.system"}, {"task": "ship"}, ship(lane=""), ship(delay=-1), ship(at="soon")],
        [ship(urgency=1), ship(queue="a\nb"), ship(after=["gone"]), ship() | {"args": [1, SECRET, SECRET]}],
    ],
)
def test_bad_requests_are_422_and_store_nothing(app, http, bodies):
    for body in bodies:
        response = http.post("/api/jobs", content=body if isinstance(body, bytes) else json.dumps(body))
        assert response.status_code == 422, body
    assert state(app).waiting == 0


def test_a_canceled_parent_is_no_reason_to_try_again(app, http):
    parent = http.post("/api/jobs", json=ship()).json()["id"]
    app.job(parent).cancel()
    response = http.post("/api/jobs", json=ship(after=[parent]))
    assert (response.status_code, response.headers.get("Retry-After")) == (422, None)
    assert f"{parent}, which was canceled" in response.json()["detail"]


def test_what_is_too_large_is_413(http):
    huge = b" " * (MAX_JSON + 1)
    for content in (huge, iter([huge]), json.dumps([ship()] * 1001), json.dumps(ship(lane="x" * 513))):
        response = http.post("/api/jobs", content=content)
        assert (response.status_code, response.json()["code"]) == (413, "too_large")


def test_the_server_refuses_a_huge_body_without_waiting_for_it(http):
    head = b"POST /api/jobs HTTP/1.1\r\nHost: localhost\r\n"
    size = MAX_JSON + 2**16
    stated = b"Content-Length: %d\r\n\r\n" % size
    chunk = b"Transfer-Encoding: chunked\r\n\r\n" + (b"%x\r\n" % (100 * size)).ljust(size)
    for unfinished in (stated, chunk):
        with socket.create_connection(("127.0.0.1", http.base_url.port), timeout=30) as connection:
            connection.sendall(head + unfinished)
            assert connection.recv(12) == b"HTTP/1.1 413"
    assert http.post("/api/jobs", content=b" " * 2 * MAX_JSON).status_code == 413


def test_a_body_of_the_largest_size_is_accepted(http):
    largest = json.dumps(ship()).encode().ljust(MAX_JSON)
    for content in (largest, iter([largest])):
        assert http.post("/api/jobs", content=content).status_code == 202


def test_a_body_that_says_it_is_too_large_is_not_read(app, monkeypatch):
    monkeypatch.setenv("LANEWORK_API_TOKEN", "token")
    body = io.BytesIO(b" " * (MAX_JSON + 1))
    client = lanework.web.create_app(app).test_client()
    response = client.post("/api/jobs", input_stream=body, headers={"Authorization": "Bearer token"})
    assert (response.status_code, body.tell()) == (413, 0)


def test_a_closed_queue_is_503(app, http):
    app.store.admin.switch_queue("close", "default")
    assert post(http, ship()).json()["code"] == "queue_closed"


def test_an_outage_is_503_and_names_the_jobs_that_may_be_stored(shared_server):
    with Proxy(shared_server.port) as proxy:
        app = App(f"redis://127.0.0.1:{proxy.port}")
        app.task(name="ship")(lambda order, note: None)
        with served(app) as http:
            http.event_hooks["response"] = [conforms]
            proxy.cut()
            problem = post(http, [ship(), ship()]).json()
            assert (problem["code"], problem["accepted"], len(problem["uncertain"])) == ("unavailable", [], 2)
            assert str(proxy.port) not in problem["detail"]
            assert http.get("/api/jobs/any").status_code == 503


def test_a_batchs_counts_and_progress_can_be_read(app, http, consumer):
    with app.batch(id="feed"):
        app.enqueue_many(app.tasks["ship"].prepare(n) for n in range(4))
    consumer.finish(*consumer.claim(1))
    batch = http.get("/api/batches/feed").json()
    jsonschema.validate(batch, SPEC["components"]["schemas"]["Batch"])
    assert (batch["state"], batch["finished"], batch["pending"], batch["progress"]) == ("sealed", 1, 3, 0.25)
    assert http.get("/api/batches/nothing").status_code == 404
