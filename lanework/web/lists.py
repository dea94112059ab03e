"""The pages that list jobs, dead letters, lanes, batches and schedules."""

from collections import Counter

from flask import Blueprint, abort, redirect, request, url_for
from werkzeug.wrappers import Response

from lanework.app import App
from lanework.queues.jobs.records import Phase, Status
from lanework.queues.reports.job_lists import JobFilter
from lanework.web.actions.jobs import requested_cause
from lanework.web.rendering import PAGE, render, requested_cursor, requested_offset

_STATES: dict[str, tuple[Status, Phase | None]] = {
    "running": (Status.STARTED, None),
    "queued": (Status.QUEUED, None),
    "deferred": (Status.DEFERRED, None),
    "scheduled": (Status.SCHEDULED, None),
    "backing-off": (Status.SCHEDULED, Phase.BACKOFF),
    "dead": (Status.FAILED, None),
    "finished": (Status.FINISHED, None),
    "canceled": (Status.CANCELED, None),
}


def blueprint(app: App) -> Blueprint:
    lists = Blueprint("lists", __name__)

    @lists.get("/jobs")
    def jobs() -> str:
        given = {
            name: value
            for name in ("queue", "task", "worker")
            if (value := request.args.get(name, "").strip())
        }
        by_queue, totals = app.store.job_lists.counts(), Counter[Status]()
        for queue, of_queue in by_queue.items():
            totals.update(of_queue if given.get("queue", queue) == queue else {})
        counts = {name: None if phase else totals[status] for name, (status, phase) in _STATES.items()}
        state = request.args.get("state") or next((name for name in counts if counts[name]), "running")
        if state not in _STATES:
            abort(404, f"A list's state is one of {', '.join(_STATES)}.")
        offset = requested_offset()
        status, phase = _STATES[state]
        page = app.store.job_lists.page(JobFilter(status, phase, **given), offset, PAGE)
        return render(
            app, "jobs", state=state, given=given, counts=counts, queues=by_queue, page=page, offset=offset
        )

    @lists.get("/dead-letters")
    def dead_letters() -> str:
        return render(app, "dead_letters", causes=app.store.dead_letters.causes(), offset=requested_offset())

    @lists.get("/dead-letters/cause")
    def cause() -> str:
        cause, offset = requested_cause(), requested_offset()
        ids = app.store.dead_letters.ids(*cause, offset=offset, limit=PAGE + 1)
        jobs = app.store.jobs.infos(ids[:PAGE])
        return render(app, "cause", cause=cause, jobs=jobs, offset=offset, has_more=len(ids) > PAGE)

    @lists.get("/held-lanes")
    def held_lanes() -> str:
        held, following = app.store.lanes.held_page(offset := requested_cursor(), PAGE)
        total = app.store.lanes.counts()[1]
        return render(app, "held_lanes", held=held, total=total, offset=offset, following=following)

    @lists.get("/batches")
    def batches() -> str:
        found = app.store.batches.recent(PAGE + 1, offset := requested_offset())
        return render(app, "batches", batches=found[:PAGE], offset=offset, has_more=len(found) > PAGE)

    @lists.get("/schedules")
    def schedules() -> str:
        return render(app, "schedules", schedules=app.schedules.list(), offset=requested_offset())

    @lists.get("/search")
    def search() -> str | Response:
        store, typed, offset = app.store, request.args.get("q", ""), requested_offset()
        query = typed.strip()  # What is pasted often brings a space along.
        jobs, matches = store.search.by_prefix(query, offset, PAGE)
        # The index has a job under its lane only while the job is not in that lane.
        lanes = [store.lanes.read(name, limit=PAGE) for name in dict.fromkeys((typed, query, query.lower()))]
        lane = next((each for each in lanes if each.length and not offset), None)
        if not (jobs or lane) and query and store.jobs.infos([query]):
            return redirect(url_for("pages.job", job_id=query))
        others = [job for job in jobs if not lane or job not in lane.jobs]
        return render(
            app,
            "search",
            query=query,
            lane=lane,
            jobs=others,
            offset=offset,
            has_more=offset + PAGE < matches,
        )

    return lists
