"""The frames of rq-dashboard's pages, which its scripts then fill from `data`."""

from dataclasses import dataclass
from typing import Any

from flask import abort, render_template, url_for
from rq.version import VERSION as RQ_VERSION
from rq_dashboard.version import VERSION as DASHBOARD_VERSION

from lanework.app import App
from lanework.queues.jobs.records import Status


@dataclass(frozen=True)
class Pages:
    app: App

    def queues_overview(self, instance_number: int) -> str:
        return _render("queues", instance_number)

    def workers_overview(self, instance_number: int) -> str:
        return _render("workers", instance_number)

    def jobs_overview(
        self,
        instance_number: int,
        queue_name: str | None,
        registry_name: str,
        per_page: int,
        order: str,
        page: int,
    ) -> str:
        names = self.app.store.listings.queue_names()
        first = "default" if "default" in names or not names else names[0]
        return _render(
            "jobs",
            instance_number,
            queues=[{"name": name} for name in names],
            queue={"name": queue_name or first},
            registry_name=status_named(registry_name).value,
            per_page=per_page,
            order=order,
            page=int(page),
        )

    def job_view(self, instance_number: int, job_id: str) -> str:
        return _render("job", instance_number, id=self.app.store.jobs.info(job_id).id)


def status_named(registry_name: str) -> Status:
    try:
        return Status(registry_name)
    except ValueError:
        abort(404, f"The registry must be one of {', '.join(Status)}.")


def _render(name: str, instance_number: int, **values: Any) -> str:
    if instance_number:
        abort(404, "There is one Redis instance, number 0.")
    return render_template(
        f"rq_dashboard/{name}.html",
        active_tab=name,
        current_instance=0,
        instance_list=["Lanework"],
        rq_url_prefix=url_for(".queues_overview"),
        rq_dashboard_version=DASHBOARD_VERSION,
        rq_version=RQ_VERSION,
        enable_delete=True,
        **values,
    )
