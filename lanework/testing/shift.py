"""A worker's whole life, for one job: it signs on, claims, runs, settles and signs off."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Self

from lanework.app import App
from lanework.queues import claims, crew
from lanework.queues.claims import Claim, Ending, Outcome, Room, Stop, Turn
from lanework.tasks.errors import InvalidState, JobFailed
from lanework.tasks.run import RunEnded
from lanework.testing.records import Ran
from lanework.workers import adoption, verdicts
from lanework.workers.board import Board
from lanework.workers.execution import Execution
from lanework.workers.run_host import Site

_ONE_JOB: Room = {"threads": 1, "loop": 0, "ahead": 0, "quick": {}}


class Crashed(RunEnded):
    """Stands for the death of the job's process."""


class WatchedExecution(Execution):
    """Keeps what the task returned or raised, and reports each point at which a crash would matter."""

    def __init__(self, site: Site, claim: Claim, passing: Callable[[str], None]) -> None:
        super().__init__(site, claim, 0)
        self.result: Any = None
        self.error: BaseException | None = None
        self._passing = passing

    def record_step(self, name: str, result: bytes) -> None:
        self._passing(f"after step {name!r} acted, before it was recorded")
        super().record_step(name, result)
        self._passing(f"after step {name!r} was recorded")

    def checkpoint(self, cursor: bytes) -> None:
        self._passing("before a checkpoint was saved")
        super().checkpoint(cursor)
        self._passing("after a checkpoint")

    def _failed(self, error: BaseException) -> Outcome:
        self.error = error
        return super()._failed(error)

    def _finished(self, value: Any) -> Outcome:
        self.result = value
        try:
            self._passing("after it returned, before that was recorded")
        except Crashed as crash:
            return self._failed(crash)
        return super()._finished(value)


class Shift:
    """`everything` is an app with the tasks and queues of all `apps`."""

    def __init__(self, everything: App, apps: Sequence[App], passing: Callable[[str], None]) -> None:
        self.execution: WatchedExecution | None = None
        self._everything, self._apps, self._passing = everything, apps, passing
        self._link = everything.link
        self._worker, self._holder = crew.new_name(), crew.new_holder()
        self._crashed = False

    def __enter__(self) -> Self:
        self._board = Board.create(1)
        return self

    def __exit__(self, *error: object) -> None:
        self._board.close()
        claims.release(self._link, self._holder, (), close=True)
        crew.sign_off(self._link, self._worker)

    def claim(self, queues: Sequence[str]) -> WatchedExecution | None:
        """Takes the next job of the first of these queues to have one."""
        crew.Member(self._everything, self._worker, use_loop=False).beat(
            queues, [self._holder], [self._holder]
        )
        options = map(self._everything.queue_options, queues)
        turns = [Turn(queue.name, 0, queue.weight) for queue in options]
        call, has_more = 0, True
        while has_more:
            call += 1
            reply = claims.exchange(self._link, self._worker, self._holder, call, (), turns, _ONE_JOB)
            if reply.claims:
                return self._prepare(reply.claims[0])
            has_more = Stop.MORE in reply.stops or any(
                stop is Stop.STRANGERS and adoption.adopt(self._everything, queue)
                for queue, stop in zip(queues, reply.stops, strict=True)
            )
        return None

    def run(self, execution: WatchedExecution) -> Ran:
        if execution.task and execution.task.is_async and _is_loop_running():
            raise InvalidState(
                f"{execution.task.name} is async, and so is this test. "
                "Use `await lanework.adrain()` or `await lanework.arun_one()`."
            )
        return self._settle(execution, execution.run())

    async def arun(self, execution: WatchedExecution) -> Ran:
        if not (execution.task and execution.task.is_async):
            return self._settle(execution, await asyncio.to_thread(execution.run))
        return self._settle(execution, await asyncio.create_task(execution.arun()))

    def crash(self) -> None:
        """The claim goes at once, so Redis refuses whatever the job writes as it unwinds."""
        if execution := self.execution:
            outcome = verdicts.crashed(execution.claim, "was killed", among=0)
            claims.release(self._link, self._holder, [outcome], close=False)
            self._crashed = True
            raise Crashed

    def _prepare(self, claim: Claim) -> WatchedExecution:
        app = next((app for app in reversed(self._apps) if claim.task in app.tasks), self._everything)
        self._board.post(0, claim.token, claim.job_id, float("inf"))
        self.execution = WatchedExecution(Site(app, self._board), claim, self._passing)
        return self.execution

    def _settle(self, execution: WatchedExecution, outcome: Outcome) -> Ran:
        self.execution = None
        claim, error = execution.claim, execution.error
        job = execution.site.app.job(claim.job_id)
        if self._crashed:
            return Ran(job, claim.task, job.status(), crashed=True)
        if outcome.ending is Ending.HANDBACK:
            error = None
        elif error is not None and not isinstance(error, Exception | SystemExit):
            raise error  # Ctrl-C, pytest.fail and pytest's timeouts are meant for the test.
        elif not error and (failure := (outcome.how or {}).get("failure")):
            hint = " Pass its app to lanework.use(...)." if execution.task is None else ""
            error = JobFailed(job.id, f"Job {job.id} did not start. {failure.message}{hint}")
        claims.release(self._link, self._holder, [outcome], close=False)
        return Ran(job, claim.task, job.status(), execution.result, error)


def _is_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
