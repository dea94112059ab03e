from contextlib import closing

import pytest

from lanework.local_redis import LocalRedis
from lanework.queues.connection.client import Client


@pytest.fixture
def server():
    with LocalRedis() as server:
        yield server


@pytest.fixture
def client(server):
    with closing(Client(server.url)) as client:
        yield client
