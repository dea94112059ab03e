"""A limit's breaker holds its jobs back while they keep failing."""

import re

import pytest

from lanework import App, Breaker, ConfigError
from lanework.queues.claims.values import Ending, RunFailure
from lanework.workers import retry_policy
from tests.support.clock import HOUR, step
from tests.support.consumer import Consumer, advance, sweep
from tests.support.project import until

COOLDOWN = 5


def declare(app, **options):
    limit = app.limit("api", breaker=Breaker(failures=3, cooldown=COOLDOWN), **options)
    return app.task(name="call", limits=[limit])(lambda: None)


def fail(consumer, times):
    for _ in range(times):
        consumer.fail(*consumer.claim(1), delay=HOUR)


def is_open(app):
    return [state.open_breakers for state in app.limit_states()] != [0]


def test_an_outage_costs_few_calls_and_the_jobs_that_waited_keep_their_order_and_attempts(app, consumer):
    jobs, calls = app.enqueue_many([declare(app, concurrency=4).prepare()] * 10_000), []
    for _ in range(30):
        for _ in range(8):  # One call parks only so many jobs.
            for claim in consumer.claim():
                calls.append(claim.job_id)
                consumer.fail(claim, delay=HOUR)
        advance(app, 1)
    assert (len(calls), is_open(app), sweep(app.store)) == (4 + 5, True, [])

    waited = [job for job in jobs if job.id not in calls]
    assert consumer.drain() == [job.id for job in waited]
    assert (sum(job.info().failures for job in waited[:50]), is_open(app)) == (0, False)


def test_successes_let_jobs_in_gradually_and_leave_nothing_behind(app, consumer, redis):
    app.enqueue_many([declare(app).prepare()] * 60)
    fail(consumer, 3)
    assert consumer.claim() == []
    advance(app, COOLDOWN)
    sizes = []
    while claims := consumer.claim():
        sizes.append(len(claims))
        consumer.finish(*claims)
    assert sizes == [1, 2, 4, 8, 42]
    assert redis.keys("rq:lw:*breaker*") + redis.keys("rq:lw:slots") == []


def test_one_failure_during_the_recovery_opens_it_again(app, consumer):
    app.enqueue_many([declare(app).prepare()] * 10)
    fail(consumer, 3)
    advance(app, COOLDOWN)
    consumer.finish(*consumer.claim())
    first, second = consumer.claim()
    consumer.fail(first, delay=HOUR)
    consumer.finish(second)
    assert (consumer.claim(), is_open(app)) == ([], True)


@pytest.mark.parametrize(("between", "opens"), [("finish", False), ("permanent", True), ("snooze", True)])
def test_only_a_success_ends_a_row_of_failures(app, consumer, between, opens):
    app.enqueue_many([declare(app).prepare()] * 10)
    fail(consumer, 2)
    (claim,) = consumer.claim(1)
    if between == "snooze":
        consumer.end(claim, Ending.SNOOZE, delay=HOUR * 1000)
    else:
        (consumer.finish if between == "finish" else consumer.dead_letter)(claim)
    assert not is_open(app)
    fail(consumer, 1)
    assert is_open(app) == opens


def test_a_jobs_last_attempt_counts(app, consumer):
    task = app.task(name="once", max_attempts=1, limits=[app.limit("api", breaker=Breaker(1))])(lambda: None)
    task.enqueue()
    consumer.exchange([retry_policy.after_failure(*consumer.claim(), task.policy, RunFailure("Boom", ""), 1)])
    assert is_open(app)


def test_each_tenant_has_its_own(app, consumer):
    task = declare(app, per_tenant=True)
    app.enqueue_many([task.using(tenant="down").prepare()] * 5)
    fail(consumer, 3)
    other = task.using(tenant="up").enqueue()
    assert (consumer.drain(), is_open(app)) == ([other.id], True)


def test_a_job_that_hangs_from_before_blocks_no_probe(app, consumer):
    app.enqueue_many([declare(app, concurrency=4).prepare()] * 9)
    consumer.claim(1)
    fail(consumer, 3)
    advance(app, COOLDOWN)
    assert (len(consumer.claim()), app.limit_states()[0].in_use, sweep(app.store)) == (1, 2, [])


def test_tasks_take_turns_to_probe(app, consumer):
    call = declare(app)
    other = app.task(name="other", limits=call.policy.limits)(lambda: None)
    app.enqueue_many([call.prepare()] * 9 + [other.prepare()] * 9)
    fail(consumer, 3)
    probes = []
    for _ in range(4):
        assert consumer.claim() == []
        advance(app, COOLDOWN)
        (probe,) = consumer.claim()
        probes.append(probe.task)
        consumer.fail(probe, delay=HOUR)
    assert probes == ["call", "other"] * 2


def test_old_failures_are_forgotten(app, consumer):
    app.enqueue_many([declare(app).prepare()] * 9)
    fail(consumer, 2)
    advance(app, COOLDOWN + 601)
    fail(consumer, 2)
    assert not is_open(app)


def test_a_task_may_have_only_one_breaker(app):
    with pytest.raises(ConfigError, match="'pay' and 'mail' each have a breaker"):
        app.task(limits=[app.limit(name, breaker=Breaker()) for name in ("pay", "mail")])


def test_a_probe_whose_worker_vanishes_is_run_again(app, consumer):
    app.enqueue_many([declare(app).prepare()] * 5)
    fail(consumer, 3)
    advance(app, COOLDOWN)
    (probe,) = consumer.claim_ids()
    advance(app, 31, reclaim=True)
    assert Consumer(app).claim_ids() == [probe]


def test_a_step_back_of_the_clock_does_not_lengthen_the_cooldown(app, consumer):
    task = declare(app)
    step(app, HOUR)
    app.enqueue_many([task.prepare()] * 3)
    fail(consumer, 3)
    step(app, -HOUR)
    job = task.enqueue()
    assert consumer.claim() == []
    advance(app, COOLDOWN)
    assert consumer.claim_ids() == [job.id]


def test_a_release_without_the_breaker_lets_its_jobs_go(app, consumer):
    app.enqueue_many([declare(app).prepare()] * 6)
    fail(consumer, 3)
    assert consumer.claim() == []
    release = App(app.store.client.url)
    release.task(name="call", limits=[release.limit("api")])(lambda: None)
    newer = Consumer(release)
    newer.beat()
    release.store.limits.enforce_settings()
    assert (len(newer.claim()), is_open(app)) == (3, False)
    release.store.client.close()


@pytest.mark.parametrize(
    "options", [{"failures": 0}, {"failures": None}, {"cooldown": 0}, {"cooldown": "30"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        Breaker(**options)


def test_an_open_breaker_is_an_alert_and_shows_in_status(project, app):
    tasks = project.define("""
        @app.task(limits=[app.limit("api", breaker=Breaker(2, cooldown=600))], owner="payments")
        def call():
            raise ConnectionError
    """)
    tasks.app.enqueue_many([tasks.call.prepare()] * 20)
    project.worker()
    until(lambda: is_open(tasks.app))
    project.start("scheduler").says("The breaker of limit api is open")
    assert [(each.kind, each.owner) for each in app.store.open_alerts.read()] == [
        ("breaker_open", "payments")
    ]
    assert re.search(r"api .* open", project.run("status").stdout)
