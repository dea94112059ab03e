"""What the end of a run means for its job. Plain decisions, with no I/O."""

from collections.abc import Iterable

from lanework.queues.claims import Claim, Ending, Failure, How, Outcome
from lanework.tasks.errors import OutcomeUnknown, Permanent, Retry, Snooze, Unavailable
from lanework.tasks.options import Policy
from lanework.workers.failures import describe

UNKNOWN_TASK_PATIENCE = 3600
MOST_CRASHES = 3
MOST_LAPSES = 10

_OUTAGE_SNOOZE = 2.0


def outcome(claim: Claim, ending: Ending, elapsed: float = 0, how: How | None = None) -> Outcome:
    return Outcome(ending, claim.job_id, claim.token, round(elapsed * 1e6), how)


def dead(
    claim: Claim, policy: Policy, failure: Failure, elapsed: float = 0, *, spent: bool = False
) -> Outcome:
    return outcome(
        claim, Ending.DEAD, elapsed, {"failure": failure, "hold": policy.holds_lane, "spent": spent}
    )


def before_start(claim: Claim, policy: Policy) -> Outcome | None:
    """The outcome of a job that must not start, if this is one."""
    if claim.notes.lapses >= MOST_LAPSES:
        message = f"{MOST_LAPSES} workers vanished while they held this job. It may exhaust their machines."
        return dead(claim, policy, Failure("WorkerLost", message))
    under_way = claim.notes.cursor is not None and not claim.notes.failures
    if policy.max_age is not None and _age(claim) > policy.max_age and not under_way:
        return dead(
            claim, policy, Failure("TooOld", f"The job is older than its max_age of {policy.max_age:g} s.")
        )
    return None


def unknown_task(name: str, known: Iterable[str]) -> Failure:
    alike = [each for each in known if each.rpartition(".")[2] == name.rpartition(".")[2]]
    hint = f" It has {alike[0]!r}: if that is the one, give it name= or aliases=." if alike else ""
    return Failure("UnknownTask", f"This worker's app has no task named {name[:200]!r}.{hint}")


def cannot_run(claim: Claim, policy: Policy, failure: Failure) -> Outcome:
    """A worker of another release may know the task or its arguments, so the job is offered again."""
    waited = (claim.claimed_at - (claim.notes.unknown_since or claim.claimed_at)) / 1000
    if waited >= UNKNOWN_TASK_PATIENCE:
        return dead(claim, policy, failure)
    delay = min(max(waited / 2, 1), 30)
    return outcome(claim, Ending.UNKNOWN, how={"failure": failure, "delay": round(delay * 1000)})


def after_error(claim: Claim, policy: Policy, error: BaseException, elapsed: float) -> Outcome:
    if isinstance(error, Snooze):
        how: How = {"delay": round(error.seconds * 1000), "leave_lane": error.leave_lane}
        return outcome(claim, Ending.SNOOZE, elapsed, how)
    failure = describe(error)
    if isinstance(error, Unavailable):  # An outage of Redis is not the job's failure.
        return outcome(
            claim, Ending.SNOOZE, elapsed, {"delay": round(_OUTAGE_SNOOZE * 1000), "failure": failure}
        )
    if isinstance(error, Retry):
        return after_failure(claim, policy, failure, elapsed, error.after)
    if isinstance(error, (Permanent, OutcomeUnknown, *policy.permanent_on)):
        return dead(claim, policy, failure, elapsed, spent=True)
    return after_failure(claim, policy, failure, elapsed)


def after_failure(
    claim: Claim, policy: Policy, failure: Failure, elapsed: float, delay: float | None = None
) -> Outcome:
    failures = claim.notes.failures + 1
    delay = policy.backoff.delay(failures) if delay is None else delay
    out_of_attempts = policy.max_attempts is not None and failures >= policy.max_attempts
    out_of_time = policy.max_age is not None and _age(claim) + elapsed + delay > policy.max_age
    if out_of_attempts or out_of_time:
        return dead(claim, policy, failure, elapsed, spent=True)
    return outcome(claim, Ending.RETRY, elapsed, {"failure": failure, "delay": round(delay * 1000)})


def timeout_of(policy: Policy) -> float:
    return policy.timeout or float("inf")


def after_timeout(claim: Claim, policy: Policy, elapsed: float, where: str = "", *, killed: bool) -> Outcome:
    message = f"The job ran past its timeout of {timeout_of(policy):g} s"
    failure = Failure("Timeout", message + (", and its process was killed." if killed else "."), where)
    failed = after_failure(claim, policy, failure, elapsed)
    return failed._replace(how={**(failed.how or {}), "isolate": killed})


def after_crash(claim: Claim, policy: Policy, what: str, *, alone: bool) -> Outcome:
    """Only a job that had its process to itself can be blamed."""
    failure = Failure("Crash", f"The job's process {what}.")
    if alone and claim.notes.crashes + 1 >= MOST_CRASHES:
        return dead(claim, policy, failure)
    return outcome(claim, Ending.CRASH, how={"failure": failure})


def _age(claim: Claim) -> float:
    return (claim.claimed_at - (claim.notes.since or claim.claimed_at)) / 1000
