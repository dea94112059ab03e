"""One client shared by threads, interrupted calls and forked processes."""

import gc
import itertools
import multiprocessing
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from lanework.local_redis import LocalRedis
from lanework.queues.connection.client import Client, Script
from tests.support.topologies import ask, eventually

ECHO = Script("echo", "return ARGV[1]")


@pytest.fixture
def server():
    with LocalRedis() as server:
        yield server


def await_blocked(server, count):
    eventually(lambda: ask(server, "INFO", "clients")["blocked_clients"] == count)


def test_many_threads_share_a_few_connections_and_get_their_own_replies(server):
    client = Client(f"{server.url}?max_connections=2")
    with ThreadPoolExecutor(16) as threads:
        replies = list(threads.map(lambda n: (client.run(ECHO, n), client.call("CLIENT", "ID")), range(1000)))
    assert [int(echo) for echo, _ in replies] == list(range(1000))
    assert len({connection for _, connection in replies}) <= 2


def test_one_thread_opens_one_connection(server):
    client = Client(server.url)
    assert len({client.call("CLIENT", "ID") for _ in range(10)}) == 1


def test_a_full_pool_makes_a_call_wait(server):
    client = Client(server.url, max_connections=1, timeout=30)
    with ThreadPoolExecutor(2) as threads:
        threads.submit(client.call, "BLPOP", "gate", 0)
        await_blocked(server, 1)
        waiting = threads.submit(client.run, ECHO, "next", retry=False)
        with pytest.raises(TimeoutError):
            waiting.result(0.2)
        ask(server, "RPUSH", "gate", 1)
        assert waiting.result(30) == b"next"


def test_waits_do_not_use_up_the_pool(server):
    client = Client(server.url, max_connections=1)
    with ThreadPoolExecutor(2) as threads:
        waits = [threads.submit(client.wait, ["wakeup"], 30) for _ in range(2)]
        await_blocked(server, 2)
        client.call("RPUSH", "wakeup", "a", "b")
        assert {wait.result()[1] for wait in waits} == {b"a", b"b"}


class Interrupted(BaseException):
    pass


def finishes_before(step, client):
    """Call the client, and raise an exception in it at the given bytecode, or line of redis-py."""
    steps = itertools.count()

    def trace(frame, event, _):
        if event == "call" and any(
            each.f_code.co_name == "__del__" for each, _ in traceback.walk_stack(frame)
        ):
            return None  # Python swallows exceptions in a destructor.
        frame.f_trace_opcodes = is_ours = "queues/connection/" in frame.f_code.co_filename
        if event == ("opcode" if is_ours else "line") and next(steps) == step:
            raise Interrupted
        return trace

    sys._getframe().f_trace_opcodes = True  # Python 3.12 wants this before settrace.
    gc.disable()  # A collection would run other code, which would swallow the exception.
    sys.settrace(trace)
    try:
        return client.run(ECHO, "stale") == b"stale"
    except Interrupted:
        return False
    finally:
        sys.settrace(None)
        gc.enable()


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("connected", [True, False])
def test_a_call_interrupted_at_any_bytecode_leaks_no_slot_and_no_reply(server, connected):
    client = Client(server.url, max_connections=1)
    client.run(ECHO, "warm")
    # On a thread of its own, because an exception at some bytecodes leaves a stale sys.exc_info() behind.
    with ThreadPoolExecutor(1) as thread:
        for step in itertools.count():
            if not connected:
                client.close()
            if thread.submit(finishes_before, step, client).result():
                break
            assert client.run(ECHO, step, retry=False) == b"%d" % step
    assert step > 100


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_shares_no_connection_and_no_slot(server):
    client = Client(server.url, max_connections=1, timeout=30)
    context = multiprocessing.get_context("fork")

    def ids():
        return {client.call("CLIENT", "ID"), client.redis_py().client_id()}

    def child(report):
        client.wait(["wakeup"], 0)
        report.send(ids())
        client.close()

    def ids_in_a_child():
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=child, args=(sender,), daemon=True)
        process.start()
        assert receiver.poll(30)
        process.join()
        return receiver.recv()

    parents = ids()
    assert not ids_in_a_child() & parents
    with ThreadPoolExecutor(1) as threads:
        holding_the_only_slot = threads.submit(client.call, "BLPOP", "gate", 0, retry=False)
        await_blocked(server, 1)
        assert not ids_in_a_child() & parents
        ask(server, "RPUSH", "gate", "open")
        assert holding_the_only_slot.result() == [b"gate", b"open"]
    assert ids() == parents
