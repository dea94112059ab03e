"""What is to become of a job that waits to be imported. No message quotes a value: it may be a secret."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, TypedDict

from lanework.app import App
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.imports.imports import RQJob
from lanework.queues.jobs.records import priority_of
from lanework.queues.schedules.entries import recurrence_of, tick_suffix
from lanework.rq.options import RQOptions, listed
from lanework.tasks.job_request import read_options
from lanework.tasks.spec import TaskSpec
from lanework.tasks.task import NamedTask, Task
from lanework.tasks.workflows.inputs import needs_inputs
from lanework.values.encoding import codec
from lanework.values.encoding.codec import Call
from lanework.values.encoding.strict_json import holds_json_number, parse_json
from lanework.values.errors import ConfigError, CorruptData, InvalidValue, TooLarge, Unavailable
from lanework.values.names import is_job_id, task_name
from lanework.values.parameters import Converted, Parameters
from lanework.values.size_limits import check_name

NAMED_OPTIONS = ("lane", "idempotency_key", "subject", "correlation_id", "tenant")
_DIRECT_OPTIONS = ("expires", "timeout", "headers")
_STORED_OPTIONS = (*NAMED_OPTIONS, "expires", "run_timeout", "headers", "priority", "debounce", "format")
_UNREADABLE = "(unreadable)"
_ERASED = {"erased": True}  # as queues/jobs/_erasure.lua writes it
_ERASED_ADVICE = (
    "The job was enqueued again after its arguments were erased, by a cancel, a discard or a result_ttl "
    "of 0. Discard it, and enqueue a new job with the arguments."
)
_SERIALIZER_ADVICE = (
    'Give rq.Queue serializer="lanework.rq.Serializer", and rq-scheduler job_class="lanework.rq.Job".'
)

_Read = tuple[Call, dict[str, Any]]
"""A call, and its options for `using`."""


class Plan(TypedDict, total=False):
    """What imports/import_jobs.lua is to do with one job."""

    id: bytes
    seen: bytes
    """Tells this job from a later one with the same id."""
    task: str
    since: int
    stock: str
    """RQ's own options, as JSON, under the name of the stored field."""
    data: bytes
    lane: str
    options: dict[str, Any]
    fingerprint: str
    keep_first: bool
    keeps_options: bool
    """Its options are in its own fields, as it did not first come from RQ's client."""
    after: list[str]
    chains: list[str]
    """Those that it must join if they exist: see imports/_unknown_tasks.lua."""
    waits_in: str
    """The chain to wait in, for a release that can run it, before its refusal counts."""
    refusal: tuple[str, str]
    is_schedule: bool


class Planner:
    """For one page of jobs: it reads each task's published spec once."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._published: dict[str, TaskSpec | None] = {}

    def plan(self, rq_job: RQJob) -> Plan:
        fields = rq_job.fields
        plan: Plan = {"id": rq_job.id, "seen": rq_job.seen, "task": _UNREADABLE, "options": {}}
        if "direct" not in fields:
            plan["stock"] = "{}"
        with contextlib.suppress(ValueError, OverflowError):
            queued = datetime.fromisoformat(_text(fields.get("enqueued_at", b""))).replace(tzinfo=UTC)
            plan["since"] = max(int(queued.timestamp() * 1000), 0)
        try:
            if "oversized" in fields:
                raise TooLarge(f"The job's {_text(fields['oversized'])} is larger than the limit of 8 MiB.")
            read = _read_direct if "direct" in fields else _read_rq
            if found := read(fields, plan):
                self._place(plan, *found, fields)
        except (CorruptData, InvalidValue, _BadOption) as error:
            name = "BadOption" if isinstance(error, _BadOption) else type(error).__name__
            plan["refusal"] = (name, str(error)[:1000].encode(errors="backslashreplace").decode())
        except (Unavailable, ConfigError):
            raise
        except Exception as error:  # Or this job would end each worker that met it.
            plan["refusal"] = ("CorruptData", f"The job cannot be read ({type(error).__name__}).")
        return plan

    def _place(self, plan: Plan, call: Call, given: Mapping[str, Any], fields: Mapping[str, bytes]) -> None:
        spelling = hashlib.sha256(repr((len(call.args), sorted(call.kwargs))).encode()).hexdigest()[:16]
        plan["chains"] = [call.name, f"{call.name} {spelling}"]
        prepared = self._prepare(plan, call, given, "direct" in fields)
        if prepared is None:
            return
        options = prepared.options
        plan["task"] = prepared.task
        if "debounce" in options and "after" in plan:
            del plan["after"]
            raise _BadOption("A debounced task cannot wait for other jobs, so it takes no depends_on.")
        plan["options"] = {name: options[name] for name in _STORED_OPTIONS if name in options}
        if prepared.lane:
            plan["lane"] = prepared.lane
        if "direct" in fields:
            plan["data"] = prepared.payload
        if "idempotency_key" in options:
            plan["fingerprint"] = "".join(prepared.fingerprints)
            plan["keep_first"] = options["keep_first"]
        if stored_due := fields.get("once_at") or fields.get("due"):
            due = max(float(stored_due), 0)
            plan["options"]["scheduled_for"] = str(round(due * 1000))
            if "tick_of" in fields and "idempotency_key" in options:
                plan["options"]["idempotency_key"] += tick_suffix(int(due))

    def _prepare(
        self, plan: Plan, call: Call, given: Mapping[str, Any], is_direct: bool
    ) -> Prepared[Any] | None:
        mismatch = refusal = None
        for task in self._versions(call.name, is_direct):
            parameters, args, kwargs = task.spec.parameters, call.args, call.kwargs
            try:
                parameters.check(args, kwargs)
            except InvalidValue as error:
                mismatch = ("BadArguments", str(error)[:1000])
                continue
            try:
                if is_direct and holds_json_number(*args, *kwargs.values()):
                    args, kwargs = parameters.read_numbers(args, kwargs)
                return task.without_hooks().using(**given).prepare(*args, **kwargs)
            except InvalidValue as error:
                refusal = refusal or error
            except ConfigError as error:
                raise _BadOption(error) from None
        if refusal:  # A bad value does not wait, as it would hold up the good jobs behind it.
            raise refusal
        plan["refusal"] = mismatch or ("UnknownTask", f"No worker has a task named {call.name[:200]!r}.")
        plan["waits_in"] = plan["chains"][bool(mismatch)]
        return None

    def _versions(self, name: str, is_direct: bool) -> Iterator[Task[..., Any]]:
        """This app's task, and then the one that a worker of another release may have published."""
        producer = self._app.producer
        if name in self._app.tasks:
            own = self._app.task_named(name)
            yield own if is_direct else _RQTask(producer, name, own.spec)
        if spec := self._look_up(name):
            yield (NamedTask if is_direct else _RQTask)(producer, name, spec)

    def _look_up(self, name: str) -> TaskSpec | None:
        if name not in self._published:
            encoded = self._app.store.registry.spec(name)
            self._published[name] = TaskSpec.decode(encoded) if encoded else None
        return self._published[name]


