"""What the sharded subjects start from, and the rules that many of their methods share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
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
        """This subject on every shard in view, for a report. That fails at once if any of them is down."""
        return [getattr(shard.quick, self.subject) for shard in self._shards.in_view]

    @operation
    def _locate(self, ids: Sequence[str], key: Key = Key.job) -> Operation[dict[str, Shard]]:
        """The shard that has each job or batch, or else the one that its id names."""
        found = yield from self._search(ids, partial(_held_by, key))
        return {each: found.get(each) or self._shards.of_id(each) for each in ids}

    def _search(
        self, ids: Sequence[str], look: Callable[[Shard, list[str]], Operation[dict[str, T]]]
    ) -> Operation[dict[str, T]]:
        """Looks on the shard that each id names, and on the others for those that are not there."""
        found: dict[str, T] = {}
        for shard, group in grouped(ids, self._shards.of_id).items():
            if self._shards.is_in_view(shard):
                found |= yield from look(shard, group)
        for shard in self._shards.in_view:
            if others := [
                each for each in ids if each not in found and self._shards.of_id(each) is not shard
            ]:
                found |= yield from look(shard, others)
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
        return route and getattr(getattr(self._shard(route._shards).store, route.subject), self._name)

    def _shard(self, shards: ShardSet) -> Shard:
        return shards[0]


class on_first_in_view(on_first):
    """For what only the first shard has. If a view leaves that out, another gives an empty answer."""

    def _shard(self, shards: ShardSet) -> Shard:
        return shards.in_view[0]


class on_lead(on_first):
    """For what another shard takes over while the first is down."""

    def _shard(self, shards: ShardSet) -> Shard:
        return shards.lead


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


def _held_by(key: Key, shard: Shard, ids: Sequence[str]) -> Operation[dict[str, Shard]]:
    commands = [("EXISTS", key.under(shard.client.prefix, each)) for each in ids]
    found = yield from Subject(shard.client)._pipeline.requests(commands)
    return {each: shard for each, exists in zip(ids, found, strict=True) if exists}
