"""What the end of a run means for its job. Plain decisions, with no I/O."""

from collections.abc import Iterable
from dataclasses import replace

from lanework.queues.claims.values import Claim, Ending, Outcome, OutcomeDetails, RunFailure
from lanework.rq.options import RQOptions
from lanework.tasks.options import Policy
from lanework.values.backoff import Backoff
from lanework.values.control_flow import OutcomeUnknown, Permanent, Retry, Snooze
from lanework.values.errors import LaneworkError, RedisFull, Unavailable
from lanework.values.exception_groups import leaves
from lanework.workers.failures import describe

UNKNOWN_TASK_PATIENCE = 3600
MOST_CRASHES = 3

MOST_FREE_OUTAGES = 20
SHUTDOWN_REASON = "Its worker shut down."

_SHORTEST_OUTAGE_WAIT, _LONGEST_OUTAGE_WAIT = 2.0, 60.0
_FAILURES = (Ending.RETRY, Ending.DEAD, Ending.UNKNOWN_TASK)
_SPLIT_DELAY_MS = 1000  # for a failure that would not have been retried
_DEFAULT_POLICY = Policy()
_CUT_OFF = RunFailure(
    "CutOff", "Its last run was cut off, and at_most_once keeps it from being repeated. Check what it did."
)


def policy_for(policy: Policy | None, claim: Claim) -> Policy:
    """Its task's policy, or else the default, with any options that the job itself was given."""
    policy, metadata = policy or _DEFAULT_POLICY, claim.metadata
    if metadata.rq_options is not None:
        return RQOptions.decode(metadata.rq_options).applied_to(policy)
    return replace(policy, timeout=metadata.run_timeout / 1000) if metadata.run_timeout else policy


def outcome(
    claim: Claim, ending: Ending, elapsed: float = 0, details: OutcomeDetails | None = None
) -> Outcome:
    if claim.metadata.chunk > 1 and ending in _FAILURES:  # Nobody can tell which of its jobs is at fault.
        given = details or {}
        is_transient = ending is Ending.RETRY
        ending, details = Ending.SPLIT, {"failure": given["failure"], "is_transient": is_transient}
        details["delay"] = given.get("delay", _SPLIT_DELAY_MS)
    return Outcome(ending, claim.job_id, claim.token, round(elapsed * 1e6), details)


def dead(
    claim: Claim, policy: Policy, failure: RunFailure, elapsed: float = 0, *, spent: bool = False
) -> Outcome:
    return outcome(
        claim, Ending.DEAD, elapsed, {"failure": failure, "hold": policy.holds_lane, "spent": spent}
    )


def before_start(claim: Claim, policy: Policy) -> Outcome | None:
    """The outcome of a job that must not start, if this is one."""
    metadata = claim.metadata
    if metadata.begun and policy.at_most_once:
        return dead(claim, policy, _CUT_OFF)
    if 0 < metadata.expires_at <= claim.claimed_at:
        return outcome(claim, Ending.REQUEUE, details={"has_expired": True})
    if metadata.lost_with and metadata.crashes >= MOST_CRASHES:
        message = (
            f"{MOST_CRASHES} workers vanished while they ran only this job. It may exhaust their memory."
        )
        return dead(claim, policy, RunFailure("WorkerLost", message))
    under_way = metadata.cursor is not None and not metadata.failures
    if policy.max_age is not None and _age(claim) > policy.max_age and not under_way:
        return dead(
            claim, policy, RunFailure("TooOld", f"The job is older than its max_age of {policy.max_age:g} s.")
        )
    return None


def unknown_task(name: str, known: Iterable[str]) -> RunFailure:
    alike = [each for each in known if each.rpartition(".")[2] == name.rpartition(".")[2]]
    hint = f" It has {alike[0]!r}: if that is the one, give it name= or aliases=." if alike else ""
    return RunFailure("UnknownTask", f"This worker's app has no task named {name[:200]!r}.{hint}")


def cannot_run(claim: Claim, policy: Policy, failure: RunFailure) -> Outcome:
    """A worker of another release may know the task or its arguments, so the job is offered again."""
    waited = (claim.claimed_at - (claim.metadata.unknown_since or claim.claimed_at)) / 1000
    if waited >= UNKNOWN_TASK_PATIENCE:
        return dead(claim, policy, failure)
    delay = min(max(waited / 2, 1), 30)
    return outcome(claim, Ending.UNKNOWN_TASK, details={"failure": failure, "delay": round(delay * 1000)})


def requeued(claim: Claim, why: str, elapsed: float = 0, *, suspects: int = 0) -> Outcome:
    """For a run that was cut off through no fault of its job. It is recorded, and costs nothing."""
    details: OutcomeDetails = {"failure": RunFailure("", why), "label": "requeued"}
    return outcome(claim, Ending.REQUEUE, elapsed, details | {"suspects": suspects} if suspects else details)


def checkpointed(claim: Claim, elapsed: float) -> Outcome:
    details: OutcomeDetails = {
        "failure": RunFailure("", "It goes on from its checkpoint."),
        "label": "checkpoint",
    }
    return outcome(claim, Ending.REQUEUE, elapsed, details)


def waiting(claim: Claim, names: Iterable[str], why: str, elapsed: float) -> Outcome:
    return outcome(claim, Ending.WAIT, elapsed, {"failure": RunFailure("", why), "waits": [*names]})