class _RQTask(NamedTask):
    """RQ's client is Python, so its arguments stay as it stored them."""

    def _convert(self, parameters: Parameters, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Converted:
        return (args, kwargs), (args, kwargs), None


class _BadOption(Exception):
    """A ConfigError would say that the worker itself is set up wrongly."""


def _read_direct(fields: Mapping[str, bytes], plan: Plan) -> _Read:
    request = parse_json(fields.get("data", b""), keep_digits=True)
    if type(request) is not dict:
        raise CorruptData("The job's data is not a JSON object.")
    # Lua cannot tell [] from {}, and neither can some languages.
    args, kwargs = request.get("args") or [], request.get("kwargs") or {}
    if type(args) is not list or type(kwargs) is not dict:
        raise CorruptData("The job's args must be an array, and its kwargs an object.")
    plan["task"] = _task_name(request.get("task"))
    others = read_options({name: request[name] for name in _DIRECT_OPTIONS if request.get(name)})
    if request.get("priority") is not None:
        others |= read_options({"priority": request["priority"]})
    return Call(plan["task"], None, tuple(args), kwargs), _named_options(request) | others


def _read_rq(fields: Mapping[str, bytes], plan: Plan) -> _Read | None:
    try:
        call = codec.decode_call(fields.get("data", b""))
    except CorruptData as error:
        cause = "The job was pickled, and Lanework never unpickles." if "pickled" in str(error) else error
        raise CorruptData(f"{cause} {_SERIALIZER_ADVICE}") from None
    if call.instance == _ERASED:
        with contextlib.suppress(CorruptData):  # A job that was canceled before its import names no task.
            plan["task"] = _task_name(call.name)
        plan["refusal"] = ("ArgumentsErased", _ERASED_ADVICE)
        return None
    plan["task"] = _task_name(call.name)
    if needs_inputs(call.instance):
        raise CorruptData("The job takes other jobs' results, which a copy that RQ enqueues does not get.")
    try:
        meta = codec.decode(fields["meta"]) if "meta" in fields else {}
    except CorruptData:
        meta = None
    if type(meta) is not dict:
        raise CorruptData(f"The job's meta is not a dict in Lanework's format. {_SERIALIZER_ADVICE}")
    if "tick_of" not in fields and ("due" in fields or "cron_string" in meta):
        try:
            plan["is_schedule"] = bool(recurrence_of(fields, meta))
        except ConfigError as error:
            raise _BadOption(error) from None
        if plan["is_schedule"]:
            return None
    if call.instance is not None and type(call.instance) is not dict:
        raise CorruptData("The job calls a method of an object. Enqueue a task instead.")
    plan["stock"] = RQOptions.of(fields, meta).encode()
    if parents := listed(fields.get("dependency_ids"), "depends_on"):
        if not all(type(each) is str and is_job_id(each) for each in parents):
            raise CorruptData("The job's depends_on holds something that is not a job's id.")
        plan["after"] = parents
    plan["keeps_options"] = "keeps_options" in fields
    kept = {name: _text(fields[name]) for name in NAMED_OPTIONS if name in fields}
    options: dict[str, Any] = (
        _named_options(kept) | _named_options(meta) | _named_options(call.instance or {})
    )
    if "subqueue" in fields:
        options["priority"] = priority_of(fields["subqueue"])
    if call.instance and "priority" in call.instance:
        options["priority"] = call.instance["priority"]
    return call, options


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def _task_name(value: object) -> str:
    try:
        return task_name(value)
    except ConfigError:
        raise CorruptData("The job's task has a name that no task can have.") from None


def _named_options(source: Mapping[Any, Any]) -> dict[str, str]:
    return {name: check_name(source[name], name) for name in NAMED_OPTIONS if source.get(name) is not None}
