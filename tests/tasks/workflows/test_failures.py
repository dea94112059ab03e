"""`on_failure`: enqueued once, however a job died."""

from dataclasses import dataclass

import pytest

from lanework import App, ConfigError, Debounce, Failure, InvalidState, Permanent, current
from lanework.queues.admin.admin import Action, Change
from lanework.queues.admin.selection import Criteria
from lanework.queues.connection.keys import Key
from tests.support.consumer import sweep
from tests.support.project import until
from tests.support.rq_clients import rq_queue


@dataclass
class Address:
    city: str


@pytest.fixture
def told():
    return []


@pytest.fixture
def handler(flows, told):
    @flows.task(name="handler", queue="alerts", priority=5)
    def handler(failure: Failure):
        told.append(failure)

    return handler


def broken(app, name="broken", **options):
    @app.task(name=name, **options)
    def task(order: int = 0, to: Address | None = None):
        current().step("charge", lambda key: {"id": order}, repeatable=True)
        raise Permanent("no stock")

    return task


def test_a_handler_is_told_all_and_is_in_no_lane(flows, lanework, handler, told):
    task = broken(flows, on_failure=handler, lane="order:{order}", subject="order {order}")
    address = flows.task(name="address", result_ttl=1)(lambda: {"city": "Oslo"}).enqueue()
    job = task.using(tenant="acme", headers={"a": "b"}, correlation_id="c").enqueue(7, address.output)
    lanework.drain(queue="default", raise_errors=False)
    (waiting,) = lanework.enqueued()
    facts = (
        waiting.queue,
        waiting.lane,
        waiting.priority,
        waiting.tenant,
        waiting.subject,
        waiting.correlation_id,
    )
    assert (facts, job.info().handled_by) == (("alerts", None, 5, "acme", "order 7", "c"), waiting.id)
    job.discard()
    lanework.advance(3600)
    lanework.drain()
    arguments = {"order": 7, "to": Address("Oslo")}
    assert told == [Failure(job.id, "broken", arguments, "Permanent", "no stock", {"charge": {"id": 7}})]
    assert (waiting.arguments, "Oslo" in repr(told)) == ({"failure": told[0]}, False)


def test_only_a_forced_retry_runs_a_handled_job_and_no_second_handler_follows(flows, lanework, handler, told):
    handled = [broken(flows, on_failure=handler, on_dead="continue").using(lane="a").enqueue()]
    plain = broken(flows, "plain", on_dead="continue").using(lane="a").enqueue()
    handled.append(broken(flows, "holds", on_failure="handler").using(lane="a").enqueue())
    lanework.drain(raise_errors=False)
    replies = flows.store.selections.change_all(Action.RETRY, Criteria())
    assert replies == {Change.DONE: 1, Change.HANDLED: 2}
    with pytest.raises(InvalidState, match="force=True"):
        handled[1].retry()
    rq_queue(flows).failed_job_registry.requeue(handled[0].id)
    assert (lanework.drain(), [job.status() for job in handled]) == ([], ["failed", "failed"])
    handled[1].retry(force=True)
    assert [ran.job for ran in lanework.drain(raise_errors=False)] == [handled[1]]
    assert (len(told), plain.status()) == (2, "deferred")


def test_a_cancel_and_a_failure_that_is_retried_call_no_handler(flows, lanework, handler, told):
    @flows.task(on_failure=handler)
    def flaky():
        if current().attempt == 1:
            raise OSError

    flaky.enqueue()
    flaky.enqueue().cancel()
    assert (len(lanework.drain(raise_errors=False, fast_forward=True)), told) == (2, [])


def test_a_handler_gets_arguments_that_no_longer_fit(flows, lanework, handler, told):
    App().task(name="broken")(lambda order, to, extra: None).enqueue(7, 3, "x")
    broken(flows, on_failure=handler)
    lanework.use(flows)
    flows.task(name="ping")(lambda: None).enqueue()
    lanework._sandbox.apps = dict.fromkeys([flows])
    lanework.drain(raise_errors=False, fast_forward=True)
    assert [(each.error, each.arguments) for each in told] == [
        ("BadArguments", {"order": 7, "to": 3, "2": "x"})
    ]


def test_a_default_handler_is_not_inherited_by_handlers_and_their_own_is_used(lanework):
    app, told = App(defaults={"on_failure": "last", "max_attempts": 1}), []

    def fail(failure: Failure):
        told.append((current().task, failure.task))
        raise OSError

    app.task(name="last")(fail)
    second = app.task(name="second")(fail)
    first = app.task(name="first", on_failure=second)(fail)
    for task in (broken(app, "a"), broken(app, "b", on_failure=first), broken(app, "c", on_failure=None)):
        task.enqueue()
    lanework.drain(raise_errors=False)
    assert told == [("last", "a"), ("first", "b"), ("second", "first")]


