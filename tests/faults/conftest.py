import pytest

from lanework.local_redis import LocalRedis
from tests.support.project import Project
from tests.support.proxy import Proxy


@pytest.fixture
def proxy(shared_server):
    with Proxy(shared_server.port) as proxy:
        yield proxy


@pytest.fixture
def server():
    """A Redis that a test may kill or fill."""
    with LocalRedis(durable=True, args=("--appendfsync", "always")) as server:
        yield server


@pytest.fixture
def own_project(server, tmp_path):
    with Project(tmp_path, server.url) as project:
        yield project
