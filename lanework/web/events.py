"""A job's changes as server-sent events.

An open stream takes a thread, so only so many are open at once. Any other watcher is told how the job stands
and when to connect again, which an EventSource does by itself.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from threading import Lock
from time import monotonic
from typing import Any

from werkzeug.wrappers import Response

from lanework.queues.jobs.records import JobInfo
from lanework.queues.operations import complete
from lanework.tasks.job import Job
from lanework.tasks.workflows.watching import Watcher, state_of
from lanework.values.errors import JobNotFound

_RECONNECT_MILLISECONDS = 1000
# A write shows that a client has gone, and keeps a proxy from closing the connection.
_KEEP_ALIVE_SECONDS = 5.0
# The streams then go to other watchers.
_LONGEST_STREAM_SECONDS = 60.0


class StreamPlaces:
    """Counts the open streams. `on_change` is told their number, for a server that adds a thread for each."""

    def __init__(self, most: int, on_change: Callable[[int], object] = lambda _: None) -> None:
        self._most, self._on_change = most, on_change
        self._open, self._lock = 0, Lock()

    def take(self) -> bool:
        with self._lock:
            if is_free := self._open < self._most:
                self._open += 1
                self._on_change(self._open)
        return is_free

    def give_back(self) -> None:
        with self._lock:
            self._open -= 1
            self._on_change(self._open)


class EventStreams:
    def __init__(self, places: StreamPlaces, describe: Callable[[JobInfo], str]) -> None:
        self._places, self._describe = places, describe

    def response(self, job: Job[Any], last_event_id: str | None) -> Response:
        with ExitStack() as stack:
            watcher = stack.enter_context(closing(job.watcher()))
            first = complete(watcher.next_change(0))
            assert first
            is_known = _event_id(first) == last_event_id
            if is_known and watcher.has_seen_end:
                return Response(status=204)  # An EventSource then stops.
            is_stream = self._places.take()
            if is_stream:
                stack.callback(self._places.give_back)
            events = self._events(watcher, None if is_known else first, is_stream)
            headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
            response = Response(events, headers=headers, mimetype="text/event-stream")
            response.call_on_close(stack.pop_all().close)
            return response

    def _events(self, watcher: Watcher, first: JobInfo | None, is_stream: bool) -> Iterator[str]:
        yield f"retry: {_RECONNECT_MILLISECONDS}\n\n" + (self._event(first) if first else "")
        ends_at = monotonic() + _LONGEST_STREAM_SECONDS
        with suppress(JobNotFound):  # The client hears of that when it connects again.
            while is_stream and not watcher.has_seen_end and monotonic() < ends_at:
                change = complete(watcher.next_change(monotonic() + _KEEP_ALIVE_SECONDS))
                yield self._event(change) if change else ":\n\n"

    def _event(self, info: JobInfo) -> str:
        return f"id: {_event_id(info)}\ndata: {self._describe(info)}\n\n"


def _event_id(info: JobInfo) -> str:
    return hashlib.blake2b(repr(state_of(info)).encode(), digest_size=8).hexdigest()
