"""Judges whether a Redis server is fit to hold jobs, for `lanework check`."""

from dataclasses import dataclass
from enum import StrEnum

from lanework.queues.history.memory import Memory, Usage
from lanework.queues.reports.server import ServerInfo

_NEARLY = 0.9
_MIB = 1024 * 1024


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    PROBLEM = "problem"


@dataclass(frozen=True)
class Finding:
    subject: str
    level: Level
    message: str


def server_findings(info: ServerInfo, usage: Usage) -> list[Finding]:
    return [
        Finding("version", *_version(info)),
        Finding("eviction", *_eviction(info)),
        Finding("persistence", *_persistence(info)),
        Finding("memory", *_memory(info, usage)),
        Finding("connections", *_connections(info)),
        Finding("replication", *_replication(info)),
    ]


def _version(info: ServerInfo) -> tuple[Level, str]:
    if info.valkey_version:
        return Level.OK, f"Valkey {info.valkey_version}"
    version = info.redis_version
    if int(version.partition(".")[0]) < 7:
        return Level.PROBLEM, f"Redis {version} is too old. Upgrade it to 7.0 or later."
    return Level.OK, f"Redis {version}"


def _eviction(info: ServerInfo) -> tuple[Level, str]:
    policy = info.eviction_policy
    if policy.startswith("allkeys-"):
        if info.max_memory:
            return Level.PROBLEM, f"{policy} deletes jobs when Redis is full. Set it to noeviction."
        return Level.WARNING, f"{policy} would delete jobs if maxmemory were set. Set it to noeviction."
    if evicted := info.evicted_keys:
        return Level.WARNING, f"{policy}, but {evicted:,} keys have been evicted since Redis started."
    return Level.OK, policy


def _persistence(info: ServerInfo) -> tuple[Level, str]:
    if info.last_save_failed:
        return Level.PROBLEM, "The last write to disk failed. Look at Redis's log and its disk."
    if info.append_only:
        return Level.OK, "append-only file"
    return (
        Level.WARNING,
        "No append-only file: a restart loses all since the last snapshot. Set appendonly yes.",
    )


def _memory(info: ServerInfo, usage: Usage) -> tuple[Level, str]:
    used, most = info.used_memory, info.max_memory
    if not most:
        return Level.OK, f"{used / _MIB:,.0f} MiB used, with no maxmemory. {usage.parts}"
    share = f"{used / _MIB:,.0f} of {most / _MIB:,.0f} MiB used"
    if Memory(used, most).is_nearly_full():
        level = Level.PROBLEM if used >= most else Level.WARNING
        return level, f"{share}. A Redis that is nearly full refuses new jobs. {usage.explanation}"
    return Level.OK, f"{share}. {usage.parts}"


def _connections(info: ServerInfo) -> tuple[Level, str]:
    used, most = info.connections, info.max_connections
    if most and used >= most * _NEARLY:
        return Level.WARNING, f"{used:,} of {most:,}. Raise maxclients, or run fewer processes."
    return Level.OK, f"{used:,} of {most:,}" if most else f"{used:,}"


def _replication(info: ServerInfo) -> tuple[Level, str]:
    if info.is_replica:
        return Level.PROBLEM, "This is a replica. Point the URL at the primary."
    return Level.OK, f"primary, replicas: {info.replicas}"
