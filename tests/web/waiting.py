"""A job for each cause of waiting. Each scene returns the job, which is not running."""

from lanework import Breaker
from lanework.queues.claims.values import Ending, RunFailure
from tests.web.scenes import task_of

SCENES = {}


def scene(*causes, button=None):
    """`causes` go from the job's own to the root. `button` is what frees it on its page."""

    def register(function):
        SCENES[function.__name__] = function, list(causes), button
        return function

    return register


def wait(consumer, kind, name, milliseconds):
    (claim,) = consumer.claim(1)
    consumer.app.store.steps.write(claim, kind, name, milliseconds)
    consumer.end(claim, Ending.WAIT, failure=RunFailure("", "It waits."), waits=[name])


def limited(app, **options):
    return task_of(app, limits=[app.limit("api", **options)])


@scene("jobs ahead")
def behind_other_jobs(app, consumer):
    jobs = app.enqueue_many([task_of(app).prepare()] * 4)
    consumer.beat()
    return jobs[-1]


@scene("no worker")
def no_worker(app, consumer):
    return task_of(app).enqueue()


@scene("pause", button="Resume the queue")
def paused_queue(app, consumer):
    app.store.admin.switch_queue("pause", "default")
    return task_of(app).enqueue()


@scene("pause", button="Resume the task")
def paused_task(app, consumer):
    app.store.admin.switch_task("pause", "ship")
    job = task_of(app).enqueue()
    assert not consumer.claim()
    return job


@scene("pause", button="Resume the limit")
def paused_limit(app, consumer):
    job = limited(app, concurrency=1, per_tenant=True).using(tenant="a").enqueue()
    app.store.admin.pause_limit("api", 600)
    assert not consumer.claim()
    return job


@scene("breaker", button="Resume the limit")
def open_breaker(app, consumer):
    task = limited(app, breaker=Breaker(failures=1, cooldown=600), per_tenant=True).using(tenant="a")
    task.enqueue()
    consumer.fail(*consumer.claim(), delay=600)
    job = task.enqueue()
    assert not consumer.claim()
    return job


@scene("limit")
def concurrency_limit(app, consumer):
    jobs = app.enqueue_many([limited(app, concurrency=1).prepare()] * 3)
    consumer.claim()
    return jobs[-1]


@scene("limit")
def rate_limit(app, consumer):
    jobs = app.enqueue_many([limited(app, rate="1/m").prepare()] * 3)
    consumer.finish(*consumer.claim())
    return jobs[-1]


@scene("queue concurrency")
def queue_concurrency(app, consumer):
    app.queue("default", concurrency=1)
    jobs = app.enqueue_many([task_of(app).prepare()] * 2)
    consumer.claim()
    return jobs[-1]


@scene("chunk")
def chunk(app, consumer):
    job = app.chunked(name="load", size=5, wait=60)(lambda items: None).enqueue(1)
    assert not consumer.claim()
    return job


@scene("delay")
def delay(app, consumer):
    return task_of(app).using(delay=600).enqueue()


@scene("backoff", button="Run it now")
def backoff(app, consumer):
    job = task_of(app).enqueue()
    consumer.fail(*consumer.claim(), delay=600)
    return job


@scene("lane", "running")
def lane_with_a_running_head(app, consumer):
    jobs = app.enqueue_many([task_of(app).using(lane="a").prepare()] * 40)
    consumer.claim()
    return jobs[-1]


@scene("lane", "dead letter", button="Retry that job")
def held_lane(app, consumer):
    jobs = app.enqueue_many([task_of(app).using(lane="a").prepare()] * 2)
    consumer.dead_letter(*consumer.claim())
    return jobs[-1]


@scene("lane", "dead letter", button="Mark done")
def step_in_doubt(app, consumer):
    jobs = app.enqueue_many([task_of(app).using(lane="a").prepare()] * 2)
    (claim,) = consumer.claim()
    app.store.steps.write(claim, "begin", "charge")
    consumer.dead_letter(claim)
    return jobs[-1]


@scene("dead letter", button="Wait again")
def wait_that_timed_out(app, consumer):
    job = task_of(app).enqueue()
    (claim,) = consumer.claim()
    app.store.steps.write(claim, "signal", "paid", 0)
    consumer.end(claim, Ending.DEAD, failure=RunFailure("lanework.SignalTimeout", ""))
    return job


@scene("lane", "dead letter", button="Discard that job")
def handled_head(app, consumer):
    app.task(name="refund")(lambda failure: None)
    jobs = app.enqueue_many([task_of(app, on_failure="refund").using(lane="a").prepare()] * 2)
    consumer.dead_letter(*consumer.claim())
    return jobs[-1]


@scene("parent", "lane", "backoff", button="Run it now")
def parent_behind_a_backoff(app, consumer):
    task = task_of(app)
    other, _, parent = app.enqueue_many([task.prepare(), *[task.using(lane="a").prepare()] * 2])
    job, (first, second) = task.using(after=[other, parent]).enqueue(), consumer.claim()
    consumer.finish(first)
    consumer.fail(second, delay=600)
    return job


@scene("batch", "dead letter", button="Retry that job")
def callback_of_a_batch(app, consumer):
    task = task_of(app)
    with app.batch(on_complete=task.prepare()) as batch:
        app.enqueue_many([task.prepare()] * 3)
    consumer.dead_letter(*consumer.claim(1))
    return batch.callback()


@scene("signal", button="Send the signal")
def signal(app, consumer):
    job = task_of(app).enqueue()
    wait(consumer, "signal", "-paid 7", "")
    return job


@scene("sleep", button="Skip the sleep")
def sleep(app, consumer):
    job = task_of(app).enqueue()
    wait(consumer, "sleep", "cool-off", 600_000)
    return job


@scene("call", "signal", button="Send the signal")
def call(app, consumer):
    task = task_of(app)
    job, (claim,) = task.enqueue(), consumer.claim()
    called = task.prepare().with_options({"call": "label"})
    app.store.admission.offer([called], ["called"], f"{claim.job_id} {claim.token}", "follow-up")
    consumer.end(claim, Ending.WAIT, failure=RunFailure("", "It waits."), waits=["label"])
    wait(consumer, "signal", "paid 7", 600_000)
    return job
