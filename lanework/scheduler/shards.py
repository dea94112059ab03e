"""The maintenance of a whole app: the first shard's on the caller's thread, and each other's on its own."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from lanework.app import App
from lanework.queues.maintenance.maintenance import Pending, Role
from lanework.queues.store import Store
from lanework.scheduler.maintenance import Maintenance, PeriodicTask, WhenPending
from lanework.values.errors import Unavailable
from lanework.workers.processes import start_thread

ForShard = Callable[[App, Store], Sequence[PeriodicTask]]

_RELAY_SECONDS, _LAYOUT_SECONDS, _POINTERS_SECONDS = 0.05, 60.0, 60.0


class AppMaintenance(Maintenance):
    """Each shard has a leader of its own, and one that is down holds up only its own thread."""

    def __init__(
        self, app: App, name: str, role: Role, periodic_tasks: Sequence[PeriodicTask], for_shard: ForShard
    ) -> None:
        self._app_tasks, self._for_shard = periodic_tasks, for_shard
        self._others: list[Maintenance] = []
        self._followed: Store | None = None
        self._first_shard: Any = None
        super().__init__(app, name, role, periodic_tasks)

    @property
    def has_other_shards(self) -> bool:
        return bool(self._others)

    def stand_for_leader(self) -> None:
        super().stand_for_leader()
        for each in self._others:
            each.stand_for_leader()

    def stop(self) -> None:
        super().stop()
        for each in self._others:
            each.stop()

    def round(self) -> float:
        if (store := self._app.store.current()) is not self._followed:
            self._follow(store)
        try:
            return super().round()
        except Unavailable:
            if self._first_shard:
                self._go_on_without_first_shard()
            raise

    def _go_on_without_first_shard(self) -> None:
        """Alerts, rescues and the outbox do not need it. A task that does is by now refused at once."""
        self._first_shard.suspect()
        if self._first_shard.is_long_down and any(each._is_leader() for each in self._others):
            for index in range(len(self._periodic_tasks)):
                with suppress(Unavailable):
                    self._run_if_due(index, monotonic())

    def _follow(self, store: Store) -> None:
        for each in self._others:
            each.stop()
        first, *others = store.upkeep() or [None]
        self._others = [
            Maintenance(
                self._app,
                self._name,
                self._role,
                [*self._for_shard(self._app, each.store), *_tasks_of(each)],
                each.store,
            )
            for each in others
        ]
        for each in self._others:
            start_thread("maintenance", each.run)
        self._use(self._app.store, [*self._app_tasks, *(_tasks_of(first) if first else ())])
        self._followed, self._first_shard = store, first and first.shard


def _tasks_of(upkeep: Any) -> list[PeriodicTask]:
    return [
        (_RELAY_SECONDS, WhenPending(Pending.MESSAGES, upkeep.relay_messages)),
        (_LAYOUT_SECONDS, upkeep.restore_layout),
        (_POINTERS_SECONDS, upkeep.review_pointers),
    ]
