"""The jobs. Every queue runs these same functions, in a process that a trial started."""

import asyncio
import os
import time
from pathlib import Path

from benchmarks.tally import Tally

tally = Tally(Path(os.environ["BENCHMARK_TALLY"]))
HOUR = 3600


def noop(number: int) -> None:
    tally.mark(number)


async def async_noop(number: int) -> None:
    tally.mark(number)


async def async_wait_50ms(number: int) -> None:
    await asyncio.sleep(0.05)
    tally.mark(number)


def sleep_10ms(number: int) -> None:
    time.sleep(0.01)
    tally.mark(number)


def sleep_20ms(number: int) -> None:
    time.sleep(0.02)
    tally.mark(number)


def compute(number: int) -> None:
    sum(n * n for n in range(100_000))
    tally.mark(number)


def hang(number: int) -> None:
    """Hangs on its first run. A second run marks the next slot."""
    if tally.times[number]:
        tally.mark(number + 1)
    else:
        tally.mark(number)
        time.sleep(HOUR)


async def async_hang(number: int) -> None:
    if tally.times[number]:
        tally.mark(number + 1)
    else:
        tally.mark(number)
        await asyncio.sleep(HOUR)


SYNC = (noop, sleep_10ms, sleep_20ms, compute, hang)
ASYNC = (async_noop, async_wait_50ms, async_hang)
