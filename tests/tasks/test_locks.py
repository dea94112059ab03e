import asyncio
import contextlib
import ctypes
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lanework import App, ConfigError, InvalidState, InvalidValue, LockLost, LockTimeout, Unavailable
from lanework.local_redis import LocalRedis
from lanework.queues.connection.keys import Key
from lanework.tasks import lock
from lanework.tasks.run import RunEnded
from tests.support.clock import HOUR, Maintainer, redis_time, step
from tests.support.consumer import advance
from tests.support.project import until
from tests.support.proxy import Proxy
from tests.support.topologies import ask, cluster, replicated


@pytest.fixture
def pool():
    with ThreadPoolExecutor(30) as pool:
        yield pool


@pytest.fixture
def proxy(shared_server):
    with Proxy(shared_server.port) as proxy:
        yield proxy


def waiting(app, name="a"):
    return app.store.client.call("ZCARD", Key.lock.under(app.store.client.prefix, f"line:{name}"))


def leftovers(app):
    return app.store.client.call("KEYS", "*:lock*")


def take(app, name="a", wait=60):
    with app.lock(name, wait=wait) as lock:
        return lock.fence


def try_once(app):
    with contextlib.suppress(LockTimeout):
        take(app, wait=0)


def test_waiters_get_the_lock_in_the_order_in_which_they_asked(app, pool):
    apps, order = [app, App(app.store.client.url)], []

    def queue_up(number):
        with apps[number % 2].lock("a") as lock:
            order.append((number, lock.fence))

    with app.lock("a"):
        for number in range(8):
            pool.submit(queue_up, number)
            until(lambda count=number + 1: waiting(app) == count)
    pool.shutdown()
    numbers, fences = zip(*order, strict=True)
    assert list(numbers) == list(range(8))
    assert list(fences) == sorted(set(fences))
    assert leftovers(app) == []


def test_threads_that_share_one_lock_object_never_overlap(app, pool):
    lock, total = app.lock("a"), [0]

    def add(_):
        with lock:
            value = total[0]
            lock.check()
            total[0] = value + 1

    list(pool.map(add, range(100)))
    assert total == [100]


def test_a_release_wakes_the_next_waiter_which_does_not_poll(app, pool, monkeypatch):
    monkeypatch.setattr("lanework.queues.locks.renewer._LONGEST_PLACE_LEASE", 3600)
    patient = App(app.store.client.url, lease=3600)  # It would next ask by itself in 20 minutes.
    with patient.lock("a"):
        waiter = pool.submit(take, patient)
        until(lambda: waiting(app))
        app.store.client.call("CONFIG", "RESETSTAT")
        time.sleep(0.3)
        assert "cmdstat_zscore" not in app.store.client.info("commandstats")
    assert waiter.result(30)


@pytest.mark.parametrize("wait", [0, 0.05])
def test_a_wait_that_runs_out_raises_and_leaves_the_line(app, pool, wait):
    with app.lock("a"):
        with pytest.raises(LockTimeout, match="'a' did not come free"):
            pool.submit(take, app, wait=wait).result()
        until(lambda: not waiting(app))
        assert take(app, "b", wait=0)
    assert leftovers(app) == []


def test_a_held_lock_is_renewed(app):
    def lease_ends():
        return app.store.client.call("ZSCORE", Key.locks.under(app.store.client.prefix), "a")

    with App(app.store.client.url, lease=1).lock("a"):
        first = float(lease_ends())
        until(lambda: float(lease_ends()) > first)
        assert [app.store.client.call("TTL", key) for key in leftovers(app)] == [-1, -1]


@pytest.fixture
def dead_users(app):
    """A process that held lock "a", waited for it three times, and was killed."""
    source = """if True:
        import sys, threading, time, lanework
        app = lanework.App(sys.argv[1])
        def hold():
            with app.lock("a", wait=None):
                time.sleep(99)
        for _ in range(4):
            threading.Thread(target=hold).start()
    """
    with subprocess.Popen([sys.executable, "-c", source, app.store.client.url]) as process:
        try:
            until(lambda: waiting(app) == 3)
        finally:
            process.kill()


def test_a_dead_holder_and_dead_waiters_give_way_when_their_leases_end(app, dead_users):
    with pytest.raises(LockTimeout):
        take(app, wait=0)
    advance(app, 30)
    assert take(app, wait=0)
    assert leftovers(app) == []


