import asyncio
import contextlib
import os
import unittest

import pytest
from asgiref.sync import async_to_sync
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from lanework import App, ConfigError, InvalidState, JobNotFound, Permanent, Unavailable, current
from lanework.contrib.django import in_database
from lanework.local_redis import LocalRedis
from tests.support.consumer import state


@contextlib.contextmanager
def rolled_back(using=None):
    with contextlib.suppress(ZeroDivisionError), transaction.atomic(using):
        yield
        raise ZeroDivisionError


@contextlib.contextmanager
def redis_away(app):
    url = app.store.client.url
    with LocalRedis() as stopped:
        stopped.stop()
        app.use_url(stopped.url)
        yield
    app.use_url(url)


def rows(using="default"):
    from lanework.contrib.django.models import OutboxRow

    return list(OutboxRow.objects.using(using).order_by("id").values_list("job_id", flat=True))


def in_a_testcase(test):
    from django.test import TestCase

    case = type("Case", (TestCase,), {"databases": ("default", "archive"), "runTest": test})
    result = unittest.TestSuite([case()]).run(unittest.TestResult())
    assert (result.testsRun, result.errors, result.failures) == (1, [], [])


@pytest.fixture
def manage(monkeypatch, capsys):
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def run(*arguments):
        call_command("lanework", *arguments)
        return capsys.readouterr().out

    return run


def test_a_job_enqueued_in_a_transaction_starts_after_the_commit(shop, consumer):
    with transaction.atomic():
        with transaction.atomic():
            job = shop.ship.enqueue("a", 1)
        assert consumer.claim() == []
        assert job.status() == "deferred"
        with pytest.raises(InvalidState, match="until its transaction commits"):
            job.result()
    assert consumer.drain() == [job.id]
    assert (job.status(), rows()) == ("finished", [])


def test_a_job_never_starts_after_a_rollback(app, shop, consumer):
    with rolled_back():
        lost = [shop.ship.enqueue("a", 0)]
    with transaction.atomic():
        with rolled_back():
            lost += app.enqueue_many([shop.ship.prepare("a", 1), shop.count_orders.prepare()])
        kept = [shop.ship.enqueue("a", 2), shop.ship.enqueue("a", 3)]
    assert consumer.drain() == [job.id for job in kept]
    for job in lost:
        with pytest.raises(JobNotFound):
            job.status()


def test_aenqueue_joins_the_transaction_of_the_code_that_awaits_it(app, shop, consumer):
    async def view():
        await shop.ship.aenqueue("a", 1)
        await app.aenqueue_many([shop.ship.prepare("a", 2)])
        await shop.invoice.aenqueue("a", 3)

    with rolled_back():
        async_to_sync(view)()
    assert consumer.drain() == []
    with transaction.atomic():
        async_to_sync(view)()
    assert len(consumer.drain()) == 3


def test_an_event_loop_started_inside_a_transaction_cannot_enqueue(app, shop, consumer):
    async def blocking():
        shop.ship.enqueue("a", 1)

    with transaction.atomic():
        for call in (shop.ship.aenqueue("a", 1), app.aenqueue_many([shop.ship.prepare("a", 1)]), blocking()):
            with pytest.raises(InvalidState, match="async_to_sync"):
                asyncio.run(call)
    job = asyncio.run(shop.ship.aenqueue("a", 2))
    assert consumer.drain() == [job.id]


def test_aenqueue_many_takes_a_stream_that_queries_the_database(app, shop, consumer):
    from shop.models import Order

    def stream():
        yield shop.ship.prepare("a", Order.objects.count())

    jobs = async_to_sync(app.aenqueue_many)(stream())
    assert consumer.drain() == [job.id for job in jobs] != []


def test_a_commit_stands_while_redis_is_down_and_no_later_job_overtakes_its_own(app, shop, consumer):
    with redis_away(app):
        with transaction.atomic():
            first = shop.ship.enqueue("a", 1)
        with pytest.raises(Unavailable, match="Nothing was enqueued"):
            shop.ship.enqueue("a", 0)
        assert (first.status(), rows()) == ("deferred", [first.id])
    second = shop.ship.enqueue("a", 2)
    assert consumer.drain() == [first.id, second.id]


def test_with_autocommit_off_the_relay_sends_what_was_committed(shop, consumer, manage):
    transaction.set_autocommit(False)
    shop.ship.enqueue("a", 1)
    transaction.rollback()
    job = shop.ship.using(delay=3600).enqueue("a", 2)
    transaction.commit()
    transaction.set_autocommit(True)
    manage("outbox", "relay")
    assert (job.status(), consumer.drain(), rows()) == ("scheduled", [], [])
    assert 3500 < (job.info().due_at - job.info().created_at).total_seconds() <= 3601


def test_a_job_follows_the_database_whose_transaction_is_open(shop, consumer):
    with rolled_back("archive"):
        job = shop.ship.enqueue("a", 1)
        assert (rows("archive"), rows()) == ([job.id], [])
    assert consumer.drain() == []


def test_with_two_transactions_open_the_caller_says_which_the_job_follows(shop, consumer):
    with rolled_back(), transaction.atomic("archive"):
        with pytest.raises(ConfigError, match="in_database"):
            shop.ship.enqueue("a", 1)
        with in_database("archive"):
            kept = shop.ship.enqueue("a", 2)
        with in_database("default"):
            shop.ship.enqueue("b", 3)
    assert consumer.drain() == [kept.id]


