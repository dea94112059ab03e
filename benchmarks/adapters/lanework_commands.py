"""What a trial can ask of Lanework's producer, beyond what it can ask of any queue's."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from http.client import HTTPConnection
from typing import Any

import psutil

from benchmarks.adapters.lanework_app import app, tasks
from benchmarks.commands import Commands
from benchmarks.jobs import tally
from benchmarks.tally import now


class LaneworkCommands(Commands):
    async def async_rate(self, job: str, seconds: float, coroutines: int) -> float:
        before, start = self.enqueued, now()

        async def enqueue() -> None:
            while now() - start < seconds:
                await tasks[job].aenqueue(self.take(1).start)

        await asyncio.gather(*(enqueue() for _ in range(coroutines)))
        return (self.enqueued - before) / (now() - start)

    async def outbox_rate(self, job: str, seconds: float, at_once: int, lane_size: int) -> float:
        from sqlalchemy.orm import Session

        engine, outbox = _outbox()

        def commit(numbers: range) -> None:
            calls = (tasks[job].using(lane=f"order:{n // lane_size}").prepare(n) for n in numbers)
            with Session(engine) as session, session.begin():
                outbox.enqueue_many(session, calls)

        return self._rate(commit, seconds, at_once)

    async def use_web(self, port: int) -> None:
        self._web = HTTPConnection("127.0.0.1", port, timeout=60)

    async def http_rate(self, job: str, seconds: float, at_once: int, lane_size: int) -> float:
        token = os.environ["LANEWORK_API_TOKEN"]
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

        def post(numbers: range) -> None:
            requests = _requests(job, numbers, lane_size)
            body = json.dumps(requests if at_once > 1 else requests[0]).encode()
            self._web.request("POST", "/api/jobs", body, headers)
            reply = self._web.getresponse()
            text = reply.read()
            assert reply.status == 202, text

        return self._rate(post, seconds, at_once)

    async def cli_rate(self, job: str, seconds: float, at_once: int, lane_size: int) -> float:
        def run(numbers: range) -> None:
            requests, lines = _requests(job, numbers, lane_size), ""
            arguments = [job, str(numbers.start), "--lane", requests[0]["lane"]]
            if at_once > 1:
                arguments, lines = ["--file", "-"], "\n".join(map(json.dumps, requests))
            command = [sys.executable, "-m", "lanework", "enqueue", *arguments]
            subprocess.run(command, input=lines.encode(), stdout=subprocess.DEVNULL, check=True, timeout=60)

        return self._rate(run, seconds, at_once)

    def _rate(self, enqueue: Callable[[range], None], seconds: float, at_once: int) -> float:
        before, start = self.enqueued, now()
        while now() - start < seconds:
            enqueue(self.take(at_once))
        return (self.enqueued - before) / (now() - start)

    async def kept(self, job: str, number: int) -> bool:
        """Whether a job that has run is found by its key, and gives its result."""
        again = tasks[job].enqueue(number)
        return bool(again.duplicate and again.result(timeout=10) == number)

    async def finished(self) -> int:
        return sum(each.finished for each in app.store.stats.by_queue())

    async def result_delays(
        self, seconds: float, waiters: int = 15, threads: bool = True
    ) -> tuple[list[float], int]:
        """Seconds from each job's last line until its waiter has the result, and the connections open."""
        numbers = self.take(waiters)
        lengths = {n: seconds * (0.75 + 0.5 * place / waiters) for place, n in enumerate(numbers)}
        jobs = app.enqueue_many(tasks["echo_later"].prepare(n, lengths[n]) for n in numbers)

        def delay(number: int, result: int) -> float:
            assert result == number, f"job {number} gave the result {result}"
            return now() - tally.times[number]

        async def wait(number: int, job: Any) -> float:
            if threads:
                return await asyncio.wrap_future(pool.submit(lambda: delay(number, job.result(timeout=30))))
            return delay(number, await job.aresult(timeout=30))

        with ThreadPoolExecutor(waiters) as pool:
            delays = asyncio.gather(*map(wait, numbers, jobs))
            await asyncio.sleep(seconds / 2)
            while_waiting = _connections()
            return await delays, max(while_waiting, _connections())


def _requests(job: str, numbers: range, lane_size: int) -> list[dict[str, Any]]:
    return [{"task": job, "args": [n], "lane": f"order:{n // lane_size}"} for n in numbers]


@cache
def _outbox() -> tuple[Any, Any]:
    from sqlalchemy import MetaData, create_engine
    from sqlalchemy.event import listen

    from lanework.contrib.sqlalchemy import Outbox

    engine, metadata = create_engine(f"sqlite:///{os.environ['BENCHMARK_TALLY']}.db"), MetaData()
    listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = OFF"))
    outbox = Outbox(app, engine, metadata)
    metadata.create_all(engine)
    return engine, outbox


def _connections() -> int:
    return len(psutil.Process().net_connections("tcp"))
