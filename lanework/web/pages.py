"""The overview, and the pages that it links to. None of them changes anything."""

from typing import Any

from flask import Blueprint, g, redirect, render_template, request, url_for
from werkzeug.wrappers import Response

from lanework.app import App
from lanework.web import actions, charts, filters
from lanework.web.rq_dashboard.data import jobs_url

PAGE = 50


def blueprint(app: App) -> Blueprint:
    pages = Blueprint("pages", __name__)
    for function in filters.FILTERS:
        pages.add_app_template_filter(function)
    pages.add_app_template_global(jobs_url)

    def render(name: str, **values: Any) -> str:
        g.now = app.store.server.now()
        return render_template(f"{name}.html", notice=actions.notice(), page_size=PAGE, **values)

    @pages.get("/")
    def overview() -> str:
        store = app.store
        return render(
            "overview",
            queues=sorted(store.queues.states(), key=lambda q: (-(q.ready + q.deferred + q.running), q.name)),
            hour=store.time_series.last_hour(),
            draw=charts.draw,
            alerts=store.open_alerts.read(),
            tasks=sorted(store.stats.by_task(), key=lambda task: -(task.accepted or task.runs)),
            causes=store.dead_letters.causes(),
            held=store.lanes.held(10),
            held_count=store.lanes.counts()[1],
            limits=app.limit_states(),
            paused=store.limits.paused_tasks(),
            schedules=app.schedules.list(),
            batches=store.batches.recent(10),
            workers=store.workers.all(),
            schedulers=store.workers.schedulers(),
        )

    @pages.get("/dead-letters")
    def dead_letters() -> str:
        return render("dead_letters", causes=app.store.dead_letters.causes())

    @pages.get("/dead-letters/cause")
    def cause() -> str:
        cause, offset = actions.requested_cause(), _offset()
        ids = app.store.dead_letters.ids(*cause, offset=offset, limit=PAGE + 1)
        jobs = app.store.jobs.infos(ids[:PAGE])
        return render("cause", cause=cause, jobs=jobs, offset=offset, has_more=len(ids) > PAGE)

    @pages.get("/lane")
    def lane() -> str:
        offset = _offset()
        lane = app.store.lanes.read(request.args["name"], offset=offset, limit=PAGE)
        return render("lane", lane=lane, offset=offset)

    @pages.get("/jobs/<path:job_id>")
    def job(job_id: str) -> str:
        job_id = app.store.jobs.real_id(job_id)
        return render(
            "job",
            job=app.store.jobs.info(job_id),
            attempts=app.store.attempts.read(job_id),
            steps=app.store.jobs.steps(job_id),
        )

    @pages.get("/search")
    def search() -> str | Response:
        query = request.args.get("q", "")
        # What is pasted often brings a space along.
        jobs = app.store.search.find(query, limit=PAGE) or app.store.search.find(query.strip(), limit=PAGE)
        if not jobs and query.strip() and app.store.jobs.infos([query.strip()]):
            return redirect(url_for(".job", job_id=query.strip()))
        return render("search", query=query, jobs=jobs)

    return pages


def _offset() -> int:
    return min(max(request.args.get("offset", 0, type=int), 0), 10**9)
