"""A worker's calls to Redis without the worker, for tests that take one step at a time."""

from lanework.queues.claims.shard_leases import ShardLeases
from lanework.queues.claims.values import Ending, Outcome, QueueTurn, RunFailure
from lanework.queues.connection.keys import Key
from lanework.queues.registry import heartbeats
from lanework.workers.registration import register

DAY = 86_400_000


class Consumer:
    def __init__(self, app, queues=None, *, use_loop=False):
        self.app, self.queues = app, queues
        self.worker, self.name = heartbeats.new_name(), heartbeats.new_consumer()
        self.registration = register(app, self.worker, use_loop=use_loop)
        self.calls, self.shard_leases = 0, ShardLeases()

    def served(self):
        return self.queues or self.app.queue_names() or ["default"]

    def beat(self, **state):
        leases = heartbeats.Leases(
            [self.name], new=[] if self.calls else [self.name], by_shard=[self.shard_leases]
        )
        return self.registration.beat(self.served(), leases, heartbeats.WorkerStatus(**state))

    def exchange(self, outcomes=(), threads=0, *, again=False, **capacity):
        if not self.calls:
            self.beat()
        self.calls += not again
        options = map(self.app.queue_options, self.served())
        turns = [QueueTurn(queue.name, 0, queue.weight) for queue in options]
        capacity = {"threads": threads, "loop": 0, "prefetch": 0, "quick": {}} | capacity
        return self.app.store.claims.exchange(
            self.worker, self.name, self.calls, list(outcomes), turns, capacity, self.shard_leases
        )

    def claim(self, threads=100):
        return self.exchange(threads=threads).claims

    def claim_ids(self, threads=100):
        return [claim.job_id for claim in self.claim(threads)]

    def finish(self, *claimed, result=b"", keep=DAY, keep_key=DAY):
        return self.exchange(
            Outcome(
                Ending.FINISH,
                c.job_id,
                c.token,
                1,
                None,
                result,
                len(c.payload),
                keep,
                keep_key,
                c.task,
                c.lane,
            )
            for c in claimed
        )

    def end(self, claim, ending, **how):
        return self.exchange([Outcome(ending, claim.job_id, claim.token, 1, how)])

    def fail(self, claim, delay=60):
        return self.end(claim, Ending.RETRY, failure=RunFailure("Boom", "it broke"), delay=delay * 1000)

    def dead_letter(self, claim, hold=True):
        return self.end(claim, Ending.DEAD, failure=RunFailure("Boom", "it broke"), hold=hold, spent=True)

    def drain(self):
        """Finishes all that can run, and returns the ids in the order in which they ran."""
        ids = []
        while claimed := self.claim():
            ids += [claim.job_id for claim in claimed]
            self.finish(*claimed)
        return ids


def advance(app, seconds, *, reclaim=False):
    """Moves Redis's clock, as the scripts see it, and does the maintenance that is then due."""
    for store in (stores := stores_of(app)):
        settings = Key.settings.under(store.client.prefix)
        store.client.call("HINCRBY", settings, "clock", round(seconds * 1000), retry=False)
    for store in stores:
        while store.maintenance.run_round("test", "scheduler", 0, reclaim=reclaim).next_in == 0:
            pass


def stores_of(app):
    """One for each shard."""
    store = app.store.current()
    return [shard.store for shard in store.shards.with_permits] if hasattr(store, "shards") else [store]


def sweep(store):
    """The sweep of a scheduler that has just started, which is a full one. Returns what it repaired."""
    return store.maintenance.sweeper().sweep_as_needed()


def state(app, queue="default"):
    return app.store.queues.states([queue])[0]
