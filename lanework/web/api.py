"""The HTTP API, which openapi.json describes. No answer holds a job's arguments, result or error message."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from flask import Blueprint, request, url_for
from werkzeug.wrappers import Response

from lanework.app import App
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.jobs.records import JobInfo, Status
from lanework.queues.operations import complete
from lanework.queues.reasons.why import Why
from lanework.queues.workflows.workflows import Signal
from lanework.tasks.enqueueing.producer import portions
from lanework.tasks.job import Job
from lanework.tasks.job_request import prepare_request
from lanework.tasks.workflows.signals import WEEK, new_signal, send_signal
from lanework.values.checks import refuse_unknown
from lanework.values.encoding.strict_json import MAX_JSON, parse_json
from lanework.values.errors import (
    ConfigError,
    IdempotencyConflict,
    InvalidState,
    InvalidValue,
    JobNotFound,
    LaneworkError,
    QueueClosed,
    QueueFull,
    RedisFull,
    TooLarge,
    Unavailable,
)
from lanework.values.size_limits import check_name
from lanework.web.events import EventStreams, StreamPlaces
from lanework.web.guard import problem

log = logging.getLogger("lanework.web")

MOST_JOBS = 1000
_LONGEST_KEY = 500  # A position in a list is added to it, within the limit on names.
_RETRY_AFTER = "5"
_SHOWN = (
    "task",
    "queue",
    "lane",
    "subject",
    "correlation_id",
    "priority",
    "failures",
    "error",
    "reason",
    "waits",
)
_TIMES = ("created_at", "started_at", "ended_at", "due_at", "expires_at")
_PROBLEMS: dict[type[LaneworkError], tuple[int, str]] = {
    TooLarge: (413, "too_large"),
    InvalidValue: (422, "invalid"),
    InvalidState: (422, "invalid"),
    JobNotFound: (404, "not_found"),
    IdempotencyConflict: (409, "conflict"),
    QueueFull: (429, "queue_full"),
    QueueClosed: (503, "queue_closed"),
    RedisFull: (503, "redis_full"),
    LaneworkError: (503, "unavailable"),
}


def blueprint(app: App, places: StreamPlaces) -> Blueprint:
    api = Blueprint("api", __name__, url_prefix="/api")
    api.register_error_handler(LaneworkError, _problem)
    streams = EventStreams(places, lambda info: _text_of(_job_fields(info)))

    @api.post("/jobs")
    def enqueue() -> Response:
        key, body = _idempotency_key(), parse_json(_body(), keep_digits=True)
        if isinstance(body, list):
            return _enqueue_list(app, body, key)
        (receipt,) = _receipts(app, [complete(app.producer.enqueue(_prepare(app, body, key)))])
        response = _json(receipt, 202)
        response.headers["Location"] = url_for(".job", job_id=receipt["id"])
        return response

    @api.get("/jobs/<job_id>")
    def job(job_id: str) -> Response:
        return _json(_job_fields(app.job(job_id).info()), 200)

    @api.get("/jobs/<job_id>/why")
    def why(job_id: str) -> Response:
        return _json({"reasons": [*map(_reason_fields, app.job(job_id).why().chain())]}, 200)

    @api.get("/jobs/<job_id>/events")
    def events(job_id: str) -> Response:
        return streams.response(app.job(job_id), request.headers.get("Last-Event-ID"))

    @api.post("/signals")
    def signal() -> Response:
        sent = _read_signal(parse_json(_body()))
        return _json({"name": sent.name, "duplicate": not complete(send_signal(app.producer, sent))}, 202)

    @api.get("/batches/<batch_id>")
    def batch(batch_id: str) -> Response:
        info = app.store.batches.info(check_name(batch_id, "The batch's id"))
        return _json(asdict(info) | {"progress": info.progress}, 200)

    @api.get("/openapi.json")
    def openapi() -> Response:
        return Response(Path(__file__).with_name("openapi.json").read_bytes(), mimetype="application/json")

    return api


def _job_fields(info: JobInfo) -> dict[str, Any]:
    progress: Any = info.progress and dict(zip(("done", "total"), info.progress, strict=True))
    if progress and info.progress_message:
        progress |= {"message": info.progress_message}
    return {name: getattr(info, name) for name in ("id", "status", *_SHOWN, *_TIMES)} | {"progress": progress}


def _reason_fields(why: Why) -> dict[str, Any]:
    fields = {
        name: getattr(why, name) for name in ("job_id", "cause", "message", "ahead", "until", "estimate")
    }
    return fields | {"remedy": why.remedy and {"action": why.remedy.action, "command": why.remedy.command}}


def _read_signal(body: object) -> Signal:
    if not isinstance(body, dict) or not isinstance(body.get("name"), str):
        raise InvalidValue('A signal must be a JSON object such as {"name": "paid:7", "value": 1}.')
    try:
        refuse_unknown([str(field)[:60] for field in body], ("name", "value", "keep"), "field")
        return new_signal(body["name"], body.get("value"), WEEK if body.get("keep") is None else body["keep"])
    except ConfigError as error:
        raise InvalidValue(str(error)) from None


def _body() -> bytes:
    # A chunked body states no length, so reading stops just past the limit.
    body = bytearray()
    if (request.content_length or 0) <= MAX_JSON:
        while len(body) <= MAX_JSON and (part := request.stream.read(65536)):
            body += part
    if max(request.content_length or 0, len(body)) > MAX_JSON:
        raise TooLarge(f"The body is larger than the limit of {MAX_JSON // 2**20} MiB.")
    return bytes(body)


def _idempotency_key() -> str | None:
    if (header := request.headers.get("Idempotency-Key")) is None:
        return None
    key = header[1:-1] if header.startswith('"') and header.endswith('"') else header
    if not (0 < len(key) <= _LONGEST_KEY and key.isascii() and key.isprintable()):
        raise InvalidValue(f"Idempotency-Key must be 1 to {_LONGEST_KEY} ASCII characters, such as a UUID.")
    return key


def _prepare(app: App, job: Any, key: str | None) -> Prepared[Any]:
    prepared = prepare_request(app, job)
    # Many clients send a random header with every request. It must not displace the key that a task
    # gives itself, or one operation could become two jobs.
    if key is None or "idempotency_key" in prepared.options:
        return prepared
    if "debounce" in prepared.options:
        return prepared.with_options({"request_key": key})
    return prepare_request(app, job | {"idempotency_key": key})


def _enqueue_list(app: App, body: list[Any], key: str | None) -> Response:
    """All are checked before any is stored. Then they are stored in order, up to the first refusal."""
    if len(body) > MOST_JOBS:
        raise TooLarge(f"The list holds more than the limit of {MOST_JOBS:,} jobs. Send it in parts.")
    prepared: list[Prepared[Any]] = []
    jobs: list[Job[Any]] = []
    try:
        for index, job in enumerate(body):
            prepared.append(_prepare(app, job, key and f"{key}#{index}"))
    except LaneworkError as error:
        return _problem(error, index=len(prepared), accepted=[])

    for portion in portions(prepared):
        ids = app.store.ids_for(portion)
        try:
            sent, refusal = complete(app.producer.send(portion, ids))
        except LaneworkError as error:
            sent, refusal = [], error
        jobs += sent
        if refusal:
            return _problem(refusal, ids, index=len(jobs), accepted=_receipts(app, jobs))
    return _json(_receipts(app, jobs), 202)


def _receipts(app: App, jobs: Sequence[Job[Any]]) -> list[dict[str, Any]]:
    """The jobs are stored, so an outage now must not turn the answer into a refusal."""
    ids = [job.id for job in jobs]
    statuses: dict[str, Status] = {}
    with suppress(LaneworkError):
        statuses = dict(zip(ids, app.store.admission.statuses(ids), strict=True))
    return [{"id": job.id, "status": statuses.get(job.id), "duplicate": job.duplicate} for job in jobs]


def _problem(error: LaneworkError, sent_ids: Sequence[str] = (), **more: Any) -> Response:
    status, code = next(answer for kind, answer in _PROBLEMS.items() if isinstance(error, kind))
    if status == 404 and request.method == "POST":  # a job named in "after"
        status, code = _PROBLEMS[InvalidValue]
    if isinstance(error, IdempotencyConflict):
        more["job_id"] = error.job_id
    elif isinstance(error, Unavailable) and error.job_id:
        more["uncertain"] = sent_ids or [error.job_id]
    detail = str(error)
    if code in ("unavailable", "redis_full"):  # Redis's address is for the log.
        log.error("%s", error)
        detail = "Redis is full or cannot be used just now. The web process's log has the cause."
    response = problem(status, detail, code=code, **more)
    if status in (429, 503):
        response.headers["Retry-After"] = _RETRY_AFTER
    return response


def _json(value: object, status: int) -> Response:
    return Response(_text_of(value) + "\n", status, mimetype="application/json")


def _text_of(value: object) -> str:
    return json.dumps(value, default=datetime.isoformat)
