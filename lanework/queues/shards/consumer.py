"""One consumer's calls to all the shards. To its dispatcher, they look like the calls to one.

- Each exchange acknowledges runs on their own shards, and claims from one shard.
- The shards that may have work take turns. A turn lasts a few calls, so that one call can both acknowledge
  and claim.
- The permits' shard takes no turns, as a limit's free slot must not wait for a whole round. It goes first
  in every other claim.
- A shard that is down keeps its outcomes here until it is back, and holds up no other.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic

from lanework.queues.claims.shard_leases import LOST, ShardLeases
from lanework.queues.claims.values import (
    MOST_OUTCOMES,
    Capacity,
    Claim,
    Ending,
    ExchangeReply,
    LeaseLost,
    Outcome,
    QueueTurn,
    StopReason,
)
from lanework.queues.shards.messages.relay import Relay
from lanework.queues.shards.placement import PERMITS, consumer_on
from lanework.queues.shards.shard_set import Shard, ShardSet, grouped

_TURN_SECONDS = 0.05
_UNASKED_SECONDS = 0.25  # A busy consumer hears no wake-ups, so it asks each shard this often.
_UNFIT_SECONDS = 0.5
_RETRY_SECONDS = 0.1
_LATE_SECONDS = 0.008  # With a run's own 20 ms, this stays inside a rate's margin.
_NEVER = float("inf")
_PLENTY = 10**6
_NO_WORK = (StopReason.EMPTY, StopReason.RESTRICTED)
_ASK_AGAIN = {StopReason.MORE, StopReason.RQ_JOBS, StopReason.SHARE_TAKEN}
_BY_URGENCY = (
    StopReason.RQ_JOBS,
    StopReason.SHARE_TAKEN,
    StopReason.NO_CAPACITY,
    StopReason.MORE,
    *_NO_WORK[::-1],
)


@dataclass(eq=False)
class _Part:
    """The consumer on one shard."""

    shard: Shard
    calls: int = 0
    outcomes: list[Outcome] = field(default_factory=list)
    unanswered: tuple[list[Outcome], Sequence[QueueTurn], Capacity] | None = None
    """A call that must be repeated as it was."""
    permits: list[Claim] = field(default_factory=list)
    """Those that it has yet to redeem here."""
    running: set[str] = field(default_factory=set)
    with_work: set[str] = field(default_factory=set)
    asked_at: float = -_NEVER
    timer_at: float = _NEVER
    unfit: frozenset[str] = frozenset()
    """The kinds of capacity for which it has only just had no job, though it has others."""
    unfit_until: float = 0

    def may_give_jobs(self, queues: Sequence[str], capacity: Capacity) -> bool:
        if self.with_work.isdisjoint(queues):
            return False
        if not (self.unfit and _kinds(capacity) <= self.unfit):
            return True
        # A call that looks past the first job has the better chance.
        return monotonic() >= self.unfit_until + _UNFIT_SECONDS * ("look_past" not in capacity)

    @property
    def has_to_call(self) -> bool:
        return bool(self.outcomes or self.unanswered or self.permits)


class Consumer:
    def __init__(
        self, shards: ShardSet, relay: Relay, worker: str, name: str, call: int, leases: ShardLeases
    ) -> None:
        self.woken: deque[tuple[Shard, str]] = deque()
        self.listened_at = -_NEVER
        self.permits: dict[str, Claim] = {}
        """By the id of a running job, the permit that it may have started under."""
        self._shards, self._relay, self._leases = shards, relay, leases
        self._worker, self._name = worker, name
        self._parts = {shard: _Part(shard) for shard in shards.with_permits}
        # It may have served the first shard when that was the only one.
        self._parts[shards[0]].calls = call - 1
        self._order = deque(self._parts[shard] for shard in shards)
        self._order.rotate(int(name, 16) % len(self._order))
        self._turn_ends, self._last_call, self._are_permits_next = _NEVER, 0, True
        self._queues: set[str] = set()

    def exchange(
        self, call: int, outcomes: Sequence[Outcome], turns: Sequence[QueueTurn], capacity: Capacity
    ) -> ExchangeReply:
        if call != self._last_call:
            self._last_call = call
            self._take_outcomes(outcomes)
        queues = [turn.queue for turn in turns]
        reply = ExchangeReply(
            [], [t.turn for t in turns], [StopReason.EMPTY] * len(turns), set(), None, set(), []
        )
        has_room, senders = bool(_kinds(capacity)), list[Shard]()
        for part in self._in_order(queues, capacity):
            wants_jobs = has_room and not reply.claims and part.may_give_jobs(queues, capacity)
            if wants_jobs or part.has_to_call or part.timer_at <= monotonic():
                self._visit(part, turns, capacity if wants_jobs else _with_no_room(capacity), reply, senders)
        for shard in (self._relay.from_shards(senders) or ()) if senders else ():
            self._parts[shard].with_work.update(queues)
            self._parts[shard].unfit_until = 0
        return self._completed(reply, queues, capacity)

    def _take_outcomes(self, outcomes: Sequence[Outcome]) -> None:
        for shard, group in grouped(outcomes, lambda outcome: self._shards.of_token(outcome.token)).items():
            part = self._parts[shard]
            part.outcomes += group
            part.unfit = frozenset()
            part.running.difference_update(outcome.job_id for outcome in group)
            self._note_held(part)
        if self.permits:
            for outcome in outcomes:
                self.permits.pop(outcome.job_id, None)
            self._note_held(self._parts[self._shards.permits])

    def _in_order(self, queues: Sequence[str], capacity: Capacity) -> list[_Part]:
        """Also marks the shards that may have got work since they were last asked."""
        now, order = monotonic(), self._order
        asks_all = capacity.get("list_active") or not self._queues.issuperset(queues)
        is_deaf = now > self.listened_at + _UNASKED_SECONDS
        self._queues.update(queues)
        for part in self._parts.values():
            if asks_all or part.timer_at <= now or (is_deaf and now > part.asked_at + _UNASKED_SECONDS):
                part.with_work.update(queues)
        for _ in range(len(order)):
            if now < self._turn_ends and not order[0].with_work.isdisjoint(queues):
                break
            order.rotate(-1)
            self._turn_ends = _NEVER
        woken = [self.woken.popleft() for _ in range(len(self.woken))]
        for shard, queue in woken:
            self._parts[shard].with_work.add(queue)
            self._parts[shard].unfit = frozenset()
        permits = self._parts[self._shards.permits]
        # Nobody else has heard those wake-ups, so their shards go first.
        first = [*(self._parts[shard] for shard, _ in woken), *[permits] * self._are_permits_next]
        return [*dict.fromkeys([*first, *order, permits])]

    def _visit(
        self,
        part: _Part,
        turns: Sequence[QueueTurn],
        capacity: Capacity,
        reply: ExchangeReply,
        senders: list[Shard],
    ) -> None:
        if part.permits and not part.unanswered:
            return self._redeem(part, reply, senders)
        began = monotonic()
        if not (answer := self._call(part, turns, capacity, reply, senders)):
            return None
        if answer.claims:
            part.unfit, self._are_permits_next = frozenset(), part.shard.address != PERMITS
        elif _kinds(capacity):
            is_unfit = StopReason.NO_CAPACITY in answer.stop_reasons and not _ASK_AGAIN & {
                *answer.stop_reasons
            }
            part.unfit = _kinds(capacity) if is_unfit else frozenset()
            part.unfit_until = began + _UNFIT_SECONDS * ("look_past" in capacity)
        if part.shard.address != PERMITS:
            if answer.claims:
                self._turn_ends = min(self._turn_ends, began + _TURN_SECONDS)
            return self._note_claims(part, answer.claims, reply)
        for permit in answer.claims:
            self._parts[self._shards.by_address[int(permit.payload.partition(b" ")[0])]].permits.append(
                permit
            )
        for other in [each for each in self._order if each.permits and not each.unanswered]:
            self._redeem(other, reply, senders)
        if answer.claims and monotonic() > began + _LATE_SECONDS:
            with part.shard.unless_down():
                part.shard.quick.steps.mark_late(answer.claims)
        self._note_held(part)
        return None

    def _redeem(self, part: _Part, reply: ExchangeReply, senders: list[Shard]) -> None:
        """The permits' shard has measured out the capacity. Those of a shard that is down go back there."""
        permits, part.permits = part.permits, []
        capacity: Capacity = {"threads": _PLENTY, "loop": _PLENTY, "prefetch": 0, "quick": {}}
        capacity["permits"] = [(each.job_id, each.token, each.payload) for each in permits]
        answer = self._call(part, (), capacity, reply, senders)
        if answer:
            self._note_claims(part, answer.claims, reply, permits)
        elif not part.unanswered:
            self._parts[self._shards.permits].outcomes += map(_put_off, permits)

    def _note_claims(
        self, part: _Part, claims: list[Claim], reply: ExchangeReply, permits: Sequence[Claim] = ()
    ) -> None:
        reply.claims += claims
        part.running.update(claim.job_id for claim in claims)
        self._note_held(part)
        unmatched = [*permits]
        for claim in claims if permits else ():
            permit = next((each for each in unmatched if each.task == claim.task), permits[0])
            unmatched = [each for each in unmatched if each is not permit]
            self.permits[claim.job_id] = permit

    def _note_held(self, part: _Part) -> None:
        address = part.shard.address
        self._leases.held[address] = len(self.permits if address == PERMITS else part.running)

    def _call(
        self,
        part: _Part,
        turns: Sequence[QueueTurn],
        capacity: Capacity,
        reply: ExchangeReply,
        senders: list[Shard],
    ) -> ExchangeReply | None:
        """Returns None if the shard cannot be used just now. All but the claims go into `reply`."""
        shard, leases, address = part.shard, self._leases, part.shard.address
        answer, is_repeat = None, part.unanswered is not None
        if leases.until[address] == LOST:
            self._lose(part, reply)
        elif not shard.is_down and leases.begin_call(address):
            if not part.unanswered:
                part.calls += 1
                part.unanswered = (
                    part.outcomes[:MOST_OUTCOMES],
                    turns,
                    capacity if address == PERMITS else capacity | {"permits_from": str(PERMITS)},
                )
                del part.outcomes[:MOST_OUTCOMES]
            try:
                with shard.unless_down():
                    answer = shard.quick.claims.exchange(
                        self._worker, consumer_on(address, self._name), part.calls, *part.unanswered
                    )
            except LeaseLost:
                self._lose(part, reply)
        if not answer:
            self._note_held(part)
            return None
        part.unanswered, part.asked_at, leases.answered_calls[address] = None, monotonic(), part.calls
        part.timer_at = _NEVER if answer.next_timer is None else part.asked_at + answer.next_timer
        reply.refused |= answer.refused
        reply.canceled |= answer.canceled
        part.with_work.update(answer.active_queues)
        senders += [shard] * answer.has_messages
        if is_repeat:
            part.with_work.update(turn.queue for turn in turns)
        elif turns:
            _merge(part, turns, answer, reply)
        return answer

    def _lose(self, part: _Part, reply: ExchangeReply) -> None:
        """Redis has given its jobs there to others, so any of those that still run must be stopped."""
        if self.permits if part.shard.address == PERMITS else part.running:
            raise LeaseLost
        self._leases.until[part.shard.address] = LOST
        part.outcomes, part.unanswered = [], None
        part.with_work.clear()

    def _completed(self, reply: ExchangeReply, queues: Sequence[str], capacity: Capacity) -> ExchangeReply:
        now, leases, parts = monotonic(), self._leases, self._parts.values()
        usable = [p for p in parts if not p.shard.is_down and leases.may_claim(p.shard.address, now)]
        # Some were not asked in this exchange, and messages have reached others since.
        with_work = {queue for part in usable for queue in part.with_work}
        for position, queue in enumerate(queues):
            if queue in with_work and reply.stop_reasons[position] in _NO_WORK:
                fits = any(part.may_give_jobs([queue], capacity) for part in usable)
                reply.stop_reasons[position] = StopReason.MORE if fits else StopReason.NO_CAPACITY
        reply.active_queues = [*with_work]
        reply.is_settled = not any(part.has_to_call for part in parts)
        next_call = min((part.timer_at for part in usable), default=_NEVER)
        if not reply.is_settled or len(usable) < len(parts):
            next_call = min(next_call, now + _RETRY_SECONDS)
        reply.next_timer = None if next_call == _NEVER else max(next_call - now, 0)
        return reply


def _merge(part: _Part, turns: Sequence[QueueTurn], answer: ExchangeReply, reply: ExchangeReply) -> None:
    had_room = bool(answer.claims) or not reply.claims
    for position, (turn, stop) in enumerate(zip(turns, answer.stop_reasons, strict=True)):
        (part.with_work.discard if stop in _NO_WORK else part.with_work.add)(turn.queue)
        if had_room or stop is StopReason.RQ_JOBS:
            reply.stop_reasons[position] = min(stop, reply.stop_reasons[position], key=_BY_URGENCY.index)
    if answer.claims:
        reply.turns = answer.turns


def _kinds(capacity: Capacity) -> frozenset[str]:
    return frozenset(["threads"] * (capacity["threads"] > 0) + ["loop"] * (capacity["loop"] > 0))


def _with_no_room(capacity: Capacity) -> Capacity:
    return {
        "threads": 0,
        "loop": 0,
        "prefetch": 0,
        "quick": {},
        "many_queues": capacity.get("many_queues", False),
    }


def _put_off(permit: Claim) -> Outcome:
    """For a permit whose shard is down. It must not hold a slot that other shards could use."""
    return Outcome(Ending.SNOOZE, permit.job_id, permit.token, details={"delay": 1000})
