"""Dependents, batches, calls and signals, each with its parts on different shards."""

import pytest

from lanework import InvalidState, JobNotFound, QueueClosed
from lanework.queues.admin.admin import Action
from lanework.queues.shards.messages import relay
from tests.shards.scenes import LANES, ShardConsumer, assert_sound, keys_like
from tests.support.project import reaches, until


@pytest.fixture
def on(app):
    """The task in a lane of each shard."""
    task = app.task(name="t")(lambda n=0: None)
    return [task.using(lane=lane) for lane in LANES]


@pytest.fixture
def consumer(app):
    return ShardConsumer(app)


def test_a_dependent_waits_for_parents_on_other_shards(app, on, consumer):
    parents = [on[0].enqueue(), on[1].enqueue()]
    job = on[2].using(after=parents).enqueue()
    assert set(job.info().after) == {each.id for each in parents}
    first, second = consumer.claim()
    consumer.finish(first)
    assert job.status() == "deferred" and [each.cause for each in job.why().chain()] == ["parent", "running"]
    assert len(app.store.relatives.workflow(job.info()).jobs) >= 2
    assert_sound(app)
    consumer.finish(second)
    assert consumer.drain() == [job.id]
    assert on[3].using(after=job).enqueue().status() == "queued"
    consumer.drain()
    assert keys_like(app, "remote-readers") == keys_like(app, "addressees") == []


def test_a_cancel_goes_down_a_chain_of_shards(on):
    chain = [on[0].enqueue()]
    for n in range(1, 9):
        chain.append(on[n % 4].using(after=chain[-1]).enqueue())
    chain[0].cancel()
    assert {job.status() for job in chain} == {"canceled"}
    with pytest.raises(InvalidState, match="canceled"):
        on[1].using(after=chain[0]).enqueue()
    with pytest.raises(JobNotFound):
        on[1].using(after="unknown").enqueue()


def test_a_message_that_is_delivered_twice_counts_once(app, on, consumer, monkeypatch):
    deliver = relay._deliver

    def twice(*args, **options):
        has_sent = yield from deliver(*args, **options)
        return (yield from deliver(*args, **options)) or has_sent

    monkeypatch.setattr(relay, "_deliver", twice)
    with app.batch(on_complete=on[0].prepare()) as batch:
        app.enqueue_many(each.prepare() for each in on)
    assert len(consumer.drain()) == 5
    assert (batch.info().total, batch.info().finished, batch.callback().status()) == (4, 4, "finished")


def test_a_batch_waits_for_its_dead_letters_and_has_one_handler(app, on, consumer):
    app.task(name="told")(lambda failure: None)
    with app.batch(id="import", on_complete=on[0].prepare(), on_failure="told") as batch:
        jobs = app.enqueue_many(each.prepare() for each in on)
    claims = {claim.job_id: claim for claim in consumer.claim()}
    consumer.finish(claims[jobs[0].id], claims[jobs[1].id])
    for job in jobs[2:]:
        consumer.dead_letter(claims[job.id])
    (handler,) = consumer.drain()
    assert [job.info().handled_by for job in jobs[2:]] == [handler] * 2
    assert (batch.info().dead, batch.callback().why().root.cause) == (2, "dead letter")
    assert sorted(app.store.batches.members("import", "dead", 0, 10)[0]) == sorted(job.id for job in jobs[2:])
    assert_sound(app)
    jobs[2].discard()
    jobs[3].retry(force=True)
    assert consumer.drain() == [jobs[3].id, batch.callback().id]
    with pytest.raises(InvalidState, match="'import', which has ended"), app.batch(id="import"):
        on[1].enqueue()


def test_a_batch_is_canceled_on_every_shard(app, on):
    with app.batch(on_complete=on[0].prepare()) as batch:
        jobs = app.enqueue_many(each.prepare() for each in on * 3)
    assert batch.cancel()
    assert {job.status() for job in (*jobs, batch.callback())} == {"canceled"}
    assert (batch.info().canceled, batch.info().pending) == (12, 0)
    assert_sound(app)


def test_a_batch_that_is_opened_again_keeps_its_callback(app, on, consumer):
    with pytest.raises(KeyError), app.batch(id="b", on_complete=on[0].prepare()):
        raise KeyError
    with (
        pytest.raises(InvalidState, match="on_complete=t"),
        app.batch(id="b", on_complete=app.task(name="u")(lambda: 0).prepare()),
    ):
        pass
    with app.batch(id="b", on_complete=on[1].prepare()) as batch:
        pass
    assert consumer.drain() == [batch.callback().id] and batch.callback().info().lane == LANES[0]


