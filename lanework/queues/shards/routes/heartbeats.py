"""A worker beats on every shard, side by side, so that one which does not answer costs no other its lease."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed, wait
from dataclasses import replace
from functools import cache
from typing import Any

from lanework.queues.claims.shard_leases import LOST
from lanework.queues.registry.heartbeats import (
    USABLE_LEASE,
    HeartbeatReply,
    Leases,
    WorkerProfile,
    WorkerStatus,
)
from lanework.queues.shards.enqueueing.offers import share_of
from lanework.queues.shards.placement import PERMITS, consumer_on
from lanework.queues.shards.routes.route import Route
from lanework.queues.shards.shard_set import Shard
from lanework.values.errors import Unavailable

_PERMITS_HISTORY = 2**20


class ShardedHeartbeats(Route):
    subject = "heartbeats"

    def registration(
        self, name: str, lease: float, introduce: Callable[[], WorkerProfile]
    ) -> "ShardedRegistration":
        return ShardedRegistration(self._whole, name, lease, introduce)

    def sign_off(self, name: str) -> None:
        self._shards.answers(lambda store: store.heartbeats.sign_off(name), self._shards.with_permits)


class ShardedRegistration(Route):
    def __init__(self, whole: Any, name: str, lease: float, introduce: Callable[[], WorkerProfile]) -> None:
        super().__init__(whole)
        self._lease, self._introduce = lease, cache(introduce)
        self._introducing = threading.Lock()
        self._parts = {
            shard: shard.quick.heartbeats.registration(name, lease, self._profile_for(shard))
            for shard in self._shards.with_permits
        }
        self._beats: dict[Shard, Future[HeartbeatReply | None]] = {}
        self._routes = dict.fromkeys(self._parts, 0)

    def beat(self, queues: Sequence[str], leases: Leases, status: WorkerStatus) -> HeartbeatReply:
        self._introduce.cache_clear()
        for shard in self._parts:
            if not (shard.is_down or shard in self._beats):
                self._beats[shard] = _in_thread(self._beat, shard, queues, leases, status)
        wait(self._beats.values(), self._lease / 12)
        # A slow start, as when the first node in the URL is silent, is no outage.
        for each in as_completed(self._beats.values()):
            if each.exception() or each.result():
                break
        answered = {shard: self._beats.pop(shard) for shard in [*self._beats] if self._beats[shard].done()}
        replies = {shard: reply for shard, beat in answered.items() if (reply := beat.result())}
        if not replies:
            url = self._shards[0].client.safe_url
            raise Unavailable(f"Redis at {url} is unavailable: no shard answers.", url=url)
        self._routes |= {shard: reply.routes for shard, reply in replies.items()}
        return HeartbeatReply(
            frozenset(),
            frozenset(job_id for reply in replies.values() for job_id in reply.canceling),
            any(reply.needs_leader for reply in replies.values()),
            sum(self._routes.values()),
            is_by_shard=True,
            is_complete=len(replies) == len(self._parts),
            shards_down=[shard.name for shard in self._parts if shard.is_down],
        )

    def _beat(
        self, shard: Shard, queues: Sequence[str], leases: Leases, status: WorkerStatus
    ) -> HeartbeatReply | None:
        at, sent_at = shard.address, time.monotonic()
        own = {
            consumer_on(at, consumer): each
            for consumer, each in zip(leases.consumers, leases.by_shard, strict=True)
            if each.until[at] != LOST
        }
        new = [name for name, each in own.items() if not each.until[at]]
        calls = [int(each.answered_calls[at]) for each in own.values()]
        with shard.unless_down():
            reply = self._parts[shard].beat(queues, Leases([*own], new, calls), status)
            for name, each in own.items():
                if name in reply.lost:
                    each.until[at] = LOST
                else:
                    each.renewed(at, sent_at, self._lease * USABLE_LEASE)
            return reply
        return None

    def _profile_for(self, shard: Shard) -> Callable[[], WorkerProfile]:
        def profile() -> WorkerProfile:
            with self._introducing:
                whole = self._introduce()
            if shard.address == PERMITS:  # One permit serves a whole chunk.
                return replace(whole, history_budget=_PERMITS_HISTORY, max_age_tasks=(), chunked_tasks={})
            return replace(
                whole, history_budget=whole.history_budget and share_of(whole.history_budget, self._shards)
            )

        return profile


def _in_thread(function: Callable[..., Any], *args: Any) -> Future[Any]:
    """A pool's threads would keep the worker from exiting while a shard is silent."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="lanework-heartbeat", daemon=True).start()
    return future
