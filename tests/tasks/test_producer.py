import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from lanework import App, ConfigError, InvalidValue, JobFailed, JobNotFound, QueueFull, TooLarge, Unavailable
from lanework.local_redis import LocalRedis
from lanework.queues.operations import complete
from lanework.tasks import registry
from lanework.values.encoding import codec
from tests.support.consumer import Consumer, advance, state
from tests.support.project import until
from tests.support.topologies import free_port


@pytest.fixture
def ship(app):
    return app.task(name="ship", lane="order:{order}", subject="order {order}")(lambda order, note=None: None)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((), InvalidValue, "missing 'order'"),
        ((1, 2, 3), InvalidValue, "too many"),
        ((1, object()), InvalidValue, "'note'"),
        ((1, "x" * 9_000_000), TooLarge, "8 MiB"),
        (("x" * 600,), TooLarge, "512 bytes"),
        ((None,), InvalidValue, "lane"),
    ],
)
def test_a_bad_call_is_refused_by_name_with_nothing_written(ship, redis, arguments, error, words):
    with pytest.raises(error, match=f"Cannot enqueue ship.*{words}"):
        ship.enqueue(*arguments)
    assert redis.dbsize() == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"delay": -1}, "delay"),
        ({"at": datetime(2030, 1, 1)}, "time zone"),
        ({"delay": 1, "at": datetime.now().astimezone()}, "not both"),
        ({"queue": "a,b"}, "queue's name"),
        ({"lane": ""}, "empty"),
        ({"lane": 7}, "str"),
    ],
)
def test_a_bad_job_option_is_refused_by_name(ship, options, words):
    with pytest.raises((ConfigError, InvalidValue), match=words):
        ship.using(**options)


def test_using_overrides_templates_and_leaves_the_task_as_it_was(ship):
    special = ship.using(lane="vip", correlation_id="req-1").using(queue="fast").enqueue(7).info()
    plain = ship.enqueue(7).info()
    assert (special.lane, special.subject, special.correlation_id, special.queue) == (
        "vip",
        "order 7",
        "req-1",
        "fast",
    )
    assert (plain.lane, plain.correlation_id, plain.queue) == ("order:7", None, "default")


def test_an_error_in_a_bulk_enqueue_says_how_many_were_accepted(app, ship):
    with pytest.raises(InvalidValue) as raised:
        app.enqueue_many(ship.prepare(n if n < 450 else None) for n in range(1000))
    assert raised.value.accepted == state(app).ready == 450


def test_the_ids_of_a_bulk_enqueue_rise_and_look_like_any_other(app, ship):
    jobs = [ship.enqueue(0), *app.enqueue_many(map(ship.prepare, range(450))), ship.enqueue(0)]
    ids = [job.id for job in jobs]
    assert ids == sorted(set(ids))
    assert {len(each) for each in ids} == {26}


@pytest.mark.parametrize("stored", ["a", "b", "c"])
def test_a_portion_that_is_partly_stored_adds_only_the_rest(app, redis, stored):
    job = app.task(name="plain")(lambda: None).prepare()
    complete(app.producer.deliver([job], [stored]))
    complete(app.producer.deliver([job] * 3, ["a", "b", "c"]))
    assert redis.llen("rq:queue:default") == 3


def test_past_max_waiting_enqueue_raises_and_jobs_in_lanes_count(app, ship):
    app.queue("default", max_waiting=3)
    with pytest.raises(QueueFull, match="max_waiting of 3") as raised:
        app.enqueue_many([ship.prepare(1)] * 5, wait=0)
    assert raised.value.accepted == 3
    with pytest.raises(QueueFull):
        ship.enqueue(2)


def test_enqueue_many_waits_for_room(app, ship, consumer):
    app.queue("default", max_waiting=5)
    ran = []
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(app.enqueue_many, [ship.prepare(1)] * 20)
        until(lambda: state(app).waiting == 5)
        assert not sending.done()
        until(lambda: ran.extend(consumer.drain()) or len(ran) == 20)
    assert ran == [job.id for job in sending.result()]


