"""Compares what the shop and the carrier ended up with to what the customers did."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from examples.shop.demo.flaky_carrier import Label
from examples.shop.store import KINDS, Event


class Finding(NamedTuple):
    claim: str
    faults: list[str]


def audit(
    events: Sequence[Event],
    ledger: Sequence[Event],
    sold: Sequence[Label],
    saved: Mapping[int, str],
    dead: Sequence[str],
) -> list[Finding]:
    """`dead` has the idempotency keys of the dead letters."""
    valid = [event for event in events if event.kind in KINDS]
    addresses = {event.order_id: event.address for event in events if event.address}
    invalid = [f"{event.order_id}:{event.version}" for event in events if event.kind not in KINDS]
    return [
        Finding(f"Each of the {len(valid):,} valid events is in the ledger once", _miscounted(valid, ledger)),
        Finding("Each order's events are in order", _disordered(ledger)),
        Finding(
            f"Each of the {len(addresses):,} orders has one label, for its latest address",
            _mislabelled(addresses, sold, saved),
        ),
        Finding(
            "The invalid event is the one dead letter",
            [] if list(dead) == invalid else [f"the dead letters are {list(dead)}, not {invalid}"],
        ),
    ]


def _miscounted(valid: Sequence[Event], ledger: Sequence[Event]) -> list[str]:
    wanted, found = Counter(event[:3] for event in valid), Counter(event[:3] for event in ledger)
    return [
        f"order {key[0]} has {key[2]!r} {found[key]} times"
        for key in wanted | found
        if found[key] != wanted[key]
    ]


def _disordered(ledger: Sequence[Event]) -> list[str]:
    versions = defaultdict(list)
    for event in ledger:
        versions[event.order_id].append(event.version)
    return [f"order {order_id} went {seen}" for order_id, seen in versions.items() if seen != sorted(seen)]


def _mislabelled(addresses: Mapping[int, str], sold: Sequence[Label], saved: Mapping[int, str]) -> list[str]:
    bought = defaultdict(list)
    for label in sold:
        bought[label.order_id].append((label.id, label.address))
    return [
        f"order {order_id} bought {bought[order_id]} and saved {saved.get(order_id)}"
        for order_id, address in addresses.items()
        if bought[order_id] != [(saved.get(order_id), address)]
    ]
