"""Makes the dump of the current format with a real worker and scheduler: python -m tests.stored.make"""

import argparse
import contextlib
import io
import json
import os
import socket
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from lanework.local_redis import LocalRedis
from lanework.queues.admin import admin
from lanework.queues.connection.keys import FORMAT_VERSION, Key
from lanework.queues.operations import complete
from lanework.queues.scripting import scripts
from tests.stored import dump, tasks
from tests.stored.tasks import app, broken, echo, flaky, keyed, limited, note
from tests.support.project import Project, reaches, until
from tests.support.rq_clients import rq_queue, rq_scheduler_for

ROOT = Path(__file__).parents[2]
START = datetime(2200, 1, 1, tzinfo=UTC)

# What the processes load, so that they store nothing about the machine.
ANONYMOUS_APP = """\
import os, socket, traceback
from tests.stored.tasks import app

socket.gethostname = lambda: "example"
traceback.StackSummary.format_frame_summary = lambda _, frame: (
    f'  File "{os.path.basename(frame.filename)}", line {frame.lineno}, in {frame.name}\\n'
)
"""


def send_as_outbox(prepared, job_id):
    (job,), _ = complete(app.producer.deliver([prepared.with_options({"receipt": True})], [job_id]))
    return job


def ended_jobs():
    jobs = {
        "finished": note.using(lane="done", subject="order 1", correlation_id="c-1").enqueue("finished"),
        "finished value": echo.enqueue(tasks.EVERY_TYPE),
        "finished stock": app.job(rq_queue(app).enqueue("note", "finished stock").id),
        "key kept": keyed.enqueue("key kept"),
        "key alone": keyed.enqueue("key alone"),
        "receipt": send_as_outbox(note.prepare("receipt"), "sent-once"),
    }
    with app.batch(id="complete"):
        jobs["finished member"] = note.enqueue("finished member")
    for job in jobs.values():
        reaches(job, "finished")
    app.store.admin.change_jobs(admin.Action.FORGET, [jobs["key alone"].id, jobs["receipt"].id])
    jobs["canceled"] = note.using(delay=600).enqueue("canceled")
    jobs["canceled"].cancel()
    return jobs


def waiting_jobs():
    long, held = note.using(lane="long"), note.using(lane="held")
    app.store.admin.switch_task("pause", "paused")
    jobs = {"backoff": flaky.using(lane="long").enqueue("backoff")}
    jobs |= {f"long {n}": long.enqueue(f"long {n}") for n in range(20)}
    jobs["adopted"] = app.job(rq_queue(app).enqueue("note", "adopted", meta={"lane": "long"}).id)
    jobs["dead"] = broken.using(lane="held").enqueue("dead")
    jobs |= {f"held {n}": held.enqueue(f"held {n}") for n in range(2)}
    jobs["delayed"] = note.using(delay=3600, expires=10**8, timeout=60, headers={"a": "b"}).enqueue("delayed")
    jobs["paused"] = tasks.paused.enqueue("paused")
    jobs["dependent"] = note.using(after=[jobs["backoff"], jobs["dead"]]).enqueue("dependent")
    with app.batch(id="under-way", on_complete=tasks.report.prepare()) as batch:
        jobs["member"] = note.enqueue("member")
        jobs["dead member"] = broken.enqueue("dead member")
        jobs["late member"] = note.using(delay=3600).enqueue("late member")
    jobs["report"] = batch.callback()
    jobs["kept"] = tasks.brief.using(delay=1).enqueue()
    jobs["reader"] = echo.using(after=[jobs["kept"]], delay=3600).enqueue("reader")
    until(lambda: app.store.client.call("EXISTS", Key.kept.under("rq:")), what="the parent to be kept")
    app.schedules.add("digest", note.prepare("digest"), "0 10 * * *", tz="Asia/Tokyo")
    rq_scheduler_for(app).enqueue_at(START + timedelta(hours=1), "note", "rq-scheduler")
    rq_delayed = rq_queue(app).enqueue_at(START + timedelta(hours=1), "note", "stock delayed")
    jobs["stock delayed"] = app.job(rq_delayed.id)
    statuses = {"backoff": "scheduled", "dead": "failed", "dead member": "failed", "member": "finished"}
    for label, status in (statuses | {"adopted": "deferred", "paused": "deferred"}).items():
        reaches(jobs[label], status)
    return jobs


