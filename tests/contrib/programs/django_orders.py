import contextlib

import killer
from django.core.management import call_command
from django.db import connections, transaction
from shop.models import Order
from shop.tasks import invoice, ship


def place_order(lane, token, keep):
    with contextlib.suppress(killer.Undo), transaction.atomic():
        Order.objects.create(lane=lane, token=token)
        (invoice if lane == "a" else ship).enqueue(lane, token)
        if not keep:
            raise killer.Undo


def produce():
    call_command("migrate", "shop")
    call_command("migrate", "lanework")
    place_order("a", "warm-up", keep=False)  # so that a producer gets to work before it is killed
    connections.close_all()
    print("ready", flush=True)
    killer.run(place_order)
