"""The shop's tasks. A job carries an order's id and version, and reads the rest when it runs."""

from examples.shop import carrier, store
from lanework import App, Backoff, Permanent, current

# Both are short so that the demo is. The defaults suit production.
app = App(lease=5)
quickly = Backoff(base=0.1, cap=1)

carrier_limit = app.limit("carrier", concurrency=8, rate="200/s")


@app.task(
    lane="order:{order_id}",  # An order's jobs run one at a time and in order, even through retries.
    idempotency_key="{order_id}:{version}",  # An event that is sent twice makes one job.
    subject="order {order_id}",
    limits=[carrier_limit],
    backoff=quickly,
)
def record_event(order_id: int, version: int) -> None:
    event = store.event(order_id, version)
    if event.kind not in store.KINDS:
        raise Permanent(f"Order {order_id} has an event of the unknown kind {event.kind!r}.")
    # A job can run twice. Neither of these does any harm when it is repeated.
    carrier.set_status(order_id, event.kind)
    store.add_to_ledger(event, current().job_id)


@app.task(
    lane="order:{order_id}",
    idempotency_key="{order_id}:{version}",
    subject="order {order_id}",
    limits=[carrier_limit],
    backoff=quickly,
)
def ship(order_id: int, version: int) -> str | None:
    address = store.address(order_id)
    if address.version > version:
        return None  # Stale: the address has changed, and the job for that change buys the label.
    # Each purchase costs money, so it is a step: after a crash or a lost reply, it is looked up first.
    label = current().step(
        "label", lambda key: carrier.buy_label(key, order_id, address.text), lookup=carrier.find_label
    )
    store.save_label(order_id, label)
    return label
