"""What a test gets as `lanework`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar, cast

from lanework.app import App
from lanework.queues.jobs.records import Status
from lanework.scheduler import cron
from lanework.tasks import registry
from lanework.tasks.job import Job
from lanework.tasks.run import running
from lanework.tasks.task import Task
from lanework.tasks.workflows.signals import WEEK
from lanework.testing.inline_worker import InlineWorker
from lanework.testing.records import Enqueued, Ran, waiting_jobs
from lanework.testing.sandbox import Sandbox
from lanework.testing.stopping import Stop
from lanework.values.control_flow import Retry, Snooze
from lanework.values.durations import Duration, seconds
from lanework.values.errors import InvalidState, InvalidValue
from lanework.values.exception_groups import leaves
from lanework.workers.child.run_state import Interruption

Function = TypeVar("Function", bound=Callable[..., Any])

_SCHEDULER = "pytest"
_RATE_GAP = 1.0  # Jobs that a rate spaces this closely count as due.
_ENDED = (Status.FINISHED, Status.FAILED, Status.CANCELED)


@dataclass
class Crash:
    """One pass of `crashes()`. `where` is None until the crash, and all through the last pass."""

    number: int
    where: str | None = None
    points_passed: int = 0


class Harness:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._everything = App()
        self._inline_worker: InlineWorker | None = None
        self._crash: Crash | None = None
        self._stops: dict[str, Stop] = {}
        sandbox.after_enqueue = lambda: self._reached("after it enqueued a job")

    @property
    def url(self) -> str:
        """The private Redis, for a process that the test starts."""
        return self._sandbox.store.client.url

    def use(self, *apps: App) -> None:
        """Serve apps that the test has not enqueued on: for their cron tasks, or for `task_named`."""
        for app in apps:
            registry.publish(app)

    def enqueued(self, task: Task[..., Any] | str | None = None) -> list[Enqueued]:
        """The jobs that wait to run, in the order in which they were enqueued."""
        jobs, name = waiting_jobs(self._sandbox, self._merged_app()), getattr(task, "name", task)
        return [job for job in jobs if name in (None, job.task)]

    def run_one(self, *, queue: str | None = None, raise_errors: bool = True) -> Ran:
        """Run the job that is next."""
        __tracebackhide__ = True
        return _require(self._run(queue, raise_errors))

    async def arun_one(self, *, queue: str | None = None, raise_errors: bool = True) -> Ran:
        __tracebackhide__ = True
        return _require(await self._arun(queue, raise_errors))

    def drain(
        self,
        *,
        queue: str | None = None,
        raise_errors: bool = True,
        fast_forward: bool = False,
        max_runs: int = 1000,
    ) -> list[Ran]:
        """Run jobs until none is due. `fast_forward` also moves the clock past delays, sleeps and waits."""
        __tracebackhide__ = True
        runs: list[Ran] = []
        while (ran := self._run(queue, raise_errors)) or self._skip_wait(queue, fast_forward):
            _count(runs, ran, max_runs)
        return runs

    async def adrain(
        self,
        *,
        queue: str | None = None,
        raise_errors: bool = True,
        fast_forward: bool = False,
        max_runs: int = 1000,
    ) -> list[Ran]:
        __tracebackhide__ = True
        runs: list[Ran] = []
        while (ran := await self._arun(queue, raise_errors)) or self._skip_wait(queue, fast_forward):
            _count(runs, ran, max_runs)
        return runs

    def now(self) -> datetime:
        """The time as Lanework sees it."""
        return self._sandbox.redis.now()

    def advance(self, duration: Duration) -> None:
        """Move Lanework's clock forward. Delayed jobs, retries and cron ticks fall due, but do not run."""
        amount = seconds(duration, "The time to advance", allow_zero=True)
        if not self._apps():
            raise InvalidState("This test has used no app yet. Call lanework.use(app) first.")
        self._sandbox.redis.remove_reader(self._sandbox.redis.job_ids())
        self._enqueue_ticks()  # A schedule counts from when a scheduler first saw it.
        self._move_clock(amount)
        self._enqueue_ticks()

    def signal(self, name: str, value: object = None, *, keep: Duration = WEEK) -> bool:
        """As `app.signal`. The jobs that wait for it fall due, but do not run."""
        return self._everything.signal(name, value, keep=keep)

    def time_out(
        self, job: Job[Any] | None = None, *, before: str | None = None, during: str | None = None
    ) -> None:
        """Time out the job that is running, or this job when it runs: at once, or at the step named."""
        __tracebackhide__ = True
        self._stop(job, Stop(Interruption.TIMEOUT, before, during))

    def cancel(
        self, job: Job[Any] | None = None, *, before: str | None = None, during: str | None = None
    ) -> None:
        """Cancel the job that is running, or this job when it runs: at once, or at the step named."""
        __tracebackhide__ = True
        self._stop(job, Stop(Interruption.CANCEL, before, during))

    def crashes(self) -> Iterator[Crash]:
        """Repeat a loop's body on an empty Redis, crashing a job one side effect later each time."""
        __tracebackhide__ = True
        if self.enqueued():
            raise InvalidState("Each pass of lanework.crashes() empties Redis. Enqueue inside the loop.")
        crash = Crash(1)
        while True:
            self._sandbox.redis.empty()
            self.use(*self._apps())
            self._crash = crash
            try:
                yield crash
            finally:
                self._crash = None
            if crash.where is None:
                break
            crash = Crash(crash.number + 1)
        if crash.number == 1:
            raise AssertionError("No job finished or had a side effect. Call lanework.drain() in the loop.")

    def side_effect(self, function: Function) -> Function:
        """Wrap a function, so that `crashes()` also crashes a job just after each call of it."""
        where = f"after it called {getattr(function, '__name__', function)}"

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            result = await function(*args, **kwargs)
            self._reached(where)
            return result

        def called(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            self._reached(where)
            return result

        wrapper = awaited if inspect.iscoroutinefunction(function) else called
        return cast(Function, functools.wraps(function)(wrapper))

    def _run(self, queue: str | None, raise_errors: bool) -> Ran | None:
        __tracebackhide__ = True
        with self._new_worker() as inline_worker:
            execution = inline_worker.claim(self._queues(queue))
            return self._checked(inline_worker.run(execution), raise_errors) if execution else None

    async def _arun(self, queue: str | None, raise_errors: bool) -> Ran | None:
        __tracebackhide__ = True
        with self._new_worker() as inline_worker:
            execution = inline_worker.claim(self._queues(queue))
            return self._checked(await inline_worker.arun(execution), raise_errors) if execution else None

    def _stop(self, job: Job[Any] | None, stop: Stop) -> None:
        __tracebackhide__ = True
        if not isinstance(job, Job | None):
            raise InvalidValue(f"Give the job that enqueue returned, not a {type(job).__name__}.")
        if stop.before and stop.during:
            raise InvalidValue("A job is stopped at one point. Give before= or during=, not both.")
        execution = self._inline_worker.execution if self._inline_worker else None
        if execution and (job is None or job.id in execution.job_ids):
            execution.check_can_stop(stop)
            if stop.step:
                self._stops[execution.claim.job_id] = stop
            else:
                execution.stop_now(stop.why)
        elif job is None:
            raise InvalidState("No job is running. To stop one when it runs, pass that job.")
        elif (status := job.status()) in _ENDED:
            raise InvalidState(f"Job {job.id} is {status}, so it has no run to stop.")
        else:
            self._stops[job.id] = stop

    def _checked(self, ran: Ran, raise_errors: bool) -> Ran:
        __tracebackhide__ = True
        _raise_its_error(ran, raise_errors)
        if ran.status in _ENDED and (stop := self._stops.pop(ran.job.id, None)):
            where = f"at step {stop.step!r}" if stop.step else "at once"
            raise AssertionError(f"A job of {ran.task} was to be stopped {where}, but it ended before that.")
        return ran

    def _new_worker(self) -> InlineWorker:
        self._sandbox.relay()
        self._inline_worker = InlineWorker(
            self._merged_app(), self._apps(), self._stops, self._reached, self._sandbox
        )
        self._maintain()
        return self._inline_worker

    def _reached(self, point: str) -> None:
        crash, inline_worker, run = self._crash, self._inline_worker, running.get()
        if crash and inline_worker and run and crash.where is None:
            crash.points_passed += 1
            if crash.points_passed == crash.number:
                crash.where = f"{run.task} crashed {point}"
                print(f"Pass {crash.number}: {crash.where}.")  # pytest shows it if the test fails
                inline_worker.crash()

    def _apps(self) -> list[App]:
        return [app for app in list(self._sandbox.apps) if app is not self._everything]

    def _merged_app(self) -> App:
        for app in self._apps():
            self._everything.tasks |= app.tasks
            self._everything.queues |= app.queues
        return self._everything

    def _queues(self, only: str | None) -> list[str]:
        """The heaviest first."""
        names = [only] if only else sorted(state.name for state in self._sandbox.store.queues.states())
        return sorted(names or ["default"], key=lambda name: -self._everything.queue_options(name).weight)

    def _skip_wait(self, queue: str | None, fast_forward: bool) -> bool:
        """Moves the clock to the next timer, if a job that the drain should run is waiting for one."""
        states = [each for each in self._sandbox.store.queues.states(self._queues(queue)) if not each.paused]
        is_gathering = any(each.gathering for each in states)
        if not (is_gathering or any(each.limited or (fast_forward and each.scheduled) for each in states)):
            return False
        if any(each.ready for each in states):
            return False  # They could not be claimed, and time will not change that.
        wait = self._sandbox.redis.seconds_to_next_timer()
        if wait is None or (wait > _RATE_GAP and not (fast_forward or is_gathering)):
            return False
        if wait > _RATE_GAP:  # The test did not ask for time to pass, and may yet read a job that has ended.
            self._sandbox.redis.add_reader(self._ended_jobs())
        self._move_clock(max(wait, 0) + 0.001)
        return True

    def _ended_jobs(self) -> list[str]:
        infos = self._sandbox.store.jobs.infos(self._sandbox.redis.job_ids())
        return [info.id for info in infos if info.status in (Status.FINISHED, Status.CANCELED)]

    def _move_clock(self, amount: float) -> None:
        self._sandbox.redis.move_clock(amount)
        self._maintain()

    def _maintain(self) -> None:
        run_round = self._sandbox.store.maintenance.run_round
        while (done := run_round(_SCHEDULER, "scheduler", 0, reclaim=False)) and done.next_in == 0:
            pass

    def _enqueue_ticks(self) -> None:
        everything = self._merged_app()
        for app in self._apps():
            everything.crons |= app.crons
        for _, periodic_task in cron.periodic_tasks(everything, "scheduler"):
            while periodic_task() is True:
                pass


def _raise_its_error(ran: Ran, raise_errors: bool) -> None:
    __tracebackhide__ = True
    if raise_errors and ran.error and not all(isinstance(each, Retry | Snooze) for each in leaves(ran.error)):
        ran.error.add_note(
            f"Raised by a job of {ran.task}, which is now {ran.status}. Pass raise_errors=False to go on."
        )
        raise ran.error


def _require(ran: Ran | None) -> Ran:
    __tracebackhide__ = True
    if ran is None:
        raise AssertionError("No job is due. lanework.enqueued() lists those that wait.")
    return ran


def _count(runs: list[Ran], ran: Ran | None, most: int) -> None:
    __tracebackhide__ = True
    runs += [ran] if ran else []
    if len(runs) > most:
        raise AssertionError(
            f"Jobs were still running after {most} runs, the last of {runs[-1].task}. "
            "One may retry or enqueue for ever. If not, raise max_runs."
        )
