"""status, job, find and drain."""

import json
import signal

from lanework.queues.claims.values import Ending, RunFailure
from tests.support.project import until
from tests.support.rq_clients import ImportingConsumer, rq_queue

HOSTILE = "[red]x[/red]\x1b]0;title\x07\u202e:smile:"


def test_status_shows_queues_workers_lanes_limits_schedules_and_batches(run, app, ship, mail, consumer):
    app.task(name="label", limits=[app.limit("carrier", concurrency=4, rate="5/s")])(lambda: None)
    head, *_ = (ship.using(lane="order:7").enqueue() for _ in range(3))
    consumer.dead_letter(*consumer.claim())
    with app.batch(id="letters"):
        mail.enqueue()
    app.schedules.add("nightly", mail.prepare(), "0 3 * * *")
    app.store.admin.switch_queue("pause", "mail")

    ran = run("status")
    assert "1 worker, no scheduler" in ran.out
    assert ran.row("mail")[1] == "1" and ran.row("mail")[-1] == "paused"
    assert ran.row("order:7")[:5] == ["order:7", "2", head.id, "ship", "Boom"]
    assert ran.row(consumer.worker) and ran.row("carrier")[:3] == ["carrier", "0", "4"]
    assert ran.row("nightly")[:4] == ["nightly", "mail", "0", "3"]
    assert ran.row("letters")[:4] == ["letters", "sealed", "0%", "1"]
    default = run("status", "--json").json["queues"][0]
    assert (default["name"], default["waiting"], default["blocked"], default["dead"]) == ("default", 0, 2, 1)


def test_status_makes_no_more_calls_for_more_jobs(run, app, redis, ship):
    def calls_with(jobs):
        app.enqueue_many(ship.using(lane=f"l{n % 50}").prepare() for n in range(jobs))
        run("status")
        before = redis.info("stats")["total_commands_processed"]
        run("status")
        return redis.info("stats")["total_commands_processed"] - before

    assert calls_with(100) == calls_with(2000)


def test_watching_follows_changes_until_ctrl_c(project, ship):
    watcher = project.start("status", "--watch", "--json", "--interval", "0.1", env={"LANEWORK_APP": ""})
    watcher.says("\n")
    ship.enqueue()
    until(lambda: json.loads(watcher.output.split("\n")[-2])["queues"])
    watcher.process.send_signal(signal.SIGINT)
    assert watcher.wait() == 0


def test_users_text_stays_text_and_arguments_are_never_shown(run, ship, consumer):
    job, _ = (ship.using(lane=HOSTILE, subject=HOSTILE).enqueue("hunter2") for _ in range(2))
    consumer.end(
        *consumer.claim(), Ending.DEAD, failure=RunFailure(HOSTILE, HOSTILE, HOSTILE), hold=True, spent=True
    )
    commands = [["status"], ["job", job.id], ["find", HOSTILE], ["failed", "list"], ["drain"]]
    for command in [*commands, ["failed", "retry", "--all", "--dry-run"]]:
        on_terminal = run(*command, env={"FORCE_COLOR": "1", "COLUMNS": "400", "TERM": "xterm"}).out
        assert r"[red]x[/red]\x1b]0;title\x07\u202e:smile:" in on_terminal
        for shown in (on_terminal, run(*command, "--json").out):
            assert not any(part in shown for part in ("\x1b]", "\x07", "\u202e", "hunter2"))


def test_a_job_is_shown_with_its_attempts_and_can_be_retried_and_canceled(run, app, ship, consumer):
    job = ship.using(subject="order 7").enqueue()
    consumer.fail(*consumer.claim())
    assert "scheduled (backing off)" in run("job", job.id).out
    run("job", job.id, "--retry").fails(1, "not a dead letter")
    run("wake", job.id)
    consumer.dead_letter(*consumer.claim())
    attempts = run("job", job.id, "--json").json["attempts"]
    assert [(each["ending"], each["error"]) for each in attempts] == [("retry", "Boom"), ("dead", "Boom")]
    assert "failed for good" in " ".join(run("job", job.id).row("2 "))
    assert run("job", job.id, "--retry").row("Status")[1] == "queued"
    assert run("job", job.id, "--cancel").row("Status")[1] == "canceled"
    run("job", job.id, "--cancel").fails(1, "already canceled")


