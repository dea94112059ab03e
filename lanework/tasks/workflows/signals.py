"""Sending a signal."""

from datetime import timedelta

from lanework.queues.enqueue.admission import SenderStopped
from lanework.queues.enqueue.prepared import new_id
from lanework.queues.operations import Operation
from lanework.queues.workflows.workflows import Signal
from lanework.tasks.enqueueing.actions import signal_action
from lanework.tasks.enqueueing.full_redis import waiting_for_room
from lanework.tasks.enqueueing.producer import Producer
from lanework.tasks.run import current_control
from lanework.values.durations import Duration, seconds
from lanework.values.encoding import codec
from lanework.values.errors import TooLarge
from lanework.values.size_limits import MAX_SIGNAL, check_name

WEEK = timedelta(weeks=1)


def new_signal(name: str, value: object, keep: Duration) -> Signal:
    name, encoded = check_name(name, "The signal's name"), codec.encode(value, "the signal's value")
    if len(encoded) > MAX_SIGNAL:
        raise TooLarge(
            f"The signal's value is larger than the limit of {MAX_SIGNAL // 1024} KiB. "
            "Keep the data elsewhere and send its id."
        )
    return Signal(name, encoded, round(seconds(keep, "keep", allow_zero=True) * 1000), new_id())


def submit_signal(producer: Producer, signal: Signal) -> Operation[bool]:
    """Inside a transaction it goes to the outbox, and nobody can yet know whether a value will stand."""
    if producer.transactions and (yield from producer.try_outbox([signal_action(signal)])):
        return True
    return (yield from send_signal(producer, signal))


def send_signal(producer: Producer, signal: Signal) -> Operation[bool]:
    app, control = producer.app, current_control()
    sender = control.sender(app.store.client.url) if control else ""
    yield from producer.send_older_rows([signal_action(signal)])
    try:
        send = app.store.workflows.signal.requests
        return (yield from waiting_for_room(app, lambda: send(signal, sender, producer.kind(1))))
    except SenderStopped:
        assert control
        control.stop()
