"""Turns an exception into what is stored and logged of it."""

import traceback
from pathlib import Path

from lanework.queues.claims import Failure

_MESSAGE_CHARS, _TRACEBACK_CHARS = 1000, 12_000
_OWN_FRAMES = str(Path(__file__).parent)


def describe(error: BaseException) -> Failure:
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(_OWN_FRAMES):
        frames = frames.tb_next
    report = traceback.TracebackException(type(error), error, frames)
    name = "".join(type(error).__name__.split())[:100]
    lines = "".join(report.format())
    if len(lines) > _TRACEBACK_CHARS:
        lines = f"{lines[: _TRACEBACK_CHARS // 2]}\n[...]\n{lines[-_TRACEBACK_CHARS // 2 :]}"
    return Failure(_storable(name), _storable(str(report)[:_MESSAGE_CHARS]), _storable(lines))


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def traceback_text(failure: Failure) -> str:
    """As Python prints it, for the log."""
    return failure.traceback
