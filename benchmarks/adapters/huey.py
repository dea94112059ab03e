from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.adapters.base import Adapter, Producer, one_by_one


def build(url: str) -> tuple[Any, dict[str, Any]]:
    from huey import RedisHuey

    from benchmarks import jobs

    huey = RedisHuey(url=url, results=False)
    return huey, {job.__name__: huey.task()(job) for job in jobs.SYNC}


@asynccontextmanager
async def producer(url: str) -> AsyncIterator[Producer]:
    _, tasks = build(url)

    async def one(job: str, number: int) -> None:
        tasks[job](number)

    yield one_by_one(one)


def work(url: str, in_flight: int | None) -> None:
    huey, _ = build(url)
    huey.create_consumer(workers=4, periodic=False).run()


ADAPTER = Adapter(
    name="huey",
    title="Huey",
    package="huey",
    settings="Four threads, blocking pop, no results, no periodic tasks. Bulk: a loop.",
    in_a_crash="A running job is lost: it leaves Redis when a worker pops it.",
    producer=producer,
    work=work,
    rough_rate=8000,
)