def test_nothing_sends_the_rows_of_a_transaction_that_is_still_open(shop, consumer, manage):
    with rolled_back():
        shop.ship.enqueue("a", 1)
        manage("outbox", "relay")
        with in_database("archive"):
            at_once = shop.ship.enqueue("a", 2)
    assert consumer.drain() == [at_once.id]


def test_a_transaction_on_a_database_without_an_outbox_is_refused(shop):
    with transaction.atomic("legacy"), pytest.raises(ConfigError, match="migrate --database legacy"):
        shop.ship.enqueue("a", 1)


def test_a_testcase_holds_jobs_until_it_runs_the_commit_callbacks(app, shop):
    def test(case):
        with case.captureOnCommitCallbacks(execute=True):
            job = shop.count_orders.enqueue()
            assert (rows(), state(app).ready) == ([job.id], 0)
        assert job.status() == "queued"

    in_a_testcase(test)


def test_an_operator_lists_retries_and_discards_what_was_set_aside(shop, consumer, manage):
    keyed = shop.ship.using(idempotency_key="k")
    owner = keyed.enqueue("a", 1)
    with transaction.atomic():
        retried, discarded = keyed.enqueue("a", 2), keyed.enqueue("a", 3)
    assert manage("outbox").count("set aside  The idempotency key 'k'") == 2
    owner.cancel()
    manage("outbox", "retry", retried.id)
    manage("outbox", "discard", discarded.id)
    manage("outbox", "relay")
    assert consumer.drain() == [retried.id]
    assert manage("outbox") == "The outbox is empty.\n"
    with pytest.raises(CommandError, match="no job 'nope'"):
        manage("outbox", "retry", "nope")


def test_a_missing_table_names_the_fix(shop):
    with rolled_back(), pytest.raises(Exception, match=r"manage\.py migrate"):
        connection.cursor().execute("DROP TABLE lanework_outbox")
        shop.ship.enqueue("a", 1)


def test_the_shipped_migration_matches_the_model(app):
    call_command("makemigrations", "lanework", check=True, dry_run=True, verbosity=0)


def test_the_lanework_fixture_runs_a_testcases_jobs_on_its_uncommitted_rows(lanework, shop):
    def test(case):
        shop.Order.objects.create(lane="a", token="1")
        with case.captureOnCommitCallbacks(execute=True):
            job = shop.count_orders.enqueue()
        lanework.drain()
        assert (job.result(0), shop.Order.objects.count()) == (1, 1)

    in_a_testcase(test)


@pytest.mark.parametrize("is_async", [False, True])
def test_batches_outputs_and_signals_follow_the_transaction(app, shop, redis, consumer, is_async):
    def view():
        with app.batch(on_complete=shop.count_orders.prepare()) as batch:
            first = shop.count_orders.enqueue()
            with rolled_back():
                shop.ship.enqueue("taken back", first.output)
            second = shop.ship.enqueue("a", first.output)
        assert app.signal("s", 1)
        return [first, second, batch.callback(), shop.count_orders.using(after=batch.callback()).enqueue()]

    async def async_view():
        async with app.batch(on_complete=shop.count_orders.prepare()) as batch:
            first = await shop.count_orders.aenqueue()
            second = await shop.ship.aenqueue("a", first.output)
        assert await app.asignal("s", 1)
        callback = await batch.acallback()
        return [first, second, callback, await shop.count_orders.using(after=callback).aenqueue()]

    request = async_to_sync(async_view) if is_async else view
    with rolled_back():
        request()
    assert (rows(), redis.keys()) == ([], redis.keys("*:readers:*"))
    with transaction.atomic():
        jobs = request()
        assert consumer.claim() == []
    assert (rows(), consumer.drain(), app.signal("s")) == ([], [job.id for job in jobs], False)


def test_a_wait_is_refused_inside_a_transaction(lanework, app):
    other = App()
    other.producer.transactions = app.producer.transactions
    other.task(name="waits")(transaction.atomic(lambda: current().sleep("s", 1))).enqueue()
    with pytest.raises(Permanent, match="inside a database transaction"):
        lanework.drain()


def test_a_testcases_own_transaction_does_not_rule_out_batches_or_dependencies(lanework, app, shop):
    def test(case):
        with app.batch(on_complete=shop.count_orders.prepare()) as batch:
            member = shop.ship.enqueue("a", 1)
            with transaction.atomic():
                committed = shop.ship.enqueue("a", 2)
        assert [run.job for run in lanework.drain()] == [member, committed, batch.callback()]

        parent = shop.count_orders.enqueue()
        child = shop.ship.using(after=parent).enqueue("a", 3)
        assert [run.job for run in lanework.drain()] == [parent, child]
        assert parent.result(0) == 0

    in_a_testcase(test)


@pytest.mark.parametrize("database", ["default", "archive"])
def test_a_jobs_id_finds_it_before_it_is_sent(app, shop, database):
    with redis_away(app), transaction.atomic(database):
        job_id = shop.ship.enqueue("a", 1).id
        with pytest.raises(InvalidState, match="until its transaction commits"):
            app.job(job_id).result()
    assert app.job(job_id).status() == "deferred"
    with pytest.raises(TimeoutError):
        app.job(job_id).result(0)
    with pytest.raises(JobNotFound):
        app.job("nope").status()


def test_async_code_reads_the_outbox_on_djangos_own_connection(app, shop):
    with redis_away(app), transaction.atomic():
        job = shop.ship.enqueue("a", 1)
    with CaptureQueriesContext(connection) as queries:
        assert async_to_sync(job.astatus)() == "deferred"
    assert len(queries) == 1
