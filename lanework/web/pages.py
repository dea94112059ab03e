"""The overview, and the pages that it links to. None of them changes anything."""

from typing import Any

from flask import Blueprint, g, redirect, render_template, request, url_for
from werkzeug.wrappers import Response

from lanework.app import App
from lanework.queues.alerts import open_alerts
from lanework.queues.history.attempts import read_attempts
from lanework.queues.jobs import records
from lanework.queues.lanes import lanes
from lanework.queues.limits import limits
from lanework.queues.registry import workers
from lanework.queues.reports import stats, time_series
from lanework.queues.reports.dead_letters import causes, dead_ids
from lanework.queues.reports.queue_states import queue_states
from lanework.queues.reports.search import search as search_index
from lanework.queues.scripting.replies import redis_now
from lanework.tasks.batch import list_batches
from lanework.web import actions, charts, wording
from lanework.web.rq_dashboard.data import jobs_url

PAGE = 50


def blueprint(app: App) -> Blueprint:
    pages = Blueprint("pages", __name__)
    for function in wording.FILTERS:
        pages.add_app_template_filter(function)
    pages.add_app_template_global(jobs_url)

    def render(name: str, **values: Any) -> str:
        g.now = redis_now(app.client)
        return render_template(f"{name}.html", notification=actions.notification(), page_size=PAGE, **values)

    @pages.get("/")
    def overview() -> str:
        client = app.client
        return render(
            "overview",
            queues=sorted(queue_states(client), key=lambda q: (-(q.ready + q.deferred + q.running), q.name)),
            hour=time_series.last_hour(client),
            draw=charts.draw,
            alerts=open_alerts.open_alerts(client),
            tasks=sorted(stats.task_stats(client), key=lambda task: -(task.accepted or task.runs)),
            causes=causes(client),
            held=lanes.held_lanes(client, 10),
            held_count=lanes.lane_counts(client)[1],
            limits=limits.limit_states(app),
            paused=limits.paused_tasks(client),
            schedules=app.schedules.list(),
            batches=list_batches(client, 10),
            workers=workers.workers(client),
            schedulers=workers.schedulers(client),
        )

    @pages.get("/dead-letters")
    def dead_letters() -> str:
        return render("dead_letters", causes=causes(app.client))

    @pages.get("/dead-letters/cause")
    def cause() -> str:
        cause, offset = actions.requested_cause(), _offset()
        ids = dead_ids(app.client, *cause, offset=offset, limit=PAGE + 1)
        jobs = records.read_infos(app.client, ids[:PAGE])
        return render("cause", cause=cause, jobs=jobs, offset=offset, has_more=len(ids) > PAGE)

    @pages.get("/lane")
    def lane() -> str:
        offset = _offset()
        lane = lanes.read_lane(app.client, request.args["name"], offset=offset, limit=PAGE)
        return render("lane", lane=lane, offset=offset)

    @pages.get("/jobs/<path:job_id>")
    def job(job_id: str) -> str:
        job_id = records.real_id(app.client, job_id)
        return render(
            "job",
            job=records.read_info(app.client, job_id),
            attempts=read_attempts(app.client, job_id),
            steps=records.read_steps(app.client, job_id),
        )

    @pages.get("/search")
    def search() -> str | Response:
        query = request.args.get("q", "")
        # What is pasted often brings a space along.
        jobs = search_index(app.client, query, limit=PAGE) or search_index(
            app.client, query.strip(), limit=PAGE
        )
        if not jobs and query.strip() and records.read_infos(app.client, [query.strip()]):
            return redirect(url_for(".job", job_id=query.strip()))
        return render("search", query=query, jobs=jobs)

    return pages


def _offset() -> int:
    return min(max(request.args.get("offset", 0, type=int), 0), 10**9)
