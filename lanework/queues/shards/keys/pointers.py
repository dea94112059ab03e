"""The pointer from an idempotency key's own shard to the shard of its job. See _fences.lua."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lanework.queues.operations import Operation
from lanework.queues.scripting import scripts
from lanework.queues.scripting.replies import pairs
from lanework.queues.scripting.scripts import text
from lanework.queues.shards.placement import bucket_of_digest, key_digest
from lanework.queues.shards.shard_set import Shard, ShardSet, grouped
from lanework.queues.subject import run_script
from lanework.values.errors import RedisFull, Unavailable

_MOST_TRIES = 20
_COMPARED = ("fingerprint", "equivalents", "keep_first")


@dataclass(slots=True)
class KeyUse:
    """One call's use of a key. Only the first four are given."""

    digest: str
    options: Mapping[str, Any]
    home: Shard
    wanted: Shard
    pointer: bytes = b""
    was_known: bool = False
    owner: str | None = None
    conflicts: bool = False
    is_fenced: bool = False

    @property
    def address(self) -> int:
        return int(self.pointer.partition(b" ")[0])

    @property
    def stamp(self) -> str:
        return self.pointer.partition(b" ")[2].decode()


def key_use(shards: ShardSet, task: str, options: Mapping[str, Any], wanted: Shard) -> KeyUse:
    digest = key_digest(task, options["idempotency_key"])
    return KeyUse(digest, options, shards.of_bucket(bucket_of_digest(digest)), wanted)


def reserve(
    shard: Shard, kind: str, jobs: Sequence[Sequence[object]], uses: Sequence[KeyUse], *, patient: bool
) -> Operation[int]:
    """Fills in the pointers of `uses`, and returns how many of the jobs the shard would accept."""
    digests = [bytes.fromhex(use.digest) for use in uses]
    replaceable = {digest: use.pointer for digest, use in zip(digests, uses, strict=True) if use.is_fenced}
    packed = scripts.pack((kind, jobs, digests, [str(use.wanted.address) for use in uses], replaceable))
    request = run_script(shard.client, "shards/keys/reserve", packed, confirm=bool(uses), patient=patient)
    try:
        reply = yield request
    except RedisFull:
        reply = yield from shard.store.memory.repeat_with_room(request, is_follow_up=kind == "follow-up")
    accepted, pointers, known = scripts.unpack(reply)
    for use, pointer in zip(uses, pointers, strict=True):
        use.pointer, use.was_known, use.is_fenced = pointer, False, False
    for position in known:
        uses[position].was_known = True
    return int(accepted)


def settle(shards: ShardSet, uses: Sequence[KeyUse], kind: str, *, patient: bool) -> Operation[None]:
    """For keys that `reserve` has pointed. Each then has an owner, or points to the shard that it wants."""
    for _ in range(_MOST_TRIES):
        known = [use for use in uses if use.was_known]
        for shard, group in grouped(known, lambda use: shards.by_address[use.address]).items():
            yield from _find_owners(shard, group, patient=patient)
        if not (uses := [use for use in known if use.is_fenced]):
            return
        for shard, group in grouped(uses, lambda use: use.home).items():
            yield from reserve(shard, kind, (), group, patient=patient)
    raise Unavailable("Calls with other lanes keep taking this idempotency key. Nothing was enqueued.")


def _find_owners(shard: Shard, uses: Sequence[KeyUse], *, patient: bool) -> Operation[None]:
    rows = [
        (
            use.digest,
            {k: use.options[k] for k in _COMPARED if k in use.options},
            use.wanted is not shard and use.stamp,
        )
        for use in uses
    ]
    fences = any(row[2] for row in rows)
    found = yield run_script(
        shard.client, "shards/keys/find_owners", scripts.pack(rows), confirm=fences, patient=patient
    )
    for use, owner in zip(uses, found, strict=True):
        use.owner, use.conflicts = (text(owner[0]), bool(owner[1])) if owner else (None, False)
        use.is_fenced = not owner and use.wanted is not shard


class PointerReview:
    """Removes the pointers of one shard whose keys have expired or been freed."""

    def __init__(self, shards: ShardSet, shard: Shard) -> None:
        self._shards, self._shard = shards, shard
        self._cursor, self._free = b"0", dict[bytes, bytes]()

    def step(self) -> bool:
        """Returns True while a good share of those that it looks at can go."""
        request = scripts.pack((self._cursor, self._free))
        self._cursor, looked_at, flat = scripts.run(
            self._shard.client, "shards/keys/review_pointers", request
        )
        self._free = {}
        for shard, group in grouped(pairs(flat), self._target).items():
            with shard.unless_down():
                rows = scripts.pack([(digest.hex(), {}, False) for digest, _ in group])
                found = scripts.run(shard.quick_client, "shards/keys/find_owners", rows)
                self._free |= {
                    digest: pointer for (digest, pointer), o in zip(group, found, strict=True) if not o
                }
        return 20 * len(self._free) > int(looked_at)

    def _target(self, entry: tuple[bytes, bytes]) -> Shard:
        return self._shards.by_address.get(scripts.number(entry[1].partition(b" ")[0]), self._shard)