def test_a_batch_calls_its_handler_once_and_its_dead_letters_need_force(flows, lanework, handler):
    batches, task = [], broken(flows)
    of_batch = flows.task(name="of_batch")(
        lambda failure: batches.append((current().batch_id, failure.job_id))
    )
    with flows.batch(on_failure=of_batch) as batch:
        jobs = [task.enqueue(n) for n in range(3)]
    with flows.batch(on_complete=task.prepare(), on_failure=of_batch) as other:
        pass
    lanework.drain(raise_errors=False)
    assert batches == [(batch.id, jobs[0].id), (other.id, other.callback().id)]
    assert flows.store.selections.change_all(Action.RETRY, Criteria()) == {Change.HANDLED: 4}


def test_a_task_that_cannot_be_a_handler_is_refused(flows, handler):
    def by_order(order_id: int): ...

    for given, words in [
        (lambda failure: None, "takes a task"),
        (handler.prepare(Failure("", "", {}, "", "", {})), "takes a task"),
        (handler.using(queue="other"), "without using"),
        (App().task(name="foreign")(lambda failure: None), "not a task of this app"),
        (flows.task(name="none")(lambda: None), "must take one argument"),
        (flows.task(name="two")(lambda failure, more: None), "must take one argument"),
        (flows.task(by_order), "must take one argument"),
        (flows.task(name="laned", lane="a")(lambda failure: None), "with lane"),
        (flows.task(name="debounced", debounce=Debounce(1))(lambda failure: None), "with debounce"),
    ]:
        with pytest.raises(ConfigError, match=words):
            flows.task(name="work", on_failure=given)(lambda: None)
        with pytest.raises(ConfigError, match=words):
            flows.batch(on_failure=given)


@pytest.mark.parametrize(("name", "words"), [("nobody", "not a task of this app"), ("work", "cycle")])
def test_a_worker_does_not_start_with_a_handlers_name_that_is_wrong(project, name, words):
    project.define(f'app.task(name="work", on_failure="{name}")(lambda failure: None)')
    ended = project.run("worker", "--burst")
    assert (ended.returncode, words in ended.stderr) == (1, True)


def test_nothing_refuses_a_handler(app, redis, consumer):
    app.queue("alerts", max_waiting=1)
    handler = app.task(name="handler", queue="alerts")(lambda failure: None)
    broken(app, on_failure=handler).enqueue()
    (claim,) = consumer.claim()
    handler.enqueue(None)
    app.store.admin.switch_queue("close", "alerts")
    redis.config_set("maxmemory", 1)
    try:
        consumer.dead_letter(claim)
        consumer.exchange(again=True)
    finally:
        redis.config_set("maxmemory", 0)
    assert (len(consumer.drain()), sweep(app.store)) == (2, [])


def test_the_sweep_enqueues_a_handler_that_a_failed_script_left_out(app, redis, consumer):
    job = broken(app).enqueue()
    consumer.dead_letter(*consumer.claim())
    app.task(name="handler")(lambda failure: None)
    redis.hset(Key.settings.under("rq:"), "on_failure:broken", '{"task": "handler", "queue": "default"}')
    assert sweep(app.store) == []  # It died before its task had a handler.
    redis.hset(Key.job.under("rq:", job.id), "handlers_due", 1)
    assert (len(sweep(app.store)), consumer.drain()) == (1, [job.info().handled_by])


def test_jobs_that_die_in_six_ways_give_six_callbacks_with_their_arguments(project):
    tasks = project.define(
        """
        @app.task
        def handler(failure: Failure):
            record(failure.arguments["how"], failure.error)

        @app.task(on_failure=handler, max_attempts=1, timeout=0.3)
        def work(how):
            if how == "timeout":
                time.sleep(60)
            if how == "crash":
                os._exit(1)
            if how == "unknown outcome":
                current().step("pay", lambda key: 1 / 0, repeatable=False)
            raise OSError

        @app.task(on_failure=handler, max_age=0.001)
        def hurried(how): ...

        @app.task(on_failure=handler, at_most_once=True, queue="doomed")
        def lost(how):
            record("began")
            time.sleep(60)
        """,
        lease=1,
    )
    jobs = [tasks.lost.enqueue("lost worker"), tasks.hurried.enqueue("max_age")]
    doomed = project.worker("doomed")
    project.saw("began")
    doomed.kill()
    jobs += [tasks.work.enqueue(how) for how in ("exception", "timeout", "crash", "unknown outcome")]
    project.worker("--threads", 1, processes=2)
    until(lambda: all(job.info().handled_by for job in jobs), 90)
    for job in jobs:
        tasks.app.job(job.info().handled_by).result(45)
    assert sorted(project.events()[1:]) == [
        ("crash", "Crash"),
        ("exception", "OSError"),
        ("lost worker", "CutOff"),
        ("max_age", "TooOld"),
        ("timeout", "Timeout"),
        ("unknown outcome", "OutcomeUnknown"),
    ]
