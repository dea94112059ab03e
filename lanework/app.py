"""The app: its tasks, queues, limits and hooks, and its way to Redis."""

from __future__ import annotations

import inspect
import os
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, TypeVar, Unpack, overload

from lanework.queues.connection.client import Client
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.limits.limits import LimitState
from lanework.queues.store import Store
from lanework.tasks import producer
from lanework.tasks.full_redis import Pausing, acomplete, complete
from lanework.tasks.functions import Origin, check_function, default_name
from lanework.tasks.job import Job
from lanework.tasks.limit import Limit
from lanework.tasks.options import Policy, Queue, TaskOptions
from lanework.tasks.registry import TaskRegistry
from lanework.tasks.spec import TaskSpec
from lanework.tasks.task import AsyncTask, NamedTask, Task
from lanework.tasks.threads import to_thread
from lanework.values.checks import of_type, positive
from lanework.values.durations import Duration, seconds
from lanework.values.errors import ConfigError, InvalidValue
from lanework.values.names import plain_name, task_name
from lanework.values.parameters import Parameters
from lanework.values.rates import Rate
from lanework.values.size_limits import check_name

if TYPE_CHECKING:
    from lanework.queues.alerts.alert import Alert
    from lanework.queues.alerts.alerts import Finding
    from lanework.tasks.batch import Batch
    from lanework.tasks.lock import Lock
    from lanework.tasks.run import Run
    from lanework.tasks.schedules import Schedules
    from lanework.tasks.transactions import Transactions
    from lanework.values.cron import Cron

P = ParamSpec("P")
R = TypeVar("R")
Hook = TypeVar("Hook", bound=Callable[..., Any])
EnqueueHook = Callable[[Sequence[Prepared[Any]], Sequence[str]], AbstractContextManager[object]]

DEFAULT_URL = "redis://localhost:6379/0"


class TaskDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncTask[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


class App:
    """Connects at first use: to `url`, else LANEWORK_REDIS_URL, else REDIS_URL, else localhost.

    `history_budget` is the bytes that finished and canceled jobs may take in Redis. By default that is a
    quarter of maxmemory, up to 128 MiB. A worker applies it when it starts.
    """

    def __init__(
        self, url: str | None = None, *, lease: Duration = 30, history_budget: int | None = None
    ) -> None:
        self.history_budget = positive(history_budget, "history_budget (in bytes)")
        self.lease = seconds(lease, "lease")
        if self.lease < 1:
            raise ConfigError("lease must be at least 1 second.")
        self.tasks: dict[str, Task[..., Any]] = {}
        """By name and by alias."""
        self.queues: dict[str, Queue] = {}
        self.limits: dict[str, Limit] = {}
        self.process_start_hooks: list[Callable[[], object]] = []
        self.job_hooks: list[Callable[[Run], AbstractContextManager[object]]] = []
        self.alert_hooks: list[Callable[[Alert], object]] = []
        self.enqueue_hooks: list[EnqueueHook] = []
        """Each gets some jobs and their ids, wraps their sending, and may add to their options first."""
        self.transactions: list[Transactions] = []
        self.job_handle: Callable[[App, str], Job[Any]] = Job
        """An outbox puts one here that also looks in its table."""
        self.to_thread: Callable[..., Awaitable[Any]] = to_thread
        """How async code reaches the thread that holds its transaction."""
        self.periodic_tasks: list[tuple[float, Callable[[], object]]] = []
        """For the scheduler to call every so many seconds. They must neither block nor raise."""
        self.health_checks: list[Callable[[], Iterable[Finding]]] = []
        """Each adds to what the health check finds. They must neither block nor raise."""
        self.crons: dict[str, Cron] = {}
        self._origins: dict[str, Origin] = {}
        self._url: str | None = None
        self._registry = TaskRegistry(self)
        if url is not None:
            self.use_url(url)

    @property
    def configured_url(self) -> str | None:
        return self._url or os.environ.get("LANEWORK_REDIS_URL") or os.environ.get("REDIS_URL") or None

    @cached_property
    def store(self) -> Store:
        return self._store_at(self.configured_url or DEFAULT_URL)

    def _store_at(self, url: str) -> Store:
        # A silent connection must be noticed in time to renew the lease on another.
        return Store(Client(url, timeout=min(max(self.lease / 4, 1), 5)))

    def use_url(self, url: str | None) -> None:
        """Point the app at another Redis, or with None at the one that the environment names."""
        store = None if url is None else self._store_at(url)
        if previous := self.__dict__.pop("store", None):
            previous.client.close()
        self._url, self._registry = url, TaskRegistry(self)
        if store:
            self.store = store

    @overload
    def task(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncTask[P, R]: ...
    @overload
    def task(self, function: Callable[P, R], /) -> Task[P, R]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> TaskDecorator: ...
    def task(self, function: Callable[..., Any] | None = None, /, **options: Unpack[TaskOptions]) -> Any:
        """Make a task of a function, as `@app.task` or `@app.task(...)`."""
        policy = Policy.of(options)

        def register(function: Callable[..., Any]) -> Task[..., Any]:
            check_function(function)
            name = options.get("name") or default_name(function)
            kind = AsyncTask if inspect.iscoroutinefunction(function) else Task
            task: Task[..., Any] = kind(
                self, function, TaskSpec.of(name, Parameters.of(function), options), policy
            )
            origin = Origin.of(function)
            for each in (name, *policy.aliases):
                if each in self.tasks and not self._origins[each].is_repeated_by(origin):
                    raise ConfigError(
                        f"Two tasks are named {each!r}. Give one of them another name=, or use "
                        "functools.wraps in the decorator that they share."
                    )
                self._origins[each] = origin
            self.tasks.update(dict.fromkeys((name, *policy.aliases), task))
            return task

        return register if function is None else register(function)

    def cron(self, expression: str, /, *, tz: str = "UTC", **options: Unpack[TaskOptions]) -> TaskDecorator:
        """Make a task that the scheduler enqueues at each tick of a cron expression."""
        from lanework.values.cron import Cron

        cron, make_task = Cron(expression, tz), self.task(**options)

        def register(function: Callable[..., Any]) -> Any:
            task = make_task(function)
            try:
                task.prepare()
            except InvalidValue as error:
                raise ConfigError(f"A cron task is called with no arguments. {error}") from None
            self.crons[task.name] = cron
            return task

        return register

    @property
    def schedules(self) -> Schedules:
        """Adds, removes and lists schedules at run time."""
        from lanework.tasks.schedules import Schedules

        return Schedules(self)

    def task_named(self, name: str) -> Task[..., Any]:
        """A task to enqueue without its code."""
        return NamedTask(self, task_name(name), lambda name: self._registry.spec(name))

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

    def queue_options(self, name: str) -> Queue:
        return self.queues.get(name) or Queue(name)

    def queue_names(self) -> list[str]:
        """The queues that are declared, or that a task names."""
        return list(dict.fromkeys([*self.queues, *(task.spec.queue for task in self.tasks.values())]))

    def limit_states(self) -> list[LimitState]:
        by_task = {task.name: task.policy.limits for task in self.tasks.values()}
        return self.store.limits.states(self.limits.values(), by_task)

    def limit(
        self, name: str, *, concurrency: int | None = None, rate: str | None = None, per_tenant: bool = False
    ) -> Limit:
        """A limit that all tasks which list it share, across all workers."""
        limit = Limit(
            plain_name(name, "The limit's name"),
            positive(concurrency, "concurrency"),
            None if rate is None else Rate.parse(rate),
            of_type(per_tenant, bool, "per_tenant"),
            lambda name, duration: self.store.admin.hold_limit(name, duration),
        )
        if self.limits.setdefault(name, limit) != limit:
            raise ConfigError(f"Limit {name!r} is declared twice, with different options.")
        return limit

    def submit(self, prepared: Prepared[R]) -> Job[R]:
        """Enqueue one prepared call."""
        return self._hold(prepared) or producer.enqueue_one(self, prepared)

    async def asubmit(self, prepared: Prepared[R]) -> Job[R]:
        return await acomplete(self, self._submitting(prepared))

    def _submitting(self, prepared: Prepared[R]) -> Pausing[Job[R]]:
        return self._hold(prepared) or (yield from producer.enqueueing_one(self, prepared))

    def _hold(self, prepared: Prepared[R]) -> Job[R] | None:
        transaction = self.open_transaction() if self.transactions else None
        return transaction.hold([prepared])[0] if transaction else None

    def open_transaction(self) -> Transactions | None:
        return next((each for each in self.transactions if each.is_open()), None)

    def enqueue_many(self, prepared: Iterable[Prepared[R]], wait: Duration | None = 60) -> list[Job[R]]:
        """Enqueue in order. At a full queue, wait up to `wait` each time for room; None waits for ever.

        An error's `accepted` says how many jobs were stored before it.
        """
        return complete(self._submitting_many(prepared, wait))

    async def aenqueue_many(
        self, prepared: Iterable[Prepared[R]], wait: Duration | None = 60
    ) -> list[Job[R]]:
        return await acomplete(self, self._submitting_many(prepared, wait))

    def _submitting_many(
        self, prepared: Iterable[Prepared[R]], wait: Duration | None
    ) -> Pausing[list[Job[R]]]:
        patience = None if wait is None else seconds(wait, "wait", allow_zero=True)
        if transaction := self.open_transaction():
            return transaction.hold(prepared)
        return (yield from producer.enqueueing_many(self, prepared, patience))

    def job(self, job_id: str) -> Job[Any]:
        """A handle on a job. Its methods raise JobNotFound if there is none."""
        return self.job_handle(self, check_name(job_id, "The job's id"))

    def lock(self, name: str, *, wait: Duration | None = 30) -> Lock:
        """A lock across machines, for `with` or `async with`. A `wait` of 0 tries once; None has no end."""
        from lanework.tasks.lock import Lock

        return Lock(self, name, wait)

    def batch(
        self,
        *,
        id: str | None = None,
        on_complete: Prepared[Any] | None = None,
        on_dead: Literal["hold", "continue"] = "hold",
        keep_results: bool = False,
    ) -> Batch:
        """Gathers the jobs enqueued inside its `with`, and enqueues `on_complete` once all have finished."""
        from lanework.tasks.batch import Batch

        return Batch(self, id, on_complete, on_dead, keep_results)

    def on_process_start(self, hook: Hook) -> Hook:
        """Call `hook()` in each worker process before its first job."""
        self.process_start_hooks.append(hook)
        return hook

    def around_job(self, hook: Callable[[Run], Iterator[None]]) -> Callable[[Run], Iterator[None]]:
        """Wrap each run in a generator `hook(run)` that yields once. It sees the job's error at the yield."""
        if not inspect.isgeneratorfunction(hook):
            raise ConfigError("An around_job hook must be a plain `def` that takes the run and yields once.")
        self.job_hooks.append(contextmanager(hook))
        return hook

    def on_alert(self, hook: Hook) -> Hook:
        """Call `hook(alert)` when an alert fires, repeats or resolves."""
        self.alert_hooks.append(hook)
        return hook
