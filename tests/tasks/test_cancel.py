"""Once cancel() has returned True the job begins nothing more, and ends canceled."""

import pytest

from lanework.queues.claims.values import Ending, LeaseLost, RunFailure
from tests.support.project import reaches


@pytest.fixture
def task(app):
    return app.task(name="job")(lambda: None)


@pytest.mark.parametrize("action", ["begin", "read"])
def test_no_further_step_begins_but_one_that_has_begun_is_recorded(app, task, consumer, action):
    job = task.enqueue()
    (claim,) = consumer.claim()
    app.store.steps.write(claim, "begin", "charge")
    assert job.cancel()
    app.store.steps.write(claim, "record", "charge", b"\xc0")
    with pytest.raises(LeaseLost):
        app.store.steps.write(claim, action, "mail")
    assert [(step.name, step.done) for step in job.steps()] == [("charge", True)]


@pytest.mark.parametrize("ending", Ending)
def test_it_ends_canceled_with_its_dependents_however_its_run_ends(task, consumer, ending):
    job = task.enqueue()
    dependent = task.using(after=[job]).enqueue()
    (claim,) = consumer.claim()
    assert job.cancel()
    if ending is Ending.FINISH:
        reply = consumer.finish(claim)
    else:
        reply = consumer.end(claim, ending, failure=RunFailure("Boom", "it broke"), delay=0)
    assert (job.status(), dependent.status(), reply.canceled) == ("canceled", "canceled", {job.id})
    assert [each.ending for each in job.attempts()] == ["canceled"]


def test_a_step_under_way_may_end_and_the_job_is_interrupted_only_once(project):
    tasks = project.define("""
        def charge(key):
            record("charging")
            wait_for("the bank")
            return "charged"

        @app.task
        def pay():
            try:
                current().step("charge", charge, repeatable=False)
                current().step("mail", lambda key: record("mailed"), repeatable=True)
            finally:
                wait_for("the clean-up")
                record("cleaned up")

        @app.task
        def idle():
            record("idle")
            wait_for("never")
    """)
    pay, idle = tasks.pay.enqueue(), tasks.idle.enqueue()
    worker = project.worker()
    project.saw("charging"), project.saw("idle")
    assert pay.cancel() and idle.cancel()
    reaches(idle, "canceled")  # So the worker has heard of both.
    project.allow("the bank")
    project.allow("the clean-up")
    reaches(pay, "canceled")
    assert [(step.name, step.done) for step in pay.steps()] == [("charge", True)]
    assert project.events()[2:] == [("cleaned up",)]
    worker.says(f"canceled task=tasks.pay job_id={pay.id}")