def test_the_sweep_removes_a_lock_whose_users_all_died(app, dead_users):
    app.store.locks.sweep()
    assert leftovers(app)
    advance(app, 30)
    assert app.store.locks.sweep() is False
    assert leftovers(app) == []


@pytest.mark.parametrize("is_watched", [False, True])
def test_steps_of_the_clock_do_not_give_a_held_lock_away(app, pool, is_watched):
    other, watch = App(app.store.client.url), Maintainer(app) if is_watched else lambda: None
    with app.lock("a") as lock:
        waiter = pool.submit(take, other)
        until(lambda: waiting(app))
        for _ in range(3 if is_watched else 1):
            step(app, HOUR)
            for _ in range(2):
                with pytest.raises(LockTimeout):
                    take(other, wait=0)
                app.store.locks.sweep()
                watch()
        lock.check()
    assert waiter.result(30)


def test_a_waiter_goes_by_its_own_clock_however_often_redis_steps(app, redis, pool):
    def has_asked_again():
        places = [redis.hget("rq:lw:lock:state:a", each) for each in redis.zrange("rq:lw:lock:line:a", 0, -1)]
        return places and int(places[0]) / 1000 > redis_time(app)

    with app.lock("a") as lock:
        waiter = pool.submit(take, App(app.store.client.url, lease=1))
        for _ in range(3):
            step(app, HOUR)
            until(has_asked_again)
        lock.check()
    assert waiter.result(30)


def test_with_nobody_watching_the_clock_a_dead_holder_gives_way_at_a_later_try(app, dead_users):
    step(app, HOUR)
    with pytest.raises(LockTimeout):
        take(app, wait=0)
    step(app, 15)
    assert take(app, wait=0)


@pytest.mark.parametrize("by", ["try", "sweep"])
def test_a_step_back_does_not_keep_a_dead_holders_lock(app, request, by):
    advance(app, HOUR)
    request.getfixturevalue("dead_users")
    advance(app, 0)
    advance(app, -HOUR)
    for is_free in (False, True):
        app.store.locks.sweep() if by == "sweep" else try_once(app)
        assert (leftovers(app) == []) == is_free
        advance(app, 31)


def test_a_waiter_wakes_by_itself_when_the_holders_lease_ends(app, proxy):
    lock = App(proxy.url, lease=1).lock("a")
    with pytest.raises(LockLost, match="could not be reached"), lock:
        proxy.cut()
        assert take(app) > lock.fence
        with pytest.raises(LockLost):
            lock.check()


def test_a_lost_lock_raises_from_check_and_on_exit_and_spares_the_new_holder(app):
    other = App(app.store.client.url).lock("a")
    with pytest.raises(LockLost, match="no longer has it"), app.lock("a") as lock:
        advance(app, 31)
        other.__enter__()
        with pytest.raises(LockLost):
            lock.check()
    other.__exit__(None, None, None)


def test_the_blocks_own_error_is_not_hidden_by_the_loss(app):
    with pytest.raises(KeyError) as raised, app.lock("a"):
        app.store.client.call("FLUSHALL")
        raise KeyError
    assert "was lost" in raised.value.__notes__[0]


@pytest.mark.parametrize("request_", [b"wait", b"leave"])
def test_a_lost_reply_neither_strands_the_lock_nor_reports_a_loss(app, proxy, request_):
    proxy.drop_reply(on=request_)
    assert take(App(proxy.url))
    assert proxy.strikes == 1
    assert leftovers(app) == []


def test_a_waiter_keeps_its_place_through_an_outage(app, proxy, pool, monkeypatch):
    monkeypatch.setattr("lanework.queues.locks.renewer._LONGEST_PLACE_LEASE", 1)
    with app.lock("a"):
        first = pool.submit(take, distant := App(proxy.url))
        until(lambda: any(ticket.place for ticket in distant.store.locks.renewer("a").tickets()))
        proxy.cut()
        app.store.client.call("DEL", Key.lock.under(app.store.client.prefix, "line:a"))
        second = pool.submit(take, app)
        until(lambda: waiting(app) == 1)
        proxy.heal()
        until(lambda: waiting(app) == 2)
        monkeypatch.undo()
    assert first.result() < second.result()


