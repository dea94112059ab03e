"""What a Store offers, for an app with several shards."""

from lanework.queues.connection.client import Client
from lanework.queues.schedules.schedules import StoredSchedules
from lanework.queues.shards.enqueueing import admission, imports
from lanework.queues.shards.layout import Layout
from lanework.queues.shards.messages.relay import Relay
from lanework.queues.shards.routes import (
    admin,
    alerts,
    batches,
    claims,
    heartbeats,
    jobs,
    listings,
    reasons,
    registry,
    reports,
    waits,
)
from lanework.queues.shards.shard_set import ShardSet
from lanework.queues.shards.upkeep import Upkeep


class ShardedStore:
    def __init__(self, client: Client, layout: Layout) -> None:
        self.client, self.shards = client, ShardSet(client, layout)
        self.relay = Relay(self.shards)
        client.on_close.append(self.shards.close)

        self.partial_view, self.maintenance = self.shards.partial_view, self.shards[0].store.maintenance

        self.admin, self.selections = admin.ShardedAdmin(self), admin.ShardedSelections(self)
        self.admission, self.batches = admission.ShardedAdmission(self), batches.ShardedBatches(self)
        self.claims, self.heartbeats = claims.ShardedClaims(self), heartbeats.ShardedHeartbeats(self)
        self.imports, self.ticks = imports.ShardedImports(self), imports.ShardedTicks(self)
        self.jobs, self.attempts = jobs.ShardedJobs(self), jobs.ShardedAttempts(self)
        self.timelines, self.search = jobs.ShardedTimelines(self), listings.ShardedSearch(self)
        self.listings, self.lanes = listings.ShardedListings(self), listings.ShardedLanes(self)
        self.job_lists, self.dead_letters = listings.job_lists(self), listings.ShardedDeadLetters(self)
        self.registry, self.workers = registry.ShardedRegistry(self), registry.ShardedWorkers(self)
        self.locks, self.limits = registry.ShardedLocks(self), admin.ShardedLimits(self)
        self.queues, self.stats = reports.ShardedQueues(self), reports.ShardedTotals(self)
        self.alerts, self.open_alerts = alerts.ShardedAlerts(self), alerts.ShardedOpenAlerts(self)
        self.audit, self.rescues = reports.ShardedAudit(self), registry.ShardedRescues(self)
        self.time_series, self.timings = reports.ShardedTimeSeries(self), reports.ShardedTimings(self)
        self.memory, self.server = reports.ShardedMemory(self), reports.ShardedServer(self)
        self.steps, self.workflows = waits.ShardedSteps(self), waits.ShardedWorkflows(self)
        self.reasons, self.relatives = reasons.ShardedReasons(self), reasons.ShardedRelatives(self)

    @property
    def schedules(self) -> StoredSchedules:
        """The first shard has them all. If a view leaves that out, another shows none."""
        return self.shards.in_view[0].store.schedules

    def upkeep(self) -> list[Upkeep]:
        return [Upkeep(self.shards, shard, self.relay) for shard in self.shards.with_permits]
