"""The app under test. Each job writes down when it starts and how it ends."""

import asyncio
import os
import time
from functools import partial
from pathlib import Path

from lanework import App, Backoff, Permanent, current
from tests.chaos import history as plan
from tests.chaos import remote
from tests.chaos.history import Event, Flavour, History, Step, digest, failures_planned

FOLDER = Path(os.environ["CHAOS_FOLDER"])
history = History(FOLDER, int(os.environ["CHAOS_MEMBER"]))
call = partial(remote.call, int(os.environ["CHAOS_REMOTE"]))

app = App(lease=float(os.environ["CHAOS_LEASE"]))
app.queue("default", weight=3)
task = partial(
    app.task, backoff=Backoff(base=0.05, cap=0.2), idempotency_ttl=int(os.environ["CHAOS_KEY_TTL"])
)


class PlannedFailure(Exception):
    pass


class Recorded:
    def __init__(self, flavour, job, lane):
        self._job = (flavour, job, lane)

    def __enter__(self):
        run = current()
        history.write(Event.STARTED, *self._job, run.attempt << 32 | digest(run.job_id))
        return run

    def __exit__(self, kind, *_):
        is_planned = kind in (PlannedFailure, Permanent)
        ending = Event.FAILED if is_planned else Event.INTERRUPTED if kind else Event.SUCCEEDED
        history.write(ending, *self._job)


@task(name="work")
def work(flavour, job, lane):
    with Recorded(flavour, job, lane) as run:
        if run.attempt <= failures_planned(flavour, job):
            raise PlannedFailure
        if flavour == Flavour.DOOMED and not call("approved", job):
            raise Permanent("It needs approval.")
        if flavour == Flavour.SLOW:
            time.sleep(0.3)
        while flavour == Flavour.GATED and not (FOLDER / f"gate-{job}").exists():
            time.sleep(0.01)


@task(name="async_work", queue="other")
async def async_work(flavour, job, lane):
    with Recorded(flavour, job, lane):
        await asyncio.sleep(0.002)


@task(name="keyed", idempotency_key="job:{job}")
def keyed(flavour, job, lane):
    with Recorded(flavour, job, lane):
        pass


def _effect(job, step, key):
    call("do", job, step, key)
    time.sleep(0.02)  # Faults must have a chance to strike between the effect and its record.
    return "yes"


def _rule(step, lookup):
    return {"lookup": lookup} if step == Step.LOOKED_UP else {"repeatable": step == Step.REPEATABLE}


@task(name="steps", queue="other")
def steps(flavour, job, lane):
    with Recorded(flavour, job, lane) as run:
        for step in Step:
            run.step(step.name, partial(_effect, job, step), **_rule(step, partial(call, "find", job, step)))
            history.write(Event.STEP_RETURNED, step, job)


@task(name="async_steps")
async def async_steps(flavour, job, lane):
    with Recorded(flavour, job, lane) as run:
        for step in Step:
            lookup = partial(asyncio.to_thread, call, "find", job, step)
            await run.astep(step.name, partial(asyncio.to_thread, _effect, job, step), **_rule(step, lookup))
            history.write(Event.STEP_RETURNED, step, job)


@task(name="limited", limits=[app.limit("slots", concurrency=plan.CONCURRENCY)])
def limited(flavour, job, lane):
    with Recorded(flavour, job, lane):
        time.sleep(0.01)


@task(name="rated", limits=[app.limit("rate", rate=f"{plan.RATE}/s", concurrency=plan.RATED_CONCURRENCY)])
def rated(flavour, job, lane):
    with Recorded(flavour, job, lane):
        pass


_TASKS = {
    Flavour.ASYNC: async_work,
    Flavour.DELAYED: work.using(delay=plan.DELAY),
    Flavour.KEYED: keyed,
    Flavour.STEPS: steps,
    Flavour.ASYNC_STEPS: async_steps,
    Flavour.LIMITED: limited,
    Flavour.RATED: rated,
}


def prepare(flavour, job, lane):
    chosen = _TASKS.get(flavour, work)
    return (chosen.using(lane=f"lane:{lane}") if lane else chosen).prepare(int(flavour), job, lane)
