"""What an operator changes: jobs, steps, and the switches on queues, tasks and limits."""

import os
from collections.abc import Sequence
from enum import StrEnum
from typing import Literal

from lanework.queues.scripting import scripts
from lanework.queues.subject import Subject
from lanework.values.errors import InvalidState, JobNotFound
from lanework.values.names import plain_name, task_name
from lanework.values.size_limits import check_name

_CHUNK = 50


class Action(StrEnum):
    CANCEL = "cancel"
    DISCARD = "discard"
    FORGET = "forget"
    RETRY = "retry"
    WAKE = "wake"


class Admin(Subject):
    def change_jobs(self, action: Action, ids: Sequence[str]) -> list[str]:
        """For each id: "done", "missing", or the status that rules the action out."""
        replies: list[bytes] = []
        for start in range(0, len(ids), _CHUNK):
            chunk, cancels = ids[start : start + _CHUNK], action is Action.CANCEL
            # A cancel that a failover could undo would let the job run after all.
            replies += scripts.run(
                self._client, "admin/change_jobs", action.value, os.urandom(6).hex(), *chunk, confirm=cancels
            )
            if cancels:
                scripts.run(self._client, "schedules/remove_canceled_entries", *chunk)
        return [scripts.text(reply) for reply in replies]

    def retry_behind(self, ids: Sequence[str]) -> tuple[str, list[str]]:
        """Given a lane's dead letters from its consumer back, retry all but the earliest, which then holds it.

        Returns the consumer, or "" if none of them holds the lane, and those that were retried.
        """
        consumer, retried = scripts.run(self._client, "admin/retry_behind", os.urandom(6).hex(), *ids)
        return scripts.text(consumer), [scripts.text(job_id) for job_id in retried]

    def override_step(self, job_id: str, name: str, result: bytes | None) -> None:
        marked = () if result is None else (result,)
        reply = scripts.text(
            scripts.run(
                self._client,
                "steps/override_step",
                job_id,
                check_name(name, "The step's name"),
                os.urandom(6).hex(),
                *marked,
            )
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

    def hold_limit(self, name: str, seconds: float) -> None:
        scripts.run(self._client, "admin/set_flag", "hold", "limit", name, round(seconds * 1000))
