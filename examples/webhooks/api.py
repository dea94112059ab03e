"""The web side: `WEBHOOK_SECRET=... uvicorn examples.webhooks.api:api`."""

import hmac
import os
from typing import Annotated

from fastapi import FastAPI, Header, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import ValidationError

from examples.webhooks.tasks import Event, app, apply_event
from lanework import IdempotencyConflict, InvalidValue, JobNotFound, QueueClosed, QueueFull, Unavailable

SECRET = os.environ.get("WEBHOOK_SECRET", "").encode()
if not SECRET:
    raise SystemExit("Set WEBHOOK_SECRET to the secret that the sender signs with.")

MOST_BYTES = 64 * 1024

api = FastAPI()


@api.post("/webhooks/payments", status_code=202)
async def receive(
    request: Request, response: Response, x_signature: Annotated[str, Header()] = ""
) -> dict[str, str | bool]:
    body = await signed_body(request, x_signature)
    try:
        job = await apply_event.aenqueue(Event.model_validate_json(body))
    except ValidationError as error:
        raise HTTPException(422, error.errors(include_input=False, include_url=False)) from None
    except IdempotencyConflict:
        raise HTTPException(409, "An event with this id but other contents came earlier.") from None
    response.headers["Location"] = f"/jobs/{job.id}"
    return {"job": job.id, "duplicate": job.duplicate}


@api.get("/jobs/{job_id}")
async def status(job_id: str) -> dict[str, str]:
    try:
        return {"job": job_id, "status": await app.job(job_id).astatus()}
    except (JobNotFound, InvalidValue):
        raise HTTPException(404, "There is no such job.") from None


@api.exception_handler(Unavailable)
@api.exception_handler(QueueFull)
@api.exception_handler(QueueClosed)
async def try_later(request: Request, error: Exception) -> JSONResponse:
    """The sender delivers again. If the job was stored after all, its key makes that harmless."""
    return JSONResponse({"detail": "Try again later."}, 503, {"Retry-After": "30"})


async def signed_body(request: Request, signature: str) -> bytes:
    """The signature covers the bytes as they were sent, so it is checked before they are parsed."""
    body = b""
    async for part in request.stream():
        body += part
        if len(body) > MOST_BYTES:
            raise HTTPException(413, f"An event may have at most {MOST_BYTES} bytes.")
    expected = hmac.new(SECRET, body, "sha256").hexdigest()
    if not hmac.compare_digest(expected.encode(), signature.encode()):
        raise HTTPException(401, "X-Signature must be the body's HMAC-SHA256, in hex.")
    return body
