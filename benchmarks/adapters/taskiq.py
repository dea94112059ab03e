import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.adapters.base import Adapter, Producer, fifty_at_once


def build(url: str) -> tuple[Any, dict[str, Any]]:
    from taskiq_redis import RedisStreamBroker

    from benchmarks import jobs

    broker = RedisStreamBroker(url, max_connection_pool_size=100)
    return broker, {job.__name__: broker.task(job.__name__)(job) for job in (*jobs.SYNC, *jobs.ASYNC)}


@asynccontextmanager
async def producer(url: str) -> AsyncIterator[Producer]:
    broker, tasks = build(url)
    await broker.startup()
    yield fifty_at_once(lambda job, number: tasks[job].kiq(number))


def work(url: str, in_flight: int | None) -> None:
    import uvloop
    from taskiq.receiver import Receiver

    async def serve() -> None:
        broker, _ = build(url)
        broker.is_worker_process = True
        receiver = Receiver(broker, validate_params=False, max_async_tasks=in_flight or 100)
        await receiver.listen(asyncio.Event())

    uvloop.run(serve())


ADAPTER = Adapter(
    name="taskiq",
    title="taskiq",
    package="taskiq",
    settings="`RedisStreamBroker`, `async def` jobs, 100 at once, uvloop, no argument parsing, no results. "
    "Bulk: 50 concurrent calls.",
    in_a_crash="Nothing is lost. A dead worker's jobs are claimed after 10 min, but only once a new job "
    "arrives: an idle worker does not look.",
    producer=producer,
    work=work,
    rough_rate=10_000,
    prefers_async=True,
    runs_async=True,
)
