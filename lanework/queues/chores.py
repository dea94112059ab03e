"""The scripts behind the scheduler's chores."""

from dataclasses import dataclass
from typing import Literal

from lanework.queues import scripts
from lanework.queues.link import Link
from lanework.queues.scripts import text

Role = Literal["scheduler", "worker"]
RescueAction = Literal["hold", "died", "done"]

_END_OF_TIME = 10**14
_SWEPT_PER_CHECK, _SWEPT_PER_CALL = 10_000, 250


@dataclass(frozen=True)
class Tick:
    now: int
    next_in: float | None
    """Seconds until there is more to do, where that is known."""
    reclaimed: tuple[str, ...]
    vanished: tuple[str, ...]


def tick(
    link: Link, name: str, role: Role, lasts: float, *, reclaim: bool, expired_by: int = _END_OF_TIME
) -> Tick | None:
    """None tells a worker that someone else does the chores."""
    reply = scripts.run(link, "tick", name, role, round(lasts * 1000), expired_by if reclaim else 0)
    if reply is None:
        return None
    now, next_in, reclaimed, vanished = reply
    return Tick(
        now, None if next_in < 0 else next_in / 1000, tuple(map(text, reclaimed)), tuple(map(text, vanished))
    )


def ring(link: Link) -> bool:
    """Returns True if it should be called again at once."""
    return bool(scripts.run(link, "ring"))


def sweep(link: Link) -> list[str]:
    """One health check's share of the repairs. Returns what was repaired."""
    repairs: list[bytes] = []
    for part in ("jobs", "lanes", "counts"):
        for _ in range(_SWEPT_PER_CHECK // _SWEPT_PER_CALL):
            at_end, repaired = scripts.run(link, "sweep", part, _SWEPT_PER_CALL)
            repairs += repaired
            if at_end:
                break
    return [text(repair) for repair in repairs]


def rescue_turn(
    link: Link, queue: str, scheduler: str, lasts: float, action: RescueAction, deaths: int = 0
) -> bool:
    return bool(scripts.run(link, "rescue", queue, scheduler, round(lasts * 1000), action, deaths))
