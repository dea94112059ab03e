"""The JSON that rq-dashboard's scripts poll. No payload, result, meta or description is even read."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from flask import abort, url_for
from rq_dashboard.web import pagination_window

from lanework.app import App
from lanework.queues.jobs.records import JobInfo, Status
from lanework.web import filters
from lanework.web.rq_dashboard.pages import status_named

Json = dict[str, Any]

_MOST_PER_PAGE = 200
_HIDDEN = "(not shown)"


@dataclass(frozen=True)
class Data:
    app: App

    def list_queues(self, instance_number: int) -> Json:
        store = self.app.store
        queues = []
        for name, counts in store.listings.counts(store.listings.queue_names()).items():
            queue: Json = {"name": name, "count": counts[Status.QUEUED]}
            for status in Status:
                queue[f"{status}_job_registry_count"] = counts[status]
                queue[f"{status}_url"] = jobs_url(name, status)
            queues.append(queue)
        return {"queues": queues}

    def list_jobs(
        self, instance_number: int, queue_name: str, registry_name: str, per_page: str, order: str, page: str
    ) -> Json:
        status, size, number = (
            status_named(registry_name),
            min(_count(per_page), _MOST_PER_PAGE),
            _count(page),
        )
        total, ids = self.app.store.listings.page(
            queue_name, status, (number - 1) * size, size, backwards=order == "dsc"
        )
        last = -(-total // size)

        def link_to(page: int) -> Json:
            return {"number": page, "url": jobs_url(queue_name, status, size, order, page)}

        pagination = {
            "current_page": number,
            "num_pages": last,
            "pages_in_window": [link_to(each) for each in pagination_window(total, number, size)],
            "first_page": link_to(1),
            "last_page": link_to(max(last, 1)),
        }
        if number > 1:
            pagination["prev_page"] = link_to(number - 1)
        if number < last:
            pagination["next_page"] = link_to(number + 1)
        jobs = [_job(info) for info in self.app.store.jobs.infos(ids)]
        return {"name": queue_name, "registry_name": registry_name, "jobs": jobs, "pagination": pagination}

    def job_info(self, instance_number: int, job_id: str) -> Json:
        info = self.app.store.jobs.info(job_id)
        job = _job(info) | {
            "enqueued_at": _time(info.created_at),
            "origin": info.queue,
            "status": info.status,
            "result": _HIDDEN,
            "metadata": _HIDDEN,
        }
        if after := list(info.after[:_MOST_PER_PAGE]):
            kept = {other.id for other in self.app.store.jobs.infos(after)}
            job["depends_on"] = after
            job["depends_on_status"] = ["active" if other in kept else "expired" for other in after]
        if info.status is Status.FAILED and (attempts := self.app.store.attempts.read(job_id)):
            job["exc_info"] = attempts[-1].traceback or job["exc_info"]
        return job

    def list_workers(self, instance_number: int) -> Json:
        running = self.app.store.listings.running_by_worker()
        infos = {info.id: info for info in self.app.store.jobs.infos([i[0] for i in running.values() if i])}
        workers = []
        for worker in self.app.store.workers.all():
            ids = running.get(worker.name, [])
            current: Json | str = "idle"
            if ids and (info := infos.get(ids[0])):
                others = f" and {len(ids) - 1} more" if len(ids) > 1 else ""
                current = _job(info) | {"job_id": info.id, "call_string": filters.task_of(info) + others}
            remark = "(stuck)" if worker.health == "stuck" else ""
            workers.append(
                {
                    "name": worker.name,
                    "pid": worker.pid,
                    "queues": worker.queues,
                    "state": "busy" if ids else "idle",
                    "remark": remark if worker.alive else "(not responding)",
                    "current_job": current,
                }
            )
        return {"workers": workers}


def jobs_url(queue: str, status: str, per_page: int = 20, order: str = "asc", page: int = 1) -> str:
    return url_for(
        "rq_dashboard.jobs_overview",
        instance_number=0,
        queue_name=queue,
        registry_name=status,
        per_page=per_page,
        order=order,
        page=page,
    )


def _job(info: JobInfo) -> Json:
    parts = (filters.task_of(info), info.subject, info.lane and f"lane {info.lane}")
    return {
        "id": info.id,
        "description": " · ".join(filter(None, parts)),
        "created_at": _time(info.created_at),
        "started_at": _time(info.started_at),
        "ended_at": _time(info.ended_at),
        # rq-dashboard offers Requeue for whatever has this.
        "exc_info": filters.failure_of(info) if info.status is Status.FAILED else None,
    }


def _time(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="seconds") if moment else None


def _count(given: str) -> int:
    if not (given.isdecimal() and len(given) < 10):
        abort(400, "The page and its size must be whole numbers under a billion.")
    return max(int(given), 1)