def test_a_service_without_the_code_gets_the_tasks_queue_templates_and_checks(app):
    app.queue("orders", max_waiting=1)
    task = app.task(
        name="ship", aliases=["old"], queue="orders", lane="o:{order}", idempotency_key="{order}"
    )(lambda order, express=False: None)
    elsewhere = App(app.store.client.url)
    with pytest.raises(InvalidValue, match="No worker has published"):
        elsewhere.task_named("ship").enqueue(7)
    registry.publish(app)
    job = elsewhere.task_named("old").enqueue(order=7)
    assert (job.info().task, job.info().queue, job.info().lane) == ("ship", "orders", "o:7")
    assert task.enqueue(7, False) == job
    with pytest.raises(InvalidValue, match="colour"):
        elsewhere.task_named("ship").enqueue(7, colour="red")
    with pytest.raises(QueueFull):
        elsewhere.task_named("ship").enqueue(8)


def test_an_unreachable_server_is_named_without_its_password():
    task = App(f"redis://:hunter2@127.0.0.1:{free_port()}").task(name="job")(lambda: None)
    with pytest.raises(Unavailable, match=r"127\.0\.0\.1") as raised:
        task.enqueue()
    assert "hunter2" not in str(raised.value)
    assert raised.value.job_id


def test_a_process_that_forks_after_using_the_app_shares_no_connection(app, ship):
    parents = app.store.client.call("CLIENT", "ID")
    children = []
    for n in range(3):
        if not (pid := os.fork()):
            try:
                own = app.store.client.call("CLIENT", "ID") != parents
                right = all(ship.enqueue(f"{n}-{i}").info().lane == f"order:{n}-{i}" for i in range(30))
                os._exit(0 if own and right else 1)
            finally:
                os._exit(2)
        children.append(pid)
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]
    assert (app.store.client.call("CLIENT", "ID"), state(app).ready) == (parents, 90)


def test_result_gives_the_value_or_says_why_there_is_none(app, ship, consumer):
    finished, dead, canceled = (ship.enqueue(n) for n in range(3))
    with pytest.raises(TimeoutError, match=r"no result after .* `lanework job"):
        finished.result(0.01)
    first, second = consumer.claim(2)
    consumer.finish(first, result=codec.encode({1: (2,)}))
    consumer.dead_letter(second)
    assert (canceled.cancel(), canceled.cancel(), finished.cancel()) == (True, False, False)
    assert finished.result() == {1: (2,)}
    with pytest.raises(JobFailed, match="Boom: it broke"):
        dead.result()
    with pytest.raises(JobFailed, match="canceled"):
        canceled.result()
    for method in ("status", "result", "info", "attempts", "cancel", "retry"):
        with pytest.raises(JobNotFound):
            getattr(app.job("nobody"), method)()


def test_the_async_twins_do_the_same(app, ship, consumer):
    async def scenario():
        job = await ship.aenqueue(1)
        (other,) = await app.aenqueue_many([ship.prepare(2)])
        assert await other.acancel()
        consumer.dead_letter(*consumer.claim())
        assert (await job.astatus(), (await job.aattempts())[0].error) == ("failed", "Boom")
        await job.aretry()
        consumer.finish(*consumer.claim(), result=codec.encode("label"))
        return await job.aresult(5), (await job.ainfo()).subject

    assert asyncio.run(scenario()) == ("label", "order 1")


def test_history_expires_and_leaves_nothing_of_a_job(app, ship, consumer, redis):
    ship.using(correlation_id="c", idempotency_key="k").enqueue(1)
    ship.enqueue(2).cancel()
    consumer.fail(*consumer.claim(), delay=0)
    consumer.drain()
    advance(app, 86401, reclaim=True)
    assert {key.decode() for key in redis.scan_iter()} <= {
        f"rq:{name}"
        for name in (
            "queues",
            "lw:settings",
            "lw:counts",
            "lw:tasks",
            "lw:served",
            "lw:bell:default",
            "lw:active",
            "lw:clock",
        )
    }
    assert redis.hget("rq:lw:settings", "history_bytes") == b"0"


def test_history_stays_within_a_quarter_of_maxmemory_as_jobs_finish():
    with LocalRedis(args=["--maxmemory", "8mb"]) as server:
        app = App(server.url)
        task, consumer = app.task(name="job")(lambda: None), Consumer(app)
        consumer.exchange()

        def used():  # without Lua's garbage, which comes and goes
            app.store.client.call("EVAL", "collectgarbage()", 0)
            return int(app.store.client.info("memory")["used_memory"])

        before = used()
        for _ in range(20):
            jobs = app.enqueue_many([task.prepare()] * 1000)
            consumer.drain()
        assert used() - before < 2.5 * 2**20
        assert jobs[-1].status() == "finished"
        assert 2000 < state(app).finished < 4000
