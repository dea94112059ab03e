"""The filters with which the templates show numbers and jobs."""

from datetime import datetime, timedelta

from lanework.queues.jobs.records import JobInfo, Phase, Status
from lanework.queues.schedules.schedules import Schedule
from lanework.values import wording

_TONES = {Status.STARTED: "busy", Status.FINISHED: "good", Status.FAILED: "bad"}


def number(value: float) -> str:
    return f"{value:,.0f}"


def duration(seconds: float | None) -> str:
    return "\N{EN DASH}" if seconds is None else wording.duration(seconds)


def precise(seconds: float | None) -> str:
    """Down to a tenth of a millisecond."""
    if seconds is None or seconds >= 1e-3:
        return duration(seconds)
    return f"{seconds * 1000:.1f} ms" if seconds > 1e-4 else "<0.1 ms"


def percent(share: float | None) -> str:
    """Rounded down, so that 100% means all."""
    return "\N{EN DASH}" if share is None else f"{int(share * 1000 + 1e-9) / 10:g}%"


def task_of(info: JobInfo) -> str:
    # An RQ job names its task only in its payload, which no page reads.
    return info.task or "(task unknown)"


def state_of(info: JobInfo) -> str:
    if info.stopping:
        return "stopping"
    return info.phase.description.removeprefix("a ") if info.phase else info.status.value


def tone_of(info: JobInfo) -> str:
    return "warn" if info.phase is Phase.BACKOFF or info.stopping else _TONES.get(info.status, "calm")


def failure_of(info: JobInfo) -> str:
    return ": ".join(filter(None, (info.error, info.message))) or "No error is recorded."


def label(identifier: str) -> str:
    return identifier.replace("_", " ").replace("-", " ")


def overdue(schedule: Schedule, now: datetime) -> bool:
    return bool(schedule.next_at and schedule.next_at < now - timedelta(minutes=1))


FILTERS = (
    number,
    wording.counted,
    duration,
    precise,
    percent,
    wording.relative,
    task_of,
    state_of,
    tone_of,
    failure_of,
    label,
)
