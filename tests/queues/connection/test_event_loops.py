"""The async calls: their connections, from one loop to the next, and when a caller is canceled."""

import asyncio
import gc
import multiprocessing
import subprocess
import sys
import threading
import time

import pytest
import redis

from lanework.queues.connection import loop_pool
from lanework.queues.connection.client import Client, Script
from lanework.values.errors import Unavailable
from tests.queues.connection.test_failover import frozen
from tests.support.proxy import Proxy
from tests.support.topologies import ask, eventually, replicated, tls_server

ECHO = Script("echo", "return ARGV")
COUNT = Script("count", "return redis.call('INCR', KEYS[1] .. 'count')")


def clients(server, which="connected_clients"):
    return ask(server, "INFO", "clients")[which]


async def until(condition):
    await asyncio.to_thread(eventually, condition)


def test_async_calls_give_the_same_replies_and_need_no_thread(client):
    async def main():
        before = set(threading.enumerate())
        assert await client.arun(ECHO, "é", 2) == ["é".encode(), b"2"]
        done, wrong = await client.apipeline([("SET", "a", 1), ("LLEN", "a")])
        assert (done, type(wrong)) == (b"OK", redis.ResponseError)
        with pytest.raises(redis.ResponseError, match=r"^wrong number"):
            await client.acall("GET")
        assert set(threading.enumerate()) <= before

    asyncio.run(main())


def test_a_lost_or_silent_reply_is_tried_again_unless_there_is_one_try(server):
    async def main(client, proxy):
        await client.arun(ECHO)
        proxy.drop_reply(on=b"EVALSHA")
        assert len(await client.arun(ECHO, "a", mark_repeat=True)) == 2
        proxy.silence(on=b"EVALSHA")
        assert await client.arun(COUNT) == 1
        proxy.drop_reply(on=b"EVALSHA")
        with pytest.raises(Unavailable, match="closed"):
            await client.arun(COUNT, retry=False)
        assert await client.acall("GET", "rq:count") == b"2"

    with Proxy(server.port) as proxy:
        asyncio.run(main(Client(proxy.url, timeout=0.3), proxy))


def test_a_restart_goes_unnoticed_even_by_a_single_try(server, client):
    async def main():
        await client.arun(COUNT)
        server.restart()
        assert await client.arun(COUNT, retry=False) == 1

    asyncio.run(main())


def test_a_replica_must_confirm():
    with replicated() as pair:
        client = Client(pair.url)
        assert asyncio.run(client.arun(COUNT, confirm=True)) == int(ask(pair.replica, "GET", "rq:count"))
        with frozen(pair.replica), pytest.raises(Unavailable, match="no replica confirmed"):
            asyncio.run(Client(pair.url).arun(COUNT, confirm=True))


@pytest.mark.parametrize(("most", "size", "used"), [(100, 4, {2, 3}), (100, 1, {1}), (20, 4, {1})])
def test_a_thousand_coroutines_and_a_blocking_call_share_the_pool(server, most, size, used):
    ask(server, "CONFIG", "SET", "maxclients", most)
    client = Client(server.url, max_connections=size)

    async def call(n):
        if n == 500:
            assert client.run(ECHO, n) == [b"500"]
        return await client.apipeline([("ECHO", n), ("CLIENT", "ID")])

    async def main():
        replies = await asyncio.gather(*map(call, range(1000)))
        assert [int(echo) for echo, _ in replies] == list(range(1000))
        assert len({connection for _, connection in replies}) in used
        await until(lambda: clients(server) - 1 <= max(used) + (max(used) > 1))

    asyncio.run(main())


def test_a_loop_takes_idle_connections_from_the_threads_and_gives_them_back(server, client, monkeypatch):
    monkeypatch.setattr(loop_pool, "_TRIM_SECONDS", 0.05)

    async def block(call, count):
        calls = [asyncio.create_task(call("BLPOP", "gate", 0)) for _ in range(count)]
        await until(lambda: clients(server, "blocked_clients") == count)
        await until(lambda: clients(server) - 1 == 4)
        ask(server, "RPUSH", "gate", *range(count))
        await asyncio.gather(*calls)

    async def in_thread(*command):
        return await asyncio.to_thread(client.call, *command)

    async def main():
        await block(in_thread, 4)
        await block(client.acall, 3)
        await block(in_thread, 3)

    asyncio.run(main())


