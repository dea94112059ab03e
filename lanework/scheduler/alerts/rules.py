"""What counts as trouble. A message names error types, never an error's own text, which may hold a secret."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from lanework.queues.alerts.alerts import BlockedLane, Finding
from lanework.queues.history.memory import Usage
from lanework.queues.memory_limit.limit import Memory
from lanework.queues.reports.dead_letters import Cause
from lanework.queues.reports.queue_states import QueueState
from lanework.queues.reports.time_series import Sample
from lanework.scheduler.rescue import MOST_DEATHS
from lanework.tasks.options import Queue
from lanework.values.wording import counted, duration

LANE_SECONDS = 900
_DEPLOY_SECONDS = 60  # A restart leaves a gap that is no trouble.
_FAILOVER_SECONDS = 30
_RECENT = timedelta(minutes=5)
_FEWEST_FAILURES, _SMALLEST_SHARE, _JUMP_FACTOR, _JUMP_POINTS = 10, 0.05, 3, 0.25
_CAUSES_NAMED = 3

NO_SCHEDULER = Finding(
    "no_scheduler",
    "scheduler",
    "No scheduler is running, so cron tasks do not run and dead queues are not rescued. "
    "Start `lanework scheduler`.",
    patience=2 * _DEPLOY_SECONDS,
)


@dataclass(frozen=True)
class QueueFacts:
    state: QueueState
    now: datetime
    owner: str | None = None
    alert_age: float | None = Queue.alert_age
    task_owners: Mapping[str, str] = field(default_factory=dict)
    causes: Sequence[Cause] = ()
    blocked: Sequence[BlockedLane] = ()
    samples: Sequence[Sample] = ()
    opened: Mapping[str, datetime] = field(default_factory=dict)
    """The kinds of alert that are open for this queue, and since when."""

    def finding(self, kind: str, message: str, patience: float = 0) -> Finding:
        return Finding(kind, self.state.name, message, self.owner, patience)

    def recent_samples(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.at > self.now - _RECENT]


def of_queue(facts: QueueFacts) -> Iterator[Finding]:
    state = facts.state
    if state.stock_worker:  # It takes no notice of a pause.
        yield facts.finding(
            "stock_worker",
            f"The RQ worker {state.stock_worker} serves queue {state.name}, and runs its jobs with no "
            "regard for lanes. Lanework accepts no jobs for that queue until you stop it.",
        )
    if not state.paused:
        for rule in (_dead_letters, _blocked_lanes, _oldest_age, _failure_jump, _missing_workers):
            yield from rule(facts)


def of_shards(down: Sequence[str]) -> Finding:
    message = f"These shards do not answer, so their jobs wait: {', '.join(down)}. Look at the Redis Cluster."
    return Finding("shards_down", "redis", message, patience=_FAILOVER_SECONDS)


def of_memory(memory: Memory, usage: Callable[[], Usage], *, is_open: bool) -> Iterator[Finding]:
    if memory.evicted:
        restart = " Then restart a worker." if memory.source == "evictions" else ""
        yield Finding(
            "redis_evicts",
            "redis",
            f"Redis has evicted {counted(memory.evicted, 'key')}, which may have been jobs. Set its "
            f"maxmemory-policy to noeviction.{restart} `lanework check` counts the jobs that are missing.",
        )
    if memory.is_refusing and not memory.limit:
        yield Finding("redis_memory", "redis", f"Redis is full, and takes no new jobs. {usage().explanation}")
    # Jobs whose results will not fit are parked before Redis is nearly full, but never this early.
    if not memory.limit or memory.used < memory.limit / 3:
        return
    parts = usage()
    # The history yields before a job is refused, so it is no trouble.
    without_history = Memory(memory.used - max(parts.history - memory.limit // 50, 0), memory.limit)
    if parts.parked_jobs or without_history.is_nearly_full(was_so=is_open):
        yield Finding(
            "redis_memory",
            "redis",
            f"Redis uses {memory.used / memory.limit:.0%} of its {memory.limit / 2**20:,.0f} MiB"
            f"{memory.limit_remark}, and takes no new jobs once it is nearly full. {parts.explanation}",
        )


def of_breaker(limit: str, tenants: int | None, owner: str | None) -> Finding:
    whose = f" for {counted(tenants, 'tenant')}" if tenants else ""
    return Finding(
        "breaker_open",
        limit,
        f"The breaker of limit {limit} is open{whose}, because its jobs keep failing. The rest wait until a "
        "probe succeeds. The workers' log has the errors.",
        owner,
    )


def _dead_letters(facts: QueueFacts) -> Iterator[Finding]:
    """One for each owner, however many jobs, tasks and errors there are."""
    queue = facts.state.name
    by_owner: defaultdict[str | None, list[Cause]] = defaultdict(list)
    for cause in sorted(facts.causes, key=lambda cause: cause.last_at, reverse=True):
        by_owner[facts.task_owners.get(cause.task, facts.owner)].append(cause)
    for owner, causes in by_owner.items():
        total = facts.state.dead if len(by_owner) == 1 else sum(cause.count for cause in causes)
        named = [f"{c.count:,} of {c.task or 'no task'} with {c.error}" for c in causes[:_CAUSES_NAMED]]
        more = ", and more" if len(causes) > _CAUSES_NAMED else ""
        yield Finding(
            "dead_letters",
            queue if owner == facts.owner else f"{queue} ({owner})",
            f"Queue {queue} has {counted(total, 'dead letter')}: {', '.join(named)}{more}. "
            "See `lanework failed list`.",
            owner,
        )


def _blocked_lanes(facts: QueueFacts) -> Iterator[Finding]:
    if not facts.blocked:
        return
    lane, others = max(facts.blocked, key=lambda lane: lane.seconds), len(facts.blocked) - 1
    more = f" So {'is' if others == 1 else 'are'} at least {counted(others, 'other lane')}." if others else ""
    yield Finding(
        "lane_blocked",
        facts.state.name,
        f"Lane {lane.name} of queue {facts.state.name} has been blocked for {duration(lane.seconds)}.{more} "
        f"Its head, a job of {lane.task}, is {lane.phase.description if lane.phase else 'waiting'}. "
        f"See `lanework job {lane.head}`.",
        facts.task_owners.get(lane.task, facts.owner),
    )


def _oldest_age(facts: QueueFacts) -> Iterator[Finding]:
    state = facts.state
    if facts.alert_age is not None and state.oldest_age > facts.alert_age:
        yield facts.finding(
            "oldest_age",
            f"The oldest of {counted(state.ready + state.deferred, 'job')} in queue {state.name} has waited "
            f"{duration(state.oldest_age)}, past its alert_age of {duration(facts.alert_age)}.",
        )


def _failure_jump(facts: QueueFacts) -> Iterator[Finding]:
    """Counts runs that will be retried, since dead letters have their own alert."""
    recent = _runs(facts.recent_samples())
    if round(recent["retried"]) < _FEWEST_FAILURES:
        return
    # Failures since the alert opened must not come to count as usual.
    until = facts.opened.get("failure_jump", facts.now) - _RECENT
    earlier = _runs([sample for sample in facts.samples if sample.at <= until])
    share = recent["retried"] / recent["all"]
    usual = earlier["retried"] / earlier["all"] if earlier["all"] else None
    threshold = _JUMP_POINTS if usual is None else min(usual * _JUMP_FACTOR, usual + _JUMP_POINTS)
    if share >= max(threshold, _SMALLEST_SHARE):
        before = "" if usual is None else f", up from {usual:.0%}"
        yield facts.finding(
            "failure_jump",
            f"In the last 5 minutes, {recent['retried']:,.0f} runs in queue {facts.state.name} failed and "
            f"will be retried: {share:.0%} of all{before}.",
        )


def _missing_workers(facts: QueueFacts) -> Iterator[Finding]:
    state, queue = facts.state, facts.state.name
    if state.workers or state.stock_worker:
        return
    fix = f"Start `lanework worker {queue}`."
    # Rescue workers empty a queue again and again, which is still one trouble.
    in_rescue = state.rescue_workers or (
        "dead_queue" in facts.opened and any(sample.finished for sample in facts.recent_samples())
    )
    if state.last_worker == "vanished" and (state.has_work or in_rescue):
        what = "are stuck. Their log says why." if state.stuck_workers else f"have vanished. {fix}"
        yield facts.finding("dead_queue", f"Queue {queue} has work, and its workers {what}")
        if state.rescue_deaths >= MOST_DEATHS:
            yield facts.finding(
                "rescue_failed",
                f"The rescue worker of queue {queue} died {state.rescue_deaths} times, and no more will be "
                f"started. The scheduler's log says why. {fix}",
            )
    elif state.has_work and state.last_worker:
        message = f"Queue {queue} has work, and its workers were stopped. {fix}"
        yield facts.finding("workers_stopped", message, _DEPLOY_SECONDS)
    elif state.has_work:
        message = f"Queue {queue} has work, and no worker has ever served it. {fix}"
        yield facts.finding("no_worker", message, _DEPLOY_SECONDS)


def _runs(samples: Sequence[Sample]) -> Mapping[str, float]:
    return {
        "retried": sum(sample.retried * sample.minutes for sample in samples),
        "all": sum(
            (sample.finished + max(sample.failed, sample.retried)) * sample.minutes for sample in samples
        ),
    }
