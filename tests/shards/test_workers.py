"""How one process shares itself between the shards."""

import pytest

from tests.shards.scenes import LANES, ShardConsumer


@pytest.mark.slow
def test_async_jobs_start_on_any_shard_while_all_threads_are_busy(project):
    tasks = project.define("""
        @app.task(lane="{lane}")
        def slow(lane):
            record("slow")
            wait_for("end")

        @app.task
        async def quick():
            return 1
    """)
    tasks.app.enqueue_many(tasks.slow.prepare(lane) for lane in LANES)
    project.worker("--threads", 2)
    project.saw("slow", times=2)
    assert sum(tasks.quick.enqueue().result(20) for _ in range(8)) == 8
    project.allow("end")


def test_shards_whose_jobs_do_not_fit_are_not_asked_in_every_call(app, monkeypatch):
    monkeypatch.setattr("lanework.queues.shards.consumer.monotonic", lambda: 1.0)
    task, consumer = app.task(name="t")(lambda: None), ShardConsumer(app)
    app.enqueue_many(task.using(lane=lane).prepare() for lane in LANES)
    assert consumer.exchange(loop=10).stop_reasons == ["no capacity"]
    calls = [*consumer.shard_leases.answered_calls]
    assert consumer.exchange(loop=10).stop_reasons == ["no capacity"]
    assert [*consumer.shard_leases.answered_calls] == calls
    assert len(consumer.exchange(threads=1, loop=10).claims) == 1
