"""Prepares a call that has `job.output` among its arguments. It is tried once the usual way has failed."""

from collections.abc import Callable
from typing import Any, NamedTuple

from lanework.queues.enqueue.prepared import NEEDS_FORMAT_2
from lanework.tasks.enqueueing.job_options import Options, set_parents
from lanework.values.errors import InvalidValue
from lanework.values.outputs import Place, take_outputs
from lanework.values.parameters import Arguments, Converted, Parameters, Unconverted
from lanework.values.typed.plain import to_plain


class CallWithOutputs(NamedTuple):
    stored: Arguments
    """With placeholders."""
    places: list[Place]
    for_templates: Arguments
    built: Arguments | None

    def add_parents(self, options: Options) -> None:
        ids = list(dict.fromkeys(place[0] for place in self.places))
        set_parents(options, dict.fromkeys([*options.get("after", ()), *ids]))
        options |= {"outputs": ids, **NEEDS_FORMAT_2}


def convert_with_outputs(
    parameters: Parameters, convert: Callable[..., Converted], given: Arguments
) -> CallWithOutputs | None:
    """None if there is no output. An argument that holds one is checked only when the job runs."""
    found = []

    def set_aside(name: str, value: Any) -> Any:
        plain = to_plain(value) if parameters.has_converter(name) else value
        if places := take_outputs(plain)[1]:
            found.append(places)
        return Unconverted(plain) if places else value

    try:
        marked = parameters.map(set_aside, *given)
    except InvalidValue:  # The usual way has said it better.
        return None
    if not found:
        return None
    stored, compared, built = convert(parameters, *marked)
    (args, kwargs), places = take_outputs(parameters.unwrap(stored))
    return CallWithOutputs(
        (args, kwargs), places, parameters.unwrap(compared), built and parameters.unwrap(built)
    )
