import sys
import types
from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from lanework import JobFailed
from tests.support.project import until


def ended(result):
    until(lambda: result.refresh() or result.is_finished, what=f"{result.task.name} to end")
    return result


def test_a_worker_started_by_manage_py_runs_the_projects_tasks(shop, site):
    from shop.models import Order

    with transaction.atomic():
        Order.objects.create(lane="a", token="1")
        echoed = shop.echo.enqueue({"pair": (1, 2)}, tag="plain JSON")
        assert shop.echo.get_result(echoed.id).status == "READY"
    lucky, hopeless = shop.second_time_lucky.enqueue(), shop.hopeless.enqueue()
    careless, importing = shop.leave_a_transaction_open.enqueue(), shop.import_orders.enqueue()
    worker = site.worker("--threads", 2)

    assert ended(echoed).return_value == [{"pair": [1, 2]}, "plain JSON"]
    assert echoed.enqueued_at <= echoed.started_at <= echoed.finished_at
    assert shop.echo.get_result(echoed.id).kwargs == {"tag": "plain JSON"}

    site.saw("task_started", lucky.id, "RUNNING", times=2)
    lucky.refresh()
    assert (lucky.status, lucky.attempts) == ("RUNNING", 2)
    site.allow("luck")
    assert ended(lucky).return_value == [lucky.id, 2]
    assert [error.exception_class for error in lucky.errors] == [shop.OutOfStock]

    assert ended(hopeless).status == "FAILED"
    assert [error.exception_class for error in hopeless.errors] == [KeyError, KeyError]
    assert "KeyError: 1" in hopeless.errors[0].traceback
    assert [(name, status) for name, job_id, status in site.events() if job_id == hopeless.id] == [
        ("task_enqueued", "READY"),
        ("task_started", "RUNNING"),
        ("task_started", "RUNNING"),
        ("task_finished", "FAILED"),
    ]

    with pytest.raises(JobFailed, match="inside a database transaction"):
        importing.result(30)
    careless.result(30)
    assert [job.result(30) for job in [shop.count_orders.enqueue() for _ in range(6)]] == [1] * 6
    worker.says(careless.id)
    assert worker.stop() == 0


def test_run_after_queue_name_and_options_reach_the_job(app, shop):
    at = timezone.now().replace(microsecond=0) + timedelta(hours=1)
    info = app.job(shop.invoice.using(run_after=at, queue_name="mail").enqueue("order:7", 1).id).info()
    assert (info.task, info.queue, info.lane, info.due_at) == ("shop.tasks.invoice", "mail", "order:7", at)


def test_a_priority_starts_a_job_first(shop, consumer):
    later, urgent = shop.echo.enqueue(1), shop.echo.using(priority=5).enqueue(2)
    assert consumer.claim_ids() == [urgent.id, later.id]


def test_arguments_that_are_not_json_are_refused(shop, consumer):
    with pytest.raises(TypeError, match="Unsupported type"):
        shop.echo.enqueue({1, 2})
    assert consumer.drain() == []


def test_an_annotation_that_only_a_type_checker_can_resolve_is_harmless(shop, consumer, monkeypatch):
    monkeypatch.setitem(sys.modules, "deferred", module := types.ModuleType("deferred"))
    future = "" if sys.version_info >= (3, 14) else "from __future__ import annotations\n"
    exec(future + "def ship(order: Order) -> Label: ...", vars(module))
    result = shop.task(module.ship).enqueue({"id": 7})
    assert consumer.drain() == [result.id]


def test_only_a_job_of_a_django_task_has_a_result(shop):
    from lanework.contrib.django.framework import exceptions

    for job_id in ("unknown", "", shop.count_orders.enqueue().id):
        with pytest.raises(exceptions.TaskResultDoesNotExist):
            shop.echo.get_result(job_id)


def test_a_job_whose_arguments_were_erased_still_has_its_status(app, shop, consumer):
    canceled, finished = shop.echo.enqueue(1), shop.echo.enqueue(2)
    app.job(canceled.id).cancel()
    consumer.finish(*consumer.claim(), result=b"\x02", keep=0)
    canceled, finished = (shop.echo.get_result(each.id) for each in (canceled, finished))
    assert (canceled.status, list(canceled.args)) == ("FAILED", [])
    assert (finished.status, list(finished.args), finished.return_value) == ("SUCCESSFUL", [], None)


def test_an_errors_name_from_redis_is_never_imported(shop, consumer):
    from lanework.queues.claims.values import Ending, RunFailure

    result = shop.echo.enqueue(1)
    (claim,) = consumer.claim()
    consumer.end(
        claim, Ending.DEAD, failure=RunFailure("this.s", "odd", "this.s: odd"), hold=True, spent=True
    )
    result.refresh()
    assert [error.exception_class for error in result.errors] == [Exception]
    assert "this" not in sys.modules


def test_a_worker_knows_a_task_that_another_backend_usually_runs(shop, site):
    result = shop.usually_inline.using(backend="default").enqueue()
    site.burst()
    result.refresh()
    assert result.return_value == "ran"


def test_a_failure_is_not_the_last_if_a_checkpoint_gave_the_attempts_back(lanework, shop, site):
    shop.gets_further.enqueue()
    lanework.drain(fast_forward=True, raise_errors=False)
    assert [status for name, _, status in site.events() if name == "task_finished"] == ["SUCCESSFUL"]
