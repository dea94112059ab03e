"""Calls the app's hooks. None can change what a job's run came to."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import TracebackType

from lanework.app import App
from lanework.tasks.run import Run
from lanework.workers.logs import log

_NOTHING = nullcontext()


def start_process(app: App, loop: Callable[[], asyncio.AbstractEventLoop] | None = None) -> None:
    """An async hook runs on the loop that the jobs will use, where they share one."""
    for hook in app.process_start_hooks:
        if inspect.iscoroutine(result := hook()):
            if loop:
                asyncio.run_coroutine_threadsafe(result, loop()).result()
            else:
                asyncio.run(result)


def around(app: App, run: Run) -> AbstractContextManager[None]:
    return _Around(app, run) if app.job_hooks else _NOTHING


class _Around:
    """An error before a hook's yield fails the attempt, since the job may need what the hook sets up."""

    def __init__(self, app: App, run: Run) -> None:
        self._app, self._run = app, run
        self._entered: list[AbstractContextManager[object]] = []

    def __enter__(self) -> None:
        try:
            for hook in self._app.job_hooks:
                manager = hook(self._run)
                manager.__enter__()
                self._entered.append(manager)
        except BaseException as error:
            self.__exit__(type(error), error, error.__traceback__)
            raise

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        for manager in reversed(self._entered):
            try:
                manager.__exit__(kind, error, traceback)
            except Exception:
                log.exception("An around_job hook failed after job %s. Its outcome stands.", self._run.job_id)
