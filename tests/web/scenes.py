"""Redis with jobs in every state, as Lanework, RQ and careless tools leave them."""

import zlib
from pathlib import Path

import rq
from rq.registry import FailedJobRegistry

from lanework.queues.claims.values import Ending, Outcome, RunFailure
from lanework.queues.connection.keys import Key
from lanework.values.encoding import codec

SECRET = "hunter2"
HTML = "<img src=x onerror=\"document.title='ran'\"></script>"


class Tripwire:
    """Leaves a file behind if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def task_of(app, name="ship", **options):
    return app.tasks.get(name) or app.task(name=name, **options)(lambda card=None: None)


def every_state(app, consumer):
    """The jobs by phase, each with HTML in all its texts and a secret argument."""
    ship, charge = task_of(app), task_of(app, "charge", limits=[app.limit("one", concurrency=1)])

    def add(name, task=ship, **options):
        texts = {"subject": HTML, "correlation_id": HTML, "tenant": HTML, "idempotency_key": HTML + name}
        jobs[name] = task.using(**texts, **options).enqueue(SECRET)

    jobs, failure = {}, RunFailure(HTML, HTML, HTML)
    add("finished")
    consumer.finish(*consumer.claim(), result=codec.encode(SECRET))
    add("dead", lane=HTML)
    consumer.end(*consumer.claim(), Ending.DEAD, failure=failure, hold=True, spent=True)
    add("backoff")
    consumer.end(*consumer.claim(), Ending.RETRY, failure=failure, delay=600_000)
    add("running", charge)
    add("parked", charge)
    (claim,) = consumer.claim()
    app.store.steps.write(claim, "record", HTML, codec.encode(SECRET))
    app.store.steps.write(claim, "checkpoint", codec.encode(SECRET))
    app.store.steps.write(claim, "progress", "3 4")
    add("lane", lane=HTML)
    add("delayed", delay=600)
    add("canceled")
    jobs["canceled"].cancel()
    add("ready")
    add("after", after=[jobs["ready"]])
    return jobs


def rq_and_broken_jobs(app, tripwire):
    """Ids of pickled jobs from RQ, and of records that are no jobs at all."""
    redis, prefix = app.store.client.redis_py(), app.store.client.prefix
    queue = rq.Queue(connection=redis)
    first = queue.enqueue(
        "shop.pay", SECRET, Tripwire(tripwire), meta={"card": SECRET, "x": Tripwire(tripwire)}
    )
    second = queue.enqueue("shop.pay", SECRET, depends_on=queue.enqueue("shop.pay"))
    failed = queue.enqueue("shop.pay", SECRET)
    failed.set_status("failed")
    FailedJobRegistry(queue=queue).add(failed, ttl=600)
    fields = (
        "status",
        "phase",
        "origin",
        "task",
        "created_at",
        "failures",
        "progress_done",
        "progress_total",
    )
    redis.hset(Key.job.under(prefix, "garbage"), mapping=dict.fromkeys(fields, b"\xff\x00"))
    redis.rpush(Key.attempts.under(prefix, "garbage"), b"\xc1", b"\x01")
    redis.hset(
        Key.job.under(prefix, "odd"), mapping={"status": "stopped", "data": zlib.compress(bytes(10**6))}
    )
    redis.set(Key.job.under(prefix, "string"), "x")
    broken = ["garbage", "odd", "string", "gone"]
    redis.rpush(Key.queue.under(prefix, "default"), *broken)
    for key in (Key.deferred, Key.scheduled, Key.wip, Key.finished, Key.failed, Key.canceled):
        redis.zadd(key.under(prefix, "default"), dict.fromkeys(broken, 1))
    assert not tripwire.exists()
    return [first.id, second.id, failed.id, *broken]


def dead_letter_many(app, consumer, count):
    task = task_of(app)
    jobs = app.enqueue_many(task.using(lane=f"order:{n}").prepare(n) for n in range(count))
    how = {"failure": RunFailure("Boom", "it broke"), "hold": True}
    while claims := consumer.claim(300):
        consumer.exchange(Outcome(Ending.DEAD, claim.job_id, claim.token, 1, how) for claim in claims)
    return jobs
