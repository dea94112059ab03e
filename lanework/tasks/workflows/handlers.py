"""Which task may be an `on_failure`, and how Redis is told of it."""

import json
from typing import Any

from lanework.tasks.app_state import AppState, DeclaredTask
from lanework.tasks.options import handler_name
from lanework.values.errors import ConfigError, InvalidValue
from lanework.values.failure import Failure
from lanework.values.typed.annotations import Unresolved


def find_handler(app: AppState, given: object) -> DeclaredTask:
    """Takes a task or its name. Raises ConfigError unless it can be given a Failure."""
    name = handler_name(given)
    handler = app.tasks.get(name)
    if not handler:
        raise ConfigError(f"on_failure names {name!r}, which is not a task of this app.")
    if not isinstance(given, str) and given is not handler:
        raise ConfigError(f"on_failure takes this app's task {name} itself, without using(...).")
    spec, parameters = handler.spec, handler.spec.parameters
    if spec.is_chunked or spec.debounce or spec.templates:
        option = "chunks" if spec.is_chunked else "debounce" if spec.debounce else next(iter(spec.templates))
        raise ConfigError(
            f"{name} cannot be an on_failure task with {option}: it runs once for each failure, in no lane, "
            "with the subject and tenant of the job that died."
        )
    try:
        parameters.check((None,), {})
        fits = not parameters.positional or _takes_failure(parameters.annotation(parameters.positional[0]))
    except InvalidValue:
        fits = False
    if not fits:
        raise ConfigError(
            f"{name} cannot be an on_failure task: it must take one argument, as in "
            "`def refund(failure: Failure)`. The job's own arguments are in failure.arguments."
        )
    return handler


def _takes_failure(annotation: Any) -> bool:
    choices = (annotation, *getattr(annotation, "__args__", ()))
    return isinstance(annotation, Unresolved) or annotation in (Any, object) or Failure in choices


def describe_handler(handler: DeclaredTask, *, is_default: bool = False) -> str:
    """As workflows/_failure_handlers.lua reads it."""
    spec = handler.spec
    fields = {"task": spec.name, "queue": spec.queue, "priority": spec.priority, "is_default": is_default}
    return json.dumps({name: value for name, value in fields.items() if value})


def describe_handlers(app: AppState) -> dict[str, str]:
    """For each name of a task that has one. Handlers that were given by name are checked only here."""
    described = {}
    for name, task in app.tasks.items():
        if task.policy.on_failure:
            handler = find_handler(app, task.policy.on_failure)
            described[name] = describe_handler(handler, is_default=task.policy.has_default_handler)
    for task in app.tasks.values():
        _refuse_cycle(app, task)
    return described


def _refuse_cycle(app: AppState, task: DeclaredTask) -> None:
    chain = [task.spec.name]
    while task.policy.on_failure and not task.policy.has_default_handler:
        task = app.tasks[task.policy.on_failure]
        if task.spec.name in chain:
            names = " -> ".join([*chain, task.spec.name])
            raise ConfigError(f"on_failure goes round in a cycle ({names}), so failures could never end.")
        chain.append(task.spec.name)
