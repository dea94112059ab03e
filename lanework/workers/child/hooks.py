"""Calls the app's hooks. None can change what a job's run came to."""

import inspect
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext
from types import TracebackType
from typing import Any

from lanework.app import App
from lanework.tasks.run import Run
from lanework.workers.logs import log

_NOTHING = nullcontext()


def start_process(app: App, run_coroutine: Callable[[Coroutine[Any, Any, Any]], object]) -> None:
    for hook in app.process_start_hooks:
        if inspect.iscoroutine(result := hook()):
            run_coroutine(result)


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
