"""Finding the primary and logging in to it.

An app lives in one hash slot, so a single server, Sentinel and Cluster differ only in whom to ask for the
primary. Every new connection asks again; no answer is kept that could go stale.
"""

from binascii import crc_hqx
from contextlib import closing
from typing import TYPE_CHECKING, Any

from hiredis import ReplyError

from lanework.queues.connection.connection import Connection, connect, pack, tls_context
from lanework.queues.connection.errors import FailingOver, Outage, error_of, outage_of
from lanework.queues.connection.server import check_server, parse_info
from lanework.queues.connection.url import Address, Endpoint, Layout, Login, hash_tag
from lanework.values.errors import ConfigError

if TYPE_CHECKING:
    from ssl import SSLContext

_SLOTS = 16384
_SPARE_SEEDS = 5
_LOOKUP_TIMEOUT = 2.0  # One silent Sentinel or node must leave time to ask the others.


class Topology:
    def __init__(self, address: Address, timeout: float, *, check: bool) -> None:
        self.address = address
        self.fails_over = address.layout in (Layout.SENTINEL, Layout.CLUSTER)
        self._timeout = timeout
        self._must_check = check
        self._seeds = address.endpoints  # Whom to ask for the primary, in order.
        self._tls: SSLContext | None = None

    def connect(self) -> Connection:
        """A connection to the primary, set up in at most one round trip."""
        address, must_check = self.address, self._must_check
        endpoint = self._find_primary() if self.fails_over else address.endpoints[0]
        commands: list[tuple[Any, ...]] = [("SELECT", address.db)] if address.db else []
        if must_check or self.fails_over:
            commands.append(("INFO",) if must_check else ("INFO", "replication"))
        elif address.tls:
            # Reads past the server's session tickets, which would make the idle connection look closed.
            commands.append(("PING",))
        connection = self._open(endpoint, self._timeout)
        try:
            replies = self._greet(connection, address.login, commands)
            if address.db and str(replies[0]).startswith("ERR"):
                raise ConfigError(f"Redis at {address.safe_url} has no database {address.db}. Use 0.")
            for reply in replies:
                self._accept(reply)
            info = parse_info(replies[-1]) if must_check or self.fails_over else {}
            if self.fails_over and info.get("role") != "master":
                raise Outage(f"{endpoint} is not the primary any more")
            if must_check:
                check_server(info, address)
                self._must_check = False
        except BaseException:
            connection.close()
            raise
        return connection

    def doubt(self) -> None:
        """Ask another Sentinel or node first next time: this one may be cut off from the rest."""
        seeds = self._seeds
        self._seeds = seeds[1:] + seeds[:1]

    def check_not_replaced(self, endpoint: Endpoint) -> None:
        """A primary that Sentinel has replaced goes on taking writes for seconds, and then loses them."""
        if not self.fails_over:
            return
        try:
            primary = self._find_primary()
        except FailingOver:
            raise
        except Outage:
            return  # Sentinels that are down replace nothing.
        if primary != endpoint:
            raise Outage(f"{endpoint} is not the primary any more")

    def _find_primary(self) -> Endpoint:
        ask = self._ask_sentinel if self.address.layout is Layout.SENTINEL else self._ask_node
        failures: list[Exception] = []
        for seed in self._seeds:
            try:
                with closing(self._open(seed, min(self._timeout, _LOOKUP_TIMEOUT))) as connection:
                    primary = ask(connection)
            except FailingOver:
                raise
            except (Outage, ConfigError) as failure:
                failures.append(failure)
            else:
                self._seeds = tuple(dict.fromkeys((seed, *self._seeds)))
                return primary
        for refusal in failures:
            if isinstance(refusal, ConfigError):
                raise refusal
        raise Outage(f"no primary was found ({'; '.join(map(str, failures[:5]))})")

    def _ask_sentinel(self, connection: Connection) -> Endpoint:
        service, sentinel = self.address.service, connection.endpoint
        named, state = self._greet(
            connection,
            self.address.sentinel_login,
            [("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service), ("SENTINEL", "MASTER", service)],
        )
        if str(named).startswith("ERR unknown command"):
            raise ConfigError(
                f"{sentinel} is not a Sentinel. List the Sentinels in the URL, or use redis://."
            )
        if self._accept(named) is None:
            raise ConfigError(
                f"The Sentinel at {sentinel} has no service named {service!r}. "
                "End the URL with the name from its `sentinel monitor` line."
            )
        fields = dict(zip(self._accept(state)[::2], state[1::2], strict=True))
        if b"failover_in_progress" in fields[b"flags"] and named == [fields[b"ip"], fields[b"port"]]:
            raise FailingOver("a failover is under way")
        return Endpoint(named[0].decode(), int(named[1]))

    def _ask_node(self, connection: Connection) -> Endpoint:
        asked = connection.endpoint
        (ranges,) = self._greet(connection, self.address.login, [("CLUSTER", "SLOTS")])
        if str(ranges).startswith("ERR This instance has cluster support disabled"):
            raise ConfigError(f"Redis at {asked} is not a Cluster node. Start the URL with redis://.")
        slot = crc_hqx(hash_tag(self.address.prefix).encode(), 0) % _SLOTS
        primary, members = None, list(self.address.endpoints)
        for first, last, *nodes in self._accept(ranges):
            # A node gives no host where it means the one that it was reached at.
            serving = [Endpoint(host.decode() if host else asked.host, port) for host, port, *_ in nodes]
            members += serving
            if first <= slot <= last:
                primary = serving[0]
        if primary is None:
            raise Outage(f"{asked} knows no node that serves slot {slot}")
        # The other nodes can name the next primary, even if every host in the URL is gone.
        self._seeds = tuple(dict.fromkeys(members))[: len(self.address.endpoints) + _SPARE_SEEDS]
        return primary

    def _open(self, endpoint: Endpoint, timeout: float) -> Connection:
        if self.address.tls and self._tls is None:
            self._tls = tls_context(self.address.tls)
        return connect(endpoint, self._tls, timeout)

    def _greet(
        self, connection: Connection, login: Login | None, commands: list[tuple[Any, ...]]
    ) -> list[Any]:
        """Log in and run a connection's first commands, together."""
        request = b"".join(map(pack, commands))
        if login is None:
            return connection.exchange(request, len(commands)) if commands else []
        auth = ("AUTH", login.username, login.password) if login.username else ("AUTH", login.password)
        answer, *replies = connection.exchange(pack(auth) + request, len(commands) + 1)
        if isinstance(answer, ReplyError):
            # The server's own words are left out, since some of its errors repeat the arguments.
            fix = (
                "It has no password, so take the password out of the URL"
                if "without any password configured" in str(answer)
                else "Check the user and password in the URL, and that special characters are %-escaped"
            )
            raise outage_of(answer) or ConfigError(
                f"Redis at {connection.endpoint} refused the password of {self.address.safe_url}. {fix}."
            )
        return replies

    def _accept(self, reply: Any) -> Any:
        if isinstance(reply, ReplyError):
            raise error_of(reply, self.address.safe_url)
        return reply
