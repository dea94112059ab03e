"""Lanework's task options, for a task made by django.tasks."""

from collections.abc import Callable
from typing import Any, TypeVar, Unpack

from lanework.tasks.options import Policy, TaskOptions
from lanework.values.errors import ConfigError

Function = TypeVar("Function", bound=Callable[..., Any])


def options(**given: Unpack[TaskOptions]) -> Callable[[Function], Function]:
    """Goes between `@task` and the function, and takes what `@app.task` takes."""
    Policy.of(given)
    if "queue" in given:
        raise ConfigError("Give the queue to django.tasks instead: @task(queue_name=...).")

    def attach(function: Function) -> Function:
        if hasattr(function, "enqueue"):
            raise ConfigError("Put @options(...) below @task, directly on the function.")
        vars(function)["lanework_options"] = given
        return function

    return attach


def options_of(function: Callable[..., Any]) -> TaskOptions:
    given: TaskOptions = getattr(function, "lanework_options", TaskOptions())
    return given
