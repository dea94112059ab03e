"""Callers that cancel jobs and wait for results. Only the faults of Redis itself reach them."""

import asyncio
import threading
import time
from contextlib import suppress
from functools import partial

from lanework import JobNotFound, Unavailable
from lanework.queues.connection.keys import Key
from tests.chaos.handles import read_attempts, read_result
from tests.chaos.history import HEAD_START, Event

_PATIENCE = 600
_BUSY_SECONDS = 1.2


class Callers:
    """Jobs and producers ask through the remote service, and may ask again until the answer is yes."""

    def __init__(self, app, history, complaints):
        self._app, self._history, self._complaints = app, history, complaints
        self._threads, self._answered = {}, set()
        self._closed = threading.Event()

    def cancel(self, job, job_id):
        """Whether `cancel()` has returned."""
        self._start(self._cancel, job, job_id)
        return job in self._answered

    def wait_for(self, job, job_id):
        """Whether a caller is well inside `result()`."""
        self._start(self._wait_for, job, job_id)
        return job in self._answered

    def are_done(self):
        return not any(thread.is_alive() for thread in self._threads.copy().values())

    def close(self):
        self._closed.set()

    def _start(self, work, job, job_id):
        if job not in self._threads:
            thread = threading.Thread(target=self._guard, args=(work, job, job_id), daemon=True)
            thread.start()
            self._threads[job] = thread

    def _guard(self, work, job, job_id):
        try:
            work(job, self._app.job(job_id))
        except Exception as error:
            if not self._closed.is_set():
                self._complaints.append(f"The caller of job {job} raised {error!r}")

    def _insist(self, call):
        while not self._closed.is_set():
            with suppress(Unavailable):
                return call()
            time.sleep(0.05)
        return None

    def _cancel(self, job, handle):
        self._history.write(Event.CANCEL_CALLED, job=job)
        try:
            is_canceled = bool(self._insist(handle.cancel))
        except JobNotFound:
            is_canceled = False
        self._history.write(Event.CANCEL_RETURNED, is_canceled, job)
        self._answered.add(job)
        if is_canceled:
            self._insist(lambda: read_result(self._history, partial(handle.result, _PATIENCE), job))
            read_attempts(self._history, handle, job)

    def _has_reached_its_shard(self, handle):
        """With shards, a new loop must first find a primary and connect, which can outlast the head start."""
        if not self._app.store.has_shards():
            return True
        client = self._app.store.current().shards.of_id(handle.id).quick_client
        with suppress(Unavailable):
            return client.call("EXISTS", Key.readers.under(client.prefix, handle.id))
        return False

    def _wait_for(self, job, handle):
        """The caller's loop is busy as the job ends, or it would look before the result could expire."""

        def be_busy():
            if not self._has_reached_its_shard(handle):
                asyncio.get_running_loop().call_later(HEAD_START, be_busy)
                return
            self._answered.add(job)
            time.sleep(_BUSY_SECONDS)

        async def result():
            self._history.write(Event.RESULT_CALLED, job=job)
            asyncio.get_running_loop().call_later(HEAD_START, be_busy)
            return await handle.aresult(_PATIENCE)

        self._insist(lambda: read_result(self._history, lambda: asyncio.run(result()), job))
        read_attempts(self._history, handle, job)