def test_an_unreachable_redis_is_reported_without_the_wait(proxy):
    proxy.cut()
    with pytest.raises(Unavailable):
        take(App(proxy.url, lease=1), wait=None)


def test_the_fence_grows_across_a_restart_that_lost_everything():
    with LocalRedis() as server:
        app = App(server.url)
        before = take(app)
        server.restart()
        assert take(app) > before


def test_a_grant_needs_a_replica_and_the_fence_grows_across_a_failover():
    with replicated() as servers:
        app = App(servers.primary.url, lease=5)
        advance(app, 3600)  # The replica's clock is an hour behind the primary's.
        before = take(app)
        os.kill(servers.replica.pid, signal.SIGSTOP)
        with pytest.raises(Unavailable, match="no replica confirmed"):
            take(app, "b")
        os.kill(servers.replica.pid, signal.SIGCONT)
        servers.primary.kill()
        ask(servers.replica, "REPLICAOF", "NO", "ONE")
        ask(servers.replica, "HDEL", Key.settings.under(app.store.client.prefix), "clock")
        assert take(App(servers.replica.url), "c") > before


def test_an_interrupted_waiter_stops_and_leaves_the_line(app, pool):
    threads = []
    with app.lock("a"):
        waiter = pool.submit(lambda: (threads.append(threading.get_ident()), take(app, wait=None)))
        until(lambda: waiting(app))
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(threads[0]), ctypes.py_object(RunEnded))
        assert isinstance(waiter.exception(30), RunEnded)
        until(lambda: not waiting(app))


def test_a_lock_whose_exit_never_ran_is_freed(app):
    app.lock("a").__enter__()
    gc.collect()
    assert take(app)


def test_an_interrupted_run_gives_up_a_shared_lock_whose_exit_never_ran(app):
    shared = app.lock("a")
    shared.__enter__()
    lock.give_up_own()
    assert take(app)


def test_locks_work_on_cluster():
    with cluster() as nodes:
        app = App(nodes.url)
        assert take(app) < take(app)


def test_fifty_async_waiters_need_no_threads_and_one_blocked_connection(app):
    total = 0

    async def add():
        nonlocal total
        async with app.lock("a", wait=None) as lock:
            value = total
            await lock.acheck()
            total = value + 1

    def connections():
        return app.store.client.info("stats")["total_connections_received"]

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        before = int(connections())
        async with app.lock("a"):
            tasks = [asyncio.create_task(add()) for _ in range(51)]
            await asyncio.to_thread(until, lambda: waiting(app) == 51)
            tasks.pop(0).cancel()
            await asyncio.to_thread(until, lambda: waiting(app) == 50)
        await asyncio.gather(*tasks)
        assert int(connections()) - before <= 2

    asyncio.run(main())
    assert total == 50
    assert leftovers(app) == []


def test_taking_a_lock_twice_is_an_error_and_not_a_deadlock(app):
    async def twice():
        async with app.lock("a"), app.lock("a", wait=None):
            pass

    with app.lock("a"), pytest.raises(InvalidState, match="thread already holds"):
        take(app, wait=None)
    with pytest.raises(InvalidState, match="task already holds"):
        asyncio.run(twice())
    assert leftovers(app) == []


def test_blocking_the_loop_on_which_the_holder_runs_is_an_error(app):
    async def blocks():
        take(app, wait=None)

    async def main():
        async with app.lock("a"):
            await asyncio.create_task(blocks())

    with pytest.raises(InvalidState, match="async with"):
        asyncio.run(main())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_neither_holds_nor_frees_its_parents_lock(app):
    with app.lock("a") as lock:
        if not (pid := os.fork()):
            status = 1
            try:
                with pytest.raises(LockLost):
                    lock.check()
                lock.__exit__(None, None, None)
                with pytest.raises(LockTimeout):
                    take(app, wait=0)
                status = 0 if take(app, "b") else 1
            finally:
                os._exit(status)
        assert os.waitpid(pid, 0)[1] == 0
        lock.check()


def test_bad_use_gets_a_clear_error(app):
    with pytest.raises(InvalidValue, match="name must not be empty"):
        app.lock("")
    with pytest.raises(ConfigError, match="wait must be"):
        app.lock("a", wait=-1)
    with pytest.raises(InvalidState, match="not held"):
        app.lock("a").check()
