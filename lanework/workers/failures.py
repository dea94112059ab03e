"""Turns an exception into what is stored and logged of it.

Redis stores a traceback's frames once for all the jobs that share them, and never shares a message. So
`RunFailure.traceback` holds the two in turn, with `PART_SEPARATOR` between, from an empty message on.
"""

import contextlib
import os
import traceback
from pathlib import Path
from types import TracebackType

from lanework.queues.claims.values import RunFailure
from lanework.queues.history.attempts import PART_SEPARATOR

_MESSAGE_CHARS = 1000
_FRAMES_CHARS = 12_000
_EACH_MESSAGE_CHARS, _ALL_MESSAGES_CHARS = 2000, 8000  # within a traceback
_HEADING = "Traceback (most recent call last):\n"
_ESCAPED_SEPARATOR = repr(PART_SEPARATOR)[1:-1]
_GAP = "\n[...]\n"
_OWN_FRAMES = str(Path(__file__).parent)
_MOST_TEXTS = 256

_texts: dict[object, str] = {}


class _Formatted(traceback.StackSummary):
    """A stack that holds its text in place of its frames."""

    def __init__(self, frames: TracebackType | None) -> None:
        self._texts = [_formatted(frames)] if frames else []

    def __len__(self) -> int:
        return len(self._texts)

    def format(self, **_: object) -> list[str]:
        return self._texts


def describe(error: BaseException) -> RunFailure:
    """Never raises, though an exception's own code runs as it is read, and may raise anything."""
    name = "".join(type(error).__name__.split())[:100]
    message = message_of(error)
    try:
        parts = _parts(error, frames_of(error))
    except BaseException:  # The exception's notes or chain cannot be read.
        parts = ["", "", f"{name}: {message}", "\n"]
        with contextlib.suppress(BaseException):
            parts[1] = _HEADING + _formatted(frames_of(error))
    return RunFailure(storable(name), storable(message), PART_SEPARATOR.join(_shortened(parts)))


def message_of(error: BaseException) -> str:
    with contextlib.suppress(BaseException):
        return f"{error!s:.{_MESSAGE_CHARS}}"
    return "<exception str() failed>"


def traceback_text(failure: RunFailure) -> str:
    """As Python prints it, for the log."""
    return failure.traceback.replace(PART_SEPARATOR, "")


def frames_of(error: BaseException) -> TracebackType | None:
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(_OWN_FRAMES):
        frames = frames.tb_next
    return frames


def _formatted(frames: TracebackType | None) -> str:
    """Python parses each line's source to format it. Jobs that fail in bulk mostly fail in one place."""
    places, each = [], frames
    while each:
        code = each.tb_frame.f_code
        places.append((code.co_filename, code, each.tb_lasti, each.tb_lineno))
        each = each.tb_next
    if (text := _texts.get(key := tuple(places))) is None:
        if len(_texts) >= _MOST_TEXTS:
            _texts.clear()
        text = _texts[key] = "".join(traceback.format_tb(frames))
    return text


def _parts(error: BaseException, frames: TracebackType | None) -> list[str]:
    """Python's own text, cut wherever an exception's class, message and notes begin and end."""
    report = traceback.TracebackException(type(error), error, frames, limit=0)
    if not (report.__cause__ or report.__context__ or report.exceptions):
        return ["", _HEADING + _formatted(frames) if frames else "", _said(report), "\n"]
    mark, pending = os.urandom(16).hex(), [(report, error, frames)]
    while pending:
        each, error, frames = pending.pop()
        marked = [f"{mark}{_said(each)}{mark}\n"]
        vars(each)["format_exception_only"] = lambda marked=marked, **_: marked
        each.stack = _Formatted(frames)
        related = [(each.__cause__, error.__cause__), (each.__context__, error.__context__)]
        if isinstance(error, BaseExceptionGroup):
            related += zip(each.exceptions or (), error.exceptions, strict=False)
        pending += [
            (told, other, other.__traceback__) for told, other in related if told and other is not None
        ]
    return ["", *"".join(report.format()).split(mark)]


def _said(report: traceback.TracebackException) -> str:
    return "".join(report.format_exception_only()).removesuffix("\n")


def _shortened(parts: list[str]) -> list[str]:
    """Where the frames are cut depends on them alone, so that jobs with other messages still share them."""
    parts = [storable(part).replace(PART_SEPARATOR, _ESCAPED_SEPARATOR) for part in parts]
    if sum(map(len, parts[1::2])) > _FRAMES_CHARS:
        head = _up_to(parts, _FRAMES_CHARS // 2)
        backwards = ["", *(part[::-1] for part in reversed(parts))]
        tail = [part[::-1] for part in reversed(_up_to(backwards, _FRAMES_CHARS // 2))]
        parts = [*head[:-1], head[-1] + _GAP + tail[0], *tail[1:-1]]
    most = min(_EACH_MESSAGE_CHARS, _ALL_MESSAGES_CHARS // (len(parts) // 2))
    for i in range(0, len(parts), 2):
        if len(parts[i]) > most + len(_GAP):
            parts[i] = parts[i][: most // 2] + _GAP + parts[i][-most // 2 :]
    return parts


def _up_to(parts: list[str], capacity: int) -> list[str]:
    """The first parts, which end with the last of `capacity` characters of frames."""
    i = 1
    while len(parts[i]) < capacity:
        capacity, i = capacity - len(parts[i]), i + 2
    return [*parts[:i], parts[i][:capacity]]


def storable(text: str) -> str:
    return str.encode(text, "utf-8", "backslashreplace").decode()
