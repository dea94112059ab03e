"""Which shard has what. A name falls into one of 4,096 buckets, and the buckets go to the shards in turn.

Stored data depends on these rules, so none may change.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from random import sample
from typing import Any
from zlib import crc32

from lanework.queues.enqueue.prepared import Prepared, new_ids

MOST_SHARDS = 128
PERMITS = MOST_SHARDS
"""The address of the shard that counts limits. Any other's address is its number."""

_BUCKETS = 4096
_OWN_ID = re.compile(r"[0-9a-f]{26}")


def bucket_of(name: str) -> int:
    """For a lane, a lock or a signal."""
    return crc32(name.encode(errors="replace")) % _BUCKETS


def bucket_of_id(name: str) -> int:
    """Where a job or a batch most likely is. One from before there were shards may be anywhere."""
    return int(name[-3:], 16) if _OWN_ID.fullmatch(name) else bucket_of(name)


def made_at(name: str) -> float:
    """In seconds, or 0 for an id that Lanework did not make."""
    return (int(name[:14], 16) << 6) / 1e9 if _OWN_ID.fullmatch(name) else 0


def bucket_of_digest(digest: str) -> int:
    return int(digest[:3], 16)


def key_digest(task: str, key: str) -> str:
    """As in enqueue/_idempotency.lua."""
    return hashlib.sha1(f"{task}\n{key}".encode(), usedforsecurity=False).hexdigest()[:32]


def bucket_for_order(task: str, lane: str | None, options: dict[str, Any]) -> int | None:
    """Where a job must go, to be in order with those of its lane or debounce key."""
    if lane:
        return bucket_of(lane)
    if "debounce" in options:
        return bucket_of_digest(key_digest(task, f"\n{options['debounce'][0]}"))
    return None


def bucket_for(job: Prepared[Any]) -> int | None:
    """None if any shard will do."""
    bucket = bucket_for_order(job.task, job.lane, job.options)
    if bucket is None and "idempotency_key" in job.options:
        return bucket_of_digest(key_digest(job.task, job.options["idempotency_key"]))
    return bucket


def in_bucket(new_id: str, bucket: int) -> str:
    return f"{new_id[:-3]}{bucket:03x}"


def in_reach(new_id: str, is_in_reach: Callable[[int], bool] | None) -> str:
    """Moves the id of something that may go anywhere off a shard that is down."""
    if not is_in_reach or is_in_reach(bucket := int(new_id[-3:], 16)):
        return new_id
    return in_bucket(new_id, next(filter(is_in_reach, sample(range(_BUCKETS), MOST_SHARDS)), bucket))


def ids_for(jobs: Sequence[Prepared[Any]], is_in_reach: Callable[[int], bool] | None = None) -> list[str]:
    """Each names its job's bucket. The jobs that may go anywhere go together, which takes fewer calls."""
    ids = new_ids(len(jobs))
    anywhere = int(in_reach(ids[0], is_in_reach)[-3:], 16)
    return [
        in_bucket(job_id, anywhere if bucket is None else bucket)
        for job_id, bucket in zip(ids, map(bucket_for, jobs), strict=True)
    ]


def consumer_on(address: int, consumer: str) -> str:
    """A consumer has a name on each shard, so that a claim's token says where the claim is."""
    return f"{consumer}s{address}" if address else consumer


def address_in(token: str) -> int:
    """Takes a claim's token, a consumer's name on a shard, or a sender."""
    return int(token.rpartition(" ")[2].partition("-")[0].partition("s")[2] or 0)
