"""A batch is kept by one shard, and its jobs and its callback by their own."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from lanework.queues.admin.admin import Action
from lanework.queues.admin.operators import operator
from lanework.queues.batches.batches import BatchInfo, BatchState, Opened, Opening
from lanework.queues.connection.keys import Key
from lanework.queues.enqueue.admission import SenderStopped, job_arguments
from lanework.queues.enqueue.errors import refusal_error
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.operations import Operation, operation
from lanework.queues.scripting.replies import plain_name
from lanework.queues.scripting.scripts import text
from lanework.queues.shards.enqueueing.links import Links, reference
from lanework.queues.shards.enqueueing.offers import new_offer
from lanework.queues.shards.placement import in_bucket
from lanework.queues.shards.routes.route import Route
from lanework.queues.shards.shard_set import Shard, grouped
from lanework.queues.subject import run_script
from lanework.values.errors import IdempotencyConflict

_LONG_AGO = datetime.fromtimestamp(0, UTC)


class ShardedBatches(Route):
    subject = "batches"

    def recent(self, limit: int = 50, offset: int = 0) -> list[BatchInfo]:
        found = [batch for each in self._each() for batch in each.recent(limit + offset)]
        found.sort(
            key=lambda each: (not each.ended_at, each.ended_at or each.created_at or _LONG_AGO), reverse=True
        )
        return found[offset : offset + limit]

    @operation
    def info(self, batch_id: str) -> Operation[BatchInfo]:
        return (yield from (yield from self._home(batch_id)).store.batches.info.requests(batch_id))

    @operation
    def job_ids(self, batch_id: str, start: int) -> Operation[Sequence[str]]:
        return (yield from (yield from self._home(batch_id)).store.batches.job_ids.requests(batch_id, start))

    @operation
    def sample(self, batch_id: str, parts: Sequence[str], size: int) -> Operation[list[str]]:
        return (
            yield from (yield from self._home(batch_id)).store.batches.sample.requests(batch_id, parts, size)
        )

    def members(self, batch_id: str, part: str, cursor: int, size: int) -> tuple[list[str], int | None]:
        return self._locate([batch_id], Key.batch)[batch_id].store.batches.members(
            batch_id, part, cursor, size
        )

    @operation
    def open(
        self, opening: Opening, sender: str, callback: Prepared[Any] | None, callback_id: str
    ) -> Operation[Opened | None]:
        if opening.digest:  # The sender's job remembers it, and one script must read both.
            home, before = self._shards.of_token(sender), None
            opening = replace(opening, batch_id=in_bucket(opening.batch_id, home.address))
        else:
            home = yield from self._home_for_opening(opening.batch_id)
            before = yield from _read(home, opening.batch_id)
            if (
                before
                and callback
                and text(before[5]) != callback.task
                and (before[4] or before[0] != b"open")
            ):
                raise refusal_error(callback, b"other callback", before[5] or b"")
            if (yield from self._is_member(opening, sender)):
                return None
        # The row's own id is for its callback.
        sent = replace(opening, caller="", receipt=opening.receipt and f"{opening.receipt}-open")
        opened = yield from home.store.batches.open.requests(sent, sender if opening.digest else "", None, "")
        batch_id = opened.batch_id if opened else opening.batch_id
        if callback and (not opened or opened.target_id == batch_id):
            try:
                yield from self._give_callback(home, batch_id, callback, callback_id, sender)
            except Exception:
                if not (before or opening.digest or opening.receipt):
                    yield run_script(home.client, "shards/routes/drop_batch", batch_id, opening.token)
                raise
        return opened

    @operation
    def seal(
        self, batch_id: str, token: str, digest: str, sender: str, *, patient: bool = True
    ) -> Operation[None]:
        home = self._shards.of_token(sender) if digest else (yield from self._home(batch_id))
        if sender and not digest and (yield from self._whole.admission.must_stop.requests(sender)):
            raise SenderStopped
        yield from home.store.batches.seal.requests(
            batch_id, token, digest, sender if digest else "", patient=patient
        )
        yield from self._relay.from_shards.requests([home])

    @operation
    def cancel(self, batch_id: str) -> Operation[bool]:
        home = yield from self._home(batch_id)
        if not (
            yield run_script(home.client, "batches/cancel_batch", batch_id, operator.get(), confirm=True)
        ):
            return (yield from self.info.requests(batch_id)).state is not BatchState.COMPLETE
        yield from self._relay.from_shards.requests([*self._shards, home], must_reach=self._shards)
        with ExitStack() as stack:
            chosen = {
                each: stack.enter_context(each.store.selections.new(Action.CANCEL)) for each in self._shards
            }

            def choose(members: list[str]) -> Operation[None]:
                for shard, group in grouped(members, self._shard_in).items():
                    yield from chosen[shard].add(map(plain_name, group))

            yield from home.store.batches.visit_unended(batch_id, choose)
            for shard, selection in chosen.items():
                yield from shard.store.batches.cancel_chosen(reference(batch_id, home), selection)
        yield from self._relay.from_shards.requests(self._shards)
        return True

    def _shard_in(self, member: str) -> Shard:
        return self._shards.by_address[int(member.rpartition("@")[2])]

    def _home(self, batch_id: str) -> Operation[Shard]:
        return (yield from self._locate.requests([batch_id], Key.batch))[batch_id]

    def _home_for_opening(self, batch_id: str) -> Operation[Shard]:
        """A new batch does not wait for all the shards to say that they lack it, unless one may have it."""
        if self._shards.layout.may_be_elsewhere(batch_id):
            return (yield from self._home(batch_id))
        return self._shards.of_id(batch_id)

    def _is_member(self, opening: Opening, sender: str) -> Operation[bool]:
        if sender and (yield from self._whole.admission.must_stop.requests(sender)):
            raise SenderStopped
        if not opening.caller:
            return False
        ((own, others),) = yield from self._whole.jobs.fields.requests([opening.caller], ["batch", "batches"])
        return opening.batch_id in (text(own), *map(plain_name, text(others).split()))

    def _give_callback(
        self, home: Shard, batch_id: str, callback: Prepared[Any], callback_id: str, sender: str
    ) -> Operation[None]:
        """The batch takes the first callback that it hears of, and has any other canceled."""
        state, _, has_handler, _, known, _ = (yield from _read(home, batch_id)) or [None] * 6
        if state not in (b"open", b"sealed"):
            return
        callback = callback.with_options({"callback_of": reference(batch_id, home, f=has_handler)})
        if not known:
            kind = callback.options.get("producer", "outside")
            admitted = yield from self._whole.admission.offer.requests(
                [callback], [callback_id], sender, kind
            )
            if isinstance(admitted.refusal, IdempotencyConflict):  # An earlier try may have admitted it.
                yield from self._relay.from_shards.requests(self._shards)
                known = ((yield from _read(home, batch_id)) or [None] * 6)[4]
            if admitted.refusal and not known:
                raise admitted.refusal
        if known and ("receipt" in callback.options or "batches" in callback.options):
            yield from self._reuse_callback(text(known), callback, callback_id, sender)

    def _reuse_callback(
        self, known: str, callback: Prepared[Any], given_id: str, sender: str
    ) -> Operation[None]:
        links, offer = Links(self._whole, sender), new_offer(self._shards, callback, given_id)
        yield from links.resolve([offer])
        offer.shard, offer.key, offer.job_id = self._shard_in(known), None, plain_name(known)
        options = job_arguments(offer.as_sent(), given_id)[-1]
        yield run_script(offer.shard.client, "shards/routes/reuse_callback", offer.job_id, given_id, options)
        yield from links.finish([offer])


def _read(home: Shard, batch_id: str) -> Operation[Any]:
    return (yield run_script(home.client, "shards/routes/read_batch", batch_id, 0, patient=True))
