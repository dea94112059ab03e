"""The overview, and the pages that it links to. None of them changes anything."""

from typing import Any

from flask import Blueprint, g, redirect, render_template, request, url_for
from werkzeug.wrappers import Response

from lanework.app import App
from lanework.queues import records
from lanework.queues.attempts import read_attempts
from lanework.queues.batches import list_batches
from lanework.queues.states import queue_states
from lanework.queues.views import alerts, figures, lanes, limits, samples, workers
from lanework.queues.views.dead_letters import causes, dead_ids
from lanework.queues.views.replies import redis_now
from lanework.queues.views.search import search as search_index
from lanework.web import actions, charts, wording
from lanework.web.rq_dashboard.data import jobs_url

PAGE = 50


def blueprint(app: App) -> Blueprint:
    pages = Blueprint("pages", __name__)
    for function in wording.FILTERS:
        pages.add_app_template_filter(function)
    pages.add_app_template_global(jobs_url)

    def render(name: str, **values: Any) -> str:
        g.now = redis_now(app.link)
        return render_template(f"{name}.html", notice=actions.notice(), page_size=PAGE, **values)

    @pages.get("/")
    def overview() -> str:
        link = app.link
        return render(
            "overview",
            queues=sorted(queue_states(link), key=lambda q: (-(q.ready + q.deferred + q.running), q.name)),
            hour=samples.last_hour(link),
            draw=charts.draw,
            alerts=alerts.open_alerts(link),
            tasks=sorted(figures.task_figures(link), key=lambda task: -(task.accepted or task.runs)),
            causes=causes(link),
            held=lanes.held_lanes(link, 10),
            held_count=lanes.lane_counts(link)[1],
            limits=limits.limit_states(app),
            paused=limits.paused_tasks(link),
            schedules=app.schedules.list(),
            batches=list_batches(link, 10),
            workers=workers.workers(link),
            schedulers=workers.schedulers(link),
        )

    @pages.get("/dead-letters")
    def dead_letters() -> str:
        return render("dead_letters", causes=causes(app.link))

    @pages.get("/dead-letters/cause")
    def cause() -> str:
        cause, offset = actions.requested_cause(), _offset()
        ids = dead_ids(app.link, *cause, offset=offset, limit=PAGE + 1)
        jobs = records.read_infos(app.link, ids[:PAGE])
        return render("cause", cause=cause, jobs=jobs, offset=offset, has_more=len(ids) > PAGE)

    @pages.get("/lane")
    def lane() -> str:
        offset = _offset()
        lane = lanes.read_lane(app.link, request.args["name"], offset=offset, limit=PAGE)
        return render("lane", lane=lane, offset=offset)

    @pages.get("/jobs/<path:job_id>")
    def job(job_id: str) -> str:
        job_id = records.real_id(app.link, job_id)
        return render(
            "job",
            job=records.read_info(app.link, job_id),
            attempts=read_attempts(app.link, job_id),
            steps=records.read_steps(app.link, job_id),
        )

    @pages.get("/search")
    def search() -> str | Response:
        query = request.args.get("q", "")
        # What is pasted often brings a space along.
        jobs = search_index(app.link, query, limit=PAGE) or search_index(app.link, query.strip(), limit=PAGE)
        if not jobs and query.strip() and records.read_infos(app.link, [query.strip()]):
            return redirect(url_for(".job", job_id=query.strip()))
        return render("search", query=query, jobs=jobs)

    return pages


def _offset() -> int:
    return min(max(request.args.get("offset", 0, type=int), 0), 10**9)
