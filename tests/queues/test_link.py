import subprocess
import sys
import tempfile
from contextlib import closing

import pytest
import redis

from lanework.local_redis import LocalRedis
from lanework.queues.address import parse_url
from lanework.queues.link import Link, Script
from lanework.queues.wire.server import check_server
from lanework.tasks.errors import ConfigError, RedisFull, Unavailable
from tests.support.proxy import Proxy
from tests.support.topologies import ask, eventually, free_port

ECHO = Script("echo", "return {KEYS, ARGV, 7, false}")
COUNT = Script("count", "return redis.call('INCR', KEYS[1] .. 'count')")


@pytest.fixture
def server():
    with LocalRedis() as server:
        yield server


@pytest.fixture
def link(server):
    with closing(Link(server.url)) as link:
        yield link


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        yield proxy


def test_a_script_gets_the_prefix_and_its_arguments(link):
    assert link.run(ECHO, b"\0\xff", "é", 2**70, 0.5) == [
        [b"rq:"],
        [b"\0\xff", "é".encode(), b"%d" % 2**70, b"0.5"],
        7,
        None,
    ]


def test_a_large_argument_comes_back_whole(link):
    payload = bytes(range(256)) * 40_000
    assert link.run(ECHO, payload)[1] == [payload]


def test_a_lone_server_pays_one_command_a_call(server, link):
    link.run(ECHO, confirm=True)
    ask(server, "CONFIG", "RESETSTAT")
    for _ in range(100):
        link.run(ECHO, confirm=True)
    stats = ask(server, "INFO", "commandstats")
    assert stats["cmdstat_evalsha"]["calls"] == 100
    assert sum(command["calls"] for command in stats.values()) < 110
    assert "cmdstat_wait" not in stats and "cmdstat_eval" not in stats


def test_a_script_error_is_a_response_error_and_is_not_retried(link):
    failing = Script("failing", "redis.call('INCR', 'runs') return redis.error_reply('BUSYWORK no')")
    with pytest.raises(redis.ResponseError, match=r"^BUSYWORK no$"):
        link.run(failing)
    assert link.call("GET", "runs") == b"1"


def test_a_pipeline_returns_wrongtype_in_place_and_raises_other_errors(link):
    done, wrong, value = link.pipeline([("SET", "a", 1), ["LLEN", "a"], ("GET", "a")])
    assert (done, type(wrong), value) == (b"OK", redis.ResponseError, b"1")
    assert link.pipeline([]) == []
    with pytest.raises(redis.ResponseError, match="wrong number"):
        link.pipeline([("GET",), ("GET", "a")])
    assert link.call("PING") == b"PONG"


def test_info_has_numbers_and_nested_fields(link):
    link.call("SET", "a", 1)
    assert link.info("keyspace")["db0"]["keys"] == 1
    assert link.info("memory")["maxmemory_policy"] == "noeviction"


def test_a_wait_pops_or_ends_with_none_and_may_outlast_the_timeout(server):
    link = Link(server.url, timeout=0.5)
    assert link.wait(["a"], 0) is None
    assert link.wait(["a"], 0.7) is None
    link.call("RPUSH", "b", "ring")
    assert link.wait(["a", "b"], 30) == (b"b", b"ring")


def test_a_unix_socket_and_a_database_are_used_by_the_link_and_its_client():
    with tempfile.TemporaryDirectory() as folder, LocalRedis(args=("--unixsocket", f"{folder}/s")) as server:
        link = Link(f"unix://{folder}/s?db=3")
        link.call("SET", "a", "b")
        assert link.client().get("a") == b"b"
        assert list(ask(server, "INFO", "keyspace")) == ["db3"]


def test_close_leaves_no_connection(server, link):
    link.call("PING")
    link.wait(["a"], 0)
    link.client().ping()
    link.close()
    eventually(lambda: ask(server, "INFO", "clients")["connected_clients"] == 1)