def test_an_operator_overrides_a_step_whose_outcome_is_unknown(run, project):
    tasks = project.define("""
        @app.task
        def pay():
            def charge(key):
                record("charged", current().job_id)
                if not allowed("charges"):
                    raise TimeoutError
                return "new"

            current().progress(1, 4)
            return current().step("charge", charge, repeatable=False)

        @app.task
        def label():
            def cannot_tell(key):
                raise OutcomeUnknown

            return current().step("label", str, lookup=cannot_tell)
    """)
    looked_up = tasks.label.enqueue()
    done, redone = tasks.pay.enqueue(), tasks.pay.enqueue()
    project.worker()
    until(lambda: done.status() == redone.status() == looked_up.status() == "failed")
    project.allow("charges")
    shown = run("job", done.id)
    assert shown.row("charge") == ["charge", "outcome", "unknown"] and "1 of 4 (25%)" in shown.out
    run("job", done.id, "--step-done", "chrage", "--retry").fails(1, "It has: charge.")
    run("job", done.id, "--step-done", "charge", "--result", "old").fails(2, "needs quotes")
    run("job", done.id, "--step-done", "charge", "--result", '"old"', "--retry")
    run("job", redone.id, "--redo-step", "charge", "--retry")
    run("job", looked_up.id, "--step-done", "label", "--result", 7, "--retry")
    assert (done.result(45), redone.result(45), looked_up.result(45)) == ("old", "new", 7)
    assert [project.events().count(("charged", job.id)) for job in (done, redone)] == [1, 2]


def test_jobs_are_found_by_any_of_the_four_fields(run, ship):
    fields = ("subject", "correlation_id", "lane", "idempotency_key")
    jobs = [ship.using(**{field: "seven"}).enqueue() for field in fields]
    assert [each["id"] for each in run("find", "seven", "--json").json] == [job.id for job in jobs[::-1]]
    assert [each["id"] for each in run("find", "seven", "--by", "correlation-id", "--json").json] == [
        jobs[1].id
    ]
    assert "--limit" in run("find", "seven", "--limit", 3).err
    assert run("find", "seve").code == 1


def test_drain_waits_for_waiting_running_and_scheduled_jobs(run, ship, mail, consumer):
    def drain(*options):
        return run("drain", "default", "--timeout", 0, *options).code

    mail.using(delay=10).enqueue()
    ship.enqueue()
    assert drain() == 4
    (claim,) = consumer.claim()
    assert drain() == 4
    consumer.fail(claim, delay=600)
    assert (drain(), drain("--due-within", "1h"), drain("--due-within", "1m")) == (4, 4, 0)
    run("wake", "--all")
    consumer.drain()
    assert drain() == 0


def test_drain_names_the_held_lanes_once_only_they_remain(run, ship, consumer):
    head, *_ = (ship.using(lane=lane).enqueue() for lane in "aab")
    consumer.dead_letter(*consumer.claim(1))
    assert run("drain", "--timeout", 0).code == 4
    consumer.drain()
    ran = run("drain")
    assert ran.code == 1 and ran.row("a ")[:3] == ["a", "1", head.id]


def test_drain_does_not_wait_for_ever_on_a_job_that_comes_after_a_dead_letter(
    run, ship, consumer, monkeypatch
):
    monkeypatch.setattr("lanework.cli.commands.drain._POLL_SECONDS", 0)
    ship.using(after=[ship.enqueue()]).enqueue()
    consumer.dead_letter(*consumer.claim())
    assert run("drain", "--json").json["outcome"] == "held"


def test_drain_does_not_blame_a_dead_letter_for_an_rq_job_of_an_unknown_task(run, app, ship, monkeypatch):
    monkeypatch.setattr("lanework.cli.commands.drain._STILL_POLLS", 1)
    consumer = ImportingConsumer(app)
    ship.enqueue()
    rq_queue(app).enqueue("from_the_next_release")
    consumer.dead_letter(*consumer.claim())
    assert run("drain", "--timeout", 0, "--json").json["outcome"] == "timeout"


def test_a_narrow_terminal_loses_columns_and_keeps_words_whole(run, ship):
    job = ship.using(lane="order:1234567", subject="order 1234567", correlation_id="request").enqueue()
    ran = run("find", "request", env={"FORCE_COLOR": "1", "NO_COLOR": "1", "TERM": "xterm", "COLUMNS": "56"})
    assert ran.row(job.id) == [job.id, "queued", "ship", "order:1234567"]
