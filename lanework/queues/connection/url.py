"""What a Redis URL says, as redis-py's keyword arguments and Lanework's own settings.

redis-py's parser knows no Sentinel or Cluster URL, passes over mistakes, and reads `off` as true.

A password with an unescaped character spills into the host, the path or the options. So a message about
a malformed URL names the part that is wrong and does not quote it.
"""

import os
import re
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, unquote_to_bytes

from lanework.values.errors import ConfigError

_URL = re.compile(
    r"(?:unix|(?:redis|valkey)(?P<tls>s)?(?:\+(?P<layout>sentinel|cluster))?)://"
    r"(?:(?P<login>[^/?]*)@)?(?P<hosts>[^/?]*)(?P<path>[^?]*)(?:\?(?P<query>.*))?",
    re.IGNORECASE | re.DOTALL | re.ASCII,
)
_HOST = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-f:.]{2,45})\]|(?P<name>[\w-]{1,63}(?:\.[\w-]{1,63})*\.?))(?::(?P<port>\d{1,5}))?",
    re.IGNORECASE | re.ASCII,
)
# The characters that RQ allows in RQ_KEY_PREFIX. None of them is special in a SCAN pattern.
_PREFIX = re.compile(r"[\w.:/{}-]{1,512}", re.ASCII)
_SWITCH = dict.fromkeys(("on", "true", "yes", "1"), True) | dict.fromkeys(("off", "false", "no", "0"), False)

_COMMON_OPTIONS = ("prefix", "confirm", "max_connections", "db", "username", "password")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_TLS_OPTIONS = (
    "ssl_cert_reqs",
    "ssl_check_hostname",
    "ssl_ca_certs",
    "ssl_ca_path",
    "ssl_certfile",
    "ssl_keyfile",
    "ssl_password",
)
_ESCAPE = "In a password, write / as %2F, ? as %3F, # as %23, & as %26 and @ as %40"


class Layout(Enum):
    SINGLE = "single"
    UNIX = "unix"
    SENTINEL = "sentinel"
    CLUSTER = "cluster"


class Endpoint(NamedTuple):
    """A host and its port, or the path of a Unix socket and None."""

    host: str
    port: int | None

    def __str__(self) -> str:
        if self.port is None:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def options(self) -> dict[str, Any]:
        return {"path": self.host} if self.port is None else {"host": self.host, "port": self.port}


@dataclass(frozen=True)
class Address:
    safe_url: str
    layout: Layout
    endpoints: tuple[Endpoint, ...]
    service: str
    db: int
    login: dict[str, Any] = field(repr=False)
    sentinel_login: dict[str, Any] = field(repr=False)
    tls: dict[str, Any] = field(repr=False)
    prefix: str
    confirm: bool
    max_connections: int | None


def parse_url(url: str) -> Address:
    parts = _URL.fullmatch(url.strip()) if isinstance(url, str) else None
    if parts is None:
        raise _bad(
            "it must start with redis://, rediss://, unix://, redis+sentinel:// or redis+cluster://, "
            "as in redis://localhost:6379/0"
        )
    scheme = parts[0].partition(":")[0].lower()
    layout = Layout.UNIX if scheme == "unix" else Layout((parts["layout"] or "single").lower())
    path, query = parts["path"], parts["query"] or ""
    if "#" in parts[0] or "@" in query or ("@" in path and layout is not Layout.UNIX):
        raise _bad(f"it holds a character that must be escaped. {_ESCAPE}")

    endpoints = _endpoints(parts["hosts"], path, layout)
    options = _options(query, layout, tls=bool(parts["tls"]))
    service, db = _service_and_db(path, options, layout)
    username, colon, password = (parts["login"] or "").partition(":")
    # A lone word before the @ is a user to redis-py and a password to redis-cli, so it is hidden too.
    shown_login = f"{username}:***@" if colon else "***@" if username else ""
    return Address(
        safe_url=f"{scheme}://{shown_login}{parts['hosts']}{path}",
        layout=layout,
        endpoints=endpoints,
        service=service,
        db=db,
        login=_login(
            unquote_to_bytes(os.fsencode(username)) or os.fsencode(options.get("username", "")),
            unquote_to_bytes(os.fsencode(password)) or os.fsencode(options.get("password", "")),
        ),
        sentinel_login=_login(*(os.fsencode(options.get(name, "")) for name in _SENTINEL_OPTIONS)),
        tls=_tls(options) if parts["tls"] else {},
        prefix=_prefix(options, layout),
        confirm=_switch(options, "confirm"),
        max_connections=(
            _number(options["max_connections"], "max_connections", least=1)
            if "max_connections" in options
            else None
        ),
    )


def hash_tag(prefix: str) -> str:
    """The part of a prefix that Redis Cluster hashes, or "" where it would hash each whole key."""
    tag, closed, _ = prefix.partition("{")[2].partition("}")
    return tag if closed else ""


