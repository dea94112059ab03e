"""The ids in a queue's ready list and in RQ's registries. Unlike RQ's own readers, these change nothing."""

from collections import defaultdict
from collections.abc import Sequence

from lanework.queues.keys import Key
from lanework.queues.link import Link
from lanework.queues.records import Status
from lanework.queues.scripts import text
from lanework.queues.views.replies import pairs, read

_KEYS = {
    Status.QUEUED: Key.queue,
    Status.DEFERRED: Key.deferred,
    Status.SCHEDULED: Key.scheduled,
    Status.STARTED: Key.wip,
    Status.FINISHED: Key.finished,
    Status.FAILED: Key.failed,
    Status.CANCELED: Key.canceled,
}
_SLICE = 2000


def queue_names(link: Link) -> list[str]:
    keys = link.call("SMEMBERS", Key.queues.under(link.prefix))
    return sorted(text(key).removeprefix(Key.queue.under(link.prefix)) for key in keys)


def counts(link: Link, queues: Sequence[str]) -> dict[str, dict[Status, int]]:
    sizes = iter(read(link, [_size(link, queue, status) for queue in queues for status in Status]))
    return {queue: {status: next(sizes) or 0 for status in Status} for queue in queues}


def page(
    link: Link, queue: str, status: Status, offset: int, size: int, *, backwards: bool = False
) -> tuple[int, list[str]]:
    """How many jobs there are, and the ids of `size` of them."""
    first, last = (-offset - size, -offset - 1) if backwards else (offset, offset + size - 1)
    command = "LRANGE" if status is Status.QUEUED else "ZRANGE"
    total, members = read(
        link, [_size(link, queue, status), (command, _KEYS[status].under(link.prefix, queue), first, last)]
    )
    ids = [_job_id(member, status) for member in members or ()]
    return total or 0, ids[::-1] if backwards else ids


def snapshot(link: Link, queue: str, status: Status) -> list[str]:
    """Every id, oldest first, read in slices so that Redis is never held up."""
    if status is not Status.QUEUED:
        scores = _scores(link, _KEYS[status].under(link.prefix, queue))
        return [_job_id(member, status) for member in sorted(scores, key=scores.__getitem__)]
    # From the tail, because workers shift every position that is counted from the head.
    ids: list[str] = []
    while found := page(link, queue, status, len(ids), _SLICE, backwards=True)[1]:
        ids += found
    return list(dict.fromkeys(reversed(ids)))


def dead_of_cause(link: Link, queue: str, task: str, error: str, until: float) -> list[str]:
    """Every dead letter of one cause that died by `until`, in milliseconds, oldest first."""
    died = _scores(link, Key.dead.under(link.prefix, f"{queue}\n{task}\n{error}"))
    return [text(job_id) for at, job_id in sorted((at, i) for i, at in died.items() if at <= until)]


def running_by_worker(link: Link) -> dict[str, list[str]]:
    """The ids that each worker's processes have claimed."""
    holders = link.call("ZRANGE", Key.leases.under(link.prefix), 0, -1)
    keys = [Key.claims.under(link.prefix, text(holder)) for holder in holders]
    replies = read(link, [each for key in keys for each in (("HGET", key, "#worker"), ("HKEYS", key))])
    running: dict[str, list[str]] = defaultdict(list)
    for worker, fields in zip(replies[::2], replies[1::2], strict=True):
        running[text(worker)] += [text(f) for f in fields or () if not f.startswith(b"#")]
    return dict(running)


def _scores(link: Link, key: str) -> dict[bytes, float]:
    scores: dict[bytes, float] = {}
    cursor = None
    while cursor != b"0":
        (reply,) = read(link, [("ZSCAN", key, cursor or 0, "COUNT", _SLICE)])
        cursor, found = reply or (b"0", [])
        scores.update((member, float(score)) for member, score in pairs(found))
    return scores


def _size(link: Link, queue: str, status: Status) -> tuple[str, str]:
    return "LLEN" if status is Status.QUEUED else "ZCARD", _KEYS[status].under(link.prefix, queue)


def _job_id(member: bytes, status: Status) -> str:
    return text(member.partition(b":")[0] if status is Status.STARTED else member)
