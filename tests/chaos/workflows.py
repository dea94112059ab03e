"""The workflows of the app under test: an order that is shipped or refunded, and its receipt."""

import time
from functools import partial

from lanework import Failure, JobFailed, Permanent, SignalTimeout, current
from tests.chaos import history as plan
from tests.chaos.application import BRIEF, app, call
from tests.chaos.history import Event, Fate, Step, digest, refund_of, shipment_of
from tests.chaos.recording import history


def _effect(job, key):
    call("do", job, Step.REPEATABLE, key)
    time.sleep(0.01)


def _take_step(name, job):
    current().step(name, partial(_effect, job), repeatable=True)


@app.task(name="note_death")
def note_death(failure: Failure):
    history.write(Event.HANDLED, 0, failure.arguments["job"], detail=digest(current().job_id))


@app.task(name="refund")
def refund(failure: Failure):
    if "charge" in failure.steps:
        _take_step("refund", refund_of(failure.arguments["job"]))


@app.task(name="ship", result_ttl=BRIEF)
async def ship(job, address):
    if plan.fate_of(job) == Fate.UNDELIVERABLE:
        raise Permanent("Nobody lives there.")
    await current().astep("ship", partial(_effect, shipment_of(job)), repeatable=True)
    return address


@app.task(name="order", lane="lane:{lane}", on_failure=refund, result_ttl=BRIEF)
def order(job, lane):
    run = current()
    history.write(Event.ORDER_RAN, 0, job, lane)
    _take_step("charge", job)
    history.write(Event.STEP_RETURNED, Step.REPEATABLE, job)
    try:
        address = run.wait_for(f"address:{job}", timeout=plan.SIGNAL_TIMEOUT)
        run.sleep("cool-off", plan.SLEEP)
        label = run.call("label", ship.prepare(job, address))
    except (SignalTimeout, JobFailed) as error:
        fate = Fate.UNDELIVERABLE if isinstance(error, JobFailed) else Fate.ABANDONED
        history.write(Event.ORDER_ENDED, fate, job, lane)
        raise
    history.write(Event.ORDER_ENDED, Fate.SHIPPED, job, lane, label)
    return label


@app.task(name="price", queue="other", result_ttl=BRIEF)
def price(job):
    return -job


@app.task(name="receipt")
def receipt(job, outputs):
    history.write(Event.RECEIPT_RAN, outputs == [job, -job], job)
