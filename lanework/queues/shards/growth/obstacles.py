"""What must be put right before the number of shards can change."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanework.queues.connection.keys import Key
from lanework.queues.jobs.records import Status
from lanework.queues.scripting.scripts import number, text
from lanework.queues.shards.placement import bucket_of, bucket_of_digest
from lanework.queues.store import Store
from lanework.values.wording import counted

_PAGE, _MOST_NAMED = 500, 5
_FIELDS = ("phase", "lane", "debounce", "timer", "outputs", "read_on", "waits", "called", "reads")


class Placed(NamedTuple):
    """A delayed job or a dead letter whose lane or debounce key decides its shard."""

    order: bytes
    id: str
    bucket: int
    is_tied: bool
    """Whether it waits for other jobs, reads their results, or has been called."""


def placed_jobs(store: Store) -> Iterator[Placed]:
    for queue in store.listings.queue_names():
        for status in (Status.SCHEDULED, Status.FAILED):
            offset = 0
            while ids := store.listings.page(queue, status, offset, _PAGE)[1]:
                offset += _PAGE
                for job_id, row in zip(ids, store.jobs.fields(ids, _FIELDS), strict=True):
                    phase, lane, debounce, timer, outputs, read_on, waits, called, reads = row
                    if phase and (lane or debounce):
                        bucket = bucket_of(text(lane)) if lane else bucket_of_digest(text(debounce))
                        is_tied = (
                            outputs or read_on or waits or reads == b"batch" or (called and phase != b"dead")
                        )
                        yield Placed(timer or b"", job_id, bucket, bool(is_tied))


def obstacles(stores: Sequence[Store]) -> list[str]:
    """Each is a sentence that says what to do."""
    open_queues, unfinished, counts, tied = set[str](), Counter[str](), Counter[str](), list[str]()
    for store in stores:
        for state in store.queues.states():
            open_queues |= set() if state.closed else {state.name}
            unfinished[state.name] += state.ready + state.deferred + state.running
        lanes, held = store.lanes.counts()
        prefix = store.client.prefix
        sizes = (("ZCARD", Key.batches), ("ZCARD", Key.locks), ("SCARD", Key.addressees))
        batches, locks, addressees = map(
            number, store.client.pipeline([(c, k.under(prefix)) for c, k in sizes])
        )
        counts.update(lanes=lanes - held, batches=batches, locks=locks, addressees=addressees)
        tied += [job.id for job in placed_jobs(store) if job.is_tied]
    busy = [f"{name} ({jobs:,})" for name, jobs in sorted(unfinished.items()) if jobs]
    found = [
        open_queues and f"These queues are open: {_some(sorted(open_queues))}. Run `lanework close` on each.",
        busy
        and f"Jobs are waiting or running in {_some(busy)}. Run `lanework drain --due-within 1m`, and retry "
        "or discard any dead letter that other jobs wait for, in its lane or with `after=`.",
        counts["lanes"]
        and not busy
        and f"In {counted(counts['lanes'], 'lane')}, the first job is backing off or in a wait. "
        "Let those end, or cancel them.",
        counts["batches"]
        and f"Batches are under way: {counts['batches']:,}. Let them complete, or cancel them.",
        counts["locks"] and f"Locks are in use: {counts['locks']:,}. Wait until they are released.",
        counts["addressees"]
        and "Messages between shards are on their way. Keep a worker running until they arrive.",
        tied
        and f"These jobs may have to move, but are tied to other jobs' results: {_some(tied)}. Let them run, "
        "or cancel or discard them.",
    ]
    return [each for each in found if isinstance(each, str)]


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
