"""The app under test, and its line to the remote service."""

import os
from functools import partial

from lanework import App
from tests.chaos import remote

BRIEF = 0.05  # A result that is kept this long is gone by the time anyone looks.
KEY_TTL = int(os.environ["CHAOS_KEY_TTL"])

call = partial(remote.call, int(os.environ["CHAOS_REMOTE"]))

app = App(lease=float(os.environ["CHAOS_LEASE"]))
app.queue("default", weight=3)
