"""The app: it declares tasks, queues, limits and hooks, and wires the other parts together."""

import inspect
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import replace
from datetime import tzinfo
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar, Unpack, overload

from lanework.queues.alerts.alert import Alert
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.operations import acomplete, complete
from lanework.tasks.app_state import AppState
from lanework.tasks.batch import Batch
from lanework.tasks.decorators import ChunkedDecorator, TaskDecorator
from lanework.tasks.enqueueing.producer import Producer
from lanework.tasks.functions import Origin, check_function, default_names
from lanework.tasks.hooks import GeneratorHook, JobHook, check_hook, job_hook
from lanework.tasks.job import Job
from lanework.tasks.limit import Limit
from lanework.tasks.lock import Lock
from lanework.tasks.options import Chunking, FailureHandler, Policy, Queue, TaskOptions, check_defaults
from lanework.tasks.registry import PublishedSpecs
from lanework.tasks.schedules import Schedules
from lanework.tasks.spec import TaskSpec
from lanework.tasks.task import AsyncTask, ChunkedTask, NamedTask, Task
from lanework.tasks.workflows.handlers import describe_handler, find_handler
from lanework.tasks.workflows.signals import WEEK, new_signal, submit_signal
from lanework.values.breaker import Breaker
from lanework.values.checks import of_type, positive
from lanework.values.cron import Cron, Every
from lanework.values.durations import Duration, seconds
from lanework.values.errors import ConfigError, InvalidValue
from lanework.values.names import plain_name, task_name
from lanework.values.parameters import Parameters
from lanework.values.rates import Rate
from lanework.values.size_limits import check_name

if TYPE_CHECKING:
    from lanework.queues.alerts.alerts import Finding
    from lanework.queues.limits.limits import LimitState

P = ParamSpec("P")
R = TypeVar("R")
Item = TypeVar("Item")
Hook = TypeVar("Hook", bound=Callable[..., Any])


