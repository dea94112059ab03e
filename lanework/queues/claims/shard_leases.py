"""A consumer's lease on each shard, in memory that it shares with the process that renews them.

A consumer claims only where it has half of a lease left, and first says that it may hold claims there. So its
supervisor may let a lease with less left run out, if the consumer holds nothing under it.
"""

from time import monotonic

from lanework.queues.shards.placement import PERMITS

_ADDRESSES = PERMITS + 1
_TO_CLAIM, _TO_GIVE_UP = 0.5, 0.3
LOST = -1.0


class ShardLeases:
    SIZE = 8 * (3 * _ADDRESSES + 1)

    def __init__(self, memory: memoryview | None = None) -> None:
        numbers = (memoryview(bytearray(self.SIZE)) if memory is None else memory).cast("d")
        self.until = numbers[:_ADDRESSES]
        """Monotonic. 0 before the first renewal, and LOST once Redis has given its jobs to others."""
        self.answered_calls = numbers[_ADDRESSES : 2 * _ADDRESSES]
        self.held = numbers[2 * _ADDRESSES : 3 * _ADDRESSES]
        """More than 0 while it may have a job of that shard that has yet to end."""
        self._length = numbers[3 * _ADDRESSES :]

    def renewed(self, address: int, at: float, length: float) -> None:
        self._length[0], self.until[address] = length, at + length

    def may_claim(self, address: int, now: float) -> bool:
        return self.until[address] > now + self._length[0] * _TO_CLAIM

    def begin_call(self, address: int) -> bool:
        """Counts a call as held, if it may be made. The caller then sets `held` again."""
        # Were it counted under a lease that has run out, its supervisor would stop it.
        if not self.may_claim(address, monotonic()):
            return False
        self.held[address] += 1
        return self.may_claim(address, monotonic())

    def first_end(self, now: float) -> float | None:
        """By when the consumer must have stopped, unless its leases are renewed."""
        in_use = now + self._length[0] * _TO_GIVE_UP
        return min(
            (end for end, held in zip(self.until, self.held, strict=True) if held or end > in_use),
            default=None,
        )

    def has_lost_any(self) -> bool:
        return LOST in self.until.tolist()
