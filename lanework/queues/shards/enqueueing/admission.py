"""Offering jobs to the shards on which they belong.

As on one shard, jobs are admitted in order up to the first that is refused. No script sees them all, so each
round first finds the jobs that are sure to be accepted, and sends only those. A job that may be refused is
then offered alone.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from lanework.queues.connection.errors import ShardsChanged
from lanework.queues.enqueue.admission import Admitted, Deadlock, ProducerKind, SenderStopped
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.jobs.records import Status
from lanework.queues.operations import Operation, operation
from lanework.queues.shards.enqueueing.links import Links
from lanework.queues.shards.enqueueing.offers import Offer, new_offer
from lanework.queues.shards.keys import pointers
from lanework.queues.shards.routes.route import Route
from lanework.queues.shards.shard_set import Shard, grouped
from lanework.values.errors import LaneworkError, QueueFull, RedisFull, Unavailable

_MOST_MOVES = 20
_MOST_FOR_A_SHARD = 200  # so that no script holds Redis for longer than on one shard


class ShardedAdmission(Route):
    subject = "admission"

    @operation
    def offer(
        self,
        jobs: Sequence[Prepared[Any]],
        ids: Sequence[str],
        sender: str,
        kind: ProducerKind,
        first_try: float = 0,
    ) -> Operation[Admitted]:
        links = Links(self._whole, sender)
        offers = [new_offer(self._shards, job, job_id) for job, job_id in zip(jobs, ids, strict=True)]
        if sender and (yield from self.must_stop.requests(sender)):
            raise SenderStopped
        yield from links.begin(offers)
        count, refusal, moves = 0, None, 0
        while count < len(offers) and not refusal:
            try:
                refusal = yield from self._round(
                    [each for each in offers[count:] if not each.job_id], links, kind, first_try
                )
            except RedisFull as error:
                if not any(each.job_id for each in offers):
                    raise
                refusal = error
            before, count = count, next((i for i, each in enumerate(offers) if not each.job_id), len(offers))
            if (moves := 0 if count > before else moves + 1) > _MOST_MOVES:
                refusal = Unavailable("Calls with other lanes keep taking this job's idempotency key.")
        if any(each.job_id for each in offers[count:]):
            raise Unavailable(f"{refusal} Some jobs after that one were stored on other shards.") from refusal
        duplicates = {i: each.job_id for i, each in enumerate(offers[:count]) if each.job_id != ids[i]}
        alive_at = min((each.alive_at for each in offers[:count] if each.alive_at), default=0)
        if isinstance(refusal, QueueFull):
            refusal = QueueFull(
                f"{refusal} That is one shard's share: the app has {len(self._shards)} shards."
            )
        return Admitted(count, alive_at, duplicates, refusal)

    @operation
    def statuses(self, ids: Sequence[str]) -> Operation[list[Status]]:
        return self._for_jobs(ids, lambda shard, group: shard.store.admission.statuses.requests(group))

    @operation
    def must_stop(self, sender: str) -> Operation[bool]:
        """Unlike one shard's, this waits for a failover, since an enqueue depends on it."""
        return self._shards.of_token(sender).store.admission.must_stop.requests(sender, patient=True)

    @operation
    def find_deadlock(self, sender: str, full_queue: str) -> Operation[Deadlock | None]:
        return self._shards.of_token(sender).store.admission.find_deadlock.requests(sender, full_queue)

    def _round(
        self, offers: list[Offer], links: Links, kind: ProducerKind, first_try: float
    ) -> Operation[LaneworkError | None]:
        offers = _up_to_a_rival_key(_up_to_a_full_call(offers))
        offers = offers[: (yield from links.resolve(offers))]
        is_spread = any(each.wanted is not offers[0].wanted for each in offers)
        sure = yield from self._reserve(offers, kind, checks_queues=is_spread)
        if is_spread or any(each.shard is not each.wanted for each in offers):
            sure = min(sure, next((i for i, each in enumerate(offers) if each.is_doubtful), sure))
        offers, refusal = offers[: max(sure, 1)], None
        if refusal := (yield from links.check(offers[0])):
            return refusal
        kind = "promised" if is_spread and sure else kind
        groups = grouped(offers, lambda each: each.shard)
        for shard, group in groups.items():
            jobs = [each.as_sent() for each in group]
            admitted = yield from shard.store.admission.offer.requests(
                jobs, [e.id for e in group], "", kind, first_try
            )
            for position, each in enumerate(group[: admitted.count]):
                each.job_id, each.alive_at = (
                    (admitted.duplicates or {}).get(position, each.id),
                    admitted.alive_at,
                )
            if admitted.refusal:
                refusal = None if admitted.has_key_moved else admitted.refusal
                break
        yield from links.finish([each for each in offers if each.job_id])
        return refusal

    def _reserve(self, offers: list[Offer], kind: ProducerKind, *, checks_queues: bool) -> Operation[int]:
        """Points their keys, and returns how many come before the first that a shard may refuse."""
        sure, is_patient = len(offers), "receipt" not in offers[0].job.options
        jobs = grouped(range(sure) if checks_queues else (), lambda i: offers[i].wanted)
        keys = grouped((i for i in range(sure) if offers[i].key), lambda i: offers[i].used_key.home)
        for shard in {**jobs, **keys}:
            here = [i for i in jobs.get(shard, ()) if i < sure]
            keyed = [i for i in keys.get(shard, ()) if i < max(sure, 1)]
            rows, uses = [offers[i].queue_check for i in here], [offers[i].used_key for i in keyed]
            try:
                accepted = (
                    (yield from pointers.reserve(shard, kind, rows, uses, patient=is_patient))
                    if rows or uses
                    else 0
                )
            except Unavailable as error:
                # The jobs before this shard's first are not held up by it.
                if isinstance(error, ShardsChanged) or not (sure := min(here[:1] + keyed[:1])):
                    raise
            else:
                sure = min([sure, *here[accepted : accepted + 1]])
        uses = [each.used_key for each in offers[: max(sure, 1)] if each.key]
        yield from pointers.settle(self._shards, uses, kind, patient=is_patient)
        for each in offers[: max(sure, 1)]:
            each.shard = self._shard_with_key(each)
        return sure

    def _shard_with_key(self, offer: Offer) -> Shard:
        return self._shards.by_address[offer.key.address] if offer.key else offer.wanted


def _up_to_a_full_call(offers: list[Offer]) -> list[Offer]:
    sizes = Counter[Shard]()
    for position, each in enumerate(offers if len(offers) > _MOST_FOR_A_SHARD else ()):
        sizes[each.wanted] += 1
        if sizes[each.wanted] > _MOST_FOR_A_SHARD:
            return offers[:position]
    return offers


def _up_to_a_rival_key(offers: list[Offer]) -> list[Offer]:
    """What becomes of a key's second call depends on its first, unless the two are alike."""
    first_uses: dict[str, Offer] = {}
    for position, each in enumerate(offers):
        first = first_uses.setdefault(each.key.digest, each) if each.key else each
        if first is not each and (first.wanted, first.job.fingerprints) != (
            each.wanted,
            each.job.fingerprints,
        ):
            return offers[:position]
    return offers
