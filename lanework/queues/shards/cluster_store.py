"""The Store of an app on a Redis Cluster. It follows the number of shards, which only Redis knows.

With one shard it passes each call to an ordinary Store, and with more to a ShardedStore. The number is read
before the first call, and again whenever a script refuses it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any, TypeVar, cast

from lanework.queues.connection.client import Client
from lanework.queues.connection.errors import ShardsChanged
from lanework.queues.enqueue.prepared import Prepared, new_id
from lanework.queues.operations import Operation, complete
from lanework.queues.shards import placement
from lanework.queues.shards.layout import Layout
from lanework.queues.store import Store
from lanework.values.errors import Unavailable

T = TypeVar("T")


def open_store(client: Client) -> Store:
    return cast(Store, ClusterStore(client)) if client.cluster else Store(client)


class ClusterStore:
    def __init__(self, client: Client) -> None:
        self.client, self._single = client, Store(client)
        self._layout = Layout()
        self._current: Store | None = None
        self._is_in_reach: Callable[[int], bool] | None = None

    def __getattr__(self, subject: str) -> _Subject:
        if subject.startswith("_"):
            raise AttributeError(subject)
        return cast(_Subject, vars(self).setdefault(subject, _Subject(self, subject)))

    def id_for(self, job: Prepared[Any]) -> str:
        return self.ids_for([job])[0]

    def ids_for(self, jobs: Sequence[Prepared[Any]]) -> list[str]:
        return placement.ids_for(jobs, self._is_in_reach)

    def new_batch_id(self) -> str:
        return placement.in_reach(new_id(), self._is_in_reach)

    def has_shards(self) -> bool:
        return self._layout.count > 1

    def current(self) -> Store:
        return self._current or complete(self._follow())

    @contextmanager
    def partial_view(self) -> Iterator[list[str]]:
        with ExitStack() as stack:
            yield self.call(lambda store: stack.enter_context(store.partial_view()))

    @contextmanager
    def unchecked(self) -> Iterator[Store]:
        with closing(Client(self.client.url, self.client.options, check_server=False)) as client:
            yield open_store(client)

    def call(self, use: Callable[[Store], T]) -> T:
        try:
            return use(self.current())
        except ShardsChanged:
            return use(complete(self._follow()))

    def requests(self, use: Callable[[Store], Operation[T]]) -> Operation[T]:
        store = self._current or (yield from self._follow())
        try:
            return (yield from use(store))
        except ShardsChanged:
            return (yield from use((yield from self._follow())))

    def _follow(self) -> Operation[Store]:
        from lanework.queues.shards.layout_copies import find_layout  # It imports redis-py, which is slow.

        layout, is_first_down = yield from find_layout(self.client)
        if layout.is_growing:
            raise Unavailable(
                f"The app at {self.client.safe_url} is being given {layout.count} shards. If that was "
                f"cut short, run `lanework shards set {layout.count}` again.",
                url=self.client.safe_url,
            )
        if self._current and layout == self._layout:
            return self._current
        store = self._single
        if layout.count > 1:
            from lanework.queues.shards.sharded_store import ShardedStore  # Most apps never need it.

            sharded = ShardedStore(self.client, layout)
            if is_first_down:
                sharded.shards.note_first_is_down()
            store, self._is_in_reach = cast(Store, sharded), sharded.shards.is_in_reach
        self._current, self._layout = store, layout
        return store


class _Subject:
    def __init__(self, cluster: ClusterStore, name: str) -> None:
        self._cluster, self._name = cluster, name

    def __getattr__(self, method: str) -> _Method:
        if method.startswith("_"):
            raise AttributeError(method)
        return cast(_Method, vars(self).setdefault(method, _Method(self._cluster, self._name, method)))


class _Method:
    """As a BoundOperation."""

    def __init__(self, cluster: ClusterStore, subject: str, name: str) -> None:
        self._cluster, self._subject, self.__name__ = cluster, subject, name

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._cluster.call(lambda store: self._of(store)(*args, **options))

    def requests(self, *args: Any, **options: Any) -> Operation[Any]:
        return self._cluster.requests(lambda store: self._of(store).requests(*args, **options))

    def _of(self, store: Store) -> Any:
        return getattr(getattr(store, self._subject), self.__name__)
