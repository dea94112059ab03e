"""Finding the primary and connecting to it.

A shard lives in one hash slot, so a single server, Sentinel and Cluster differ only in whom to ask for the
primary. Every new connection asks again; none goes by an answer that could be stale.

redis-py's `Sentinel` needs a command that the documented ACL lacks, takes a wrong password for an outage, and
names a primary that is being replaced. Its `RedisCluster` routes each command, and WAIT to the wrong
connection. So the question is put here, on redis-py's connections.
"""

from typing import Any, TypeVar

from hiredis import ReplyError
from redis.cluster import parse_cluster_slots
from redis.crc import key_slot

from lanework.queues.connection.connection import Connection, pack
from lanework.queues.connection.errors import (
    FailingOver,
    Outage,
    Silence,
    accept,
    error_of,
    is_error,
    outage_of,
)
from lanework.queues.connection.outages import Outages
from lanework.queues.connection.server import check_server, has_connections_to_spare, parse_info
from lanework.queues.connection.tls import Tls
from lanework.queues.connection.url import Address, Endpoint, Layout
from lanework.values.errors import ConfigError

C = TypeVar("C", bound=Connection)

_SPARE_SEEDS = 5
_LOOKUP_TIMEOUT = 2.0  # One silent Sentinel or node must leave time to ask the others.


