"""A consumer is one on every shard. shards/consumer.py decides which of them each call goes to."""

import time
from collections.abc import Sequence

from lanework.queues.claims.shard_leases import ShardLeases
from lanework.queues.claims.values import Capacity, Claim, ExchangeReply, Outcome, QueueTurn
from lanework.queues.connection.keys import Key
from lanework.queues.shards.connections import poll_pause
from lanework.queues.shards.consumer import Consumer
from lanework.queues.shards.placement import consumer_on
from lanework.queues.shards.routes.route import Route
from lanework.queues.shards.shard_set import grouped

_PAUSE_FOR_A_SHARD = 0.001


class ShardedClaims(Route):
    subject = "claims"

    def __init__(self, whole: object) -> None:
        super().__init__(whole)
        self._consumers: dict[str, Consumer] = {}
        self._worked_at, self._first_polled = time.monotonic(), 0

    def exchange(
        self,
        worker: str,
        consumer: str,
        call: int,
        outcomes: Sequence[Outcome],
        turns: Sequence[QueueTurn],
        capacity: Capacity,
        leases: ShardLeases,
    ) -> ExchangeReply:
        if consumer not in self._consumers:
            self._consumers[consumer] = Consumer(self._shards, self._relay, worker, consumer, call, leases)
        reply = self._consumers[consumer].exchange(call, outcomes, turns, capacity)
        if reply.claims:
            self._worked_at = time.monotonic()
        return reply

    def permit_of(self, claim: Claim) -> Claim | None:
        return next(filter(None, (each.permits.get(claim.job_id) for each in self._consumers.values())), None)

    def names_of(self, consumer: str) -> list[str]:
        return [consumer_on(shard.address, consumer) for shard in self._shards.with_permits]

    def recover(self, consumer: str, outcomes: Sequence[Outcome], *, close: bool) -> set[str]:
        shard = self._shards.of_token(consumer)
        canceled = shard.quick.claims.recover(consumer, outcomes, close=close)
        self._relay.from_shards([shard])
        return canceled

    def read_current(self, runs: Sequence[tuple[str, str]]) -> list[Claim]:
        found = dict[tuple[str, str], Claim]()
        for shard, group in grouped(runs, lambda run: self._shards.of_token(run[0])).items():
            found.update(zip(group, shard.quick.claims.read_current(group), strict=True))
        return [found[run] for run in runs]

    def wait_for_wakeup(self, queues: Sequence[str], seconds: float) -> str | None:
        """It polls, ever less often while there is no work."""
        shards, until = self._shards.with_permits, time.monotonic() + seconds
        while queues:
            self._first_polled = first = (self._first_polled + 1) % len(shards)
            for shard in (each for each in shards[first:] + shards[:first] if not each.is_down):
                prefix = Key.wakeup.under(shard.client.prefix)
                with shard.unless_down():
                    if popped := shard.quick_client.pop([prefix + queue for queue in queues]):
                        queue = popped[0].decode().removeprefix(prefix)
                        for consumer in [*self._consumers.values()]:
                            consumer.woken.append((shard, queue))
                        return queue
            now = time.monotonic()
            for consumer in [*self._consumers.values()]:
                consumer.listened_at = now
            if now >= until:
                break
            time.sleep(max(poll_pause(now - self._worked_at), _PAUSE_FOR_A_SHARD * len(shards)))
        return None
