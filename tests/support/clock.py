"""Steps in Redis's clock, and a scheduler's or a worker's maintenance one round at a time."""

from lanework.queues.connection.keys import Key
from lanework.queues.registry import heartbeats
from lanework.queues.scripting import scripts
from lanework.scheduler.maintenance import Maintenance

HOUR, YEAR = 3600, 365 * 86_400


def step(app, seconds):
    """Unlike `advance`, this tells nobody. The clock cannot go back past the true time."""
    app.store.client.call(
        "HINCRBY", Key.settings.under(app.store.client.prefix), "clock", round(seconds * 1000), retry=False
    )


def redis_time(app):
    return scripts.run(app.store.client, "scripting/read_clock") / 1000


class Maintainer:
    """Calling it does rounds until there is nothing more to do at once."""

    def __init__(self, app, role="scheduler", periodic_tasks=()):
        self.name = heartbeats.new_name()
        self.maintenance = Maintenance(app, self.name, role, periodic_tasks)
        self._role = role
        self()

    def __call__(self):
        self.maintenance.round()
        while self.maintenance.round() == 0 and self._role == "scheduler":
            pass
