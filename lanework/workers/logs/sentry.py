"""Reports dead letters to Sentry, if the app has called `sentry_sdk.init()`.

Each run gets scopes of its own, so no job's tags or breadcrumbs reach another's events. No event from a job
or from Lanework's logger has local variables, since a job's arguments are among them.
"""

import atexit
import contextlib
import functools
import json
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import Queue
from typing import Any, Self

from lanework.queues.claims.values import Claim, RunFailure
from lanework.workers.logs.records import log

PATIENCE = 2.0
"""How long a process that is about to end waits for Sentry to take one event. The SDK waits as long."""

_LONGEST_EXIT = 10.0
_MOST_WAITING = 10_000
_SCOPE_DATA = ("tags", "user", "contexts", "extra", "breadcrumbs", "fingerprint")
_SENT_BY = "_lanework_sent_by"

_Event = dict[str, Any]


def active_sdk() -> Any:
    """None unless the app has set Sentry up, with version 2 of its SDK or a later one."""
    sdk = sys.modules.get("sentry_sdk")
    if not (sdk and hasattr(sdk, "get_global_scope") and sdk.get_client().is_active()):
        return None
    _watch_own_logger(sdk)
    return sdk


@dataclass(eq=False)
class JobScope:
    """What Sentry knows of one run: its scopes, or their data if it ran in another process."""

    data: _Event = field(default_factory=dict)
    was_sent: bool = False
    """The job's own code has sent the error that ended it."""
    scopes: tuple[Any, Any] | None = None
    run_id: str = ""

    @classmethod
    def enter(cls, claim: Claim) -> Self | None:
        """For the rest of the current context, which must be the job's own."""
        if sdk := active_sdk():
            with contextlib.suppress(Exception):  # A change in the SDK must not fail every job.
                isolation, current = scopes = _new_scopes(sdk, claim)
                run_id = f"{claim.job_id} {claim.token}"
                isolation.add_event_processor(functools.partial(_from_job, run_id))
                sdk.Scope.set_isolation_scope(isolation)
                sdk.Scope.set_current_scope(current)
                return cls(scopes=scopes, run_id=run_id)
        return None

    def note_ending(self, error: BaseException) -> None:
        self.was_sent = vars(error).get(_SENT_BY) == self.run_id

    def pack(self) -> str:
        event: _Event = {}
        for scope in self.scopes or ():
            event = scope.apply_to_event(event, {}) or event
        data = {name: event[name] for name in _SCOPE_DATA if name in event}
        return json.dumps([data, self.was_sent], default=_as_text, skipkeys=True)

    @classmethod
    def unpack(cls, packed: str) -> Self:
        return cls(*json.loads(packed))


def report_dead_letter(
    claim: Claim, failure: RunFailure, error: BaseException | None, scope: JobScope | None
) -> None:
    if (sdk := active_sdk()) and not (scope and scope.was_sent):
        claim = claim._replace(payload=b"")
        _sender.submit(functools.partial(_send, sdk, claim, failure, error, scope or JobScope()))


def flush(seconds: float) -> None:
    """Waits for the dead letters' events to be sent, unless Sentry stops taking them."""
    _sender.flush(seconds)


class _Sender:
    """Sends one event at a time, on its own thread. The SDK's queue drops all but 100 of a burst."""

    def __init__(self) -> None:
        self._waiting: Queue[Callable[[], None]] = Queue(_MOST_WAITING)
        self._changed = threading.Condition()
        """Guards the two below."""
        self._unsent = 0
        self._has_thread = False

    def submit(self, send: Callable[[], None]) -> None:
        with self._changed, contextlib.suppress(RuntimeError):  # The system may have no thread to spare.
            if not self._waiting.full():
                self._waiting.put(send)
                self._unsent += 1
            if not self._has_thread:
                threading.Thread(target=self._run, name="lanework-sentry", daemon=True).start()
                self._has_thread = True
                atexit.register(self.flush, _LONGEST_EXIT)  # The SDK's own runs after it.

    def flush(self, seconds: float) -> None:
        give_up_at = time.monotonic() + seconds
        with self._changed:
            while self._unsent and time.monotonic() < give_up_at and self._changed.wait(PATIENCE):
                pass

    def _run(self) -> None:
        while True:
            try:
                self._waiting.get()()
            except Exception as error:
                log.warning("A dead letter could not be reported to Sentry (%s).", type(error).__name__)
            with self._changed:
                self._unsent -= 1
                self._changed.notify_all()


