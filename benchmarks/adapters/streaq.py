from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from benchmarks.adapters.base import Adapter, Producer


def build(url: str, concurrency: int) -> tuple[Any, dict[str, Any]]:
    from streaq import Worker

    from benchmarks import jobs

    worker = Worker(redis_url=url, concurrency=concurrency, anyio_kwargs={"use_uvloop": True})
    register = partial(worker.task, silent=True, ttl=0)
    return worker, {job.__name__: register(name=job.__name__)(job) for job in (*jobs.SYNC, *jobs.ASYNC)}


@asynccontextmanager
async def producer(url: str) -> AsyncIterator[Producer]:
    worker, tasks = build(url, concurrency=1)

    async def many(job: str, numbers: range) -> None:
        await worker.enqueue_many([tasks[job].enqueue(number) for number in numbers])

    async with worker:
        yield Producer(lambda job, number: tasks[job].enqueue(number), many)


def work(url: str, in_flight: int | None) -> None:
    worker, _ = build(url, in_flight or 16)
    worker.run_sync()


ADAPTER = Adapter(
    name="streaq",
    title="streaQ",
    package="streaq",
    settings="`async def` jobs, 16 at once, uvloop, `silent`, no results (`ttl=0`). Bulk: `enqueue_many`.",
    in_a_crash="A running job is reclaimed once it has been idle for 60 s, for up to three tries in all.",
    producer=producer,
    work=work,
    rough_rate=2000,
    prefers_async=True,
    runs_async=True,
)
