"""A task: a function that can also be enqueued."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Never, ParamSpec, Self, TypeVar

from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.operations import Operation, acomplete, complete
from lanework.tasks.enqueueing import job_options, new_job
from lanework.tasks.enqueueing.producer import Producer
from lanework.tasks.enqueueing.with_outputs import convert_with_outputs
from lanework.tasks.job import Job
from lanework.tasks.options import Policy
from lanework.tasks.registry import PublishedSpecs
from lanework.tasks.run import Run, running, tenant_turn
from lanework.tasks.spec import TaskSpec
from lanework.values import checks
from lanework.values.counterparts import with_advice
from lanework.values.durations import Duration
from lanework.values.encoding.codec import encode_call
from lanework.values.errors import InvalidValue, TooLarge
from lanework.values.names import plain_name
from lanework.values.parameters import Arguments, Converted, Parameters
from lanework.values.size_limits import check_name

P = ParamSpec("P")
R = TypeVar("R")
Item = TypeVar("Item")
Returned = TypeVar("Returned")


@with_advice
class Task(Generic[P, R]):
    """Calling a task runs its function here and now. `enqueue` has a worker run it."""

    def __init__(
        self, producer: Producer, function: Callable[P, Any], spec: TaskSpec, policy: Policy
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.name = spec.name
        self.function: Callable[..., Any] = function
        self.policy = policy
        self.is_async = inspect.iscoroutinefunction(function)
        self._producer = producer
        self._hooks: Sequence[new_job.NewJobHook] = producer.new_job_hooks
        self._spec = spec
        self._given: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def __reduce__(self) -> str:
        """Pickled by name, as its function was, so that RQ's client can still enqueue it."""
        return self.function.__qualname__

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.function(*args, **kwargs)
        return result

    @property
    def spec(self) -> TaskSpec:
        return self._spec

    def redeclare(self, spec: TaskSpec, policy: Policy) -> None:
        """For defaults that are known only after the task was declared."""
        self._spec, self.policy = spec, policy

    def using(
        self,
        *,
        lane: str | None = None,
        idempotency_key: str | None = None,
        queue: str | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        subject: str | None = None,
        correlation_id: str | None = None,
        tenant: str | None = None,
        after: Iterable[Job[Any] | str] | Job[Any] | str | None = None,
        expires: Duration | datetime | None = None,
        timeout: Duration | None = None,
        headers: Mapping[str, str] | None = None,
        priority: int | None = None,
        **unknown: Never,
    ) -> Self:
        """The same task with options for the jobs enqueued through it. They override its templates."""
        if unknown:
            checks.refuse_unknown(unknown, Task.using.__kwdefaults__ or (), "option of using")
        given = self._given.copy()
        if lane is not None:
            given["lane"] = check_name(lane, "lane")
        if idempotency_key is not None:
            given["idempotency_key"] = check_name(idempotency_key, "idempotency_key")
        if subject is not None:
            given["subject"] = check_name(subject, "subject")
        if correlation_id is not None:
            given["correlation_id"] = check_name(correlation_id, "correlation_id")
        if tenant is not None:
            given["tenant"] = check_name(tenant, "tenant")
        if queue is not None:
            given["queue"] = plain_name(queue, "The queue's name")
        if delay is not None or at is not None:
            job_options.set_timing(given, delay, at)
        if after is not None:
            job_options.set_parents(given, after)
        if expires is not None:
            job_options.set_expiry(given, expires)
        if timeout is not None:
            job_options.set_timeout(given, timeout)
        if headers is not None:
            job_options.add_headers(given, headers)
        if priority is not None:
            given["priority"] = checks.priority(priority)
        if "expires" in given or "expires_at" in given:
            job_options.check_can_start(given)
        return self._changed({"_given": given})

    def without_hooks(self) -> Self:
        """For a call that Lanework prepares itself, where there is no caller for `on_enqueue` to describe."""
        return self._changed({"_hooks": ()})

    def _changed(self, attributes: dict[str, object]) -> Self:
        clone = object.__new__(type(self))
        clone.__dict__ = self.__dict__ | attributes
        return clone

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Prepared[R]:
        """Check and encode a call, for `app.enqueue_many`."""
        return self._prepare(self.spec, args, kwargs)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        return complete(self._producer.submit(self._prepare(self.spec, args, kwargs)))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        return await acomplete(self._producer.submit(self._prepare(self.spec, args, kwargs)))

    def _prepare(self, spec: TaskSpec, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Prepared[R]:
        parameters, options = spec.parameters, self._given.copy()
        try:
            parameters.check(args, kwargs)
            try:
                stored, compared, built = self._convert(parameters, args, kwargs)
                payload = encode_call(spec.name, *stored, parameters.positional)
            except TooLarge:
                raise
            except InvalidValue:
                if not (call := convert_with_outputs(parameters, self._convert, (args, kwargs))):
                    raise
                call.add_parents(options)
                _fill_templates(options, spec, call.for_templates, call.built)
                args, kwargs = compared = call.stored
                built = None
                payload = encode_call(
                    spec.name, args, kwargs, parameters.positional, {"outputs": call.places}
                )
            if spec.templates:
                _fill_templates(options, spec, compared, built)
            if "idempotency_key" in options:
                options["fingerprint"], *others = parameters.fingerprints((args, kwargs), compared, built)
                if others:
                    options["equivalents"] = others
                options["keep_first"] = spec.keeps_first
            if spec.debounce:
                key = _debounce_key(spec, (args, kwargs), compared, built)
                job_options.set_debounce(options, spec.debounce, key)
        except InvalidValue as error:
            wrapped = "do not fit" in str(error) and hasattr(self.function, "__wrapped__")
            hint = " If a decorator supplies an argument, set its wrapper's __signature__." if wrapped else ""
            raise type(error)(f"Cannot enqueue {self.name}. {error}{hint}") from None

        queue = options.pop("queue", spec.queue)
        if queue != spec.queue:
            options["rerouted"] = True
        if spec.priority or "priority" in options:
            job_options.set_priority(options, spec.priority)
        if parent := running.get():
            _inherit(options, parent, spec)
        prepared: Prepared[R] = Prepared(spec.name, queue, payload, options.pop("lane", None), options)
        if self._hooks:
            new_job.run_hooks(self._hooks, prepared)
        return prepared

    # A subclass replaces this. A method that only passed the call on would slow bulk enqueues.
    _convert: Callable[..., Converted] = staticmethod(Parameters.dump_arguments)


def _fill_templates(
    options: dict[str, Any], spec: TaskSpec, compared: Arguments, built: Arguments | None
) -> None:
    arguments, as_built = spec.parameters.bind(*compared), built and spec.parameters.bind(*built)
    for option, template in spec.templates.items():
        if option not in options:
            options[option] = template.render(arguments, as_built)


def _debounce_key(spec: TaskSpec, given: Arguments, compared: Arguments, built: Arguments | None) -> str:
    parameters = spec.parameters
    if spec.debounce_key:
        return spec.debounce_key.render(parameters.bind(*compared), built and parameters.bind(*built))
    return parameters.fingerprints(given, compared, built)[-1]  # The last is the same from Python and JSON.


def _inherit(options: dict[str, Any], parent: Run, spec: TaskSpec) -> None:
    """A chunk holds one tenant's jobs, so an inherited turn would only make chunks smaller."""
    if parent.correlation_id:
        options.setdefault("correlation_id", parent.correlation_id)
    if "tenant" not in options and not spec.is_chunked and (turn := tenant_turn(parent)):
        options["turn"] = turn


class AsyncTask(Task[P, R]):
    """A task made of an `async def`. Calling it gives a coroutine, and its jobs give an `R`."""

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...  # type: ignore[override]


class ChunkedTask(Task[[Item], R], Generic[Item, R, Returned]):
    """Each job has one item, and gives an `R`. Calling the task runs its function on a list of them."""

    if TYPE_CHECKING:

        def __call__(self, items: list[Item], /) -> Returned: ...  # type: ignore[override]


class NamedTask(Task[..., Any]):
    """A task known only by its name. Its arguments are plain values, converted by what workers publish."""

    def __init__(self, producer: Producer, name: str, source: TaskSpec | PublishedSpecs) -> None:
        def elsewhere(*args: Any, **kwargs: Any) -> None:
            raise TypeError(f"The code of {name} is not in this process. Call .enqueue(...) instead.")

        super().__init__(producer, elsewhere, TaskSpec.open_ended(name), Policy())
        self._source = source

    @property
    def spec(self) -> TaskSpec:
        return complete(self._find_spec())

    async def aenqueue(self, /, *args: Any, **kwargs: Any) -> Job[Any]:
        spec = await acomplete(self._find_spec())
        return await acomplete(self._producer.submit(self._prepare(spec, args, kwargs)))

    def _find_spec(self) -> Operation[TaskSpec]:
        if isinstance(self._source, TaskSpec):
            return self._source
        # A guess would silently drop the task's lane and idempotency key.
        if spec := (yield from self._source.look_up(self.name)):
            return spec
        raise InvalidValue(
            f"No worker has published a task named {self.name!r}. Check the name, or start its worker once."
        )

    def _convert(self, parameters: Parameters, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Converted:
        own = self._source.own(self.name) if isinstance(self._source, PublishedSpecs) else None
        return parameters.read_json(args, kwargs, own.parameters if own else None)
