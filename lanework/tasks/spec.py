"""What a producer must know of a task. Workers publish it for services that lack the code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

from lanework.tasks.options import TEMPLATED, TaskOptions
from lanework.values.checks import of_type, one_of, priority
from lanework.values.debounce import Debounce
from lanework.values.encoding import codec
from lanework.values.errors import ConfigError, CorruptData, TooLarge
from lanework.values.names import plain_name, task_name
from lanework.values.parameters import Parameters
from lanework.values.templates import Template


@dataclass(frozen=True)
class TaskSpec:
    name: str
    queue: str
    parameters: Parameters
    templates: Mapping[str, Template]
    keeps_first: bool = False
    priority: int = 0
    debounce: Debounce | None = None
    debounce_key: Template | None = None
    is_chunked: bool = False

    @classmethod
    def of(
        cls, name: str, parameters: Parameters, options: TaskOptions, *, is_chunked: bool = False
    ) -> TaskSpec:
        texts: Mapping[str, Any] = options
        debounce = options.get("debounce")
        key = None if debounce is None else of_type(debounce, Debounce, "debounce").key
        if debounce and options.get("idempotency_key") is not None:
            raise ConfigError(
                "A debounced task cannot have an idempotency_key, which would drop its later calls."
            )
        if debounce and options.get("at_most_once"):
            raise ConfigError(
                "A debounced task cannot be at_most_once, since a newer call would replace the dead letter "
                "of a run that was cut off. Have it enqueue a task that is."
            )
        return cls(
            name=task_name(name),
            queue=plain_name(options.get("queue", "default"), "The queue's name"),
            parameters=parameters,
            templates={
                option: Template(of_type(texts[option], str, option), option, parameters.names)
                for option in TEMPLATED
                if texts.get(option) is not None
            },
            keeps_first=one_of(options.get("on_conflict", "raise"), ("raise", "keep"), "on_conflict")
            == "keep",
            priority=priority(options.get("priority", 0)),
            debounce=debounce,
            debounce_key=None if key is None else Template(key, "the debounce key", parameters.names),
            is_chunked=is_chunked,
        )

    @staticmethod
    @lru_cache(maxsize=1024)  # a file of jobs asks for one on each line
    def open_ended(name: str) -> TaskSpec:
        """For a task of which nothing is known."""
        anything: Callable[..., None] = lambda *args, **kwargs: None  # noqa: E731
        return TaskSpec.of(name, Parameters.of(anything), {})

    def encode(self) -> bytes:
        options = {option: template.text for option, template in self.templates.items()}
        options |= {"queue": self.queue, "on_conflict": "keep" if self.keeps_first else "raise"}
        fields = {"name": self.name, "parameters": self.parameters.describe(), "options": options}
        debounce = self.debounce and asdict(self.debounce)
        more = {"priority": self.priority, "debounce": debounce, "chunked": self.is_chunked}
        return codec.encode(fields | {name: value for name, value in more.items() if value})

    @staticmethod
    @lru_cache(maxsize=1024)  # so that its converters are built once, however often it is looked up
    def decode(data: bytes) -> TaskSpec:
        try:
            fields = codec.decode(data)
            debounce = Debounce(**fields["debounce"]) if "debounce" in fields else None
            options = fields["options"] | {"priority": fields.get("priority", 0), "debounce": debounce}
            parameters = Parameters.from_description(fields["parameters"])
            return TaskSpec.of(fields["name"], parameters, options, is_chunked="chunked" in fields)
        except (TypeError, LookupError, AttributeError, ConfigError, TooLarge):
            raise CorruptData("A task's published description is damaged. Restart a worker.") from None
