"""How long a call keeps trying after its first failure."""

import time

from lanework.queues.connection.url import Address

_RETRY_SECONDS = 0.25
ELECTION_SECONDS = 8.0  # Sentinel and Cluster get time to elect a primary.
_FORGOTTEN_SECONDS = 5.0  # After this long with no failure, the next may be of another outage.


class Outages:
    """One address may hide a failover too, so a patient call, such as an enqueue, waits for one.

    That wait is counted from the outage's start, and not from the call's. So once an outage has proved to be
    long, calls fail quickly again, and web requests do not pile up behind it. Threads share this without a
    lock: a race moves a deadline by a moment.
    """

    def __init__(self, address: Address) -> None:
        self.has_served = False
        """A Redis that has never answered is more likely a wrong URL than a failover."""
        self.began: float | None = None
        """A patient call that succeeds clears it. Others do not, as a demoted primary still serves reads."""
        self._last_failure = 0.0
        self._least = ELECTION_SECONDS if address.fails_over else _RETRY_SECONDS
        self._wait = address.failover_wait

    def shorten(self, seconds: float) -> None:
        """No call is to keep trying for longer."""
        self._least, self._wait = seconds, 0

    def give_up_at(self, *, patient: bool) -> float:
        now = time.monotonic()
        if not (patient and self.has_served):
            return now + self._least
        began = self.began
        if began is None or now - self._last_failure > self._wait + _FORGOTTEN_SECONDS:
            began = now
        self.began, self._last_failure = began, now
        return max(now + self._least, began + self._wait)
