"""A worker's part in running the jobs that RQ's clients or the direct call wrote."""

import base64

from lanework.app import App
from lanework.queues.claims.values import Claim, Outcome, OutcomeDetails, RunFailure
from lanework.rq import importing
from lanework.rq.options import RQOptions
from lanework.tasks.options import Policy
from lanework.values.errors import ConfigError
from lanework.workers import logs, retry_policy


def import_jobs(app: App, queue: str) -> bool:
    """Imports the jobs at the front of a ready list. Returns True if that moved any."""
    try:
        patience = retry_policy.UNKNOWN_TASK_PATIENCE
        return importing.import_jobs(app, queue, "queued", patience, logs.log_refusal).moved > 0
    except ConfigError:  # The supervisor meets it too, and reports it.
        return False


def before_start(claim: Claim, policy: Policy) -> Outcome | None:
    """An option that cannot be honoured is refused at the job's turn, so it keeps its place in its lane."""
    if refusal := RQOptions.decode(claim.metadata.rq_options or b"").refusal:
        return retry_policy.dead(claim, policy, RunFailure("UnsupportedOption", refusal))
    return retry_policy.before_start(claim, policy)


def result_details(result: bytes) -> OutcomeDetails:
    return {"rq_result": base64.b64encode(result)}
