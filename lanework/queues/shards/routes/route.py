"""What the sharded subjects start from, and the rules that many of their methods share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

from lanework.queues.connection.keys import Key
from lanework.queues.operations import Operation, operation
from lanework.queues.shards.messages.relay import Relay
from lanework.queues.shards.shard_set import Shard, ShardSet, grouped
from lanework.queues.subject import Subject

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T")
D = TypeVar("D", bound="DataclassInstance")


class Whole(Protocol):
    """The ShardedStore, whose subjects call each other."""

    shards: ShardSet
    relay: Relay

    def __getattr__(self, subject: str) -> Any: ...


class Route:
    subject: ClassVar[str]
    """Its name in a Store."""

    def __init__(self, whole: Any) -> None:
        self._whole: Whole = whole
        self._shards: ShardSet = whole.shards
        self._relay: Relay = whole.relay

    def _each(self) -> list[Any]:
        """This subject on every shard, for a report. That fails at once if any of them is down."""
        return [getattr(shard.quick, self.subject) for shard in self._shards]

    @operation
    def _locate(self, ids: Sequence[str], key: Key = Key.job) -> Operation[dict[str, Shard]]:
        """The shard that has each job or batch, or else the one that its id names."""
        found = {each: self._shards.of_id(each) for each in ids}
        missing = []
        for shard, group in grouped(found, found.__getitem__).items():
            missing += yield from _missing_from(shard, key, group)
        for shard in self._shards:
            others = [each for each in missing if found[each] is not shard]
            here = {*others} - {*(yield from _missing_from(shard, key, others))}
            found |= dict.fromkeys(here, shard)
            missing = [each for each in missing if each not in here]
        return found

    def _for_jobs(
        self, ids: Sequence[str], read: Callable[[Shard, list[str]], Operation[Sequence[T]]]
    ) -> Operation[list[T]]:
        """Asks each shard about its own jobs, and returns the replies in the order of `ids`."""
        located, replies = (yield from self._locate.requests(ids)), dict[str, T]()
        for shard, group in grouped(located, located.__getitem__).items():
            replies.update(zip(group, (yield from read(shard, group)), strict=True))
        return [replies[each] for each in ids]


class on_first:
    """A method for which the first shard answers."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, route: Route, owner: type) -> Any:
        return route and getattr(getattr(route._shards[0].store, route.subject), self._name)


def added_up(parts: Sequence[D], **rules: Callable[[list[Any]], Any]) -> D:
    """Sums each number and takes the first of any other field, unless it has a rule of its own."""
    merged = {}
    for field in fields(parts[0]):
        values = [getattr(part, field.name) for part in parts]
        rule = rules.get(field.name, sum if type(values[0]) is int else None)
        merged[field.name] = rule(values) if rule else values[0]
    return replace(parts[0], **merged)


def alike(parts: Iterable[Iterable[T]], key: Callable[[T], Any]) -> list[list[T]]:
    """What each shard says of the same thing, in the order of their keys."""
    groups: dict[Any, list[T]] = {}
    for part in parts:
        for item in part:
            groups.setdefault(key(item), []).append(item)
    return [groups[each] for each in sorted(groups)]


def sum_of_counts(counts: Iterable[Mapping[T, int]]) -> dict[T, int]:
    """The largest first."""
    total: dict[T, int] = {}
    for each in counts:
        for name, count in each.items():
            total[name] = total.get(name, 0) + count
    return dict(sorted(total.items(), key=lambda item: -item[1]))


def _missing_from(shard: Shard, key: Key, ids: Sequence[str]) -> Operation[list[str]]:
    commands = [("EXISTS", key.under(shard.client.prefix, each)) for each in ids]
    found = yield from Subject(shard.client)._pipeline.requests(commands)
    return [each for each, exists in zip(ids, found, strict=True) if not exists]
