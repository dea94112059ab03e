"""All that an app keeps in Redis, by subject. It knows nothing of the app, and returns typed values.

Every method can be called as a plain function. Those that async code needs too are operations: see
operations.py.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from lanework.queues.admin.admin import Admin
from lanework.queues.admin.selection import Selections
from lanework.queues.batches.batches import Batches
from lanework.queues.connection.client import Client
from lanework.queues.enqueue.admission import Admission
from lanework.queues.enqueue.prepared import Prepared, new_id, new_ids
from lanework.queues.history.attempts import Attempts
from lanework.queues.history.memory import MemoryUse
from lanework.queues.jobs.listings import Listings
from lanework.queues.jobs.reading import Jobs
from lanework.queues.locks.locks import Locks
from lanework.queues.registry.task_registry import TaskRegistry
from lanework.queues.reports.queue_states import Queues
from lanework.queues.schedules.schedules import StoredSchedules
from lanework.queues.scripting.scripts import script
from lanework.queues.steps.step_store import Steps
from lanework.queues.workflows.workflows import Workflows

if TYPE_CHECKING:
    from lanework.queues.alerts.alerts import Alerts
    from lanework.queues.alerts.open_alerts import OpenAlerts
    from lanework.queues.claims.claims import Claims
    from lanework.queues.history.timeline import Timelines
    from lanework.queues.imports.imports import Imports
    from lanework.queues.lanes.lanes import Lanes
    from lanework.queues.limits.limits import Limits
    from lanework.queues.maintenance.maintenance import MaintenanceCalls
    from lanework.queues.reasons.reasons import Reasons
    from lanework.queues.reasons.relatives import Relatives
    from lanework.queues.registry.heartbeats import Heartbeats
    from lanework.queues.registry.rescues import Rescues
    from lanework.queues.registry.workers import Workers
    from lanework.queues.repair.audit import Audit
    from lanework.queues.reports.dead_letters import DeadLetters
    from lanework.queues.reports.job_lists import JobLists
    from lanework.queues.reports.search import Search
    from lanework.queues.reports.server import Server
    from lanework.queues.reports.stats import Totals
    from lanework.queues.reports.time_series import TimeSeries
    from lanework.queues.reports.timings import TaskTimings
    from lanework.queues.schedules.ticks import Ticks

T = TypeVar("T")


class Store:
    """The subjects that a producer seldom needs are imported at first use. Those must keep no state."""

    def __init__(self, client: Client) -> None:
        self.client = client
        client.move_damaged = lambda: script("scripting/move_damaged")
        self.admin = Admin(client)
        self.jobs = Jobs(client)
        self.listings = Listings(client)
        self.locks = Locks(client)
        self.memory = MemoryUse(client)
        self.queues = Queues(client)
        self.registry = TaskRegistry(client)
        self.schedules = StoredSchedules(client)
        self.steps = Steps(client)

        # These are built on others.
        self.admission = Admission(client, self.memory)
        self.workflows = Workflows(client, self.memory)
        self.attempts = Attempts(client, self.jobs)
        self.selections = Selections(
            client, self.admin, self.jobs, self.listings, self.queues, self.schedules
        )
        self.batches = Batches(client, self.memory, self.selections)

    @cached_property
    def alerts(self) -> Alerts:
        from lanework.queues.alerts.alerts import Alerts

        return Alerts(self.client)

    @cached_property
    def audit(self) -> Audit:
        from lanework.queues.repair.audit import Audit

        return Audit(self.client)

    @cached_property
    def claims(self) -> Claims:
        from lanework.queues.claims.claims import Claims

        return Claims(self.client)

    @cached_property
    def dead_letters(self) -> DeadLetters:
        from lanework.queues.reports.dead_letters import DeadLetters

        return DeadLetters(self.client)

    @cached_property
    def heartbeats(self) -> Heartbeats:
        from lanework.queues.registry.heartbeats import Heartbeats

        return Heartbeats(self.client)

    @cached_property
    def imports(self) -> Imports:
        from lanework.queues.imports.imports import Imports

        return Imports(self.client)

    @cached_property
    def job_lists(self) -> JobLists:
        from lanework.queues.reports.job_lists import JobLists

        return JobLists(self.listings, self.jobs)

    @cached_property
    def lanes(self) -> Lanes:
        from lanework.queues.lanes.lanes import Lanes

        return Lanes(self.client)

    @cached_property
    def limits(self) -> Limits:
        from lanework.queues.limits.limits import Limits

        return Limits(self.client)

    @cached_property
    def maintenance(self) -> MaintenanceCalls:
        from lanework.queues.maintenance.maintenance import MaintenanceCalls

        return MaintenanceCalls(self.client)

    @cached_property
    def open_alerts(self) -> OpenAlerts:
        from lanework.queues.alerts.open_alerts import OpenAlerts

        return OpenAlerts(self.client)

    @cached_property
    def reasons(self) -> Reasons:
        from lanework.queues.reasons.queue_reasons import QueueReasons
        from lanework.queues.reasons.reasons import Reasons

        in_queue = QueueReasons(self.client, self.queues, self.limits, self.time_series)
        return Reasons(self.client, self.jobs, self.batches, self.lanes, in_queue)

    @cached_property
    def relatives(self) -> Relatives:
        from lanework.queues.reasons.relatives import Relatives

        return Relatives(self.client, self.jobs)

    @cached_property
    def rescues(self) -> Rescues:
        from lanework.queues.registry.rescues import Rescues

        return Rescues(self.client)

    @cached_property
    def search(self) -> Search:
        from lanework.queues.reports.search import Search

        return Search(self.client)

    @cached_property
    def server(self) -> Server:
        from lanework.queues.reports.server import Server

        return Server(self.client)

    @cached_property
    def stats(self) -> Totals:
        from lanework.queues.reports.stats import Totals

        return Totals(self.client)

    @cached_property
    def ticks(self) -> Ticks:
        from lanework.queues.schedules.ticks import Ticks

        return Ticks(self.client)

    @cached_property
    def time_series(self) -> TimeSeries:
        from lanework.queues.reports.time_series import TimeSeries

        return TimeSeries(self.client)

    @cached_property
    def timelines(self) -> Timelines:
        from lanework.queues.history.timeline import Timelines

        return Timelines(self.client, self.attempts)

    @cached_property
    def timings(self) -> TaskTimings:
        from lanework.queues.reports.timings import TaskTimings

        return TaskTimings(self.client)

    @cached_property
    def workers(self) -> Workers:
        from lanework.queues.registry.workers import Workers

        return Workers(self.client)

    def id_for(self, job: Prepared[Any]) -> str:
        """An id that a producer makes through the store names its job's shard, where there may be shards."""
        return new_id()

    def ids_for(self, jobs: Sequence[Prepared[Any]]) -> list[str]:
        return new_ids(len(jobs))

    def new_batch_id(self) -> str:
        return new_id()

    def has_shards(self) -> bool:
        """As far as this process knows. If so, one call's outage may be no other's."""
        return False

    def partial_view(self) -> AbstractContextManager[list[str]]:
        """Inside it, reports leave out the shards that are down, rather than fail. It gives their names."""
        return nullcontext([])

    def current(self) -> Store:
        """Whoever keeps something that a subject has made must make it again when this changes."""
        return self

    def call(self, use: Callable[[Store], T]) -> T:
        """Gives `use` the `current` store, and the next if the number of shards proves to have changed."""
        return use(self)

    def upkeep(self) -> Sequence[Any]:
        """What the `current` store has for each shard, if there are several: see shards/upkeep.py."""
        return ()

    @contextmanager
    def unchecked(self) -> Iterator[Store]:
        """A store on the same Redis that accepts an unsafe server, so that the caller can describe it."""
        with closing(Client(self.client.url, self.client.options, check_server=False)) as client:
            yield Store(client)
