"""A running job whose enqueue finds Redis full waits for room. If it failed, it would repeat its work."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from lanework.queues.operations import Operation, Request, pause
from lanework.tasks.app_state import AppState
from lanework.tasks.enqueueing.deadlock import DeadlockCheck
from lanework.tasks.run import current, current_control
from lanework.values.errors import RedisFull, Unavailable

T = TypeVar("T")

_PATIENCE_SECONDS = 300.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
_ALERT_EVERY_SECONDS, _ALERT_LASTS_SECONDS = 10.0, 60.0


def waiting_for_room(app: AppState, attempt: Callable[[], Operation[T]]) -> Operation[T]:
    """Inside a job, repeats an operation until Redis has room for it."""
    began, alert_at, deadlock = time.monotonic(), 0.0, DeadlockCheck(app.store)
    while True:
        try:
            return (yield from attempt())
        except RedisFull as error:
            if not current_control():
                raise
            waited = time.monotonic() - began
            if (cause := (yield from deadlock.cause(waited))) or waited >= _PATIENCE_SECONDS:
                final = RedisFull(
                    f"Redis is too full for this job to enqueue more. {cause}"
                    if cause
                    else f"The job waited {waited:.0f} s for room to enqueue, and gave up. {error}"
                )
                final.waited = True
                raise final from None
        # A Redis at its limit refuses an enqueue before the script can see that the job is canceled.
        yield from stop_if_canceled(app)
        if waited >= alert_at:
            yield from _alert(app)
            alert_at = waited + _ALERT_EVERY_SECONDS
        yield pause_for_room(min(max(waited / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE))


def pause_for_room(seconds: float) -> Request:
    if control := current_control():
        control.expect_room(seconds)
    return pause(seconds)


def stop_if_canceled(app: AppState) -> Operation[None]:
    """Ends the calling job if Redis would refuse its enqueue. An outage is left to the caller's next call."""
    if (control := current_control()) and (sender := control.sender(app.store.client.url)):
        with suppress(Unavailable):
            if (yield from app.store.admission.must_stop.requests(sender)):
                control.stop()


def _alert(app: AppState) -> Operation[None]:
    name = current().task
    owner = app.tasks[name].policy.owner if name in app.tasks else None
    message = (
        f"Jobs of {name} are waiting to enqueue, because Redis is full. One that finds no room for "
        f"{_PATIENCE_SECONDS / 60:.0f} minutes becomes a dead letter. "
        "`lanework check` says what uses the memory."
    )
    with suppress(Unavailable):
        yield from app.store.alerts.report.requests(
            "waiting_for_room", name, message, owner, _ALERT_LASTS_SECONDS
        )