@pytest.mark.parametrize("connected", [True, False])
def test_a_call_canceled_at_any_point_leaks_no_connection_and_no_reply(server, connected):
    client = Client(server.url, max_connections=2)

    async def main():
        for turns in range(40):
            if not connected:
                client.close()
            call = asyncio.create_task(client.acall("ECHO", "stale"))
            for _ in range(turns):
                await asyncio.sleep(0)
            is_canceled = call.cancel()
            await asyncio.wait([call])
            assert call.cancelled() == is_canceled
            assert await client.acall("ECHO", turns, retry=False) == b"%d" % turns

    asyncio.run(main())
    eventually(lambda: clients(server) == 1)  # A call that had run on a thread would have left one more.


@pytest.mark.parametrize("size", [1, 2])
def test_time_in_line_is_reported_while_it_passes(server, size):
    told = []
    client = Client(server.url, max_connections=size, queue_listener=lambda: told.append)

    async def main():
        first = asyncio.create_task(client.acall("BLPOP", "gate", 0))
        await until(lambda: clients(server, "blocked_clients"))
        assert not told
        began, second = time.monotonic(), asyncio.create_task(client.acall("PING"))
        await until(lambda: len(told) > 1)
        assert began <= told[0] == told[1] and not second.done()
        ask(server, "RPUSH", "gate", "open")
        await asyncio.gather(first, second)

    asyncio.run(main())


def test_a_blocked_loop_is_not_taken_for_a_silent_server(server):
    client = Client(server.url, timeout=0.3)

    async def main():
        await client.acall("PING")
        asyncio.get_running_loop().call_later(0.01, time.sleep, 0.5)
        assert await client.acall("BLPOP", "nothing", 0.05, retry=False) is None

    asyncio.run(main())


def test_close_ends_the_connections_of_a_running_loop(server, client):
    async def main():
        await client.acall("PING")
        client.close()
        await until(lambda: clients(server) == 1)

    asyncio.run(main())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_the_connection_of_its_parents_loop_alone(client):
    def child(parents):
        assert asyncio.run(client.acall("CLIENT", "ID")) != parents
        gc.collect()
        client.close()

    async def main():
        parents = await client.acall("CLIENT", "ID")
        process = multiprocessing.get_context("fork").Process(target=child, args=(parents,))
        process.start()
        process.join()
        assert (process.exitcode, await client.acall("CLIENT", "ID")) == (0, parents)

    asyncio.run(main())


def test_a_loop_for_each_call_does_not_connect_for_each(client, monkeypatch):
    monkeypatch.setattr(loop_pool, "_BRIEF_LOOP_SECONDS", 60)
    assert len({asyncio.run(client.acall("CLIENT", "ID")) for _ in range(10)}) == 2


ONE_LOOP_AFTER_ANOTHER = """
import asyncio, gc, sys
from asgiref.sync import async_to_sync
from lanework.queues.connection.client import Client

client = Client(sys.argv[1])

async def leave_a_call_behind():
    await Client(sys.argv[1]).acall("PING")
    gc.collect()
    task = asyncio.create_task(client.acall("BLPOP", "nothing", 0))
    while b"blocked_clients:1" not in await client.acall("INFO", "clients"):
        pass

asyncio.run(leave_a_call_behind())
async_to_sync(Client(sys.argv[1]).acall)("PING")
for _ in range(5):
    asyncio.run(client.acall("PING"))
    async_to_sync(client.acall)("PING")
print(client.info("clients")["connected_clients"])
"""


def test_loops_that_come_and_go_leave_no_connection_and_no_warning():
    with tls_server() as tls:
        command = [sys.executable, "-Werror", "-c", ONE_LOOP_AFTER_ANOTHER, f"{tls.url}?ssl_cert_reqs=none"]
        done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("1\n", "")