class Topology:
    def __init__(self, address: Address, timeout: float, *, check: bool) -> None:
        self.address = address
        self.fails_over = address.fails_over
        self.timeout = timeout
        self.tls = Tls(address.tls) if address.tls else None
        self.options = address.socket | {"db": address.db}
        """redis-py's keyword arguments for a connection to the primary, apart from the login."""
        self.outages = Outages(address)
        self._must_check = check
        self._seeds = address.endpoints  # Whom to ask for the primary, in order.
        self._last_slots: list[tuple[range, Endpoint]] = []

    async def connect(self, kind: type[C], raw: Any = None) -> C:
        """A connection to the primary. `raw` is a redis-py connection to use, in place of a new one."""
        endpoint = await self.find_primary(kind) if self.fails_over else self.address.endpoints[0]
        options = self.options | await self._login(kind)
        connection = kind(endpoint, options, self.tls, self.timeout, raw)
        try:
            await self._open(connection, options)
            await self._check(connection)
            if (
                name := self.address.client_name
            ):  # A host may refuse this, and a name is not worth failing for.
                await connection.exchange(pack(("CLIENT", "SETNAME", name)))
        except BaseException:
            await connection.close()
            raise
        return connection

    async def connect_another(self, kind: type[C]) -> C | None:
        """As `connect`, but None unless the server has connections to spare."""
        connection, is_kept = None, False
        try:
            connection = await self.connect(kind)
            (reply,) = await connection.exchange(pack(("INFO", "clients")))
            is_kept = type(reply) is not ReplyError and has_connections_to_spare(parse_info(reply))
        except Silence:
            raise
        except Outage:
            pass  # Over TLS, a server at its limit hangs up without saying why.
        finally:
            if connection and not is_kept:
                await connection.close()
        return connection if is_kept else None

    def rotate_seeds(self) -> None:
        """Ask another Sentinel or node first next time: this one may be cut off from the rest."""
        seeds = self._seeds
        self._seeds = seeds[1:] + seeds[:1]

    async def check_not_replaced(self, connection: Connection) -> None:
        """A primary that Sentinel has replaced goes on taking writes for seconds, and then loses them."""
        if not self.fails_over:
            return
        try:
            primary = await self.find_primary(type(connection))
        except FailingOver:
            raise
        except Outage:
            return  # Sentinels that are down replace nothing.
        if primary != connection.endpoint:
            raise Outage(f"{connection.endpoint} is not the primary any more")

    async def _login(self, kind: type[Connection]) -> dict[str, Any]:
        """Each new connection asks the provider, since a token expires."""
        if (provider := self.address.credential_provider) is None:
            return self.address.login
        try:
            given = await kind.run_blocking(provider.get_credentials)
        except Exception as error:  # Its message may hold a secret.
            raise Outage(f"its credential_provider raised {type(error).__name__}") from None
        match given:
            case [str() | bytes() as password]:
                return {"username": None, "password": password}
            case [str() | bytes() | None as username, str() | bytes() as password]:
                return {"username": username, "password": password}
        raise ConfigError("The credential_provider must return (password,) or (username, password).")

    async def _open(self, connection: Connection, options: dict[str, Any]) -> None:
        if (refusal := await connection.open()) is None:
            return
        text, url = str(refusal), self.address.safe_url
        if outage_of(refusal) or text.startswith(("NOAUTH", "NOPERM", "DENIED")):
            raise error_of(refusal, url)
        if "password" not in options or text.startswith(("ERR DB index", "ERR SELECT")):
            raise ConfigError(
                f"Redis at {url} has no database {self.address.db}. Use a lower one, such as 0."
            )
        # The server's own words are left out, since some of its errors repeat the arguments.
        if self.address.credential_provider is not None:
            if self.outages.has_served:  # The next token may be good, and a worker must not exit meanwhile.
                raise Outage("it refused the token from the credential_provider")
            raise ConfigError(
                f"Redis at {url} refused the login from the credential_provider. Check its user and token."
            )
        fix = (
            "It has no password, so take the password out of the URL"
            if "without any password configured" in text
            else "Check the user and password in the URL, and that special characters are %-escaped"
        )
        raise ConfigError(f"Redis at {connection.endpoint} refused the password of {url}. {fix}.")

    async def _check(self, connection: Connection) -> None:
        must_check = self._must_check
        if must_check or self.fails_over:
            (reply,) = await connection.exchange(pack(("INFO",) if must_check else ("INFO", "replication")))
            info = parse_info(self._accept(reply))
            if self.fails_over and info.get("role") != "master":
                raise Outage(f"{connection.endpoint} is not the primary any more")
            if must_check:
                check_server(info, self.address)
                self._must_check = False
        elif self.tls:
            # Reads past the server's session tickets, which would make the idle connection look closed.
            self._accept((await connection.exchange(pack(("PING",))))[0])

    async def find_primary(self, kind: type[Connection]) -> Endpoint:
        address = self.address
        is_sentinel = address.layout is Layout.SENTINEL
        options = address.sentinel_login if is_sentinel else await self._login(kind)
        failures: list[Exception] = []
        for seed in self._seeds:
            connection = kind(seed, options, self.tls, min(self.timeout, _LOOKUP_TIMEOUT))
            try:
                await self._open(connection, options)
                primary = await (self._ask_sentinel if is_sentinel else self._ask_node)(connection)
            except FailingOver:
                raise
            except (Outage, ConfigError) as failure:
                failures.append(failure)
            else:
                self._seeds = tuple(dict.fromkeys((seed, *self._seeds)))
                return primary
            finally:
                await connection.close()
        for refusal in failures:
            if isinstance(refusal, ConfigError):
                raise refusal
        raise Outage(f"no primary was found ({'; '.join(map(str, failures[:5]))})")

    def last_primary_of(self, key: str) -> Endpoint | None:
        """As a Cluster gave it in the last `find_primary`."""
        slot = key_slot(key.encode())
        return next((primary for slots, primary in self._last_slots if slot in slots), None)

    async def _ask_sentinel(self, connection: Connection) -> Endpoint:
        service, sentinel = self.address.service, connection.endpoint
        named, state = await connection.exchange(
            pack(("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service)) + pack(("SENTINEL", "MASTER", service)), 2
        )
        if is_error(named, "ERR unknown command"):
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

    async def _ask_node(self, connection: Connection) -> Endpoint:
        asked = connection.endpoint
        (ranges,) = await connection.exchange(pack(("CLUSTER", "SLOTS")))
        if is_error(ranges, "ERR This instance has cluster support disabled"):
            raise ConfigError(f"Redis at {asked} is not a Cluster node. Start the URL with redis://.")
        slot = key_slot(self.address.prefix.encode())
        slots, members = [], list(self.address.endpoints)
        for (first, last), nodes in parse_cluster_slots(
            self._accept(ranges), current_host=asked.host
        ).items():
            members += [Endpoint(*node) for node in (nodes["primary"], *nodes["replicas"])]
            slots.append((range(first, last + 1), Endpoint(*nodes["primary"])))
        self._last_slots = slots
        if (primary := self.last_primary_of(self.address.prefix)) is None:
            raise Outage(f"{asked} knows no node that serves slot {slot}")
        # The other nodes can name the next primary, even if every host in the URL is gone.
        self._seeds = tuple(dict.fromkeys(members))[: len(self.address.endpoints) + _SPARE_SEEDS]
        return primary

    def _accept(self, reply: Any) -> Any:
        return accept(reply, self.address.safe_url)
