"""What INFO says about a server's fitness to hold jobs. Hosted servers often refuse CONFIG."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from lanework.queues.history.memory import Memory, Usage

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


def server_findings(info: dict[str, Any], usage: Usage) -> list[Finding]:
    judges: dict[str, Callable[[dict[str, Any]], tuple[Level, str]]] = {
        "version": _version,
        "eviction": _eviction,
        "persistence": _persistence,
        "memory": lambda info: _memory(info, usage),
        "connections": _connections,
        "replication": _replication,
    }
    return [Finding(subject, *judge(info)) for subject, judge in judges.items()]


def _version(info: dict[str, Any]) -> tuple[Level, str]:
    if "valkey_version" in info:
        return Level.OK, f"Valkey {info['valkey_version']}"
    version = str(info.get("redis_version", "0"))
    if int(version.partition(".")[0]) < 7:
        return Level.PROBLEM, f"Redis {version} is too old. Upgrade it to 7.0 or later."
    return Level.OK, f"Redis {version}"


def _eviction(info: dict[str, Any]) -> tuple[Level, str]:
    policy = str(info.get("maxmemory_policy", "unknown"))
    if policy.startswith("allkeys-"):
        if info.get("maxmemory"):
            return Level.PROBLEM, f"{policy} deletes jobs when Redis is full. Set it to noeviction."
        return Level.WARNING, f"{policy} would delete jobs if maxmemory were set. Set it to noeviction."
    if evicted := info.get("evicted_keys"):
        return Level.WARNING, f"{policy}, but {evicted:,} keys have been evicted since Redis started."
    return Level.OK, policy


def _persistence(info: dict[str, Any]) -> tuple[Level, str]:
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        return Level.PROBLEM, "The last write to disk failed. Look at Redis's log and its disk."
    if info.get("aof_enabled"):
        return Level.OK, "append-only file"
    return (
        Level.WARNING,
        "No append-only file: a restart loses all since the last snapshot. Set appendonly yes.",
    )


def _memory(info: dict[str, Any], usage: Usage) -> tuple[Level, str]:
    used, most = info.get("used_memory", 0), info.get("maxmemory", 0)
    if not most:
        return Level.OK, f"{used / _MIB:,.0f} MiB used, with no maxmemory. {usage.parts}"
    share = f"{used / _MIB:,.0f} of {most / _MIB:,.0f} MiB used"
    if Memory(used, most).is_nearly_full():
        level = Level.PROBLEM if used >= most else Level.WARNING
        return level, f"{share}. A Redis that is nearly full refuses new jobs. {usage.explanation}"
    return Level.OK, f"{share}. {usage.parts}"


def _connections(info: dict[str, Any]) -> tuple[Level, str]:
    used, most = info.get("connected_clients", 0), info.get("maxclients")
    if most and used >= most * _NEARLY:
        return Level.WARNING, f"{used:,} of {most:,}. Raise maxclients, or run fewer processes."
    return Level.OK, f"{used:,} of {most:,}" if most else f"{used:,}"


def _replication(info: dict[str, Any]) -> tuple[Level, str]:
    if info.get("role") == "slave":
        return Level.PROBLEM, "This is a replica. Point the URL at the primary."
    return Level.OK, f"primary, replicas: {info.get('connected_slaves', 0)}"
