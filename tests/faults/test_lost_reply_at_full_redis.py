"""A running job's enqueue is stored, its reply is lost, and by the repeat Redis is full."""

import pytest

from lanework import App
from lanework.local_redis import LocalRedis
from tests.support.consumer import state
from tests.support.project import until

TASKS = """
from lanework.queues.connection.connection import Connection
from lanework.queues.connection.errors import Outage

exchange = Connection.exchange

async def losing_one_reply(connection, request, *args, **options):
    replies = await exchange(connection, request, *args, **options)
    if b"the part" in request and not isinstance(replies[0], Exception) and first_time("loss"):
        app.store.client.call("CONFIG", "SET", "maxmemory", 1)
        raise Outage("the reply was lost")
    return replies

Connection.exchange = losing_one_reply

@app.task(queue="later")
def part(name): ...

@app.task
def in_thread():
    record("ran")
    return part.enqueue("the part").id

@app.task
async def on_loop():
    record("ran")
    return (await part.aenqueue("the part")).id
"""


@pytest.fixture
def app():
    with LocalRedis() as server:
        app = App(server.url)
        yield app
        app.store.client.close()


@pytest.mark.parametrize("name", ["in_thread", "on_loop"])
def test_the_job_waits_for_room_and_neither_it_nor_its_enqueue_is_repeated(app, project, name):
    job = getattr(project.define(TASKS), name).enqueue()
    project.worker("default")
    until(lambda: "waiting_for_room" in [alert.kind for alert in app.store.open_alerts.read()])
    app.store.client.call("CONFIG", "SET", "maxmemory", 0)
    assert app.job(job.result(30)).status() == "queued"
    assert (len(project.events()), state(app, "later").ready) == (1, 1)
