"""Passwords, ACL users and TLS."""

import asyncio
import traceback

import pytest

from lanework.local_redis import LocalRedis
from lanework.queues.connection.client import Client, Script
from lanework.values.errors import ConfigError
from tests.support.topologies import ask, tls_server

PUT = Script("put", "#!lua\nredis.call('SET', KEYS[1] .. 'a', ARGV[1]) return ARGV[1]")
DOCUMENTED_RULES = ("~rq:*", "+@all", "-@dangerous", "+info")


def refusal(url, script=PUT):
    with pytest.raises(ConfigError) as caught:
        Client(url).run(script, "x")
    with pytest.raises(ConfigError) as caught_on_a_loop:
        asyncio.run(Client(url).arun(script, "x"))
    assert str(caught_on_a_loop.value) == str(caught.value)
    for error in (caught.value, caught_on_a_loop.value):
        assert "hunter" not in "".join(traceback.format_exception(error))
    return str(caught.value)


@pytest.fixture
def server():
    with LocalRedis() as server:
        yield server


def test_a_password_is_needed_and_must_be_right(server):
    host = f"127.0.0.1:{server.port}"
    assert "take the password out" in refusal(f"redis://:hunter2@{host}")
    ask(server, "CONFIG", "SET", "requirepass", "hunter2/@")
    assert "needs a password" in refusal(f"redis://{host}/1")
    assert "refused the password" in refusal(f"redis://:hunter3@{host}")
    client = Client(f"redis://:hunter2%2F%40@{host}/1")
    assert client.run(PUT, "x") == client.redis_py().get("rq:a") == b"x"
    assert "hunter" not in repr(client.redis_py())


def test_a_server_that_repeats_the_password_does_not_get_it_shown():
    with LocalRedis(args=("--rename-command", "AUTH", "LOGIN")) as server:
        assert "refused the password" in refusal(f"redis://:hunter2@127.0.0.1:{server.port}")


def test_an_acl_user_needs_only_the_documented_rules(server):
    ask(server, "ACL", "SETUSER", "app", "on", ">hunter2", *DOCUMENTED_RULES)
    url = f"redis://app:hunter2@127.0.0.1:{server.port}"
    assert Client(url).run(PUT, "x", confirm=True) == b"x"
    assert "lacks a permission" in refusal(f"{url}?prefix=other")
    assert "lacks a permission" in refusal(url, Script("stray", "return redis.call('GET', 'other')"))
    assert "lacks a permission" in refusal(url, Script("keys", "return redis.call('KEYS', '*')"))
    ask(server, "ACL", "SETUSER", "app", "-info")
    assert "+info" in refusal(url)


def test_a_self_signed_certificate_must_be_named_or_waived():
    with tls_server() as tls:
        assert "ssl_cert_reqs=none" in refusal(tls.url)
        assert "cannot be loaded" in refusal(f"{tls.url}?ssl_ca_certs={tls.certificate}.missing")
        other_name = f"rediss://localhost:{tls.port}?ssl_ca_certs={tls.certificate}"
        assert "not trusted" in refusal(other_name)
        large = b"x" * 1_000_000
        for url in (
            f"{tls.url}?ssl_cert_reqs=none",
            f"{tls.url}?ssl_ca_certs={tls.certificate}",
            f"{other_name}&ssl_check_hostname=false",
        ):
            client = Client(url)
            assert client.run(PUT, large) == client.redis_py().get("rq:a") == large
            assert asyncio.run(client.arun(PUT, large)) == large
            assert client.call("CLIENT", "ID") == client.call("CLIENT", "ID", retry=False)
            assert client.wait(["wakeup"], 0) is None


def test_a_named_authority_replaces_those_of_the_system(monkeypatch, caplog):
    with tls_server() as tls, tls_server() as other:
        monkeypatch.setenv("SSL_CERT_FILE", str(tls.certificate))
        assert Client(tls.url).run(PUT, "x") == b"x"
        assert "not trusted" in refusal(f"rediss://localhost:{tls.port}")
        url = f"{tls.url}?ssl_ca_certs={other.certificate}&ssl_check_hostname=off"
        assert "not trusted" in refusal(url)
        with pytest.raises(ConfigError, match="not trusted"):
            Client(url).redis_py().ping()
        assert Client(f"{other.url}?ssl_ca_certs={other.certificate}").run(PUT, "x") == b"x"
    assert not caplog.records


def test_a_server_can_demand_a_client_certificate():
    with tls_server(client_certificates=True) as tls:
        url = f"{tls.url}?ssl_ca_certs={tls.certificate}"
        assert "ssl_certfile" in refusal(url)
        assert Client(f"{url}&ssl_certfile={tls.certificate}&ssl_keyfile={tls.key}").run(PUT, "x") == b"x"
