import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.adapters.base import Adapter, Producer, one_by_one


def build(url: str) -> Any:
    import dramatiq
    from dramatiq.brokers.redis import RedisBroker
    from dramatiq.middleware import AsyncIO
    from redis import Redis

    from benchmarks import jobs

    broker = RedisBroker(client=Redis.from_url(url, max_connections=2000))
    broker.add_middleware(AsyncIO())
    for job in (*jobs.SYNC, *jobs.ASYNC):
        dramatiq.actor(job, broker=broker)
    return broker


@asynccontextmanager
async def producer(url: str) -> AsyncIterator[Producer]:
    actors = build(url).actors

    async def one(job: str, number: int) -> None:
        actors[job].send(number)

    yield one_by_one(one)


def work(url: str, in_flight: int | None) -> None:
    from dramatiq import Worker

    broker = build(url)
    broker.emit_after("process_boot")
    worker = Worker(broker, worker_threads=in_flight or 1, worker_timeout=1000 if in_flight else 10)
    worker.queue_prefetch = max(worker.queue_prefetch, 500)
    worker.start()
    threading.Event().wait()


ADAPTER = Adapter(
    name="dramatiq",
    title="Dramatiq",
    package="dramatiq",
    settings="One thread, prefetch 500, polling at least every 10 ms, no results. "
    "For async jobs, a thread for each job in flight. Bulk: a loop.",
    in_a_crash="Nothing is lost. A dead worker's jobs come back once its heartbeat is 60 s old and another "
    "client happens to run maintenance, which one command in 1,000 does. "
    "The quick polling here makes that far sooner than with the default.",
    producer=producer,
    work=work,
    rough_rate=7000,
    runs_async=True,
)
