"""What an operator changes: jobs, steps, and whether queues, tasks and limits are paused."""

import os
from collections.abc import Sequence
from enum import StrEnum
from typing import Literal

from lanework.queues.admin.operators import operator
from lanework.queues.jobs.records import Status, status_of
from lanework.queues.operations import Operation, operation
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import text
from lanework.queues.subject import Subject
from lanework.values.errors import InvalidState, JobNotFound
from lanework.values.names import plain_name, task_name
from lanework.values.size_limits import check_name

_PORTION = 50


class Action(StrEnum):
    CANCEL = "cancel"
    DISCARD = "discard"
    FORGET = "forget"
    RETRY = "retry"
    FORCE_RETRY = "force retry"
    WAKE = "wake"


class Change(StrEnum):
    """What came of an action on one job, unless the job's status ruled it out."""

    DONE = "done"
    MISSING = "missing"
    HANDLED = "handled"
    """The dead letter's failure was handled, so its retry must be forced."""


WHY_NOT_RETRIED = "an on_failure task or a caller was told of the failure, and may have undone its steps"


_CHANGES = {change.encode(): change for change in Change}


class Admin(Subject):
    @operation
    def change_jobs(self, action: Action, ids: Sequence[str]) -> Operation[list[Change | Status]]:
        """For each id, what came of the action, or the status that rules it out."""
        replies: list[bytes] = []
        for start in range(0, len(ids), _PORTION):
            portion, cancels = ids[start : start + _PORTION], action is Action.CANCEL
            # A cancel that a failover could undo would let the job run after all.
            replies += yield self._script(
                "admin/change_jobs", action.value, _token(), operator.get(), *portion, confirm=cancels
            )
            if cancels:
                yield self._script("schedules/remove_canceled_entries", *portion)
        return [_CHANGES.get(reply) or status_of(None, reply) for reply in replies]

    def retry_behind(self, ids: Sequence[str]) -> tuple[str, list[str]]:
        """Takes a lane's dead letters from its head back. The earliest becomes the head, and the rest retry.

        Returns the head, or "" if none of them holds the lane, and those that were retried.
        """
        head, retried = scripts.run(self._client, "admin/retry_behind", _token(), operator.get(), *ids)
        return text(head), [text(job_id) for job_id in retried]

    @operation
    def override_step(self, job_id: str, name: str, result: bytes | None) -> Operation[None]:
        """Mark a step done with this result, or with None forget it."""
        name, marked = check_name(name, "The step's name"), () if result is None else (result,)
        reply = text(
            (yield self._script("steps/override_step", job_id, name, _token(), operator.get(), *marked))
        )
        if reply == "missing":
            raise JobNotFound(f"There is no job {job_id!r}.")
        if reply == "no step":
            raise InvalidState(f"Job {job_id} has no record of a step {name!r}.")
        if reply != "done":
            raise InvalidState(f"Job {job_id} is {reply}, so its steps cannot be changed.")

    def compact_queue(self, name: str) -> None:
        """Drop the ids of ended and deleted jobs, which count as waiting until a worker skips them."""
        offset: int | None = 0
        while offset is not None:
            offset = scripts.run(self._client, "admin/compact", name, offset)

    def switch_queue(self, action: Literal["pause", "resume", "close", "open"], name: str) -> None:
        """Workers claim nothing from a paused queue. Producers are refused at a closed one."""
        scripts.run(self._client, "admin/set_flag", action, "queue", plain_name(name, "The queue's name"))

    def switch_task(self, action: Literal["pause", "resume"], name: str) -> None:
        scripts.run(self._client, "admin/set_flag", action, "task", task_name(name))

    @operation
    def pause_limit(self, name: str, seconds: float) -> Operation[None]:
        yield self._script("admin/set_flag", "hold", "limit", name, round(seconds * 1000))


def _token() -> str:
    """Lets a script recognize a call that is repeated because its reply was lost."""
    return os.urandom(6).hex()
