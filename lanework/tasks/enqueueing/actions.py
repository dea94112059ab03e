"""What waits in an outbox besides jobs: a signal, and the opening and sealing of a batch.

Each is a Prepared with the option `action`, so that it is written and sent in its order among the jobs.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from lanework.queues.batches.batches import Opening
from lanework.queues.enqueue.prepared import NEEDS_FORMAT_2, Prepared
from lanework.queues.operations import Operation
from lanework.queues.store import Store
from lanework.queues.workflows.workflows import Signal
from lanework.values.errors import CorruptData


def signal_action(signal: Signal) -> Prepared[Any]:
    options = {"action": "signal", "signal": signal.name, "keep": signal.keep_ms, **NEEDS_FORMAT_2}
    return Prepared("(signal)", "", signal.value, None, options)


def open_action(opening: Opening, callback: Prepared[Any] | None) -> Prepared[Any]:
    """The id of its row becomes the callback's."""
    options = {"action": "open", "opening": asdict(opening), "callback_of": opening.batch_id}
    return (callback or Prepared("(open batch)", "", b"", None, {})).with_options(options | NEEDS_FORMAT_2)


def seal_action(batch_id: str, token: str, row_ids: Sequence[str]) -> Prepared[Any]:
    options = {"action": "seal", "batch": batch_id, "token": token, **NEEDS_FORMAT_2}
    return Prepared("(seal batch)", "", " ".join(row_ids).encode(), None, options)


def rows_needed_by(row: Prepared[Any]) -> list[str]:
    """The ids of what must reach Redis before this, if it is in the outbox too."""
    sealed = row.payload.decode(errors="replace").split() if row.options.get("action") == "seal" else ()
    return [*row.options.get("after", ()), *row.options.get("needs", ()), *sealed]


def carry_out(store: Store, action: Prepared[Any], row_id: str) -> Operation[None]:
    match action.options:
        case {"action": "signal", "signal": name, "keep": keep}:
            yield from store.workflows.signal.requests(Signal(name, action.payload, keep, row_id, True))
        case {"action": "open", "opening": fields}:
            opening = replace(Opening(**fields), receipt=row_id)
            yield from store.batches.open.requests(opening, "", action if action.queue else None, row_id)
        case {"action": "seal", "batch": batch_id, "token": token}:
            yield from store.batches.seal.requests(batch_id, token, "", "", patient=False)
        case _:
            raise CorruptData("The row's options are damaged, or are those of a later release.")
