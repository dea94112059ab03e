"""`signal`, and what the other commands say of waits and handled dead letters."""

from lanework.queues.claims.values import Ending, RunFailure


def test_a_signal_wakes_the_job_whose_wait_the_job_command_shows(app, run, consumer):
    job = app.task(name="work")(lambda: None).enqueue()
    (claim,) = consumer.claim()
    app.store.steps.write(claim, "signal", "paid:7", "")
    consumer.end(claim, Ending.WAIT, failure=RunFailure("", "It waits."), waits=["paid:7"])
    assert run("job", job.id).row("paid:7") == ["paid:7", "waiting"]
    run("signal", "paid:7", "yes").fails(2, "text needs quotes")
    assert run("signal", "paid:7", '"yes"', "--keep", "1h").out == "Sent the signal.\n"
    assert run("signal", "paid:7", "--json").json == {"name": "paid:7", "duplicate": True}
    assert app.store.steps.write(*consumer.claim(), "signal", "paid:7", "").result == b"\xa3yes"


def test_a_retry_skips_a_handled_job_says_so_and_can_be_forced(app, run, consumer):
    app.task(name="handler", queue="other")(lambda failure: None)
    handled = app.task(name="work", on_failure="handler")(lambda: None).enqueue()
    app.task(name="plain")(lambda: None).enqueue()
    for claim in consumer.claim():
        consumer.dead_letter(claim)
    assert (
        "Would retry 1 dead letter. Would skip 1: an on_failure"
        in run("failed", "retry", "--all", "--dry-run").out
    )
    assert run("failed", "retry", "--all").out.startswith("Retried 1 dead letter. Skipped 1: an on_failure")
    for dry_run in ([], ["--dry-run"]):
        by_id = run("failed", "retry", handled.id, *dry_run)
        assert (by_id.code, "--retry --force" in by_id.err) == (1, True)
    run("job", handled.id, "--retry").fails(1, "was not retried", "--force")
    assert (run("job", handled.id, "--retry", "--force").code, handled.status()) == (0, "queued")
