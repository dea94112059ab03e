"""What a Store offers, for an app with several shards."""

from lanework.queues.connection.client import Client
from lanework.queues.shards.layout import Layout
from lanework.queues.shards.messages.relay import Relay
from lanework.queues.shards.routes import (
    admin,
    admission,
    batches,
    claims,
    heartbeats,
    imports,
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

        # What belongs to the app as a whole is kept by the first shard.
        first = self.shards[0]
        self.maintenance, self.open_alerts = first.store.maintenance, first.store.open_alerts
        self.rescues, self.schedules = first.store.rescues, first.store.schedules
        self.time_series, self.timings = first.store.time_series, first.quick.timings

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
        self.alerts, self.audit = reports.ShardedAlerts(self), reports.ShardedAudit(self)
        self.memory, self.server = reports.ShardedMemory(self), reports.ShardedServer(self)
        self.steps, self.workflows = waits.ShardedSteps(self), waits.ShardedWorkflows(self)
        self.reasons, self.relatives = reasons.ShardedReasons(self), reasons.ShardedRelatives(self)

    def upkeep(self) -> list[Upkeep]:
        return [Upkeep(self.shards, shard, self.relay) for shard in self.shards.with_permits]
