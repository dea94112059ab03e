"""Acts on what is due in rq-scheduler's store. Only a scheduler enqueues ticks."""

from lanework.app import App
from lanework.queues.maintenance.maintenance import Pending, Role
from lanework.queues.schedules.definition import Definition
from lanework.queues.schedules.entries import Entry
from lanework.queues.schedules.ticks import TickResult
from lanework.rq.importing import BackgroundImports
from lanework.scheduler.maintenance import PeriodicTask, WhenPending
from lanework.tasks import registry
from lanework.values.errors import LaneworkError, RedisFull
from lanework.workers.logs import log, log_refusal
from lanework.workers.retry_policy import UNKNOWN_TASK_PATIENCE

_LOOK_SECONDS = 0.5
_RENEW_SECONDS = 5.0
_DEFERRED_SECONDS = 1.0
_MOST_TICKS = 100  # in one round, so that the rest of maintenance is not held up
_REFUSALS = {"closed": "is closed", "full": "is full", "rq worker": "is served by a worker of RQ"}


def periodic_tasks(app: App, role: Role) -> list[PeriodicTask]:
    runner = ScheduleRunner(app, role)
    deferred = BackgroundImports(app, UNKNOWN_TASK_PATIENCE, log_refusal)
    shared: list[PeriodicTask] = [
        (_LOOK_SECONDS, WhenPending(Pending.SCHEDULES, runner.look)),
        (_DEFERRED_SECONDS, WhenPending(Pending.DEFERRED, deferred.look)),
    ]
    return [(_RENEW_SECONDS, runner.declare), *shared] if role == "scheduler" else shared


class ScheduleRunner:
    def __init__(self, app: App, role: Role) -> None:
        self._app, self._fires = app, role == "scheduler"
        crons = app.crons.items() if self._fires else ()
        definitions = (Definition.of(name, app.tasks[name].without_hooks().prepare(), c) for name, c in crons)
        self._declared = {definition.id: definition for definition in definitions}
        self._started = False
        self._offset = 0

    def declare(self) -> None:
        """If two schedulers define a schedule differently, the one that started last wins."""
        store, queues = self._app.store, self._app.queue_names()
        versions = {definition.id: definition.version for definition in self._declared.values()}
        to_save, removed = store.ticks.renew(versions, queues)
        for schedule_id in to_save if self._started else self._declared:
            store.schedules.save(self._declared[schedule_id], "code", queues)
        self._started = True
        for name in removed:
            log.info("Schedule %r is no longer in the code, and was removed.", name)

    def look(self) -> bool:
        """Act on one page of what is due. Entries that stay due, such as other apps', are paged past."""
        store = self._app.store
        page = store.schedules.read_due(self._offset, registry.app_queues(self._app))
        gone = store.schedules.enqueue_due([entry for entry in page.entries if not entry.recurrence])
        moved_on = 0
        for entry in page.entries:
            if moved_on == _MOST_TICKS:
                return True
            moved_on += self._is_mine(entry) and self._tick(entry, page.now)
        self._offset = self._offset + max(page.looked_at - gone - moved_on, 0) if page.has_more else 0
        return page.has_more

    def _is_mine(self, entry: Entry) -> bool:
        if entry.source != "code":
            return self._fires
        declared = self._declared.get(entry.schedule_id)
        return declared is not None and declared.version == entry.version

    def _tick(self, entry: Entry, now: int) -> bool:
        """Returns True if the schedule has moved on to its next tick."""
        if not entry.recurrence:
            return False
        try:
            fired = self._app.store.ticks.fire(entry, entry.recurrence, now)
        except RedisFull:  # That has its own alert. The schedule stays due, and maintenance goes on.
            return False
        except LaneworkError:
            raise
        except Exception as error:  # Another tool has damaged this schedule, and the rest must go on.
            self._alert(entry, f"is damaged ({type(error).__name__}). Remove it, and add it again")
            return False
        if fired.result is TickResult.SKIPPED:
            self._alert(entry, f"skipped a tick, as job {fired.detail} of the one before has not ended")
        elif fired.result is TickResult.REFUSED and fired.is_news:
            why = _REFUSALS.get(fired.detail, "refuses it")
            self._alert(entry, f"cannot enqueue its tick, as queue {entry.queue!r} {why}. It keeps trying")
        return fired.result in (TickResult.FIRED, TickResult.MOVED, TickResult.SKIPPED)

    def _alert(self, entry: Entry, what: str) -> None:
        task, queue = self._app.tasks.get(entry.task), self._app.queues.get(entry.queue)
        owner = (task and task.policy.owner) or (queue and queue.owner) or None
        name = entry.name[:200]
        self._app.store.alerts.report("skipped_tick", name, f"Schedule {name!r} {what}.", owner)
