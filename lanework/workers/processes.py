"""Starts processes that cannot outlive the one that started them."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from types import FrameType

from lanework.workers.loading import START_DIRECTORY
from lanework.workers.logs import log
from lanework.workers.process_tree import descendants, send_to_all
from lanework.workers.shared_state import SharedState

START_LIMIT = 600.0
"""How long a process may take to import the app and run its start hooks."""


class ManagedProcess:
    """`python -m module`, in a process group of its own with everything that it starts."""

    def __init__(
        self,
        arguments: Sequence[str],
        *,
        environment: Mapping[str, str],
        descriptors: Sequence[int] = (),
        orphan_signal: signal.Signals = signal.SIGKILL,
    ) -> None:
        line, self._lifeline = os.pipe()
        try:
            # -P keeps a user's own queue.py or redis.py from hiding the real module.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", *arguments],
                env={**os.environ, **environment},
                cwd=START_DIRECTORY,
                stdin=subprocess.DEVNULL,
                pass_fds=(line, *descriptors),
                process_group=0,
            )
            self.pid = self._process.pid
            if hasattr(fcntl, "F_SETSIG"):
                # Linux signals the whole group when our end of the pipe closes, however we die.
                fcntl.fcntl(line, fcntl.F_SETOWN, -self.pid)
                fcntl.fcntl(line, fcntl.F_SETSIG, orphan_signal)
                fcntl.fcntl(line, fcntl.F_SETFL, os.O_ASYNC)
        except BaseException:
            os.close(self._lifeline)
            raise
        finally:
            os.close(line)
        self._reaped = False

    def send(self, number: signal.Signals) -> None:
        self._process.send_signal(number)

    def kill(self) -> None:
        if self._reaped:
            return
        # Some may have left the group. They can be found only while their parents live.
        self._signal_group(signal.SIGSTOP)
        others = descendants(self.pid) if self._process.returncode is None else []
        self._signal_group(signal.SIGKILL)
        send_to_all(others, signal.SIGKILL)

    def _signal_group(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def exit_code(self, wait: float = 0) -> int | None:
        """Once this gives a code, whatever the process left running has been killed too."""
        try:
            code = self._process.wait(wait)
        except subprocess.TimeoutExpired:
            return None
        if not self._reaped:
            self.kill()
            os.close(self._lifeline)
            self._reaped = True
        return code


def start_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    """A process that lost one of these threads would hold claims and do nothing, so it exits instead."""

    def vital() -> None:
        try:
            target()
        except BaseException:
            try:
                log.exception("The %s thread failed, so this process exits.", name)
            finally:
                os._exit(70)

    thread = threading.Thread(target=vital, name=f"lanework-{name}", daemon=True)
    thread.start()
    return thread


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by {next((each.name for each in signal.Signals if each == -code), f'signal {-code}')}"


def handle_signals(handler: Callable[[int, FrameType | None], None], *numbers: signal.Signals) -> None:
    """For this process only: one that a job forks must still die of `terminate()`."""

    def reset() -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)

    for number in numbers:
        signal.signal(number, handler)
    os.register_at_fork(after_in_child=reset)


def kill_own_group() -> None:
    os.killpg(0, signal.SIGKILL)


def give_up_lease(shared: SharedState) -> None:
    """Ends this process in a way that the supervisor charges to no job."""
    shared.lease_until = time.monotonic()
    kill_own_group()


def die_with_parent(parent: int, *, until: Callable[[], bool] = lambda: False) -> None:
    def watch() -> None:
        while not until():
            if os.getppid() != parent:
                kill_own_group()
            time.sleep(0.2)

    start_thread("orphan-watch", watch)
