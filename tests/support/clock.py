"""Steps in Redis's clock, and a scheduler's or a worker's maintenance one round at a time."""

from lanework.queues import crew, scripts
from lanework.queues.keys import Key
from lanework.workers.chores import Chores

HOUR, YEAR = 3600, 365 * 86_400


def step(app, seconds):
    """Unlike `advance`, this tells nobody. The clock cannot go back past the true time."""
    app.link.call("HINCRBY", Key.settings.under(app.link.prefix), "clock", round(seconds * 1000), retry=False)


def redis_time(app):
    return scripts.run(app.link, "read_clock") / 1000


class Maintainer:
    """Calling it does rounds until there is nothing more to do at once."""

    def __init__(self, app, role="scheduler", duties=()):
        self.name = crew.new_name()
        self.chores = Chores(app, self.name, role, duties)
        self._role = role
        self()

    def __call__(self):
        self.chores.round()
        while self.chores.round() == 0 and self._role == "scheduler":
            pass