_sender = _Sender()


def _send(sdk: Any, claim: Claim, failure: RunFailure, error: BaseException | None, job: JobScope) -> None:
    mechanism = {"type": "lanework", "handled": False}
    # The SDK renames a scope's transaction after any span that has no parent, such as a query.
    event: _Event = {"level": "error", "logger": log.name, "transaction": claim.task, **job.data}
    hint: _Event = {}
    isolation, current = (each.fork() for each in job.scopes or _new_scopes(sdk, claim))
    if error is None:
        value = {"type": failure.error, "value": failure.message, "mechanism": mechanism}
        event["exception"] = {"values": [value]}
    else:
        described, real_hint = sdk.utils.event_from_exception(error, mechanism=mechanism)
        event["exception"] = described["exception"]
        # The SDK drops an exception object that it has seen, but several jobs may die of the same one.
        hint["exc_info"] = (type(error), Exception(), None)
        isolation.add_event_processor(functools.partial(_with_hint, real_hint))
    if error is None or failure.error == "Timeout":  # No stack tells these apart, or groups them.
        event.setdefault("fingerprint", ["lanework", claim.task, failure.error])
    isolation.set_tags({**job.data.get("tags", {}), "lanework.dead_letter": "true"})
    with sdk.scope.use_isolation_scope(isolation), sdk.scope.use_scope(current):
        sdk.capture_event(event, hint)
    sdk.flush(PATIENCE + 1)  # Longer, so that `flush` above can tell that Sentry does not answer.


def _new_scopes(sdk: Any, claim: Claim) -> tuple[Any, Any]:
    """They keep the tags that the app set as it started."""
    isolation, current = sdk.get_isolation_scope().fork(), sdk.get_current_scope().fork()
    for scope in (isolation, current):
        scope.clear_breadcrumbs()
    isolation.set_new_propagation_context()
    current.set_transaction_name(claim.task, source="task")
    tags = {
        "task": claim.task,
        "job_id": claim.job_id,
        "queue": claim.queue,
        "lane": claim.lane,
        "subject": claim.metadata.subject,
        "correlation_id": claim.metadata.correlation_id,
        "attempt": str(claim.metadata.failures + 1),
    }
    for name, value in tags.items():
        if value:  # Sentry refuses a tag that is longer, or has a line break.
            isolation.set_tag(f"lanework.{name}", " ".join(value.splitlines())[:199])
    return isolation, current


@functools.cache
def _watch_own_logger(sdk: Any) -> None:
    sdk.get_global_scope().add_event_processor(_from_own_logger)


def _from_own_logger(event: _Event, hint: _Event) -> _Event | None:
    if str(event.get("logger")).partition(".")[0] != log.name:
        return event
    # The SDK's logging integration would make a second event of a dead letter's line.
    return None if hasattr(hint.get("log_record"), "outcome") else _without_secrets(event)


def _from_job(run_id: str, event: _Event, hint: _Event) -> _Event:
    if (error := (hint.get("exc_info") or (None, None))[1]) is not None:
        vars(error)[_SENT_BY] = run_id
    return _without_secrets(event)


def _with_hint(real_hint: _Event, event: _Event, hint: _Event) -> _Event:
    hint.update(real_hint)
    return event


def _without_secrets(event: _Event) -> _Event:
    sdk = sys.modules["sentry_sdk"]
    is_message = not event.keys() & {"type", "exception", "stacktrace", "threads"}
    if is_message and sdk.get_client().options.get("attach_stacktrace"):
        # The SDK would attach a stack after this, with its variables.
        frames = [each for each in sdk.utils.current_stacktrace()["frames"] if each["module"] != __name__]
        event["threads"] = {"values": [{"stacktrace": {"frames": frames}, "crashed": False, "current": True}]}
    stacks = [each for kind in ("exception", "threads") for each in event.get(kind, {}).get("values", ())]
    for holder in (event, *stacks):
        if isinstance(stack := holder.get("stacktrace"), dict):
            for frame in stack.get("frames", ()):
                frame.pop("vars", None)
    event.get("extra", {}).pop("sys.argv", None)  # It may have a Redis URL with its password.
    return event


def _as_text(value: object) -> str:
    return value.isoformat() if hasattr(value, "isoformat") else repr(value)