def test_using_a_link_does_not_import_redis_py(server):
    script = (
        "import sys; from lanework.queues.link import Link; "
        f"Link({server.url!r}).call('PING'); print('redis' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_a_restart_goes_unnoticed_even_by_a_single_try(server, link):
    for retry in (True, False):
        link.run(COUNT)
        link.wait(["a"], 0)
        link.client().ping()
        server.restart()
        assert link.wait(["a"], 0) is None
        assert link.run(COUNT, retry=retry) == 1
        assert link.client().get("rq:count") == b"1"


def test_a_lost_reply_runs_the_script_again(proxy):
    proxy.drop_reply(on=b"EVALSHA")
    assert Link(proxy.url).run(COUNT) == 2


def test_a_single_try_is_not_repeated(server, proxy):
    proxy.drop_reply(on=b"EVALSHA")
    with pytest.raises(Unavailable, match="closed"):
        Link(proxy.url).run(COUNT, retry=False)
    assert ask(server, "GET", "rq:count") == b"1"


def test_a_silent_connection_is_replaced(proxy):
    proxy.silence(on=b"EVALSHA")
    assert Link(proxy.url, timeout=0.5).run(COUNT) == 1
    assert proxy.strikes == 1


def test_a_silent_server_is_noticed_by_calls_and_waits(proxy):
    link = Link(proxy.url, timeout=0.3)
    link.wait(["a"], 0)
    proxy.silence()
    with pytest.raises(Unavailable, match="did not answer in time"):
        link.wait(["a"], 0.05)
    with pytest.raises(Unavailable, match="did not answer in time"):
        link.run(COUNT)
    proxy.heal()
    assert link.run(COUNT) == 1


def test_a_late_reply_is_never_given_to_the_next_call(proxy):
    link = Link(proxy.url, timeout=0.3)
    proxy.delay(0.5, on=b"first")
    with pytest.raises(Unavailable):
        link.call("ECHO", "first", retry=False)
    assert link.call("ECHO", "second") == b"second"


def test_a_cut_is_an_outage_until_it_heals(proxy):
    link = Link(proxy.url)
    link.run(COUNT)
    proxy.cut()
    with pytest.raises(Unavailable):
        link.run(COUNT)
    proxy.heal()
    assert link.run(COUNT) == 2


def test_an_unreachable_server_is_named_without_its_password():
    port = free_port()
    link = Link(f"redis://:hunter2@127.0.0.1:{port}")
    with pytest.raises(Unavailable, match=rf"redis://:\*\*\*@127.0.0.1:{port} .*refused") as caught:
        link.call("PING")
    assert "hunter2" not in str(caught.value) and caught.value.__context__ is None
    with pytest.raises(redis.ConnectionError, match="refused"):
        link.client().ping()


@pytest.mark.parametrize("header", ["", "#!lua\n"])
def test_a_full_server_refuses_writes_and_still_runs_scripts_that_allow_it(server, link, header):
    ask(server, "CONFIG", "SET", "maxmemory", 1)
    with pytest.raises(RedisFull, match="maxmemory"):
        link.run(Script("count", header + COUNT.source))
    assert link.run(Script("count", "#!lua flags=allow-oom\n" + COUNT.source)) == 1


def test_a_server_that_wants_more_replicas_is_unavailable(server, link):
    ask(server, "CONFIG", "SET", "min-replicas-to-write", 1)
    with pytest.raises(Unavailable, match="NOREPLICAS"):
        link.run(COUNT)


def test_a_server_stuck_in_a_script_is_unavailable(server, link):
    ask(server, "CONFIG", "SET", "busy-reply-threshold", 10)
    with pytest.raises(Unavailable):
        Link(server.url, timeout=0.3).run(Script("spin", "while true do end"), retry=False)
    with pytest.raises(Unavailable, match="BUSY"):
        link.run(COUNT)
    server.kill()


def test_a_server_out_of_connections_is_unavailable(server, link):
    link.call("CONFIG", "SET", "maxclients", 1)
    with pytest.raises(Unavailable, match="max number of clients"):
        Link(server.url).run(COUNT)


def test_a_server_that_may_evict_jobs_is_refused_until_it_is_fixed(server, link):
    ask(server, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    assert Link(server.url).run(COUNT) == 1  # Without a maxmemory it evicts nothing.
    ask(server, "CONFIG", "SET", "maxmemory", "100mb")
    for _ in range(2):
        with pytest.raises(ConfigError, match=r"allkeys-lru.*noeviction"):
            link.run(COUNT)
    assert Link(server.url, check_server=False).call("GET", "rq:count") == b"1"
    ask(server, "CONFIG", "SET", "maxmemory-policy", "volatile-lru")
    assert link.run(COUNT) == 2


def test_a_server_older_than_7_is_refused(server, link):
    info = link.info("default")
    check_server(info | {"redis_version": "10.0.1"}, parse_url(server.url))
    with pytest.raises(ConfigError, match=r"version 6\.2\.14\. Upgrade"):
        check_server(info | {"redis_version": "6.2.14"}, parse_url(server.url))


def test_a_missing_database_is_refused(server):
    with pytest.raises(ConfigError, match="no database 99"):
        Link(f"redis://127.0.0.1:{server.port}/99").run(COUNT)
    assert ask(server, "DBSIZE") == 0
