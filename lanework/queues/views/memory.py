"""How full Redis is."""

from dataclasses import dataclass

from lanework.queues.link import Link


@dataclass(frozen=True)
class Memory:
    """In bytes. `limit` is maxmemory, or else the memory of Redis's machine, or 0 if neither is known."""

    used: int
    limit: int


def memory(link: Link) -> Memory:
    info = link.info("memory")
    used = info.get("used_memory", 0) - info.get("mem_not_counted_for_evict", 0)
    return Memory(used, info.get("maxmemory") or info.get("total_system_memory", 0))
