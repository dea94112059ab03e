"""Finding and signalling processes that may end at any moment."""

from __future__ import annotations

import signal
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import psutil


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return list(load_psutil().Process(pid).children(recursive=True))
    except load_psutil().Error:
        return []


def send_to_all(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(load_psutil().Error):
            process.send_signal(number)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != load_psutil().STATUS_ZOMBIE
    except load_psutil().Error:
        return False


def load_psutil() -> Any:
    import psutil  # It is slow to import, and most jobs start no process.

    return psutil
