from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from benchmarks.adapters.base import Adapter, Producer


def build(url: str) -> Any:
    from docket import Docket

    from benchmarks import jobs

    docket = Docket(url=f"{url}?max_connections=4000", execution_ttl=timedelta(0))
    for job in jobs.ASYNC:
        docket.register(job)
    return docket


@asynccontextmanager
async def producer(url: str) -> AsyncIterator[Producer]:
    async with build(url) as docket:

        async def many(job: str, numbers: range) -> None:
            await docket.add_many([docket.call(job)(number) for number in numbers])

        yield Producer(lambda job, number: docket.add(job)(number), many)


def work(url: str, in_flight: int | None) -> None:
    import uvloop
    from docket import Worker

    async def serve() -> None:
        async with build(url) as docket, Worker(docket, concurrency=in_flight or 50) as worker:
            await worker.run_forever()

    uvloop.run(serve())


ADAPTER = Adapter(
    name="pydocket",
    title="pydocket",
    package="pydocket",
    settings="`async def` jobs, 50 at once, uvloop, no results (`execution_ttl` 0). Bulk: `add_many`.",
    in_a_crash="Nothing is lost. A running job is delivered again after 5 min.",
    producer=producer,
    work=work,
    rough_rate=5000,
    prefers_async=True,
    runs_async=True,
)