class App(AppState):
    """Connects at first use: to `url`, else LANEWORK_REDIS_URL, else REDIS_URL, else localhost.

    `history_budget` is the bytes that finished and canceled jobs may take in Redis. By default that is a
    quarter of maxmemory, up to 128 MiB. A worker applies it when it starts.

    `defaults` are task options for every task that does not give its own.

    `lease` is 30 s by default, or 60 s with Sentinel or Cluster. `options` are redis-py's connection options,
    such as `credential_provider`.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        lease: Duration | None = None,
        history_budget: int | None = None,
        defaults: TaskOptions | None = None,
        **options: Any,
    ) -> None:
        super().__init__(url, lease, history_budget, options)
        self.tasks: dict[str, Task[..., Any]] = {}
        self.limits: dict[str, Limit] = {}
        self.crons: dict[str, Cron | Every] = {}
        self.producer = Producer(self)
        self.schedules = Schedules(self, self.crons)
        self.process_start_hooks: list[Callable[[], object]] = []
        self.process_stop_hooks: list[Callable[[], object]] = []
        self.job_hooks: list[JobHook] = []
        self.alert_hooks: list[Callable[[Alert], object]] = []
        self.enqueue_hooks = self.producer.hooks
        self.job_handle: Callable[[str], Job[Any]] = partial(Job, self)
        """An outbox puts one here that also looks in its table."""
        self.periodic_tasks: list[tuple[float, Callable[[], object]]] = []
        """For the scheduler to call every so many seconds. They must neither block nor raise."""
        self.health_checks: list[Callable[[], Iterable[Finding]]] = []
        """Each adds to what the health check finds. They must neither block nor raise."""
        self._origins: dict[str, Origin] = {}
        # The HTTP API and a file of jobs ask for a task for each job.
        self._named = lru_cache(maxsize=1024)(partial(NamedTask, self.producer, source=PublishedSpecs(self)))
        self._own_options: dict[Task[..., Any], TaskOptions] = {}
        self.use_defaults({} if defaults is None else defaults)

    @overload
    def task(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncTask[P, R]: ...
    @overload
    def task(self, function: Callable[P, R], /) -> Task[P, R]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> TaskDecorator: ...
    def task(self, function: Callable[..., Any] | None = None, /, **options: Unpack[TaskOptions]) -> Any:
        """Make a task of a function, as `@app.task` or `@app.task(...)`."""
        register = self._decorator(options, None)
        return register if function is None else register(function)

    @overload
    def chunked(self, function: Callable[[list[Item]], R], /) -> ChunkedTask[Item, Any, R]: ...
    @overload
    def chunked(
        self, /, *, size: int = 100, wait: Duration = 1, **options: Unpack[TaskOptions]
    ) -> ChunkedDecorator: ...
    def chunked(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        size: int = 100,
        wait: Duration = 1,
        **options: Unpack[TaskOptions],
    ) -> Any:
        """Make a task of a function that takes a list. Each job has one item, and up to `size` run together.

        A chunk starts once that many jobs are ready, or the oldest has waited for `wait`.
        """
        register = self._decorator(options, Chunking.of(size, wait))
        return register if function is None else register(function)

    def _decorator(self, options: TaskOptions, chunking: Chunking | None) -> Callable[[Any], Any]:
        Policy.of(options)  # so that a bad option raises at the decorator's own line

        def register(function: Callable[..., Any]) -> Task[..., Any]:
            check_function(function)
            spec, policy = self._declare(function, options, chunking)
            kind, name = AsyncTask if inspect.iscoroutinefunction(function) else Task, spec.name
            task: Task[..., Any] = (ChunkedTask if chunking else kind)(self.producer, function, spec, policy)
            origin = Origin.of(function)
            for each in (name, *policy.aliases):
                if each in self.tasks and not self._origins[each].is_repeated_by(origin):
                    raise ConfigError(
                        f"Two tasks are named {each!r}. Give one of them another name=, or use "
                        "functools.wraps in the decorator that they share."
                    )
                self._origins[each] = origin
            self.tasks.update(dict.fromkeys((name, *policy.aliases), task))
            self._own_options[task] = options
            return task

        return register

    def _declare(
        self, function: Callable[..., Any], own: TaskOptions, chunking: Chunking | None
    ) -> tuple[TaskSpec, Policy]:
        options = self._defaults | own
        name, *aliases = [options["name"]] if options.get("name") else default_names(function)
        policy = Policy.of(options)
        if chunking:
            chunking.check(options, policy.max_age)
        parameters = Parameters.of_item(function) if chunking else Parameters.of(function)
        spec = TaskSpec.of(name, parameters, options, is_chunked=bool(chunking))
        if not isinstance(handler := own.get("on_failure"), str | None):
            find_handler(self, handler)
        return spec, replace(
            policy,
            aliases=(*policy.aliases, *aliases),
            chunking=chunking,
            has_default_handler="on_failure" not in own,
        )

    def use_defaults(self, defaults: TaskOptions) -> None:
        """Django's app may have tasks before its settings can be read, so this applies to those too."""
        self._defaults = check_defaults(defaults)
        for task, options in self._own_options.items() if defaults else ():
            task.redeclare(*self._declare(task.function, options, task.policy.chunking))

    def cron(
        self, expression: str, /, *, tz: str | tzinfo = "UTC", **options: Unpack[TaskOptions]
    ) -> TaskDecorator:
        """Make a task that the scheduler enqueues at each tick of a cron expression."""
        return self._scheduled(Cron.parse(expression, tz), options)

    def every(self, interval: Duration, /, **options: Unpack[TaskOptions]) -> TaskDecorator:
        """Make a task that the scheduler enqueues every so many seconds, by the rules of `cron`."""
        return self._scheduled(Every.of(interval), options)

    def _scheduled(self, cron: Cron | Every, options: TaskOptions) -> TaskDecorator:
        make_task = self.task(**options)

        def register(function: Callable[..., Any]) -> Any:
            task = make_task(function)
            try:
                task.without_hooks().prepare()
            except InvalidValue as error:
                raise ConfigError(f"A cron task is called with no arguments. {error}") from None
            self.crons[task.name] = cron
            return task

        return register

    def task_named(self, name: str) -> Task[..., Any]:
        """A task to enqueue without its code."""
        return self._named(task_name(name))

    def queue(
        self,
        name: str,
        *,
        weight: int = 1,
        concurrency: int | None = None,
        max_waiting: int | None = None,
        rescue: bool = True,
        owner: str | None = None,
        alert_age: Duration | None = Queue.alert_age,
    ) -> Queue:
        """Give a queue options. A queue without any needs no declaring."""
        age = None if alert_age is None else seconds(alert_age, "alert_age")
        queue = Queue(name, weight, concurrency, max_waiting, rescue, owner, age)
        if self.queues.setdefault(name, queue) != queue:
            raise ConfigError(f"Queue {name!r} is declared twice, with different options.")
        return queue

    def limit_states(self) -> "list[LimitState]":
        by_task = {task.name: task.policy.limits for task in self.tasks.values()}
        return self.store.limits.states(self.limits.values(), by_task)

    def limit(
        self,
        name: str,
        *,
        concurrency: int | None = None,
        rate: str | None = None,
        per_tenant: bool = False,
        breaker: Breaker | None = None,
    ) -> Limit:
        """A limit that all tasks which list it share, across all workers."""
        limit = Limit(
            plain_name(name, "The limit's name"),
            positive(concurrency, "concurrency"),
            None if rate is None else Rate.parse(rate),
            of_type(per_tenant, bool, "per_tenant"),
            None if breaker is None else of_type(breaker, Breaker, "breaker"),
            lambda: self.store,
        )
        if self.limits.setdefault(name, limit) != limit:
            raise ConfigError(f"Limit {name!r} is declared twice, with different options.")
        return limit

    def submit(self, prepared: Prepared[R]) -> Job[R]:
        """Enqueue one prepared call."""
        return complete(self.producer.submit(prepared))

    async def asubmit(self, prepared: Prepared[R]) -> Job[R]:
        return await acomplete(self.producer.submit(prepared))

    def enqueue_many(self, prepared: Iterable[Prepared[R]], wait: Duration | None = 60) -> list[Job[R]]:
        """Enqueue in order. At a full queue, wait up to `wait` each time for room; None waits for ever.

        An error's `accepted` says how many jobs were stored before it.
        """
        return complete(self.producer.submit_many(prepared, wait))

    async def aenqueue_many(
        self, prepared: Iterable[Prepared[R]], wait: Duration | None = 60
    ) -> list[Job[R]]:
        return await acomplete(self.producer.submit_many(prepared, wait))

    def job(self, job_id: str) -> Job[Any]:
        """A handle on a job. Its methods raise JobNotFound if there is none."""
        return self.job_handle(check_name(job_id, "The job's id"))

    def lock(self, name: str, *, wait: Duration | None = 30) -> Lock:
        """A lock across machines, for `with` or `async with`. A `wait` of 0 tries once; None has no end."""
        return Lock(self, name, wait)

    def batch(
        self,
        *,
        id: str | None = None,
        on_complete: Prepared[Any] | None = None,
        on_dead: Literal["hold", "continue"] = "hold",
        keep_results: bool = False,
        on_failure: FailureHandler | str | None = None,
    ) -> Batch:
        """Counts the jobs enqueued inside its `with`, and enqueues `on_complete` once all have finished.

        `on_failure` is enqueued once, when the first of them becomes a dead letter.
        """
        handler = "" if on_failure is None else describe_handler(find_handler(self, on_failure))
        return Batch(self.producer, id, on_complete, on_dead, keep_results, handler)

    def signal(self, name: str, value: object = None, *, keep: Duration = WEEK) -> bool:
        """Wake every job that waits for this name, now or within `keep`.

        Returns False, and changes nothing, if a value already stands.
        """
        return complete(submit_signal(self.producer, new_signal(name, value, keep)))

    async def asignal(self, name: str, value: object = None, *, keep: Duration = WEEK) -> bool:
        return await acomplete(submit_signal(self.producer, new_signal(name, value, keep)))

    def on_process_start(self, hook: Hook) -> Hook:
        """Call `hook()` in each worker process before its first job."""
        self.process_start_hooks.append(hook)
        return hook

    def on_process_stop(self, hook: Hook) -> Hook:
        """Call `hook()` in each worker process after its last job, unless the process is killed."""
        check_hook(hook, "on_process_stop", may_be_async=True)
        self.process_stop_hooks.append(hook)
        return hook

    def on_enqueue(self, hook: Hook) -> Hook:
        """Call `hook(job)` for each job that this app prepares or enqueues. It may change `job.headers`."""
        check_hook(hook, "on_enqueue", "job", may_be_async=False)
        self.producer.new_job_hooks.append(hook)
        return hook

    def around_job(self, hook: GeneratorHook) -> GeneratorHook:
        """Wrap each run in a generator `hook(run)` that yields once. It sees the job's error at the yield."""
        self.job_hooks.append(job_hook(hook))
        return hook

    def on_alert(self, hook: Hook) -> Hook:
        """Call `hook(alert)` when an alert fires, repeats or resolves."""
        self.alert_hooks.append(hook)
        return hook
