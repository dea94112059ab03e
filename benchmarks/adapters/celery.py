import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.adapters.base import Adapter, Producer


def build(url: str) -> Any:
    from celery import Celery

    from benchmarks import jobs

    app = Celery(broker=url)
    app.conf.update(task_ignore_result=True)
    for job in jobs.SYNC:
        app.task(name=job.__name__)(job)
    return app


@asynccontextmanager
async def producer(url: str) -> AsyncIterator[Producer]:
    tasks = build(url).tasks

    async def one(job: str, number: int) -> None:
        tasks[job].delay(number)

    async def many(job: str, numbers: range) -> None:
        with tasks[job].app.producer_or_acquire() as connection:
            for number in numbers:
                tasks[job].apply_async((number,), producer=connection)

    yield Producer(one, many)


def work(url: str, in_flight: int | None) -> None:
    quiet = ["--loglevel=WARNING", "--without-gossip", "--without-mingle", "--without-heartbeat"]
    build(url).worker_main(["worker", "--pool=solo", f"--hostname={os.getpid()}@benchmark", *quiet])


ADAPTER = Adapter(
    name="celery",
    title="Celery",
    package="celery",
    settings="`--pool=solo`, results ignored, no gossip, mingle or heartbeat. Bulk: a loop on one producer.",
    in_a_crash="A running job is lost, because it is acknowledged before it starts (`acks_late` is off by "
    "default). Prefetched jobs come back after the visibility timeout of 1 h.",
    producer=producer,
    work=work,
    rough_rate=3000,
)
