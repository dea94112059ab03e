"""rq-dashboard's buttons. Each goes through Lanework's scripts, so lanes and idempotency keys hold."""

from dataclasses import dataclass
from typing import Any

from flask import abort, request

from lanework.app import App
from lanework.queues.admin.admin import WHY_NOT_RETRIED, Action, Change
from lanework.queues.admin.selection import Criteria
from lanework.queues.jobs.records import Status
from lanework.web.rq_dashboard.pages import status_named

Json = dict[str, Any]


@dataclass(frozen=True)
class Buttons:
    app: App

    def delete_job_view(self, job_id: str) -> Json:
        status = self.app.store.jobs.info(job_id).status
        return self._change_one(_deletion_of(status), job_id, "deleted")

    def requeue_job_view(self, job_id: str) -> Json:
        return self._change_one(Action.RETRY, job_id, "requeued")

    def requeue_all(self, queue_name: str) -> Json:
        if request.method != "POST":  # rq-dashboard routes GET here too
            abort(405, valid_methods=["POST"])
        return self._change_all(Action.RETRY, Criteria(queues=(queue_name,)))

    def empty_queue(self, queue_name: str, registry_name: str) -> Json:
        status = status_named(registry_name)
        if status is Status.QUEUED:
            # The ready list has only each lane's head, and the rest of the lane must not run without it.
            return self._change_all(Action.CANCEL, Criteria(queues=(queue_name,), spare_running=True))
        return self._change_all(_deletion_of(status), Criteria(queues=(queue_name,), registry=status))

    def compact_queue(self, queue_name: str) -> Json:
        self.app.store.admin.compact_queue(queue_name)
        return {"status": "OK"}

    def _change_one(self, action: Action, job_id: str, done: str) -> Json:
        (reply,) = self.app.store.admin.change_jobs(action, [job_id])
        if reply is Change.MISSING:
            abort(404, f"There is no job {job_id!r}.")
        if reply is Change.HANDLED:
            abort(409, f"Job {job_id} was not requeued: {WHY_NOT_RETRIED}.")
        if reply is not Change.DONE:
            abort(409, f"Job {job_id} is {reply}, so it cannot be {done}.")
        return {"status": "OK"}

    def _change_all(self, action: Action, criteria: Criteria) -> Json:
        return {"status": "OK", "count": self.app.store.selections.change_all(action, criteria)[Change.DONE]}


def _deletion_of(status: Status) -> Action:
    if status in (Status.FINISHED, Status.CANCELED):
        return Action.FORGET
    return Action.DISCARD if status is Status.FAILED else Action.CANCEL
