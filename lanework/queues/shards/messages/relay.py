"""Carries messages from one shard to another. Any process may, since a message is acted on only once.

Whoever has caused a message carries it at once, and maintenance carries any that are left.
"""

from collections.abc import Collection, Iterable
from contextlib import nullcontext
from typing import Any

from lanework.queues.operations import Operation, operation
from lanework.queues.scripting import scripts
from lanework.queues.shards.shard_set import Shard, ShardSet
from lanework.queues.subject import run_script

_MOST_ROUNDS = 40


class Relay:
    def __init__(self, shards: ShardSet) -> None:
        self._shards = shards

    @operation
    def from_shards(
        self, senders: Iterable[Shard], *, must_reach: Collection[Shard] = (), most_rounds: int = _MOST_ROUNDS
    ) -> Operation[set[Shard] | None]:
        """Delivers their messages, and those that these cause. Returns the shards that got any.

        A shard that is down is passed over, unless the messages `must_reach` it. Then this waits for it, or
        raises. Returns None if other messages are left after `most_rounds`.
        """
        reached, urgent = set[Shard](), dict.fromkeys(senders if must_reach else ())
        waiting = dict.fromkeys(senders)
        while (waiting and (most_rounds := most_rounds - 1) >= 0) or urgent:
            sender = next(iter(urgent or waiting))
            waiting.pop(sender, None)
            more = yield from self._round(sender, must_reach if sender in urgent else (), reached)
            waiting |= dict.fromkeys(more)
            if not must_reach or not any(more.get(sender, set()) & {*must_reach}):
                urgent.pop(sender, None)
        return None if waiting else reached

    def _round(
        self, sender: Shard, must_reach: Collection[Shard], reached: set[Shard]
    ) -> Operation[dict[Shard, set[Shard]]]:
        """Returns the shards that have more to send, each with the addressees that are known."""
        shards, more, delivered = self._shards, dict[Shard, set[Shard]](), dict[bytes, bytes]()
        down = {
            str(each.address): 1 for each in shards.with_permits if each.is_down and each not in must_reach
        }
        if sender.is_down and not must_reach:
            return more
        with nullcontext() if must_reach else sender.unless_down():
            client = sender.client if must_reach else sender.quick_client
            # A message whose cause a failover could undo must not be acted on.
            found = yield run_script(
                client, "shards/messages/take", scripts.pack(({}, True, down)), confirm=True
            )
            for address, has_more, flat in found:
                target = shards.by_address[int(address)]
                with nullcontext() if target in must_reach else target.unless_down():
                    if (yield from _deliver(sender, target, flat, is_quick=target not in must_reach)):
                        more.setdefault(target, set())
                    if has_more:
                        more.setdefault(sender, set()).add(target)
                    delivered[address] = flat[-2]
                    reached.add(target)
            if delivered:
                yield run_script(client, "shards/messages/take", scripts.pack((delivered, False, {})))
        return more


def _deliver(sender: Shard, target: Shard, flat: list[bytes], *, is_quick: bool) -> Operation[Any]:
    args = [*flat]
    args[::2] = [b"%015d-%09d" % tuple(map(int, each.split(b"-"))) for each in flat[::2]]
    client = target.quick_client if is_quick else target.client
    return (yield run_script(client, "shards/messages/receive", sender.address, *args, confirm=True))
