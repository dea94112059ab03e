"""A stored result as the value that its task returned."""

from typing import Any

from lanework.tasks.app_state import AppState
from lanework.values.encoding import codec
from lanework.values.typed.equality import UNSET, without_unset


def load_result(app: AppState, task_name: str, encoded: bytes | None) -> Any:
    """Without the task's code, a dataclass or model comes as a dict."""
    if not encoded:
        return None
    value, task = codec.decode(encoded), app.tasks.get(task_name)
    if task and value is not None:
        return task.spec.parameters.load_result(value)
    return without_unset(value) if UNSET.encode() in encoded else value
