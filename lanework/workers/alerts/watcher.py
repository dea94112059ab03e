"""One health check: reads how things stand, takes the minute's sample, and has the findings announced."""

from collections.abc import Sequence
from datetime import datetime

from lanework.app import App
from lanework.queues import alerts
from lanework.queues.alerts import Finding
from lanework.queues.catalog import app_queues
from lanework.queues.chores import Role
from lanework.queues.states import QueueState, queue_states
from lanework.queues.views.alerts import open_alerts
from lanework.queues.views.dead_letters import causes
from lanework.queues.views.figures import Figures, queue_figures
from lanework.queues.views.memory import memory, usage
from lanework.queues.views.samples import Sample, add_sample, last_hour
from lanework.workers.alerts import rules, stuck_workers
from lanework.workers.alerts.courier import Courier


class Watcher:
    def __init__(self, app: App, role: Role, courier: Courier) -> None:
        self._app, self._role, self._courier = app, role, courier
        self._minute: datetime | None = None
        self._samples: dict[str, list[Sample]] = {}

    def check(self) -> None:
        for notice in alerts.review(self._app.link, self._findings(), self._courier.in_hand()):
            self._courier.deliver(notice)

    def _findings(self) -> list[Finding]:
        app, link = self._app, self._app.link
        own = app_queues(app)
        watch, states = alerts.begin_watch(link, self._role, own), queue_states(link)
        if (minute := watch.now.replace(second=0, microsecond=0)) != self._minute:
            self._sample(states)
            self._minute = minute
        opened = {(alert.kind, alert.subject): alert.since for alert in open_alerts(link)}
        dead = causes(link) if any(state.dead for state in states) else []
        owners = {name: task.policy.owner for name, task in app.tasks.items() if task.policy.owner}

        room, was_full = memory(link), ("redis_memory", "redis") in opened
        findings = list(rules.of_memory(room, lambda: usage(link, room.used), is_open=was_full))
        # Someone who only tries a worker has never run a scheduler, and has set up nothing that needs one.
        if self._role == "worker" and (watch.had_scheduler or app.crons or self._courier.has_recipients):
            findings.append(rules.NO_SCHEDULER)
        for state in states:
            is_lanework = state.name in own or state.workers or state.last_worker
            if state.name in watch.watched_elsewhere or (state.stock_worker and not is_lanework):
                continue
            is_late = state.deferred and not state.paused and state.oldest_age >= rules.LANE_SECONDS
            options = app.queues.get(state.name)
            facts = rules.QueueFacts(
                state=state,
                now=watch.now,
                owner=(options and options.owner) or self._owner_of_tasks(state.name),
                alert_age=options.alert_age if options else rules.QueueFacts.alert_age,
                task_owners=owners,
                causes=[cause for cause in dead if cause.queue == state.name],
                blocked=alerts.blocked_lanes(link, state.name, rules.LANE_SECONDS) if is_late else [],
                samples=self._samples.get(state.name, []),
                opened={kind: since for (kind, subject), since in opened.items() if subject == state.name},
            )
            findings += rules.of_queue(facts)
        findings += stuck_workers.findings(app)
        return findings + [finding for check in app.health_checks for finding in check()]

    def _owner_of_tasks(self, queue: str) -> str | None:
        """A queue without an owner belongs to whoever owns all of its tasks."""
        owners = {task.policy.owner for task in self._app.tasks.values() if task.contract.queue == queue}
        return owners.pop() if len(owners) == 1 else None

    def _sample(self, states: Sequence[QueueState]) -> None:
        link = self._app.link
        totals = {figures.queue: figures for figures in queue_figures(link)}
        rows = {}
        for state in states:
            runs = totals.get(state.name) or Figures(state.name, "")
            waiting, age = state.ready + state.deferred, round(state.oldest_age * 1000)
            rows[state.name] = (waiting, age, runs.finished, runs.failed, runs.retried)
        add_sample(link, rows)
        self._samples = last_hour(link)
