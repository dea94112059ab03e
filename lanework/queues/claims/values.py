"""What a consumer and Redis tell each other: claims, outcomes and capacity."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, NotRequired, TypedDict

MOST_CLAIMS = 300
"""In one call. claims/_rotation.lua has the same bound."""

MOST_OUTCOMES = 400

new_tuple = tuple.__new__
"""Makes a named tuple from all its fields, in a third of its own constructor's time."""


class Metadata(NamedTuple):
    """The fields that most jobs lack, in the order of claims/_start.lua.

    Times are milliseconds on Redis's clock.
    """

    since: int = 0
    """When its age began. It is sent for a task with a max_age, and with any other metadata."""
    scheduled_for: int = 0
    idempotency_key: str | None = None
    subject: str | None = None
    correlation_id: str | None = None
    tenant: str | None = None
    trace: str | None = None
    failures: int = 0
    headers: str | None = None
    subqueue: str | None = None
    """Its priority and the digest of the tenant whose turns it takes: see turns/_turns.lua."""

    isolate: bool = False
    suspects: int = 0
    """How many jobs were in its process when that last died."""
    lost_with: int = 0
    """How many were running with it when its whole worker last vanished, once that has happened twice."""
    lease_expiries: int = 0
    crashes: int = 0
    outages: int = 0
    unknown_since: int = 0
    batch: str | None = None
    cursor: bytes | None = None
    rq_options: bytes | None = None
    """Only an imported job has these."""
    run_timeout: int = 0
    expires_at: int = 0
    """Only until a run has been recorded."""
    begun: bool = False
    """A run of an `at_most_once` task began, and did not come to an end of its own."""
    chunk: int = 0
    """How many jobs the claim stands for, if it is a chunk's. Its payload then has them all."""


class Claim(NamedTuple):
    job_id: str
    token: str
    queue: str
    task: str
    lane: str | None
    payload: bytes
    claimed_at: int
    metadata: Metadata
    waited: int | None = None
    """Milliseconds from when it was due to this claim, if no run of it has been recorded."""


class Ending(StrEnum):
    """How one run ended, which decides what Redis does with its job."""

    FINISH = "finish"
    RETRY = "retry"
    DEAD = "dead"
    SNOOZE = "snooze"
    WAIT = "wait"
    UNKNOWN_TASK = "unknown task"
    CRASH = "crash"
    REQUEUE = "requeue"
    SPLIT = "split"
    """A chunk of several jobs failed. They are retried in smaller ones, and none spends an attempt."""


class RunFailure(NamedTuple):
    error: str
    message: str
    traceback: str = ""


class OutcomeDetails(TypedDict, total=False):
    """What the worker decided about a run. claims/_unfinished.lua acts on it."""

    failure: RunFailure
    log: str
    """The last lines that a failed run logged."""
    label: str
    """What the run's record calls the ending, where that is not its own name."""
    delay: int
    """Milliseconds until the next run."""
    suspects: int
    spent: bool
    """Whether the run that made a dead letter counts as an attempt."""
    is_transient: bool
    """Whether its error would have been retried, had the job had attempts or time left."""
    hold: bool
    """Whether a dead letter holds its lane."""
    leave_lane: bool
    waits: list[str]
    """The names of the waits that the run found pending."""
    isolate: bool
    has_expired: bool
    """It did not start in time, and is to be canceled."""
    result_error: str
    rq_result: bytes
    items: list[bytes | tuple[Ending, bytes, "OutcomeDetails"]]
    """For a chunk whose function returned: each job's result, or else its ending, result and details."""
    task: str
    lanes: list[str | bool]
    """With `task`, it spares Redis from reading those of a chunk's jobs."""


class Outcome(NamedTuple):
    ending: Ending
    job_id: str
    token: str
    microseconds: int = 0
    details: OutcomeDetails | None = None
    result: bytes = b""
    payload_size: int = 0
    result_ttl_ms: int = 0
    idempotency_ttl_ms: int = 0
    task: str | None = None
    """Given with `lane` for a finished job, it spares Redis from reading them."""
    lane: str | None = None


class QueueTurn(NamedTuple):
    """A queue's place in the weighted rotation. The lowest turn goes next, and a claim adds 1 / weight."""

    queue: str
    turn: float
    weight: int


class Capacity(TypedDict):
    """What a consumer can take. claims/_capacity.lua spends it."""

    threads: int
    loop: int
    """Free places on its event loop."""
    prefetch: int
    """Microseconds of work that it takes beyond its free threads."""
    quick: dict[str, int]
    """The tasks that may be prefetched, and the microseconds that a job of each takes."""
    share: NotRequired[int]
    """The most jobs that it takes of tasks that are not quick."""
    avoid: NotRequired[list[str]]
    """Tasks of which it takes no job."""
    look_past: NotRequired[bool]
    """Whether to look for jobs behind one that it cannot take."""
    loop_is_full: NotRequired[bool]
    loop_tasks: NotRequired[list[str]]
    """All that it could look for while its threads are full."""
    many_queues: NotRequired[bool]
    """It serves more queues than one call names, so Redis must note which of them are empty."""
    list_active: NotRequired[bool]
    permits_from: NotRequired[str]
    """The address of the shard that counts limits, if there are shards."""
    permits: NotRequired[list[tuple[str, str, bytes]]]
    """Those to redeem: see shards/permits/_redeeming.lua."""


class StopReason(StrEnum):
    """Why claiming stopped at a queue."""

    EMPTY = "empty"
    RESTRICTED = "restricted"
    """The queue is paused, or runs as many jobs as its concurrency allows."""
    NO_CAPACITY = "no capacity"
    MORE = "more"
    """The call reached one of its own bounds, so another may claim more."""
    SHARE_TAKEN = "share taken"
    """The consumer has had its share, and leaves the next job to any that is idle."""
    RQ_JOBS = "rq jobs"
    """The next job must be imported first."""


@dataclass(slots=True)
class ExchangeReply:
    claims: list[Claim]
    turns: list[float]
    """This and `stop_reasons` have an entry for each queue that the call named."""
    stop_reasons: list[StopReason]
    refused: set[str]
    """The jobs whose outcomes were ignored, because the consumer no longer held their claims."""
    next_timer: float | None
    """Seconds until the first timer that this call set, or that is due before maintenance learns of it."""
    canceled: set[str]
    """The jobs that ended canceled, whatever their outcomes said."""
    active_queues: list[str]
    """If asked for, the queues that may have work."""
    has_messages: bool = False
    """Whether the call has left any for other shards."""
    is_settled: bool = True
    """False while a shard has yet to hear of some outcomes. The consumer must then go on calling."""


class LeaseLost(Exception):
    """The consumer's jobs have been given to others, or the one job in question is canceled."""
