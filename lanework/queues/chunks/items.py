"""The jobs of a chunk, from the one claim that stands for them."""

from lanework.queues.claims.values import Claim, Metadata, new_tuple
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import number

_AFTER_FAILURES = Metadata()[Metadata._fields.index("failures") + 1 :]
_BEFORE_FAILURES = Metadata()[1 : Metadata._fields.index("failures")]


def items_of(chunk: Claim) -> list[Claim]:
    """As chunks/_chunks.lua packs them. Each has only the metadata that decides its outcome."""
    items = []
    for job_id, lane, payload, since, failures in zip(
        *[iter(scripts.unpack(chunk.payload))] * 5, strict=True
    ):
        if type(failures) is list:
            metadata = Metadata(since=number(since), failures=failures[0], rq_options=b"{}")
        else:
            metadata = new_tuple(Metadata, (number(since), *_BEFORE_FAILURES, failures, *_AFTER_FAILURES))
        named = job_id.decode(), chunk.token, chunk.queue, chunk.task
        lane = lane.decode("utf-8", "replace") if lane else None
        items.append(new_tuple(Claim, (*named, lane, payload, chunk.claimed_at, metadata, None)))
    return items
