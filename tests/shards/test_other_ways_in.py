"""Cron, RQ's clients, the direct call, the outbox and the HTTP API on a sharded app."""

import json
import os
import subprocess
import sys

import pytest
import redis as redis_py
import sqlalchemy as sa
from sqlalchemy.orm import Session

from lanework.contrib.sqlalchemy import Outbox
from tests.shards.scenes import LANES, ShardConsumer, assert_sound
from tests.support.project import reaches, until
from tests.support.served import served

TASKS = """
    @app.task(name="in_lane", lane="{lane}")
    def in_lane(lane):
        record(lane)

    @app.task(name="keyed", idempotency_key="{n}")
    def keyed(n):
        record(n)
"""


def direct(app, job_id, **request):
    client = app.store.client
    script = client.call("HGET", "{rq}:lw:settings", "script:enqueue-v1")
    return app.job(client.call("EVAL", script, 1, "{rq}:", job_id, json.dumps(request)).decode())


def test_a_tick_joins_its_lane_and_its_schedule_hears_how_it_ended(project):
    tasks = project.define(TASKS)
    app, ahead = tasks.app, tasks.in_lane.using(queue="unserved").enqueue(LANES[2])
    app.schedules.add("s", tasks.in_lane.prepare(LANES[2]), "0 0 1 1 *")
    tick = app.job(project.run("tick", "s").stdout.strip())
    assert [job.id for job in app.store.lanes.read(LANES[2]).jobs] == [ahead.id, tick.id]
    ahead.cancel()
    project.burst("default")
    assert [(run.job_id, run.ending) for run in app.schedules.list()[0].runs] == [(tick.id, "finished")]


def test_the_direct_call_keeps_keys_and_refuses_a_lane_unless_it_is_delayed(project):
    tasks = project.define(TASKS)
    app, first = tasks.app, tasks.keyed.using(lane=LANES[3]).enqueue(1)
    project.worker()
    first.result(30)
    with pytest.raises(redis_py.ResponseError, match=r"^SHARDED"):
        direct(app, "a", task="in_lane", args=[LANES[1]])
    again, new = direct(app, "b", task="keyed", args=[1]), direct(app, "c", task="keyed", args=[2])
    delayed = direct(app, "d", task="in_lane", args=[LANES[1]], delay=0.1)
    project.saw(LANES[1]), reaches(new, "finished"), reaches(again, "canceled"), reaches(delayed, "finished")
    assert tasks.keyed.using(lane=LANES[2]).enqueue(2).id == "c"
    assert sorted(project.events(), key=str) == [(LANES[1],), (1,), (2,)]
    assert_sound(app)


@pytest.mark.needs("rq>=3")
def test_an_rq_job_with_a_lane_is_a_dead_letter_that_a_retry_sends_on(project):
    tasks = project.define(TASKS)
    script = (
        "import rq, redis, sys; connection = redis.Redis(port=int(sys.argv[1])); "
        "queue = rq.Queue(connection=connection, serializer='lanework.rq.Serializer'); "
        "print(queue.enqueue('in_lane', sys.argv[2]).id)"
    )
    port = tasks.app.store.client.address.endpoints[0].port
    command, env = [sys.executable, "-c", script, str(port), LANES[1]], os.environ | {"RQ_KEY_PREFIX": "{rq}"}
    job = tasks.app.job(subprocess.check_output(command, env=env, text=True).strip())
    project.worker()
    reaches(job, "failed")
    assert (job.info().error, project.events()) == ("OtherShard", [])
    job.retry()
    project.saw(LANES[1])
    until(lambda: tasks.app.store.stats.by_queue()[0].finished)
    assert_sound(tasks.app)


def test_a_transaction_brings_a_batch_and_a_dependent_to_their_shards(app, tmp_path):
    engine, metadata = sa.create_engine(f"sqlite:///{tmp_path}/db"), sa.MetaData()
    outbox, task = Outbox(app, engine, metadata), app.task(name="t")(lambda: None)
    metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        with outbox.batch(
            session, on_complete=task.using(lane=LANES[0]).prepare(), keep_results=True
        ) as batch:
            jobs = [outbox.enqueue(session, task.using(lane=lane).prepare()) for lane in LANES]
        last = outbox.enqueue(session, task.using(lane=LANES[1], after=batch.callback()).prepare())
    assert [job.id for job in batch.jobs()] == [job.id for job in jobs]
    assert ShardConsumer(app).drain()[4:] == [batch.callback().id, last.id]
    engine.dispose()


def test_the_api_enqueues_on_every_shard(app):
    app.task(name="t")(lambda: None)
    body = [{"task": "t", "lane": lane, "idempotency_key": lane} for lane in LANES]
    with served(app) as http:
        first, again = (http.post("/api/jobs", json=body).json() for _ in range(2))
        assert [(each["id"], each["duplicate"]) for each in again] == [(each["id"], True) for each in first]
        assert {http.get(f"/api/jobs/{each['id']}").json()["status"] for each in first} == {"queued"}
