"""A new job's parents, batches and caller. Each may be on any shard, so the job gets references to them."""

from collections.abc import Collection, Sequence
from typing import Any

from lanework.queues.connection.keys import Key
from lanework.queues.enqueue.admission import SenderStopped
from lanework.queues.enqueue.errors import refusal_error
from lanework.queues.jobs.records import Missing
from lanework.queues.operations import Operation
from lanework.queues.scripting import scripts
from lanework.queues.scripting.replies import plain_name
from lanework.queues.scripting.scripts import text
from lanework.queues.shards.enqueueing.cycles import waits_for_any
from lanework.queues.shards.enqueueing.offers import Offer
from lanework.queues.shards.routes.route import Route
from lanework.queues.shards.shard_set import Shard, grouped
from lanework.queues.subject import run_script
from lanework.values.errors import LaneworkError

_LINKING = frozenset(("after", "batches", "added_by", "callback_of", "call"))
_UNDER_WAY = (b"open", b"sealed")

Parent = tuple[str, Shard, bytes, bool]
"""The id that stands for it, its shard, its state, and whether its result is gone."""


class Links(Route):
    """Those of the jobs of one call."""

    def __init__(self, whole: Any, sender: str = "") -> None:
        super().__init__(whole)
        self._sender, self._caller = sender, sender.rpartition(" ")[0]
        self._must_reach = set[Shard]()

    def begin(self, offers: Sequence[Offer]) -> Operation[None]:
        for offer in offers:
            if "call" in offer.job.options:
                # The first id stands, so a run that is cut off before `finish` does not call twice.
                offer.id = text((yield from self._wait(offer, "intend", offer.id)))
                offer.wanted = offer.shard = (
                    offer.wanted if offer.job.order_key or offer.key else self._shards.of_id(offer.id)
                )
                offer.options |= {"receipt": True, "caller": f"{self._caller}@{self._own_shard.address}"}
            elif "receipt" in offer.job.options and self._shards.layout.may_be_elsewhere(offer.id):
                offer.job_id = (yield from self._whole.jobs.receipt.requests(offer.id)) or ""

    def resolve(self, offers: Sequence[Offer]) -> Operation[int]:
        """Returns how many can be offered together, which is at least one."""
        linked = [each for each in offers if not (each.is_linked or _LINKING.isdisjoint(each.job.options))]
        ids = {each.id for each in offers}
        # A parent must be stored before its dependent can be given a reference to it.
        later = next((each for each in linked if ids.intersection(each.job.options.get("after", ()))), None)
        if later and later is not offers[0]:
            return (yield from self.resolve(offers[: next(i for i, e in enumerate(offers) if e is later)]))
        yield from self._resolve_batches(linked)
        yield from self._resolve_parents([each for each in linked if "after" in each.job.options])
        for each in linked:
            each.is_linked = True
        return max(next((i for i, each in enumerate(offers) if each.refusal), len(offers)), 1)

    def check(self, offer: Offer) -> Operation[LaneworkError | None]:
        """For a job whose key has been looked up."""
        owner, job = offer.key.owner if offer.key else None, offer.job
        if offer.refusal and not owner:
            was_sent = "receipt" in job.options and not isinstance(
                (yield from self._whole.jobs.find.requests(offer.id)), Missing
            )
            return None if was_sent else refusal_error(job, *offer.refusal)
        if "call" in job.options:
            names = [owner] if owner else [f"#{job.lane}"] * bool(job.lane) + offer.options.get("after", [])
            goals = {
                self._caller,
                *(f"/{plain_name(each)}" for each in (yield from self._batches_of(self._caller))),
            }
            if (yield from waits_for_any(self._shards, offer.shard, names, goals)):
                return refusal_error(job, b"call cycle", (owner or "").encode())
        return None

    def finish(self, accepted: Sequence[Offer]) -> Operation[None]:
        """A batch must have heard of its jobs before it can be sealed."""
        for offer in accepted:
            if "call" in offer.job.options:
                is_own = "1" if offer.job_id == offer.id else ""
                yield from self._wait(offer, "link", offer.shard.address, offer.job_id, is_own)
        senders = [each.shard for each in accepted if each.is_linked]
        yield from self._relay.from_shards.requests(senders, must_reach=self._must_reach)

    def read_parents(self, wanted: Sequence[tuple[str, str]]) -> Operation[dict[str, Parent]]:
        """Takes pairs of a parent and its dependent, and keeps each parent's result for that."""
        parents: dict[str, Parent] = {}
        for shard, group in grouped(wanted, lambda pair: self._shards.of_id(pair[0])).items():
            parents |= yield from _pin(shard, group)
        for given in [given for given, parent in parents.items() if parent[2] == b"unknown"]:
            if found := (yield from self._whole.jobs.resolve.requests(given)):
                pairs = [(found[1], dependent) for parent, dependent in wanted if parent == given]
                parents[given] = (yield from _pin(found[0], pairs))[found[1]]
        return parents

    @property
    def _own_shard(self) -> Shard:
        return self._shards.of_token(self._sender)

    def _wait(self, offer: Offer, *action: str | int) -> Operation[bytes]:
        named = self._sender, offer.job.options["call"]
        reply = yield run_script(
            self._own_shard.client,
            "shards/messages/wait_elsewhere",
            *named,
            *action,
            confirm=True,
            patient=True,
        )
        if reply is None:
            raise SenderStopped
        return bytes(reply)

    def _batches_of(self, job_id: str) -> Operation[list[str]]:
        shard = (
            self._own_shard
            if job_id == self._caller
            else (yield from self._locate.requests([job_id]))[job_id]
        )
        ((batches,),) = yield from shard.store.jobs.fields.requests([job_id], ["batches"])
        return text(batches).split()

    def _resolve_batches(self, offers: Sequence[Offer]) -> Operation[None]:
        adders = {each.job.options["added_by"] for each in offers if "added_by" in each.job.options}
        inherited = {}
        for adder in adders:
            inherited[adder] = [*map(plain_name, (yield from self._batches_of(adder)))]
        joining: dict[str, list[Offer]] = {}
        for each in offers:
            named = [
                *each.job.options.get("batches", ()),
                *inherited.get(each.job.options.get("added_by"), ()),
            ]
            if "batches" in each.job.options or "added_by" in each.job.options:
                each.options |= {"batches": [], "added_by": False, "places": {}}
            for name in dict.fromkeys(named):
                joining.setdefault(name, []).append(each)
        located = yield from self._locate.requests([*joining], Key.batch)
        for name, members in joining.items():
            home = located[name]
            found = yield run_script(
                home.client, "shards/routes/read_batch", name, len(members), patient=True
            )
            state, keeps, has_handler, first_place, *_ = found or (None, 0, 0, 0)
            self._must_reach.add(home)
            for place, each in enumerate(members, first_place):
                # A dead letter that is retried after its batch completed must still be able to enqueue.
                if state not in (*_UNDER_WAY, b"canceled") and name not in each.job.options.get(
                    "batches", ()
                ):
                    continue
                has_ended = state not in _UNDER_WAY
                each.has_ended_batch |= has_ended
                each.options["batches"].append(reference(name, home, k=keeps, f=has_handler, e=has_ended))
                each.options["places"][name] = place
        self._must_reach.update(
            self._shards.by_address[int(each.job.options["callback_of"].rpartition("@")[2].rstrip("kf"))]
            for each in offers
            if "callback_of" in each.job.options
        )

    def _resolve_parents(self, offers: Sequence[Offer]) -> Operation[None]:
        parents = yield from self.read_parents(
            [(p, each.id) for each in offers for p in each.job.options["after"]]
        )
        for each in offers:
            options = each.job.options
            own = [parents[given] for given in options["after"]]
            each.refusal = parents_refusal(options, parents, may_be_canceled="receipt" in options)
            each.options["after"] = [
                *{i: reference(i, shard, d=s == b"finished") for i, shard, s, _ in own}.values()
            ]
            if "outputs" in options:
                each.options["outputs"] = [
                    reference(*parents[given][:2], d=True) for given in options["outputs"]
                ]
            batches = {f"/{plain_name(name)}" for name in each.options.get("batches", ())}
            for parent, shard, state, _ in own if batches else ():
                if state == b"after" and (yield from waits_for_any(self._shards, shard, [parent], batches)):
                    each.refusal = b"cycle", parent.encode()


def reference(name: str, shard: Shard, **flags: object) -> str:
    return f"{name}@{shard.address}{''.join(flag for flag, is_set in flags.items() if is_set)}"


def parents_refusal(
    options: dict[str, Any],
    parents: dict[str, Parent],
    *,
    may_be_canceled: bool,
    unsent: Collection[str] = (),
) -> tuple[bytes, bytes] | None:
    for given in options["after"]:
        state = parents[given][2]
        if (state == b"unknown" and given not in unsent) or (state == b"canceled" and not may_be_canceled):
            return state + b" parent", given.encode()
    return next(
        ((b"no output", given.encode()) for given in options.get("outputs", ()) if parents[given][3]), None
    )


def _pin(shard: Shard, pairs: Sequence[tuple[str, str]]) -> Operation[dict[str, Parent]]:
    rows = yield run_script(shard.client, "shards/enqueueing/pin_parents", scripts.pack(pairs), patient=True)
    return {
        given: (text(real), shard, state, bool(is_lost))
        for (given, _), (real, state, is_lost) in zip(pairs, rows, strict=True)
    }
