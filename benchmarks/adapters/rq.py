from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from benchmarks.adapters.base import Adapter, Producer


@asynccontextmanager
async def producer(url: str) -> AsyncIterator[Producer]:
    from redis import Redis
    from rq import Queue

    queue = Queue(connection=Redis.from_url(url))

    async def one(job: str, number: int) -> None:
        queue.enqueue(f"benchmarks.jobs.{job}", number)

    async def many(job: str, numbers: range) -> None:
        queue.enqueue_many([Queue.prepare_data(f"benchmarks.jobs.{job}", (number,)) for number in numbers])

    yield Producer(one, many)


def work(worker_class: str, url: str, in_flight: int | None) -> None:
    import rq
    from redis import Redis

    import benchmarks.jobs  # noqa: F401  (loaded before the fork, as RQ's docs advise)

    getattr(rq, worker_class)(["default"], connection=Redis.from_url(url)).work(logging_level="WARNING")


FORKING = Adapter(
    name="rq",
    title="RQ",
    package="rq",
    settings="The default worker, which forks for each job, with the jobs' module loaded first. "
    "Bulk: `enqueue_many`.",
    in_a_crash="A running job is moved to the failed registry by a later clean-up. "
    "It runs again only if it was enqueued with `Retry`.",
    producer=producer,
    work=partial(work, "Worker"),
    rough_rate=200,
)
SIMPLE = replace(
    FORKING,
    name="rq-simple",
    title="RQ SimpleWorker",
    settings="`SimpleWorker`, which does not fork. Bulk: `enqueue_many`.",
    work=partial(work, "SimpleWorker"),
    rough_rate=900,
)
