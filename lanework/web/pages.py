"""The overview, and the pages of one job, task, lane, batch or schedule. None of them changes anything."""

import sys

from flask import Blueprint, request, url_for

from lanework.app import App
from lanework.queues.reports.histograms import Timings
from lanework.queues.reports.timings import PERIODS
from lanework.tasks.shown_arguments import describe_arguments
from lanework.values.errors import JobNotFound
from lanework.web import charts
from lanework.web.rendering import PAGE, render, requested_cursor, requested_offset
from lanework.web.visitors import can_change


def blueprint(app: App, *, show_arguments: bool) -> Blueprint:
    pages = Blueprint("pages", __name__)

    @pages.get("/")
    def overview() -> str:
        store = app.store
        return render(
            app,
            "overview",
            queues=sorted(store.queues.states(), key=lambda q: (-(q.ready + q.deferred + q.running), q.name)),
            hour=store.time_series.last_hour(),
            draw=charts.draw,
            most=lambda section, rows: sys.maxsize if request.args.get("all") == section else rows,
            all_of=lambda section: url_for(".overview", all=section, _anchor=section),
            alerts=store.open_alerts.read(),
            tasks=sorted(store.stats.by_task(), key=lambda task: -(task.accepted or task.runs)),
            timings=store.timings.by_task(PERIODS["hour"]),
            causes=store.dead_letters.causes(),
            held=store.lanes.held(10),
            held_count=store.lanes.counts()[1],
            limits=app.limit_states(),
            paused=store.limits.paused_tasks(),
            schedules=app.schedules.list(),
            batches=store.batches.recent(11),
            workers=store.workers.all(),
            schedulers=store.workers.schedulers(),
        )

    @pages.get("/task")
    def task() -> str:
        name, whole = request.args["name"], Timings()
        period = PERIODS.get(request.args.get("period", ""), PERIODS["hour"])
        series = app.store.timings.series(name, period)
        for timings in series:
            whole.add(timings)
        return render(
            app,
            "task",
            name=name,
            is_paused=any(each.name == name for each in app.store.limits.paused_tasks()),
            periods=PERIODS,
            period=period,
            series=series,
            whole=whole,
            draw=charts.draw_percentiles,
        )

    @pages.get("/lane")
    def lane() -> str:
        offset = requested_offset()
        lane = app.store.lanes.read(request.args["name"], offset=offset, limit=PAGE)
        return render(app, "lane", lane=lane, offset=offset)

    @pages.get("/jobs/<path:job_id>")
    def job(job_id: str) -> str:
        store = app.store
        job = store.jobs.info(store.jobs.real_id(job_id))
        why, task = store.reasons.why(job), app.tasks.get(job.task or "")
        may_see_data = show_arguments and can_change()
        return render(
            app,
            "job",
            job=job,
            why=why,
            blockers={each.id: each for each in store.jobs.infos([each.job_id for each in why.chain()])},
            most_attempts=task and task.policy.max_attempts,
            timeline=store.timelines.read(job.id, with_logs=may_see_data),
            steps=store.jobs.steps(job.id),
            arguments=describe_arguments(app, job.id) if may_see_data else None,
        )

    @pages.get("/workflows/<path:job_id>")
    def workflow(job_id: str) -> str:
        job = app.store.jobs.info(app.store.jobs.real_id(job_id))
        return render(app, "workflow", job=job, workflow=app.store.relatives.workflow(job))

    @pages.get("/batches/<batch_id>")
    def batch(batch_id: str) -> str:
        info, offset = app.store.batches.info(batch_id), requested_cursor()
        part = request.args.get("show", "")
        if part not in ("pending", "dead", "jobs"):
            part = "dead" if info.dead else "pending" if info.pending else "jobs"
        ids, following = app.store.batches.members(
            batch_id, part, min(offset, 10**9) if part == "jobs" else offset, PAGE
        )
        jobs = app.store.jobs.infos(ids)
        return render(app, "batch", batch=info, part=part, jobs=jobs, offset=offset, following=following)

    @pages.get("/schedule")
    def schedule() -> str:
        for each in app.schedules.list():
            if each.id == request.args["id"]:
                kept = {job.id: job for job in app.store.jobs.infos([run.job_id for run in each.runs])}
                return render(app, "schedule", schedule=each, kept=kept)
        raise JobNotFound("There is no such schedule.")

    return pages
