"""What a job of each flavour does."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from lanework import Backoff, Breaker, Debounce, LockLost, Permanent, Snooze, Unavailable, current
from tests.chaos import history as plan
from tests.chaos.application import BRIEF, KEY_TTL, app, call
from tests.chaos.handles import read_attempts, read_result
from tests.chaos.history import Event, Flavour, Hold, Step, digest, failures_planned, follow_ups_of
from tests.chaos.recording import FOLDER, PlannedFailure, history, recorded
from tests.chaos.workflows import note_death

if os.environ.get("CHAOS_OUTBOX"):  # SQLAlchemy is slow to import, and workers are often started again.
    import tests.chaos.outbox  # noqa: F401

_POOL = ThreadPoolExecutor(32)
_FOR_EVER = 600
_TICK = 0.02
# A subprocess that appends one record again and again. It ends by itself, since a fault can orphan it.
_TICKER = f"""
import os, sys, time
file, until = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND), time.monotonic() + 4
while time.monotonic() < until:
    os.write(file, bytes.fromhex(sys.argv[2]))
    time.sleep({_TICK})
"""
_TASKS = {}


def task(*flavours, **options):
    def register(function):
        made = app.task(
            name=function.__name__,
            backoff=Backoff(base=0.05, cap=0.2),
            idempotency_ttl=KEY_TTL,
            **options,
        )(recorded(function))
        _TASKS.update(dict.fromkeys(flavours, made))
        return made

    return register


def prepare(flavour, job, lane):
    options = {"lane": lane_name(lane)} if lane else {}
    if flavour == Flavour.DELAYED:
        options["delay"] = plan.DELAY
    if job % 5 == 0 and flavour != Flavour.CALLBACK:
        options["tenant"] = f"tenant:{job % 3}"
    if job % 23 == 0 and flavour != Flavour.CALLBACK:
        options["priority"] = job % 3 - 1
    if flavour == Flavour.CHUNKED:
        return load.using(**options).prepare([job, lane])
    chosen = guarded if flavour == Flavour.FLAKY and job % 8 < 2 else _TASKS.get(flavour, work)
    return (chosen.using(**options) if options else chosen).prepare(int(flavour), job, lane)


def lane_name(lane):
    return f"lane:{lane}"


def _read_own_attempts(job):
    """A job that runs cannot leave the history, so this sample misses nothing however full that is."""
    read_attempts(history, app.job(current().job_id), job)


def _ask_until_yes(action, job):
    while not call(action, job, key=current().job_id):
        time.sleep(0.005)


@app.task(name="filler")
def filler():
    """Fills the history before the run, with results that would be kept for a day."""
    return "x" * 1000


# Ordinary jobs


@task(on_failure=note_death)
def work(flavour, job, lane):
    if flavour in (Flavour.FLAKY, Flavour.DOOMED, Flavour.SLOW, Flavour.SNOOZES):
        _read_own_attempts(job)
    if current().attempt <= failures_planned(flavour, job):
        raise PlannedFailure
    if flavour == Flavour.DOOMED and not call("approved", job):
        raise Permanent("It needs approval.")
    if flavour == Flavour.SNOOZES and call("first", job):
        raise Snooze(0.05)
    if flavour == Flavour.SLOW:
        time.sleep(0.3)
    while flavour == Flavour.GATED and not (FOLDER / f"gate-{job}").exists():
        time.sleep(0.01)
    return job if job % 3 == 0 else None  # The history treats jobs with a result apart.


@task(Flavour.ASYNC, queue="other")
async def async_work(flavour, job, lane):
    await asyncio.sleep(0.002)


@task(Flavour.KEYED, Flavour.FOLLOW_UP, idempotency_key="job:{job}")
def keyed(flavour, job, lane):
    pass


@task(Flavour.LIMITED, limits=[app.limit("slots", concurrency=plan.CONCURRENCY)])
def limited(flavour, job, lane):
    time.sleep(0.01)


@task(Flavour.RATED, limits=[app.limit("rate", rate=f"{plan.RATE}/s", concurrency=plan.RATED_CONCURRENCY)])
def rated(flavour, job, lane):
    pass


@task(limits=[app.limit("service", breaker=Breaker(failures=2, cooldown=0.05))])
def guarded(flavour, job, lane):
    """Some of the flaky jobs, whose failures keep opening a breaker."""
    if current().attempt <= failures_planned(flavour, job):
        raise PlannedFailure


# Chunks and debounced jobs


@app.chunked(name="load", size=20, wait=0.05, backoff=Backoff(base=0.02, cap=0.05))
def load(items):
    """A few items fail their whole chunk once, and a few fail once by themselves."""
    if any(job % 97 == 0 and call("first", job) for job, _ in items):
        raise PlannedFailure
    results, stopped = [], set()
    for job, lane in items:
        fails = lane in stopped or (job % 97 == 1 and call("first", job))
        results.append(PlannedFailure() if fails else None)
        if fails and lane:
            stopped.add(lane)
        elif not fails:
            history.write(Event.ITEM_LOADED, Flavour.CHUNKED, job, lane)
            history.write(Event.SUCCEEDED, Flavour.CHUNKED, job, lane)
    return results


@app.task(
    name="index", debounce=Debounce(0.05, key="{doc}", max_wait=0.2), backoff=Backoff(base=0.1, cap=0.2)
)
def index(edit, doc):
    has_succeeded = False
    try:
        history.write(Event.INDEX_BEGAN, 0, edit, doc)
        time.sleep(0.03)
        if edit % 5 == 0 and current().attempt == 1:
            raise PlannedFailure
        has_succeeded = True
    finally:
        history.write(Event.INDEX_ENDED, has_succeeded, edit, doc)


# Steps and follow-ups


def _effect(job, step, key):
    call("do", job, step, key)
    time.sleep(0.02)  # Faults must have a chance to strike between the effect and its record.
    return "yes"


def _rule(step, lookup):
    return {"lookup": lookup} if step == Step.LOOKED_UP else {"repeatable": step == Step.REPEATABLE}


def _take_step(job, step):
    current().step(step.name, partial(_effect, job, step), **_rule(step, partial(call, "find", job, step)))
    history.write(Event.STEP_RETURNED, step, job)


@task(Flavour.STEPS, queue="other", on_failure=note_death)
def steps(flavour, job, lane):
    _read_own_attempts(job)
    for step in Step:
        _take_step(job, step)


@task(Flavour.ASYNC_STEPS)
async def async_steps(flavour, job, lane):
    for step in Step:
        lookup = partial(asyncio.to_thread, call, "find", job, step)
        do = partial(asyncio.to_thread, _effect, job, step)
        await current().astep(step.name, do, **_rule(step, lookup))
        history.write(Event.STEP_RETURNED, step, job)


def _enqueue_follow_ups(job):
    """They have keys, since the job may run again, and a lane of their own."""
    numbers = follow_ups_of(job)
    for number in numbers:
        follow_up = (Flavour.FOLLOW_UP, number, numbers[0])
        history.write(Event.OFFERED, *follow_up)
        history.write(Event.ACCEPTED, *follow_up, digest(app.submit(prepare(*follow_up)).id))


@task(Flavour.ENQUEUES)
def enqueues(flavour, job, lane):
    _enqueue_follow_ups(job)
    _read_own_attempts(job)


# Locks and schedules


@task(Flavour.LOCKS)
def locks(flavour, job, lane):
    name, fence = job % 3, 0
    while not fence:
        try:
            with app.lock(f"lock:{name}", wait=None) as lock:
                try:
                    history.write(Event.LOCK_HELD, Hold.BEGAN, job, name, fence := lock.fence)
                    time.sleep(0.02)
                finally:
                    history.write(Event.LOCK_HELD, Hold.ENDED, job, name, fence)
        except LockLost:
            history.write(Event.LOCK_HELD, Hold.LOST, job, name, fence)
        except Unavailable:
            time.sleep(0.05)


@app.task(name="tick")
def tick(schedule):
    run = current()
    history.write(Event.TICKED, 0, int(run.scheduled_for.timestamp()), schedule, digest(run.job_id))


# Jobs that someone waits for


@task(Flavour.AWAITED, Flavour.PARENT, result_ttl=BRIEF)
def answers(flavour, job, lane):
    if flavour == Flavour.AWAITED:
        _ask_until_yes("wait_for", job)
    else:
        time.sleep(0.05)  # Its dependent is enqueued meanwhile, as a rule.
    return job


@task()
def dependent(flavour, job, lane, parent_id):
    read_result(history, partial(app.job(parent_id).result, timeout=0), job)


# Jobs that get canceled


@task(Flavour.WITHDRAWN)
def withdrawn(flavour, job, lane):
    """Its producer has it canceled at once, which finds it waiting, running or finished."""
    time.sleep(0.002)
    return job


@task(Flavour.CANCELED)
def canceled(flavour, job, lane):
    """Goes on after `cancel()` has returned, and as a rule before its worker has heard of that."""
    time.sleep(0.05)
    _ask_until_yes("cancel", job)
    choice = job // plan.PRODUCERS % (len(Step) + 2)
    if choice < len(Step):
        _take_step(job, Step(choice))
    elif choice == len(Step):
        _enqueue_follow_ups(job)
    return job


@task(Flavour.CANCELED_STUCK, stop_grace=0.2)
def canceled_stuck(flavour, job, lane):
    call("cancel", job, key=current().job_id)
    _hang(flavour, job, lane)


# Jobs whose work goes on elsewhere, and jobs whose first attempt times out


def _ticking(flavour, job, lane, seconds, stop=None):
    """Work for another thread, which writes down that it goes on."""
    attempt, stop = current().attempt, stop or threading.Event()

    def go_on():
        until = time.monotonic() + seconds
        while not stop.wait(_TICK) and time.monotonic() < until:
            history.write(Event.THREAD_WORKED, flavour, job, lane, attempt)

    return go_on


def _sleep_lightly(seconds):
    """A thread hears an interrupt between two calls."""
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        time.sleep(_TICK)


def _hang(flavour, job, lane):
    """Off the main thread, only the end of its process ends this. The ticks show when that came."""
    stop = threading.Event()
    ticker = threading.Thread(target=_ticking(flavour, job, lane, _FOR_EVER, stop), daemon=True)
    try:
        ticker.start()
        time.sleep(_FOR_EVER)
    finally:
        stop.set()
        if ticker.is_alive():
            ticker.join()


@task(Flavour.OFFLOADS)
def offloads(flavour, job, lane):
    """Returns while its call goes on."""
    _POOL.submit(_ticking(flavour, job, lane, 0.2))


@task(Flavour.ASYNC_OVERRUNS, timeout=plan.TIMEOUT, stop_grace=5)
async def async_overruns(flavour, job, lane):
    if current().attempt == 1:
        ticking = _ticking(flavour, job, lane, plan.TIMEOUT + 0.6)
        await asyncio.get_running_loop().run_in_executor(_POOL if job % 2 else None, ticking)


@task(Flavour.OVERRUNS, timeout=plan.TIMEOUT, stop_grace=5)
def overruns(flavour, job, lane):
    if current().attempt > 1:
        return _read_own_attempts(job)
    try:
        _sleep_lightly(_FOR_EVER)
    finally:
        history.write(Event.CLEANUP_BEGAN, flavour, job, lane, 1)
        _sleep_lightly(1.5)
        history.write(Event.CLEANUP_ENDED, flavour, job, lane, 1)


@task(Flavour.SPAWNS, timeout=plan.TIMEOUT, stop_grace=2)
def spawns(flavour, job, lane):
    """Does nothing to stop its subprocess."""
    if current().attempt == 1:
        record = history.pack(Event.SUBPROCESS_WORKED, flavour, job, lane, 1)
        process = subprocess.Popen([sys.executable, "-I", "-S", "-c", _TICKER, history.path, record.hex()])
        while process.poll() is None:
            time.sleep(_TICK)


@task(Flavour.HANGS, timeout=plan.TIMEOUT, stop_grace=0.2)
def hangs(flavour, job, lane):
    if current().attempt == 1:
        _hang(flavour, job, lane)
    _read_own_attempts(job)


# Jobs that crash: once, or until the operator has seen their dead letter


@task(Flavour.CRASHES_ONCE, Flavour.KILLS_PROCESS, Flavour.KILLS_WORKER, on_failure=note_death)
def crashes(flavour, job, lane):
    _read_own_attempts(job)
    if call("first", job) if flavour == Flavour.CRASHES_ONCE else not call("approved", job):
        history.write(Event.CRASHED, flavour, job, lane)
        if flavour == Flavour.KILLS_WORKER:
            call("kill_member", job, key=os.environ["CHAOS_MEMBER"])
        os.kill(os.getpid(), signal.SIGKILL)