def _bad(reason: str) -> ConfigError:
    return ConfigError(f"The Redis URL is not valid: {reason}.")


def _options(query: str, layout: Layout, *, tls: bool) -> dict[str, str]:
    known = [*_COMMON_OPTIONS]
    known += _TLS_OPTIONS if tls else ()
    known += _SENTINEL_OPTIONS if layout is Layout.SENTINEL else ()
    options: dict[str, str] = {}
    for name, value in parse_qsl(query, keep_blank_values=True, errors="surrogateescape"):
        if name in options:
            raise _bad(f"the option {name} is given twice")
        if name in known:
            options[name] = value
        elif name in _TLS_OPTIONS:
            raise _bad(f"the option {name} needs TLS. Start the URL with rediss, not redis")
        elif name in _SENTINEL_OPTIONS:
            raise _bad(f"the option {name} needs a URL that starts with redis+sentinel://")
        elif any("password" in earlier for earlier in options):
            raise _bad(f"an unknown option follows a password. {_ESCAPE}. The options are {', '.join(known)}")
        else:
            raise _bad(f"there is no option {name[:40]!r}. The options are {', '.join(known)}")
    return options


def _endpoints(hosts: str, path: str, layout: Layout) -> tuple[Endpoint, ...]:
    if layout is Layout.UNIX:
        if hosts or not path.strip("/"):
            raise _bad("a socket needs its full path after three slashes, as in unix:///run/redis.sock")
        return (Endpoint(unquote(path), None),)
    if layout is Layout.SINGLE and "," in hosts:
        raise _bad("several hosts need redis+sentinel:// or redis+cluster://")
    default_port = 26379 if layout is Layout.SENTINEL else 6379
    return tuple(_endpoint(host.strip(), default_port) for host in hosts.split(","))


def _endpoint(text: str, default_port: int) -> Endpoint:
    host = _HOST.fullmatch(text)
    port = int(host["port"] or default_port) if host else 0
    if host is None or not 0 < port < 65536:
        raise _bad("it needs a host, with a port from 1 to 65535 or none, as in redis://:password@host:6379")
    return Endpoint(host["ipv6"] or host["name"], port)


def _service_and_db(path: str, options: dict[str, str], layout: Layout) -> tuple[str, int]:
    service, in_path = "", "" if layout is Layout.UNIX else path.strip("/")
    if layout is Layout.SENTINEL:
        service, _, in_path = in_path.partition("/")
        if not service:
            raise _bad("it must name the Sentinel service, as in redis+sentinel://host:26379/mymaster")
    numbers = {_number(text, "the database", least=0) for text in (in_path, options.get("db")) if text}
    if len(numbers) > 1:
        raise _bad("its path and its db option name different databases. Keep one")
    db = max(numbers, default=0)
    if db and layout is Layout.CLUSTER:
        raise _bad("Redis Cluster has only database 0. Keep apps apart with ?prefix={name}")
    return unquote(service), db


def _login(username: bytes, password: bytes) -> dict[str, Any]:
    return {"username": username, "password": password} if username or password else {}


def _tls(options: dict[str, str]) -> dict[str, Any]:
    requirement = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if requirement not in ("none", "optional", "required"):
        raise _bad("ssl_cert_reqs must be required or none")
    if "ssl_keyfile" in options and "ssl_certfile" not in options:
        raise _bad("ssl_keyfile needs ssl_certfile too")
    verify = requirement != "none"
    return {name: options.get(name) or None for name in _TLS_OPTIONS} | {
        "ssl_cert_reqs": "required" if verify else "none",
        "ssl_check_hostname": _switch(options, "ssl_check_hostname") and verify,
        "ssl_password": options.get("ssl_password", ""),  # With None, OpenSSL would prompt for one.
    }


def _prefix(options: dict[str, str], layout: Layout) -> str:
    """RQ puts a colon after RQ_KEY_PREFIX, so every prefix ends in one."""
    if "prefix" in options:
        source, stem = "The prefix in the Redis URL", options["prefix"].removesuffix(":")
    else:
        default = "{rq}" if layout is Layout.CLUSTER else "rq"
        source, stem = "RQ_KEY_PREFIX", os.environ.get("RQ_KEY_PREFIX", default)
    if not _PREFIX.fullmatch(stem):
        raise ConfigError(f"{source} must be 1 to 512 letters, digits and _ . : / - {{ }}.")
    if layout is Layout.CLUSTER and not hash_tag(stem):
        raise ConfigError(
            f"{source} needs a hash tag on Redis Cluster, so that all keys share a slot. "
            "Put it in braces, as in {shop}."
        )
    return stem + ":"


def _switch(options: dict[str, str], name: str) -> bool:
    value = _SWITCH.get(options.get(name, "on").lower())
    if value is None:
        raise _bad(f"{name} must be on or off")
    return value


def _number(text: str, what: str, *, least: int) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < least:
        raise _bad(f"{what} must be a whole number, {least} or more")
    return int(text)