def after_error(
    claim: Claim, policy: Policy, error: BaseException, elapsed: float, redis_url: str
) -> Outcome:
    """Of the errors in a group, the gravest decides, and the longest wait that any asks for is kept."""
    causes = leaves(error)
    snoozes = [each for each in causes if isinstance(each, Snooze)]
    wait = max((each.seconds for each in snoozes), default=0)
    faults = [each for each in causes if not isinstance(each, Snooze)]
    if not faults:
        details: OutcomeDetails = {
            "delay": round(wait * 1000),
            "leave_lane": all(each.leave_lane for each in snoozes),
            "failure": RunFailure("", "It snoozed."),
        }
        return outcome(claim, Ending.SNOOZE, elapsed, details)

    failure = describe(error)
    if not policy.at_most_once:
        faults = [each for each in faults if not (isinstance(each, Unavailable) and each.url == redis_url)]
    if not faults and claim.metadata.outages < MOST_FREE_OUTAGES:
        # The worker can reach Redis and the job could not. That may never end, so only so many are free.
        wait = max(wait, min(_SHORTEST_OUTAGE_WAIT * 2**claim.metadata.outages, _LONGEST_OUTAGE_WAIT))
        details = {"delay": round(wait * 1000), "failure": failure, "label": "outage"}
        return outcome(claim, Ending.SNOOZE, elapsed, details)
    gravest = next((each for each in faults if _is_fatal(each, error, policy)), None)
    if gravest is not None and gravest is not error:  # A group's own message says nothing of the cause.
        cause = describe(gravest)
        failure = failure._replace(message=f"{failure.message[:200]}: {cause.error}: {cause.message}")
    if gravest is not None or _is_permanent(error, policy):
        return dead(claim, policy, failure, elapsed, spent=True)
    asked = [each.after for each in faults if isinstance(each, Retry) and each.after is not None]
    if not asked or len(asked) < len(faults):
        asked.append(policy.backoff.delay(claim.metadata.failures + 1))
    return after_failure(claim, policy, failure, elapsed, max(wait, *asked))


def _is_fatal(leaf: BaseException, error: BaseException, policy: Policy) -> bool:
    """`retry_on` may name the leaf's class, or that of the group which holds it."""
    is_group_listed = leaf is not error and any(
        issubclass(kind, BaseExceptionGroup) and isinstance(error, kind) for kind in policy.retry_on or ()
    )
    return _is_permanent(leaf, policy) or not (is_group_listed or policy.retries(type(leaf)))


def _is_permanent(error: BaseException, policy: Policy) -> bool:
    if isinstance(error, BaseExceptionGroup):  # `permanent_on=Exception` must not hide a Retry inside.
        return any(
            issubclass(kind, BaseExceptionGroup) and isinstance(error, kind) for kind in policy.permanent_on
        )
    if (isinstance(error, RedisFull) and error.waited) or (
        isinstance(error, LaneworkError) and error.is_final
    ):
        return True
    return isinstance(error, (Permanent, OutcomeUnknown, *policy.permanent_on)) and not isinstance(
        error, Retry
    )


def after_worker_error(claim: Claim, policy: Policy, error: BaseException) -> Outcome:
    """The worker failed in its own handling of this job. The task's own backoff may be what raised."""
    cause = describe(error)
    message = f"The worker could not handle this job. {cause.error}: {cause.message}"
    failure = cause._replace(error="WorkerError", message=message)
    if policy.at_most_once:
        return dead(claim, policy, failure, spent=True)
    try:
        return after_failure(claim, policy, failure, 0)
    except Exception:
        return after_failure(claim, policy, failure, 0, Backoff().delay(claim.metadata.failures + 1))


def after_failure(
    claim: Claim, policy: Policy, failure: RunFailure, elapsed: float, delay: float | None = None
) -> Outcome:
    failures = claim.metadata.failures + 1
    delay = policy.backoff.delay(failures) if delay is None else delay
    out_of_attempts = policy.max_attempts is not None and failures >= policy.max_attempts
    out_of_time = policy.max_age is not None and _age(claim) + elapsed + delay > policy.max_age
    if out_of_attempts or out_of_time:
        last = dead(claim, policy, failure, elapsed, spent=True)
        return last._replace(details={**(last.details or {}), "is_transient": True})
    return outcome(claim, Ending.RETRY, elapsed, {"failure": failure, "delay": round(delay * 1000)})


def timeout_of(policy: Policy) -> float:
    return policy.timeout or float("inf")


def after_timeout(claim: Claim, policy: Policy, elapsed: float, where: str = "", *, killed: bool) -> Outcome:
    message = f"The job ran past its timeout of {timeout_of(policy):g} s"
    failure = RunFailure("Timeout", message + (", and its process was killed." if killed else "."), where)
    if policy.retries(TimeoutError) and not policy.at_most_once:
        failed = after_failure(claim, policy, failure, elapsed)
    else:
        failed = dead(claim, policy, failure, elapsed, spent=True)
    return failed._replace(details={**(failed.details or {}), "isolate": killed})


def crashed(claim: Claim, what: str, *, among: int) -> Outcome:
    """`among` is how many jobs were running in the process."""
    others = f" It was one of {among} jobs there, so it is not charged." if among > 1 else ""
    failure = RunFailure("Crash", f"The job's process {what}.{others}")
    return outcome(claim, Ending.CRASH, details={"failure": failure, "suspects": among})


def after_crash(claim: Claim, policy: Policy, what: str, *, among: int) -> Outcome:
    """Only a job that had its process to itself can be blamed."""
    if among == 1 and claim.metadata.crashes + 1 >= MOST_CRASHES:
        return dead(claim, policy, RunFailure("Crash", f"The job's process {what}."))
    return crashed(claim, what, among=among)


def _age(claim: Claim) -> float:
    return (claim.claimed_at - (claim.metadata.since or claim.claimed_at)) / 1000
