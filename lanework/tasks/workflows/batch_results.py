"""Reads a batch's jobs and their results, a page at a time."""

from collections.abc import Sequence
from typing import Any

from lanework.queues.operations import Operation
from lanework.tasks.app_state import AppState
from lanework.tasks.job import Job
from lanework.tasks.workflows.results import load_result
from lanework.values.durations import Duration
from lanework.values.errors import JobFailed


class BatchReader:
    """Each of its operations gives the next page, which is empty after the last."""

    def __init__(self, app: AppState, batch_id: str) -> None:
        self._app, self._batch_id = app, batch_id
        self._position = 0

    def next_jobs(self) -> Operation[list[Job[Any]]]:
        ids = yield from self._next_ids()
        self._position += len(ids)
        return [Job(self._app, job_id, seen=True) for job_id in ids]

    def next_results(self, timeout: Duration | None, return_exceptions: bool) -> Operation[list[Any]]:
        if not (ids := (yield from self._next_ids())):
            return []
        values = []
        for job_id, stored in zip(
            ids, (yield from self._app.store.workflows.results.requests(ids)), strict=False
        ):
            if stored:
                values.append(load_result(self._app, stored.task, stored.encoded))
            elif values and not return_exceptions:  # The caller gets these before it waits, or gets an error.
                break
            else:
                values.append((yield from self._wait_for(job_id, timeout, return_exceptions)))
        self._position += len(values)
        return values

    def _next_ids(self) -> Operation[Sequence[str]]:
        return self._app.store.batches.job_ids.requests(self._batch_id, self._position)

    def _wait_for(self, job_id: str, timeout: Duration | None, return_exceptions: bool) -> Operation[Any]:
        try:
            return (yield from Job(self._app, job_id, seen=True)._result(timeout))
        except JobFailed as error:
            if return_exceptions:
                return error
            raise
