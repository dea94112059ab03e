"""A job's runs and the actions of its operators, in the order in which they happened."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from lanework.queues.admin.operators import OperatorAction, actions_of
from lanework.queues.connection.client import Client
from lanework.queues.connection.keys import Key
from lanework.queues.history.attempts import Attempt, Attempts, moment, numbered
from lanework.queues.scripting.replies import unpacked
from lanework.queues.scripting.scripts import text
from lanework.queues.subject import Subject

_EARLIEST = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class NumberedRun:
    number: int
    attempt: Attempt
    log: str | None


@dataclass(frozen=True)
class Timeline:
    runs: Sequence[NumberedRun]
    actions: Sequence[OperatorAction]

    def events(self, most_runs: int) -> list[NumberedRun | OperatorAction]:
        """The last runs, in their own order whatever the clock did, with the actions between them."""
        events: list[NumberedRun | OperatorAction] = []
        actions = list(self.actions)
        for run in self.runs[-most_runs:]:
            while actions and actions[0].at <= (run.attempt.started_at or run.attempt.ended_at or _EARLIEST):
                events.append(actions.pop(0))
            events.append(run)
        return [*events, *actions]


class Timelines(Subject):
    def __init__(self, client: Client, attempts: Attempts) -> None:
        super().__init__(client)
        self._attempts = attempts

    def read(self, job_id: str, *, with_logs: bool) -> Timeline:
        """Log lines may hold the app's data, so they are only for those who may see arguments."""
        (fields,) = self._pipeline([("HMGET", Key.job.under(self._client.prefix, job_id), "actions", "logs")])
        actions, packed = fields or (None, None)
        logs: dict[datetime | None, str] = {}
        if with_logs:
            with suppress(TypeError, ValueError, AttributeError, OverflowError):
                logs = {moment(ended): text(lines) for ended, lines in unpacked(packed)}
        runs = [
            NumberedRun(n, each, logs.get(each.ended_at)) for n, each in numbered(self._attempts.read(job_id))
        ]
        return Timeline(runs, actions_of(actions))
