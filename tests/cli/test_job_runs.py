"""How `lanework job` and the job's page tell of runs that did not fail."""

from lanework.queues.claims.values import Ending, RunFailure
from lanework.web import create_app
from lanework.workers.failures import describe
from tests.web.test_pages import words
from tests.workers.test_failures import caught, throw


def test_folded_runs_are_numbered_and_a_job_that_is_told_to_stop_says_so(app, run, ship, consumer):
    job = ship.enqueue()
    for failure in (describe(caught(throw, KeyError(7))), *[RunFailure("", "It had to wait.")] * 24):
        consumer.end(*consumer.claim(), Ending.CRASH, failure=failure)
    consumer.claim()
    job.cancel()

    shown = run("job", job.id)
    assert shown.row("Status") == ["Status", "started", "(stopping)"]
    assert shown.row("20-25")[-4:] == ["It", "had", "to", "wait."]
    assert "running" in shown.row("26")
    assert "in throw" in shown.out.partition("Last traceback")[2]

    page = create_app(app, login=lambda environ: True).test_client().get(f"/jobs/{job.id}")
    for expected in ("Runs 20 to 25", "It had to wait.", "Run 26 is stopping"):
        assert expected in words(page, "timeline")
