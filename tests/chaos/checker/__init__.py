"""Judges a history. It knows nothing of Redis or of Lanework's code; docs/faults.md gives its rules."""

from tests.chaos.checker.callers import Attempts, Cancels, Results
from tests.chaos.checker.gathered import Chunks, Edits
from tests.chaos.checker.lanes import Lanes
from tests.chaos.checker.locks import Locks
from tests.chaos.checker.rules import VIOLATIONS, Verdict
from tests.chaos.checker.runs import Runs
from tests.chaos.checker.setting import Setting
from tests.chaos.checker.stops import Stops
from tests.chaos.checker.ticks import Ticks
from tests.chaos.checker.workflows import Handlers, Orders
from tests.chaos.history import Event

__all__ = ["VIOLATIONS", "check"]


def check(records):
    """`records()` gives the history from its start."""
    setting, verdict = Setting(records()), Verdict()
    lanes = Lanes(setting, verdict)
    runs = Runs(setting, verdict, lanes)
    others = [rules(setting, verdict, runs) for rules in (Stops, Cancels, Results, Attempts)]
    everyone = [
        lanes,
        runs,
        *others,
        *(rules(setting, verdict) for rules in (Chunks, Edits, Orders, Handlers, Locks, Ticks)),
    ]
    names = {int(event): f"on_{event.name.lower()}" for event in Event}
    handlers = {
        event: [getattr(rules, name) for rules in everyone if hasattr(rules, name)]
        for event, name in names.items()
    }
    for position, (event, *fields) in enumerate(records()):
        for handler in handlers[event]:
            handler(position, *fields)
    for rules in everyone:
        rules.conclude()
    return verdict
