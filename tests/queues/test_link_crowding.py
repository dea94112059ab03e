from concurrent.futures import ThreadPoolExecutor

import pytest

from lanework.queues.link import Link
from tests.support.topologies import tls_server


@pytest.mark.parametrize(("most", "kept"), [(2, {1}), (20, {1}), (100, {2, 3, 4})])
def test_threads_share_what_connections_a_server_can_spare(most, kept):
    with tls_server() as tls:
        admin, link = Link(tls.server.url), Link(f"{tls.url}?ssl_cert_reqs=none")
        link.call("PING")
        admin.call("CONFIG", "SET", "maxclients", most)
        with ThreadPoolExecutor(8) as threads:
            # Each call holds its connection for a moment, and gets no second try.
            calls = [threads.submit(link.call, "BLPOP", "nothing", 0.01, retry=False) for _ in range(8)]
        assert [call.result() for call in calls] == [None] * 8
        assert admin.call("CLIENT", "LIST").count(b"cmd=blpop") in kept
