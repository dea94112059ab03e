"""Slows down the guessing of passwords, by address. Each web process counts for itself.

Behind a proxy all visitors share an address. So a browser that has given a right password gets a cookie with
which that password is always checked, and somebody else's guesses cannot lock it out.
"""

import hmac
import secrets
from collections import OrderedDict
from threading import Lock
from time import monotonic

COOKIE = "lanework_known"
SECONDS_A_GUESS = 5

_FREE_GUESSES, _MOST_ADDRESSES = 10, 10_000


class Guesses:
    def __init__(self) -> None:
        self._key, self._lock = secrets.token_bytes(32), Lock()
        self._forgiven_at: OrderedDict[str, float] = OrderedDict()

    def cookie_for(self, password: bytes) -> str:
        return hmac.new(self._key, password, "sha256").hexdigest()

    def admit(self, address: str, *, is_right: bool) -> bool:
        """Whether the visitor may learn if this password is right. A wrong one is counted."""
        with self._lock:
            now = monotonic()
            forgiven_at = max(self._forgiven_at.get(address, now), now)
            if forgiven_at - now > (_FREE_GUESSES - 1) * SECONDS_A_GUESS:
                return False
            if not is_right:
                self._forgiven_at[address] = forgiven_at + SECONDS_A_GUESS
                self._forgiven_at.move_to_end(address)
                if len(self._forgiven_at) > _MOST_ADDRESSES:
                    self._forgiven_at.popitem(last=False)
            return True
