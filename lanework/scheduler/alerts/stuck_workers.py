"""The alert for a worker that runs, but has no process that can run jobs."""

from collections.abc import Iterator

from lanework.app import App
from lanework.queues.alerts.alerts import Finding

# An app that is slow to start looks the same for a while. That is no trouble if no job waits for it.
_START_SECONDS = 120


def findings(app: App) -> Iterator[Finding]:
    """One for each host, since a worker in a restart loop has a new name each time."""
    for worker in app.store.workers.stuck():
        states = app.store.queues.states(worker.queues) if worker.queues else []
        dead = [state.name for state in states if state.is_dead]
        owners = {app.queue_options(name).owner for name in worker.queues if name in app.queues}
        alone = f" Queue {dead[0]} has work and no other worker." if dead else ""
        yield Finding(
            "stuck_worker",
            worker.hostname,
            f"Worker {worker.name} is stuck: it has no process that can run jobs.{alone} "
            "See its log, and check that the app's imports and on_process_start hooks neither fail nor hang.",
            owners.pop() if len(owners) == 1 else None,
            0 if dead else _START_SECONDS,
        )
