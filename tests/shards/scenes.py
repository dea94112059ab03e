from itertools import count

from lanework.queues.shards.placement import bucket_of
from tests.support.consumer import Consumer, sweep


def lane_on(shard, of=4):
    return next(lane for n in count() if bucket_of(lane := f"lane-{n}") % of == shard)


LANES = [lane_on(shard) for shard in range(4)]


class ShardConsumer(Consumer):
    """One exchange claims from one shard, so `claim` goes on until every shard has been asked."""

    def claim(self, threads=100):
        claims = []
        for _ in range(20):
            claims += self.exchange(threads=threads - len(claims), list_active=True).claims
        return claims


def assert_sound(app):
    store = app.store.current()
    assert [each for shard in store.shards.with_permits for each in sweep(shard.store)] == []
    assert [account.balance for account in store.audit.accounts()] == [0] * len(store.audit.accounts())


def keys_like(app, name):
    return app.store.client.call("KEYS", f"*:lw:{name}")
