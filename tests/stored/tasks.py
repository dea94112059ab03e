"""The app whose jobs the dumps hold. Until `later` is allowed, its tasks fail or stand still."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePosixPath, PureWindowsPath
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from lanework import App, Backoff, Debounce, Failure, Permanent, current
from tests.support.probes import allowed, record, wait_for

app = App()
app.queue("other", concurrency=2)
carrier = app.limit("carrier", concurrency=1, rate="100/m", per_tenant=True)


class Size(Enum):
    LARGE = "L"


class Customer(BaseModel):
    name: str
    country: str = "PL"


@dataclass
class Order:
    total: Decimal
    size: Size


ORDER, CUSTOMER = Order(Decimal("9.90"), Size.LARGE), Customer(name="Żaneta")
FIRST_TYPES = {
    "plain": [None, True, -1, 2**64 - 1, 1.5, "żółć", b"\x00\xff", {1: [2]}],
    "collections": [(1, (2,)), {3}, frozenset({4})],
    "numbers": [2**70, -(2**70), Decimal("1.10"), UUID(int=7)],
    "days": [date(2024, 2, 29), timedelta(days=-1, microseconds=1)],
    "times": [time(1, 2, 3, 4), time(1, tzinfo=UTC), datetime(2024, 1, 2, 3, 4, 5, 6)],
    "zones": [
        datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Warsaw")),
        datetime(2024, 1, 2, tzinfo=timezone(timedelta(hours=-5), "EST")),
    ],
}
EVERY_TYPE = FIRST_TYPES | {"paths": [Path("/srv/a"), PurePosixPath("a/b"), PureWindowsPath("c:/a")]}
TYPES_BY_FORMAT = {1: FIRST_TYPES, 2: EVERY_TYPE}
COMPRESSIBLE = "lane " * 1000


@app.task(name="note")
def note(label: str) -> str:
    record("ran", label)
    return label.upper()


@app.task(name="keyed", idempotency_key="{label}")
def keyed(label: str, copies: int = 1) -> str:
    return note(label)


@app.task(name="debounced", debounce=Debounce(3600, key="one"))
def debounced(label: str) -> str:
    return label.upper()


@app.chunked(name="chunked", size=2, wait=3600, queue="other")
def chunked(labels: list[str]) -> list[str]:
    record("reached", labels[0])
    wait_for("later")
    return [label.upper() for label in labels]


@app.task(name="in_turn", limits=[app.limit("turns", concurrency=1)])
def in_turn(label: str) -> str:
    record("reached", label)
    wait_for("later")
    return label.upper()


@app.task(name="paused")
def paused(label: str) -> str:
    return note(label)


@app.task(name="flaky", backoff=Backoff(base=3600, cap=3600))
def flaky(label: str) -> str:
    if not allowed("later"):
        raise ConnectionError("the service is down")
    record("attempt", label, current().attempt)
    return note(label)


@app.task(name="broken")
def broken(label: str) -> str:
    if not allowed("later"):
        raise Permanent("the address is wrong")
    return note(label)


@app.task(name="limited", limits=[carrier], tenant="acme")
def limited(label: str) -> str:
    stand_still(label)
    return note(label)


@app.task(name="slow")
def slow(label: str) -> str:
    stand_still(label)
    return note(label)


@app.task(name="echo")
def echo(value):
    return value


@app.task(name="typed")
def typed(order: Order, *, customer: Customer) -> Order:
    assert (order, customer, customer.model_fields_set) == (ORDER, CUSTOMER, {"name"})
    return order


@app.task(name="ship")
def ship() -> list[str]:
    """Its worker vanishes with one step recorded, and one that only the remote service knows of."""
    with app.lock("warehouse"):
        return [
            current().step("reserve", effect("reserve"), repeatable=True),
            current().step("label", effect("label", hangs=True), lookup=find),
            current().step("notify", effect("notify"), repeatable=False),
        ]


@app.task(name="charge")
def charge() -> str:
    return current().step("charge", effect("charge", hangs=True), repeatable=False)


@app.task(name="import_pages")
def import_pages() -> None:
    run = current()
    for page in range(run.cursor or 0, 5):
        if page == 3:
            stand_still("import")
        record("page", page)
        run.progress(page + 1, 5)
        run.checkpoint(page + 1)


@app.task(name="report")
def report() -> int:
    record("ran", "report")
    return app.batch(id=current().batch_id).info().finished


@app.cron("0 1 * * *", name="nightly")
def nightly() -> None:
    record("tick", current().scheduled_for.isoformat())


def stand_still(label):
    record("reached", label)
    wait_for("later")


def effect(name, hangs=False):
    def do(key):
        record("effect", name, key)
        if hangs:
            stand_still(name)
        return f"{name} done"

    return do


def find(key):
    return "label found" if allowed(key) else None


@app.task(name="brief", result_ttl=0.01)
def brief():
    return "kept for its reader"


@app.task(name="undo")
def undo(failure: Failure):
    return failure.arguments, failure.steps


@app.task(name="doomed", on_failure=undo)
def doomed(label):
    current().step("first", lambda key: "done", repeatable=True)
    raise Permanent("it cannot be done")


@app.task(name="waiter")
def waiter(name):
    return current().wait_for(name)


@app.task(name="workflow")
def workflow():
    run = current()
    called = run.call("call", waiter.prepare("later"))
    run.sleep("nap", 0.01)
    return called, run.wait_for("early")


@app.task(name="sleeper")
def sleeper():
    current().sleep("nap", 3600)
    return "slept"