def workflows():
    app.signal("early", "early value")
    app.store.admin.switch_task("pause", "undo")
    jobs = {"workflow": tasks.workflow.enqueue(), "sleeper": tasks.sleeper.enqueue()}
    jobs["output"], jobs["doomed"] = echo.enqueue([jobs["sleeper"].output]), tasks.doomed.enqueue("doomed")
    with app.batch(id="listed", on_complete=echo.prepare(0), keep_results=True):
        echo.enqueue("listed")
    for label in ("workflow", "sleeper"):
        reaches(jobs[label], "scheduled")
    reaches(app.job(jobs["workflow"].steps()[0].called), "scheduled")
    reaches(jobs["doomed"], "failed")
    return jobs


def running_jobs(project):
    jobs = {
        "ship": tasks.ship.enqueue(),
        "charge": tasks.charge.enqueue(),
        "import": tasks.import_pages.enqueue(),
        "canceling": tasks.slow.enqueue("canceling"),
    }
    jobs |= {f"limited {n}": limited.enqueue(f"limited {n}") for n in range(3)}
    jobs |= {f"item {n}": tasks.chunked.enqueue(f"item {n}") for n in range(3)}
    jobs |= {f"tenant {n}": tasks.in_turn.using(tenant=str(n)).enqueue(f"tenant {n}") for n in range(3)}
    for label in ("label", "charge", "import", "canceling", "limited 0", "item 0", "tenant 0"):
        project.saw("reached", label)
    for label in ("item 2", "tenant 2"):
        reaches(jobs[label], "deferred")
    reaches(jobs["limited 2"], "deferred")
    return jobs


def untouched_jobs():
    request = json.dumps({"task": "note", "args": ["direct"]})
    return {
        "ready": note.enqueue("ready"),
        "urgent": echo.using(priority=5).enqueue("URGENT"),
        "last edit": tasks.debounced.enqueue("first edit") and tasks.debounced.enqueue("last edit"),
        "rerouted": note.using(queue="other").enqueue("rerouted"),
        "key waiting": keyed.enqueue("key waiting"),
        "value": echo.enqueue(tasks.EVERY_TYPE),
        "compressed": echo.enqueue(tasks.COMPRESSIBLE),
        "typed": tasks.typed.enqueue(tasks.ORDER, customer=tasks.CUSTOMER),
        "stock": app.job(rq_queue(app).enqueue("note", "stock").id),
        "direct": app.job(scripts.run(app.store.client, "enqueue/enqueue_v1", "direct-1", request).decode()),
        "stock in lane": app.job(rq_queue(app).enqueue("echo", 1, meta={"lane": "mixed"}).id),
        "unjoined": echo.using(lane="mixed").enqueue(2),
    }


def make(project):
    redis = app.store.client.redis_py()
    dump.set_clock(redis, int(START.timestamp() * 1000))
    (project.folder / "anonymous.py").write_text(ANONYMOUS_APP)
    project.env |= {"LANEWORK_APP": "anonymous", "PYTHONPATH": str(ROOT)}
    worker, scheduler = project.worker(), project.start("scheduler")
    jobs = ended_jobs() | waiting_jobs() | workflows() | running_jobs(project)
    until(lambda: redis.exists(Key.alerts.under("rq:"), Key.samples.under("rq:")) == 2, what="a health check")
    scheduler.kill()
    worker.kill()
    jobs["canceling"].cancel()
    jobs |= untouched_jobs()
    return {
        "made_at": scripts.run(app.store.client, "scripting/read_clock"),
        "jobs": {label: job.id for label, job in jobs.items()},
        "step_keys": {event[1]: event[2] for event in project.events() if event[0] == "effect"},
        "keys": dump.read(redis),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--overwrite", action="store_true", help="only for a format that is not released")
    path = dump.path_of(FORMAT_VERSION)
    if not parser.parse_args().overwrite and path.exists():
        sys.exit(f"{path.name} exists. If no release has stored this format, pass --overwrite.")
    for name in [name for name in os.environ if name.startswith("LANEWORK_") or name == "RQ_KEY_PREFIX"]:
        if name != "LANEWORK_REDIS_SERVER":
            sys.exit(f"Unset {name} first: the dump is made with default settings.")
    with tempfile.TemporaryDirectory() as folder, LocalRedis() as server:
        app.use_url(server.url)
        logs = io.StringIO()
        try:
            with contextlib.redirect_stdout(logs), Project(Path(folder), server.url) as project:
                text = json.dumps(make(project), indent=1)
        except Exception:
            print(logs.getvalue())
            raise
    for private in (folder, str(ROOT), sys.prefix, f'"{socket.gethostname()}"'):
        assert private not in text, f"the dump holds {private}"
    path.write_text(text + "\n")
    print(f"Wrote {path.name}.")


if __name__ == "__main__":
    main()
