"""A real `lanework worker` that cannot outlive the demo."""

import contextlib
import subprocess
import sys
from pathlib import Path
from typing import Self

import psutil

_ROOT = Path(__file__).parents[3]
# However the demo ends, its end of the pipe closes, and this shell kills the group that it leads.
_GUARD = "read -r _; kill -s KILL 0"


class Worker:
    def __init__(self, log: Path) -> None:
        self.log = log
        self._guard = subprocess.Popen(["/bin/sh", "-c", _GUARD], stdin=subprocess.PIPE, process_group=0)
        with log.open("w") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "lanework", "worker", "-A", "examples.shop.tasks", "--processes", "1"],
                cwd=_ROOT,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=self._guard.pid,
            )
        self.pid = self._process.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.kill()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        """SIGKILL for the worker and its children, as if their machine had lost power."""
        children = psutil.Process(self.pid).children(recursive=True) if self.is_alive else []
        self._process.kill()
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        self._process.wait()
        if self._guard.returncode is None:
            self._guard.communicate()
