"""A job's arguments as text, for an operator who has asked to see them. No class of the app's is built."""

import reprlib

from lanework.tasks.app_state import AppState
from lanework.values.encoding import codec
from lanework.values.errors import CorruptData, TooLarge

_MOST_ARGUMENTS, _LONGEST = 100, 10_000
_NO_NAME = "(none)"

_shortened = reprlib.Repr()
_shortened.maxlevel = 8
_shortened.maxdict = _shortened.maxlist = _shortened.maxtuple = _shortened.maxset = 100
_shortened.maxstring = _shortened.maxother = _shortened.maxlong = 2000


def describe_arguments(app: AppState, job_id: str) -> dict[str, str]:
    """By name, or by position where the app does not have the task. Long values are cut short."""
    (payload,) = app.store.jobs.payloads([job_id])
    try:
        call = codec.decode_call(payload or b"")
    except (CorruptData, TooLarge):
        return {_NO_NAME: "Redis does not have them in a form that Lanework reads."}
    if type(call.instance) is dict and "erased" in call.instance:
        return {_NO_NAME: "They were erased when the job ended."}
    if type(call.instance) is dict and "failure" in call.instance:
        return {_NO_NAME: "It is given the failure of a dead letter."}
    names = task.spec.parameters.positional if (task := app.tasks.get(call.name)) else ()
    given = [(names[i] if i < len(names) else str(i + 1), value) for i, value in enumerate(call.args)]
    shown = [*given, *call.kwargs.items()][:_MOST_ARGUMENTS]
    return {name: _shortened.repr(value)[:_LONGEST] for name, value in shown} or {_NO_NAME: "It has none."}
