"""Executor calls and subprocesses that jobs start. Stopping a job's function stops neither.

Python has no hook for either, so a worker process wraps the few methods through which they all begin.
"""

from __future__ import annotations

import concurrent.futures
import functools
import os
import signal
import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any

from lanework.tasks.run import Run, running

if TYPE_CHECKING:
    import psutil

_FEWEST_TO_PRUNE = 64
_PICKLES_ITS_CALLS = getattr(concurrent.futures, "InterpreterPoolExecutor", ())


class SpawnedWork:
    """What one run has started. Any thread may add to it, so readers take a copy."""

    def __init__(self) -> None:
        self.calls: dict[Future[Any], Executor] = {}
        self.used_processes = self.was_cut_short = False
        self._processes: set[psutil.Process] = set()
        self._terminated: set[psutil.Process] = set()
        self._waiting: list[tuple[list[Future[Any]], Callable[[], object]]] = []

    def add_call(self, future: Future[Any], executor: Executor) -> None:
        self.calls[future] = executor
        future.add_done_callback(self.calls.pop)

    def add_process(self, process: psutil.Process) -> None:
        self.used_processes = True
        _add(self._processes, process)

    def unfinished_calls(self) -> list[Future[Any]]:
        return [call for call in self.calls.copy() if not call.done()]

    def busy_executors(self) -> set[Executor]:
        return {executor for call, executor in self.calls.copy().items() if call.running()}

    def queued_at(self) -> set[Executor]:
        """The executors for which the run waits, if none of its calls has begun."""
        calls = self.calls.copy()
        return set() if any(call.running() or call.done() for call in calls) else set(calls.values())

    def live_processes(self) -> list[psutil.Process]:
        return list(filter(_is_alive, self._processes.copy()))

    def find_descendants(self) -> None:
        """Once a process has died, nothing says which others it had started."""
        for process in self.live_processes():
            self._processes.update(descendants(process.pid))

    def stop(self, *, kill: bool = False) -> None:
        """Drop the calls that have not begun. Each process gets one SIGTERM, or with `kill` a SIGKILL."""
        for call in self.calls.copy():
            if not (call.running() or call.done()):
                self.was_cut_short = True  # First, since a canceled call's callbacks run at once.
                call.cancel()
        if kill or self._processes - self._terminated:
            self.find_descendants()
            targets = self._processes.copy() if kill else self._processes - self._terminated
            self._terminated |= targets
            self.was_cut_short |= any(map(_is_alive, targets))
            send_to_all(targets, signal.SIGKILL if kill else signal.SIGTERM)

    def call_later(self, callback: Callable[[], object]) -> None:
        """Once the calls that are now unfinished have ended. It must be safe to call twice."""
        self._waiting.append((self.unfinished_calls(), callback))

    def call_due(self) -> None:
        for entry in self._waiting.copy():
            if all(call.done() for call in entry[0]):
                with suppress(ValueError):
                    self._waiting.remove(entry)
                entry[1]()


class Tracker:
    """Gives each call and subprocess to the run that starts it. `work_of` is None for a run that is over."""

    def __init__(self, work_of: Callable[[Run], SpawnedWork | None]) -> None:
        self._work_of = work_of
        self._pid = os.getpid()
        self._known: set[psutil.Process] = set()
        self._shared: set[psutil.Process] = set()
        """Those that belong to no run, and are there for any job to use."""
        self._dead: set[psutil.Process] = set()

    def install(self) -> None:
        for owner, name, wrapper in (
            (ThreadPoolExecutor, "submit", self._submit_to_threads),
            (ProcessPoolExecutor, "submit", self._submit_to_processes),
            (subprocess.Popen, "__init__", self._start_process),
            (BaseProcess, "start", self._start_process),
        ):
            _wrap(owner, name, wrapper)

    def share(self, work: SpawnedWork) -> None:
        """For a run that is over."""
        self._shared.update(work.live_processes())

    def has_lost_shared_process(self) -> bool:
        return not all(map(_is_alive, self._shared.copy()))

    def forget_the_dead(self) -> None:
        """Forgets the shared processes that were dead at the last call too."""
        self._shared -= self._dead
        self._dead = {each for each in self._shared.copy() if not _is_alive(each)}

    def newest_stray(self) -> float:
        """How many seconds after this process the last one of its group began whose origin is unknown.

        Such a process comes of `os.fork` or `os.system`, or has outlived its parent.
        """
        psutil, newest = _psutil(), float("-inf")
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if pid != self._pid and os.getpgid(pid) == self._pid:
                    process = psutil.Process(pid)
                    if _is_alive(process) and self._known.isdisjoint([process, *process.parents()]):
                        newest = max(newest, process.create_time() - psutil.Process().create_time())
        return newest

    def _current_work(self) -> SpawnedWork | None:
        run = running.get()
        return self._work_of(run) if run else None

    def _submit_to_threads(
        self, submit: Callable[..., Future[Any]], executor: Executor, call: Any, /, *args: Any, **kwargs: Any
    ) -> Future[Any]:
        work = self._current_work()
        if work and not isinstance(executor, _PICKLES_ITS_CALLS):
            call = functools.partial(_as_part_of, running.get(), call)
        future = submit(executor, call, *args, **kwargs)
        if work:
            work.add_call(future, executor)
        return future

    def _submit_to_processes(
        self, submit: Callable[..., Future[Any]], executor: Executor, /, *args: Any, **kwargs: Any
    ) -> Future[Any]:
        # The processes that this starts are the pool's, and may go on to serve other jobs.
        future: Future[Any] = _as_part_of(None, submit, executor, *args, **kwargs)
        if work := self._current_work():
            work.add_call(future, executor)
        return future

    def _start_process(self, start: Callable[..., None], handle: Any, /, *args: Any, **kwargs: Any) -> None:
        start(handle, *args, **kwargs)
        if kwargs.get("process_group") == 0 and running.get() is None:
            return  # such as the process of an isolated job
        work = self._current_work()
        with suppress(_psutil().Error):
            process = _psutil().Process(handle.pid)
            _add(self._known, process)
            if work:
                work.add_process(process)
            else:
                self._shared.add(process)


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return list(_psutil().Process(pid).children(recursive=True))
    except _psutil().Error:
        return []


def send_to_all(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(_psutil().Error):
            process.send_signal(number)


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, method)


def _as_part_of(run: Run | None, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = running.set(run)
    try:
        return call(*args, **kwargs)
    finally:
        running.reset(token)


def _add(processes: set[psutil.Process], process: psutil.Process) -> None:
    processes.add(process)
    if len(processes) % _FEWEST_TO_PRUNE == 0:
        processes -= {each for each in processes.copy() if not _is_alive(each)}


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != _psutil().STATUS_ZOMBIE
    except _psutil().Error:
        return False


def _psutil() -> Any:
    import psutil  # slow to import, and most jobs start no process

    return psutil
