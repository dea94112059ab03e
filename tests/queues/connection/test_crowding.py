import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from lanework.queues.connection.client import Client
from tests.support.project import until
from tests.support.topologies import tls_server


@pytest.mark.parametrize(("most", "kept"), [(2, {1}), (20, {1}), (100, {2, 3, 4})])
def test_threads_share_what_connections_a_server_can_spare(most, kept):
    with tls_server() as tls:
        admin, client = Client(tls.server.url), Client(f"{tls.url}?ssl_cert_reqs=none")
        client.call("PING")
        admin.call("CONFIG", "SET", "maxclients", most)
        with ThreadPoolExecutor(8) as threads:
            # Each call holds its connection for a moment, and gets no second try.
            calls = [threads.submit(client.call, "BLPOP", "nothing", 0.01, retry=False) for _ in range(8)]
        assert [call.result() for call in calls] == [None] * 8
        assert admin.call("CLIENT", "LIST").count(b"cmd=blpop") in kept


def test_the_first_in_line_waits_for_a_connection_that_a_later_caller_took():
    with tls_server() as tls:
        admin, client = Client(tls.server.url), Client(f"{tls.url}?ssl_cert_reqs=none")
        client.call("PING")
        admin.call("CONFIG", "SET", "maxclients", 2)
        lent, back = Event(), Event()

        def overtake(frame, event, _):
            """Runs just as the first caller looks for an idle connection."""
            if frame.f_code.co_name == "_take" and not lent.is_set():
                threads.submit(client.call, "BLPOP", "gate", 0)
                until(lambda: admin.info("clients")["blocked_clients"] == 1)
                lent.set()
            elif frame.f_code.co_name == "_take" and not back.is_set():
                admin.call("RPUSH", "gate", "open")
                back.set()

        with ThreadPoolExecutor(1) as threads:
            sys.settrace(overtake)
            try:
                assert client.call("ECHO", "first", retry=False) == b"first"
            finally:
                sys.settrace(None)
                admin.call("RPUSH", "gate", "open")
