"""Here `app`, and so `project`, has four shards on a Cluster of one node."""

import pytest

from lanework import App
from tests.support.clusters import EvenCluster, set_shards
from tests.support.topologies import all_slots, ask


@pytest.fixture(scope="session")
def cluster_node():
    with all_slots() as node:
        yield node


@pytest.fixture
def one_shard(cluster_node):
    ask(cluster_node, "FLUSHALL")
    app = App(f"redis+cluster://127.0.0.1:{cluster_node.port}")
    yield app
    app.store.client.close()


@pytest.fixture
def app(one_shard):
    set_shards(one_shard.store.client.url, 4)
    return one_shard


@pytest.fixture
def cluster(tmp_path):
    """Three primaries with no replicas, and 12 shards."""
    with EvenCluster(args=("--appendonly", "yes"), folder=tmp_path) as cluster:
        set_shards(cluster.url, 12)
        yield cluster
