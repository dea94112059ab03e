"""What an error reply from Redis, or a failure of a connection, means to the caller."""

from typing import Any

from hiredis import ReplyError

from lanework.queues.connection.url import Endpoint
from lanework.values.errors import ConfigError, RedisFull, Unavailable

_PASSING = {
    "READONLY": "the server is a replica, not the primary",
    "UNBLOCKED": "the server ended the wait",
    "MOVED": "the app's slot is on another Cluster node",
    # ASK is never followed: while a slot moves, neither node has all the keys that a script reads.
    "ASK": "the app's slot is moving to another Cluster node",
    "TRYAGAIN": "the app's slot is moving to another Cluster node",
    "CLUSTERDOWN": "the Cluster is down",
    "MASTERDOWN": "the server has lost its primary",
    "LOADING": "the server is starting",
    "BUSY": "a script is blocking the server",
    "MISCONF": "the server cannot write to its disk",
    "NOREPLICAS": "the primary has too few replicas",
}
# Redis 7.0 and later releases word a script's ACL failure differently, and neither says NOPERM.
_FORBIDDEN = ("NOPERM", "ERR The user executing the script", "ERR ACL failure in script")
_OTHER_SLOT = ("a non local key", "hash to the same slot")


class Outage(Exception):
    """The primary did not serve a request. It may be worth finding it again and repeating the request."""


class Silence(Outage):
    """The server did not answer in time."""


class FailingOver(Outage):
    """A Sentinel is replacing the primary, so what is written to the old one would be lost."""


class FullOnRepeat(Unavailable):
    """Redis is full, and the reply to an earlier try was lost. That try may have written."""


class ShardsChanged(Unavailable):
    """The caller has an old number of shards, and the script did nothing."""


def is_error(reply: Any, beginning: str | tuple[str, ...]) -> bool:
    return type(reply) is ReplyError and str(reply).startswith(beginning)


def accept(reply: Any, safe_url: str) -> Any:
    if type(reply) is ReplyError:
        raise error_of(reply, safe_url)
    return reply


def outage_of(reply: ReplyError) -> Outage | None:
    text = str(reply)
    if cause := _PASSING.get(text.partition(" ")[0]):
        return Outage(f"{cause} ({text.rstrip('.')})")
    if text.startswith("ERR WAIT cannot be used with replica"):
        return Outage(_PASSING["READONLY"])
    if text.startswith("ERR max number of clients"):
        return Outage("the server has reached its max number of clients; lower ?max_connections= in the URL")
    return None


def key_refusal(reply: ReplyError, safe_url: str) -> ConfigError | None:
    """If the server will not let one script reach all of an app's keys."""
    text = str(reply)
    if "undeclared key" in text:
        return ConfigError(
            f"Redis at {safe_url} does not let a script use keys that it has not declared, and Lanework's "
            "scripts do. Start Dragonfly with --default_lua_flags=allow-undeclared-keys."
        )
    if text.startswith("CROSSSLOT") or any(words in text for words in _OTHER_SLOT):
        return ConfigError(
            f"Redis at {safe_url} spreads keys over hash slots, and all of an app's keys must share one. "
            "Give the prefix a hash tag, by adding ?prefix={rq} to the URL."
        )
    return None


def error_of(reply: ReplyError, safe_url: str) -> Exception:
    if outage := outage_of(reply):
        return outage
    text = str(reply)
    if text.startswith("OOM "):
        return RedisFull(
            f"Redis at {safe_url} is full: it is at or near its maxmemory. "
            "Let workers drain the backlog, discard dead letters, or raise maxmemory."
        )
    if refusal := key_refusal(reply, safe_url):
        return refusal
    if text.startswith(("NOAUTH", "ERR Protocol error: unauthenticated")):
        return ConfigError(
            f"Redis at {safe_url} needs a password. Put it in the URL, as in redis://:password@host "
            "or, for a Sentinel's own password, ?sentinel_password=. If the app has a credential_provider, "
            "name the app with -A and leave --redis-url out."
        )
    if text.startswith(_FORBIDDEN):
        return ConfigError(
            f"The Redis user of {safe_url} lacks a permission ({text}). Grant it the keys under the app's "
            "prefix and the commands +@all -@dangerous +info."
        )
    if text.startswith("DENIED"):
        return ConfigError(f"Redis at {safe_url} is in protected mode. Give it a password, and use that.")

    from redis import ResponseError

    return ResponseError(text.removeprefix("ERR "))


def explain(error: Exception, cause: BaseException, endpoint: Endpoint) -> Exception:
    """For a failure of the connection itself. `cause` is the system's error behind redis-py's."""
    import redis

    tls_reason = getattr(cause, "reason", None) or ""
    if tls_reason == "CERTIFICATE_VERIFY_FAILED":
        return ConfigError(
            f"The TLS certificate of Redis at {endpoint} is not trusted "
            f"({getattr(cause, 'verify_message', tls_reason)}). Use a host name that it covers and name its "
            "authority with ?ssl_ca_certs=FILE, or accept any certificate with ?ssl_cert_reqs=none. If it "
            "fails only on Python 3.13 or later, add ?ssl_exclude_verify_flags=VERIFY_X509_STRICT."
        )
    if "CERTIFICATE" in tls_reason or "UNKNOWN_CA" in tls_reason:
        return ConfigError(
            f"Redis at {endpoint} wants a client certificate that it trusts. "
            "Give one with ?ssl_certfile=FILE&ssl_keyfile=FILE."
        )
    if tls_reason == "WRONG_VERSION_NUMBER":
        return ConfigError(f"Redis at {endpoint} does not speak TLS. Start the URL with redis, not rediss.")
    if isinstance(error, redis.TimeoutError | TimeoutError):
        step = "the TLS handshake" if "handshake" in str(error.__context__) else "in time"
        return Silence(f"{endpoint} did not answer {step}")
    if isinstance(error, redis.InvalidResponse):
        return Outage(f"{endpoint} does not answer as Redis does; check the port")
    return Outage(f"{endpoint}: {getattr(cause, 'strerror', None) or str(cause).rstrip('.')}")
