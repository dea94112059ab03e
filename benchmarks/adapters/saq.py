from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.adapters.base import Adapter, Producer, fifty_at_once


@asynccontextmanager
async def producer(url: str) -> AsyncIterator[Producer]:
    from saq import Queue

    queue = Queue.from_url(url)
    yield fifty_at_once(lambda job, number: queue.enqueue(job, number=number, ttl=-1))


def work(url: str, in_flight: int | None) -> None:
    import uvloop
    from saq import Queue, Worker

    from benchmarks import jobs

    def without_context(job: Any) -> Any:
        async def call(context: object, number: int) -> None:
            await job(number)

        return job.__name__, call

    async def serve() -> None:
        queue = Queue.from_url(f"{url}?max_connections=4000")
        functions = [without_context(job) for job in jobs.ASYNC]
        await Worker(queue, functions, concurrency=in_flight or 20).start()

    uvloop.run(serve())


ADAPTER = Adapter(
    name="saq",
    title="SAQ",
    package="saq",
    settings="`async def` jobs, 20 at once, uvloop, no results (`ttl=-1`). Bulk: 50 concurrent calls.",
    in_a_crash="A sweep, every 60 s, aborts a job that is past its timeout. It runs again only if `retries` "
    "was raised above the default.",
    producer=producer,
    work=work,
    rough_rate=3500,
    prefers_async=True,
    runs_async=True,
)