def test_a_batch_whose_callback_is_refused_is_not_stored(app, on):
    app.store.admin.switch_queue("close", "shut")
    with pytest.raises(QueueClosed), app.batch(on_complete=on[0].using(queue="shut").prepare()):
        pass
    assert app.store.batches.recent() == []


def test_a_job_cannot_wait_for_its_own_batch(app, on):
    with app.batch(on_complete=on[0].prepare()) as batch, pytest.raises(InvalidState, match="never let its"):
        on[1].using(after=batch.callback()).enqueue()
    assert batch.info().total == 0


def test_results_reach_their_readers_though_nothing_else_keeps_them(project):
    tasks = project.define("""
        @app.task(lane="n{n}", result_ttl=0.001)
        def square(n: int) -> int:
            return n * n

        @app.task
        def total(numbers: list[int]) -> int:
            return sum(numbers)

        @app.task(lane="report")
        def report() -> list[int]:
            return list(app.batch(id=current().batch_id).results())

        @app.task
        def fan_out() -> str:
            with app.batch(on_complete=report.prepare(), keep_results=True) as batch:
                app.enqueue_many(square.prepare(n) for n in range(30))
            if first_time("fan-out"):
                raise Retry(after=0)
            return batch.id
    """)
    squares = tasks.app.enqueue_many(tasks.square.prepare(n) for n in range(30))
    total = tasks.total.enqueue([job.output for job in squares])
    with tasks.app.batch(on_complete=tasks.report.prepare(), keep_results=True) as batch:
        tasks.app.enqueue_many(tasks.square.prepare(n) for n in range(30))
    filler = tasks.fan_out.enqueue()
    project.burst()
    assert total.result(0) == sum(n * n for n in range(30))
    assert batch.callback().result(0) == [n * n for n in range(30)]
    assert filler.status() == "finished" and len(tasks.app.store.batches.recent()) == 2
    assert keys_like(tasks.app, "remote-readers") == []
    assert_sound(tasks.app)


def test_a_workflow_calls_and_is_signaled_across_shards(project):
    tasks = project.define("""
        @app.task(lane="price:{n}", idempotency_key="{n}", max_attempts=1)
        def price(n: int) -> int:
            record("price", n)
            return 10 // n

        @app.task(lane="order:{n}")
        def order(n: int) -> object:
            paid = current().wait_for(f"paid:{n}")
            try:
                return paid, current().call("price", price.prepare(n))
            except JobFailed:
                return "refunded"

        @app.task(lane="self")
        def into_own_lane():
            current().call("own", price.using(lane="self").prepare(99))
    """)
    for n in range(0, 8, 2):
        assert tasks.app.signal(f"paid:{n}", n)
    orders, cycle = [tasks.order.enqueue(n) for n in range(8)], tasks.into_own_lane.enqueue()
    project.worker()
    for n in range(1, 8, 2):
        until(lambda n=n: tasks.app.store.workflows.count_waiting(f"paid:{n}"))
        until(lambda n=n: orders[n].why().cause == "signal")
        assert tasks.app.signal(f"paid:{n}", n) and not tasks.app.signal(f"paid:{n}", "late")
    assert [job.result(30) for job in orders] == ["refunded", *((n, 10 // n) for n in range(1, 8))]
    assert sorted(project.events()) == [("price", n) for n in range(8)]
    reaches(cycle, "failed")
    assert "could never end" in cycle.info().message


def test_a_called_job_is_canceled_with_its_caller(project):
    tasks = project.define(f"""
        @app.task(lane={LANES[1]!r}, queue="unserved")
        def called(): ...

        @app.task(lane={LANES[2]!r})
        def caller():
            current().call("it", called.prepare())
    """)
    caller = tasks.caller.enqueue()
    project.worker("default")
    reaches(caller, "scheduled")
    called = tasks.app.job(caller.why().root.job_id)
    assert caller.cancel() and (called.info().task, called.status()) == ("tasks.called", "canceled")


def test_maintenance_carries_what_a_producer_that_died_did_not(project):
    tasks = project.define("""
        @app.task(lane="{lane}")
        def work(lane): ...
    """)
    parent = tasks.work.using(queue="unserved").enqueue(LANES[0])
    job = tasks.work.using(after=parent).enqueue(LANES[1])
    tasks.app.store.current().shards[0].store.admin.change_jobs(Action.CANCEL, [parent.id])
    assert job.status() == "deferred"
    project.start("scheduler")
    reaches(job, "canceled")
