"""Figures and states as a person reads them."""

from datetime import datetime

from lanework.queues.history.attempts import numbered
from lanework.queues.jobs.records import JobInfo, Phase, Status

_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"), (0.001, "ms"))
_PHASES = {
    Phase.READY: "ready",
    Phase.LANE: "waiting in its lane",
    Phase.PARKED: "held by a limit or a pause",
    Phase.AFTER: "waiting for other jobs",
    Phase.DELAYED: "delayed",
    Phase.BACKOFF: "backing off",
    Phase.RUNNING: "running",
    Phase.FINISHED: "finished",
    Phase.DEAD: "dead letter",
    Phase.CANCELED: "canceled",
}
_TONES = {Status.STARTED: "busy", Status.FINISHED: "good", Status.FAILED: "bad"}


def number(value: float) -> str:
    return f"{value:,.0f}"


def counted(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'' if value == 1 else 's'}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "\N{EN DASH}"
    if seconds <= 0:
        return "0 s"
    for size, unit in _UNITS:
        if seconds >= size:
            amount = seconds / size
            return f"{round(amount, 1 if amount < 10 else None):g} {unit}"
    return "<1 ms"


def percent(share: float | None) -> str:
    """Rounded down, so that 100% means all."""
    return "\N{EN DASH}" if share is None else f"{int(share * 1000 + 1e-9) / 10:g}%"


def relative(moment: datetime, now: datetime) -> str:
    seconds = (now - moment).total_seconds()
    if abs(seconds) < 1:
        return "just now"
    return f"{duration(round(seconds))} ago" if seconds > 0 else f"in {duration(round(-seconds))}"


def task_of(info: JobInfo) -> str:
    # A stock RQ job names its task only in its payload, which no page reads.
    return info.task or "(task unknown)"


def state_of(info: JobInfo) -> str:
    if info.stopping:
        return "stopping"
    return _PHASES[info.phase] if info.phase else info.status.value


def tone_of(info: JobInfo) -> str:
    return "warn" if info.phase is Phase.BACKOFF or info.stopping else _TONES.get(info.status, "calm")


def failure_of(info: JobInfo) -> str:
    return ": ".join(filter(None, (info.error, info.message))) or "No error is recorded."


def label(identifier: str) -> str:
    return identifier.replace("_", " ").replace("-", " ")


FILTERS = (
    number,
    numbered,
    counted,
    duration,
    percent,
    relative,
    task_of,
    state_of,
    tone_of,
    failure_of,
    label,
)
