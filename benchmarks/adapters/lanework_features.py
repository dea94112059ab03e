"""Tasks that use Lanework's features. The baseline can import this, though it cannot declare them all."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from benchmarks import jobs
from benchmarks.jobs import tally
from lanework import App, Backoff, current


@dataclass
class Line:
    sku: str
    quantity: int
    price: float


@dataclass
class Order:
    customer: str
    lines: list[Line]


PAYLOADS = {
    "take_order": Order("customer-1", [Line(f"sku-{n}", n, n * 1.25) for n in range(10)]),
    "take_dict": {f"field_{n:02}": str(uuid5(NAMESPACE_OID, str(n))) for n in range(44)},
}


def take_order(number: int, order: Order) -> None:
    if order == PAYLOADS["take_order"]:
        tally.mark(number)


def take_dict(number: int, event: dict[str, str]) -> None:
    if event == PAYLOADS["take_dict"]:
        tally.mark(number)


def echo(number: int) -> int:
    tally.mark(number)
    return number


async def echo_later(number: int, seconds: float) -> int:
    await asyncio.sleep(seconds)
    return echo(number)


def step(number: int) -> int:
    current().step("effect", lambda key: tally.count(number), repeatable=False)
    return echo(number)


async def async_step(number: int) -> int:
    async def effect(key: str) -> None:
        tally.count(number)

    await current().astep("effect", effect, repeatable=False)
    return echo(number)


def three_steps(number: int) -> None:
    for name in ("first", "second", "third"):
        current().step(name, lambda key: tally.count(number), repeatable=False)
    time.sleep(0.05)
    tally.mark(number)


def fail_once(number: int) -> None:
    tally.count(number)
    if tally.counts[number] == 1:
        raise ConnectionError("the first attempt always fails")
    tally.mark(number)


def _count_first_run(number: int) -> None:
    if not tally.counts[number]:
        tally.count(number)


def sleep_once(number: int) -> None:
    _count_first_run(number)
    current().sleep("nap", 0.001)
    tally.mark(number)


def load(numbers: list[int]) -> None:
    for number in numbers:
        tally.mark(number)


def declare(app: App, name: str) -> Any:
    """Declares one task, so that no other workload has its limit. Each limit is too wide to hold a job."""

    def locked(number: int) -> None:
        with app.lock(f"account:{number}") as lock:
            if lock.fence:
                tally.count(number)
        tally.mark(number)

    def caller(*, is_async: bool) -> Any:
        negate = app.task(name="negate")(lambda number: -number)

        def call(number: int) -> None:
            _count_first_run(number)
            tally.mark(-current().call("negate", negate.prepare(number)))

        async def acall(number: int) -> None:
            _count_first_run(number)
            tally.mark(-await current().acall("negate", negate.prepare(number)))

        return task()(acall if is_async else call)

    def limits(**allowance: Any) -> dict[str, Any]:
        return {"limits": [app.limit(name, **allowance)]}

    def debounced() -> Any:
        from lanework import Debounce

        return task(debounce=Debounce(3600, key="one"))(jobs.noop)

    task = partial(app.task, name=name)
    declarations: dict[str, Callable[[], Any]] = {
        "keyed": lambda: task(idempotency_key="key:{number}")(echo),
        "keyed_step": lambda: task(idempotency_key="key:{number}")(step),
        "full": lambda: task(
            idempotency_key="key:{number}", subject="order {number}", **limits(concurrency=1000)
        )(step),
        "concurrency": lambda: task(**limits(concurrency=1000))(jobs.noop),
        "rate": lambda: task(**limits(rate="1000000/s"))(jobs.noop),
        "per_tenant": lambda: task(**limits(concurrency=100, per_tenant=True))(jobs.noop),
        "chunked": lambda: app.chunked(name=name, size=500)(load),
        "debounced": debounced,
        "call_once": partial(caller, is_async=False),
        "async_call": partial(caller, is_async=True),
        "locked": lambda: task()(locked),
        "fail_once": lambda: task(backoff=Backoff(base=0.001, cap=0.001))(fail_once),
    }
    return declarations[name]() if name in declarations else task()(globals()[name])
