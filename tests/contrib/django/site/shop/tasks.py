import uuid

from django.db import transaction
from probes import record, wait_for

from lanework import Backoff, current
from lanework.contrib.django import app, options
from shop.models import Order

try:
    from django.tasks import task
except ImportError:
    from django_tasks import task


class OutOfStock(Exception):
    pass


@app.task(lane="{lane}")
def ship(lane, token):
    record("shipped", lane, token)


@app.task(max_attempts=1)
def count_orders():
    return Order.objects.count()


@app.task(max_attempts=1)
async def acount_orders():
    return await Order.objects.acount()


@app.task
def import_orders():
    with transaction.atomic():
        Order.objects.create(lane="import", token="half done")
        current().checkpoint(1)


@app.task(max_attempts=1)
def leave_a_transaction_open():
    transaction.atomic().__enter__()
    Order.objects.create(lane="abandoned", token="abandoned")


@task
@options(lane="{lane}")
def invoice(lane, token):
    record("shipped", lane, token)


@task(queue_name="mail")
def echo(value, tag: uuid.UUID | None = None):
    return (value, tag)


@task(backend="inline")
def usually_inline():
    return "ran"


@task
@options(max_attempts=2, backoff=Backoff(base=0.01))
def gets_further():
    if not current().cursor:
        if current().attempt == 2:
            current().checkpoint(1)
        raise OutOfStock


@task(takes_context=True)
@options(backoff=Backoff(base=0.01))
def second_time_lucky(context):
    if context.attempt == 1:
        raise OutOfStock("not yet")
    wait_for("luck")
    return [context.task_result.id, context.attempt]


@task
@options(max_attempts=2, backoff=Backoff(base=0.01))
async def hopeless():
    raise KeyError(await Order.objects.acount())
