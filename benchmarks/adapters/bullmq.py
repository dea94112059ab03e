from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.adapters.base import Adapter, Producer


@asynccontextmanager
async def producer(url: str) -> AsyncIterator[Producer]:
    from bullmq import Queue

    queue = Queue("default", {"connection": url, "defaultJobOptions": {"removeOnComplete": True}})

    async def many(job: str, numbers: range) -> None:
        await queue.addBulk([{"name": job, "data": number} for number in numbers])

    yield Producer(queue.add, many)


def work(url: str, in_flight: int | None) -> None:
    import uvloop
    from bullmq import Worker

    from benchmarks import jobs

    async def process(job: Any, token: str) -> None:
        await getattr(jobs, job.name)(job.data)

    async def serve() -> None:
        options = {
            "connection": f"{url}?max_connections=2000",
            "concurrency": in_flight or 20,
            "autorun": False,
        }
        await Worker("default", process, options).run()

    uvloop.run(serve())


ADAPTER = Adapter(
    name="bullmq",
    title="BullMQ",
    package="bullmq",
    settings="The Python port, `async def` jobs, 20 at once, uvloop, `removeOnComplete`. Bulk: `addBulk`.",
    in_a_crash="A running job runs again once its 30 s lock has expired and a check, every 30 s, finds it "
    "stalled. A second stall fails it.",
    producer=producer,
    work=work,
    rough_rate=4500,
    prefers_async=True,
    runs_async=True,
)
