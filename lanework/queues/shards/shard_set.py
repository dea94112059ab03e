"""The shards of one layout, each with a Store of its own, and which of them are down."""

from __future__ import annotations

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from lanework.queues.connection.client import Client
from lanework.queues.connection.errors import ShardsChanged
from lanework.queues.connection.outages import ELECTION_SECONDS
from lanework.queues.connection.url import Endpoint
from lanework.queues.shards.connections import Primaries, ShardClient
from lanework.queues.shards.layout import Layout
from lanework.queues.shards.layout_copies import write_copies
from lanework.queues.shards.placement import PERMITS, address_in, bucket_of, bucket_of_id
from lanework.queues.store import Store
from lanework.values.errors import RedisFull, Unavailable

T = TypeVar("T")

_PROBE_SECONDS = 0.1
_BLIP_SECONDS = 0.5  # A call whose connection was dropped gets to try a new one.
_left_out: ContextVar[Sequence[Shard]] = ContextVar("lanework_left_out", default=())


class Shard:
    """`store` waits for a failover, and `quick` does not."""

    def __init__(self, address: int, new_client: Callable[..., ShardClient], shards: ShardSet) -> None:
        self.address = address
        self.client, self.quick_client = new_client(self, quick=False), new_client(self, quick=True)
        self.store, self.quick = Store(self.client), Store(self.quick_client)
        self._shards, self._down_since = shards, 0.0
        self.is_closed = self._is_silent = False
        self._prober: threading.Thread | None = None

    @property
    def name(self) -> str:
        return "permits" if self.address == PERMITS else str(self.address)

    @property
    def is_down(self) -> bool:
        """From a failure until it answers again."""
        return self._prober is not None and self._prober.is_alive()

    @property
    def is_long_down(self) -> bool:
        """For longer than a failover takes."""
        patience = max(self.client.address.failover_wait, ELECTION_SECONDS)
        return self.is_down and time.monotonic() > self._down_since + patience

    @contextmanager
    def unless_down(self) -> Iterator[None]:
        """Ends the block quietly if this shard does not answer, and has a thread wait for its return."""
        try:
            yield
        except (ShardsChanged, RedisFull):
            raise
        except Unavailable:
            self.suspect()

    def refuse_if_down(self, *, is_quick: bool) -> None:
        """Waiting would only keep the caller from the other shards."""
        if not self.is_down or threading.current_thread() is self._prober:
            return
        is_no_blip = self._is_silent or time.monotonic() > self._down_since + _BLIP_SECONDS
        if (is_no_blip if is_quick else self.is_long_down) or self in _left_out.get():
            url = self.client.safe_url
            raise Unavailable(f"Redis at {url} is unavailable: shard {self.name} does not answer.", url=url)

    def note_outage_of(self, primary: Endpoint, *, is_silent: bool) -> None:
        for shard in self._shards.with_permits:
            if shard is self or shard.client.primary == primary:
                shard.suspect()
                shard._is_silent |= is_silent

    def suspect(self) -> None:
        """It counts as down until it has answered a probe."""
        if not self.is_down:
            self._down_since, self._is_silent = time.monotonic(), False
            self._prober = threading.Thread(target=self._probe, name="lanework-shard", daemon=True)
            with suppress(RuntimeError):  # Python is shutting down.
                self._prober.start()

    def _probe(self) -> None:
        while not self.is_closed:
            time.sleep(_PROBE_SECONDS)
            try:
                self.quick.maintenance.check_redis()
            except Exception as error:
                if type(error) is Unavailable:
                    continue
            return


class ShardSet(Sequence[Shard]):
    """The permits' shard holds no jobs, so it is not among these unless it is asked for."""

    def __init__(self, first: Client, layout: Layout) -> None:
        self.layout, self._first = layout, first
        self._prefixes = {
            each: layout.prefix_of(each, first.prefix) for each in (*range(layout.count), PERMITS)
        }
        self._primaries = Primaries(first, [*self._prefixes.values()])
        self.by_address = {
            address: Shard(address, partial(ShardClient, first, prefix, layout, self._own_primaries), self)
            for address, prefix in self._prefixes.items()
        }
        *self._shards, self.permits = self.with_permits = [*self.by_address.values()]

    def __len__(self) -> int:
        return self.layout.count

    def __iter__(self) -> Iterator[Shard]:
        return iter(self._shards)

    def __getitem__(self, number: int) -> Shard:  # type: ignore[override]
        return self._shards[number]

    @property
    def lead(self) -> Shard:
        """The first that is not known to be down."""
        return next((shard for shard in self._shards if not shard.is_down), self._shards[0])

    @property
    def in_view(self) -> list[Shard]:
        """All of them, except in a `partial_view`."""
        return [shard for shard in self._shards if self.is_in_view(shard)]

    def is_in_view(self, shard: Shard) -> bool:
        return shard not in _left_out.get()

    @contextmanager
    def partial_view(self) -> Iterator[list[str]]:
        self.answers(lambda store: store.maintenance.check_redis(), self.with_permits)
        down = [shard for shard in self.with_permits if shard.is_down]
        # With no shard left there is nothing to show, and each read is to fail.
        token = _left_out.set(() if {*down} >= {*self._shards} else down)
        try:
            yield [shard.name for shard in down]
        finally:
            _left_out.reset(token)

    def answers(self, ask: Callable[[Store], T], among: Iterable[Shard] | None = None) -> list[T]:
        """Those of the shards that answer at once."""
        return [*self._answers(ask, self._shards if among is None else among)]

    def first_answer(self, ask: Callable[[Store], T]) -> T:
        """For what every shard knows. If none answers at once, it waits for the first."""
        for answer in self._answers(ask, self._shards):
            return answer
        return ask(self._shards[0].store)

    def note_first_is_down(self) -> None:
        """For a set that was made without it, and need not wait to find that out again."""
        self._primaries.place_all(self._first.topology)
        if primary := self[0].client.primary:
            self[0].note_outage_of(primary, is_silent=True)

    def write_copies(self) -> None:
        write_copies(self._first, self.layout, [s.client.primary for s in self.with_permits if s.is_down])

    def of_bucket(self, bucket: int) -> Shard:
        return self._shards[bucket % self.layout.count]

    def of_name(self, name: str) -> Shard:
        return self.of_bucket(bucket_of(name))

    def of_id(self, name: str) -> Shard:
        return self.of_bucket(bucket_of_id(name))

    def of_token(self, token: str) -> Shard:
        return self.by_address[address_in(token)]

    def is_in_reach(self, bucket: int) -> bool:
        return not self.of_bucket(bucket).is_down

    def likeliest_first(self, name: str) -> list[Shard]:
        """Where to look for a job or a batch."""
        return [*dict.fromkeys((self.of_id(name), *self._shards))]

    def close(self) -> None:
        for shard in self.with_permits:
            shard.is_closed = True
        self._own_primaries().close()

    def _answers(self, ask: Callable[[Store], T], shards: Iterable[Shard]) -> Iterator[T]:
        for shard in (each for each in shards if not each.is_down):
            with shard.unless_down():
                yield ask(shard.quick)

    def _own_primaries(self) -> Primaries:
        """A forked child must not use its parent's connections."""
        if self._primaries.pid != os.getpid():
            self._primaries = Primaries(self._first, [*self._prefixes.values()])
        return self._primaries


def grouped(items: Iterable[T], shard_of: Callable[[T], Shard]) -> dict[Shard, list[T]]:
    groups: defaultdict[Shard, list[T]] = defaultdict(list)
    for item in items:
        groups[shard_of(item)].append(item)
    return dict(groups)
