"""Makes up the orders, and enqueues their jobs as a storefront would."""

from collections.abc import Iterator, Sequence

from examples.shop import store
from examples.shop.store import Event
from examples.shop.tasks import app, record_event, ship
from lanework import Job, Prepared

_USUAL = ("placed", "paid", "packed", "shipped", "delivered")
_MOVED_HOUSE = ("placed", "paid", "readdressed", "packed", "shipped")


def make_events(orders: int) -> list[Event]:
    """Five an order. Every tenth order changes its address, and the middle one ends in nonsense."""
    events = []
    for order_id in range(1, orders + 1):
        kinds = _USUAL if order_id % 10 else _MOVED_HOUSE
        if order_id == orders // 2 + 1:
            kinds = (*kinds[:-1], "teleported")
        addresses = {"placed": f"{order_id} Old Street", "readdressed": f"{order_id} New Street"}
        events += [Event(order_id, n, kind, addresses.get(kind)) for n, kind in enumerate(kinds, 1)]
    return events


def place(events: Sequence[Event], *, lanes: bool = True) -> list[Job]:
    store.add_events(events)
    return app.enqueue_many(_calls(events, lanes))


def _calls(events: Sequence[Event], lanes: bool) -> Iterator[Prepared]:
    for position, (order_id, version, kind, _) in enumerate(events):
        tasks = [record_event] * (2 if position % 19 == 0 else 1)  # as a webhook is sometimes sent twice
        if kind in ("paid", "readdressed"):
            tasks.append(ship)
        for task in tasks:
            own_lane = None if lanes else f"{task.name}:{position}"
            yield task.using(lane=own_lane).prepare(order_id, version)
