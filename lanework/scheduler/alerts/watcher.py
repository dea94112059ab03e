"""One health check: reads how things stand, takes the minute's sample, and has the findings announced."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from lanework.app import App
from lanework.queues.alerts.alerts import Finding, Watch
from lanework.queues.maintenance.maintenance import Role
from lanework.queues.reports.queue_states import QueueState
from lanework.queues.reports.stats import Stats
from lanework.queues.reports.time_series import Sample
from lanework.scheduler.alerts import rules, stuck_workers
from lanework.scheduler.alerts.notifier import Notifier
from lanework.tasks.registry import app_queues


class Watcher:
    def __init__(self, app: App, role: Role, notifier: Notifier) -> None:
        self._app, self._role, self._notifier = app, role, notifier
        self._has_routes = False
        self._minute: datetime | None = None
        self._samples: dict[str, list[Sample]] = {}

    def check(self) -> None:
        store = self._app.store
        with store.partial_view() as down:
            # With a shard missing, a trouble that is not seen may not have ended.
            findings, only = ([rules.of_shards(down)], "shards_down") if down else (self._findings(), "")
        for notification in store.alerts.review(findings, self._notifier.in_progress(), only=only):
            self._notifier.deliver(notification)

    def _findings(self) -> list[Finding]:
        app, store = self._app, self._app.store
        (own, watch), states = self._begin_watch(), store.queues.states()
        if (minute := watch.now.replace(second=0, microsecond=0)) != self._minute:
            self._sample(states)
            self._minute = minute
        opened = {(alert.kind, alert.subject): alert.since for alert in watch.open_alerts}
        dead = store.dead_letters.causes() if any(state.dead for state in states) else []
        owners = {name: task.policy.owner for name, task in app.tasks.items() if task.policy.owner}

        memory, was_full = store.memory.check(), ("redis_memory", "redis") in opened
        findings = list(rules.of_memory(memory, lambda: store.memory.usage(memory.used), is_open=was_full))
        # Someone who only tries a worker has never run a scheduler, and has set up nothing that needs one.
        if self._role == "worker" and (watch.had_scheduler or app.crons or self._notifier.has_recipients):
            findings.append(rules.NO_SCHEDULER)
        for state in states:
            is_lanework = state.name in own or state.workers or state.last_worker
            if state.name in watch.watched_elsewhere or (state.stock_worker and not is_lanework):
                continue
            if state.has_stale_ages:
                store.queues.correct_ages(state.name)
            is_late = state.deferred and not state.paused and state.oldest_age >= rules.LANE_SECONDS
            options = app.queues.get(state.name)
            facts = rules.QueueFacts(
                state=state,
                now=watch.now,
                owner=(options and options.owner) or self._owner_of_tasks(state.name),
                alert_age=options.alert_age if options else rules.QueueFacts.alert_age,
                task_owners=owners,
                causes=[cause for cause in dead if cause.queue == state.name],
                blocked=store.alerts.blocked_lanes(state.name, rules.LANE_SECONDS) if is_late else [],
                samples=self._samples.get(state.name, []),
                opened={kind: since for (kind, subject), since in opened.items() if subject == state.name},
            )
            findings += rules.of_queue(facts)
        if any(limit.breaker for limit in app.limits.values()):
            findings += self._breakers(watch.now)
        if watch.has_stuck_workers:
            findings += stuck_workers.findings(app)
        return findings + [finding for check in app.health_checks for finding in check()]

    def _breakers(self, now: datetime) -> Iterator[Finding]:
        """A breaker belongs to whoever owns all of its tasks."""
        app = self._app
        for name, count in app.store.limits.open_breakers(now).items():
            if limit := app.limits.get(name):
                owners = {task.policy.owner for task in app.tasks.values() if limit in task.policy.limits}
                owner = owners.pop() if len(owners) == 1 else None
                yield rules.of_breaker(name, count if limit.per_tenant else None, owner)

    def _begin_watch(self) -> tuple[list[str], Watch]:
        """Also returns the app's queues. Most apps have no routes, and spend no command on reading them."""
        had_routes = self._has_routes
        own = app_queues(self._app) if had_routes else self._app.queue_names()
        watch = self._app.store.alerts.begin_watch(self._role, own)
        self._has_routes = watch.has_routes
        return self._begin_watch() if watch.has_routes and not had_routes else (own, watch)

    def _owner_of_tasks(self, queue: str) -> str | None:
        """A queue without an owner belongs to whoever owns all of its tasks."""
        owners = {task.policy.owner for task in self._app.tasks.values() if task.spec.queue == queue}
        return owners.pop() if len(owners) == 1 else None

    def _sample(self, states: Sequence[QueueState]) -> None:
        store = self._app.store
        totals = {each.queue: each for each in store.stats.by_queue()}
        rows = {}
        for state in states:
            runs = totals.get(state.name) or Stats(state.name, "")
            waiting, age = state.ready + state.deferred, round(state.oldest_age * 1000)
            rows[state.name] = (waiting, age, runs.finished, runs.failed, runs.retried)
        store.time_series.add_sample(rows)
        self._samples = store.time_series.last_hour()
