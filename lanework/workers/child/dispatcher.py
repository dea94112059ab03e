"""A child's one conversation with Redis: settle what has ended, and claim what there is room for.

Whichever thread has a reason to talk does so itself, if no other is talking. Waking a thread takes as long
as the call does.
"""

import contextlib
import heapq
import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from queue import Empty, SimpleQueue

from lanework.queues.claims.values import (
    MOST_CLAIMS,
    MOST_OUTCOMES,
    Capacity,
    Claim,
    Ending,
    ExchangeReply,
    LeaseLost,
    QueueTurn,
    StopReason,
)
from lanework.values.errors import ConfigError, Unavailable
from lanework.workers import rq_jobs
from lanework.workers.child.execution import Execution
from lanework.workers.child.isolation.isolator import Isolator, needs_isolating
from lanework.workers.child.loops import MainLoop, ThreadLoop
from lanework.workers.child.prefetch import (
    AHEAD_MICROSECONDS,
    ASYNC_BUNCH,
    Rotation,
    RunTimes,
    fair_share,
    grouping_time,
    kinds_of_room,
)
from lanework.workers.child.run_host import ProcessContext
from lanework.workers.child.run_watch import RunWatch
from lanework.workers.child.runners import LoopJobs, MainThread, Threads
from lanework.workers.child.spawned_work import Tracker
from lanework.workers.child_config import ChildConfig
from lanework.workers.logs import log, log_outcome
from lanework.workers.outages import RETRY_SECONDS
from lanework.workers.processes import give_up_lease, start_thread
from lanework.workers.shared_state import FREE

_ACKNOWLEDGE_WITHIN = 0.01
_START_WITHIN = 0.1
_LOOK_AGAIN = 0.1
_LOOK_PAST_SECONDS = 0.05  # Looking past a job for which there is no room costs more than a claim.
_OWN_TIMERS = 0.5  # The scheduler learns of any later one in time.
_WAKEUP_SECONDS = 5.0
_MOST_RESULT_BYTES = 4 * 1024 * 1024
_MOST_FAILED_CALLS = 3
_NEVER = float("inf")


class Dispatcher:
    def __init__(
        self, context: ProcessContext, config: ChildConfig, loop: ThreadLoop | MainLoop, tracker: Tracker
    ) -> None:
        self.held: dict[int, Execution] = {}
        self.runs = 0
        self.rounds = 0
        """Goes up every few seconds, even with no work or no Redis."""
        self._context, self._config = context, config
        settings = config.settings
        has_async = self._has_async = settings.has_jobs_for_loop(context.app)
        self._free_threads, self._free_on_loop = settings.threads, settings.async_jobs if has_async else 0
        self._free_slots = list(reversed(range(context.shared.slots)))
        self._ended: deque[Execution] = deque()
        self._alarm: SimpleQueue[None] = SimpleQueue()
        self._talking = threading.Lock()
        self._listen = threading.Event()
        self.watch = RunWatch(context, config, tracker, loop, self.held, self._ended.append, self.wake)
        self.isolator = Isolator(context, config, self._end_isolated)
        self.threads: Threads | MainThread
        self._loop: LoopJobs | None = None
        if isinstance(loop, MainLoop):
            self.threads = MainThread(loop, self.watch.returned, self._next_for_thread)
        else:
            self.threads = Threads(settings.threads, self.watch.returned, self._next_for_thread)
            self._loop = LoopJobs(context, loop, self.watch.returned, self.wake, self._loop_has_capacity)
        self._run_times = RunTimes()
        self._rotation = Rotation([])
        self._queue_names: list[str] = []
        self._listens_to = self._rotation
        self._woken: deque[str] = deque()
        self._look_past_at = self._list_active_at = 0.0
        self._calls = 0
        self._look_now = True
        self._left_work = False
        self._look_at = self._wakes_at = _NEVER
        self._timers = [_NEVER]
        self._is_grouping = False
        self._all_ended: SimpleQueue[None] = SimpleQueue()

    def wake(self) -> None:
        self._alarm.put(None)

    def look(self) -> None:
        """Ask Redis for work, even if nothing has ended."""
        self._look_now = True
        self._alarm.put(None)

    def run(self) -> None:
        """Returns once the process is draining and holds nothing."""
        start_thread("doorbell", self._listen_for_wakeups)
        while True:
            with self._talking:
                self.rounds += 1
                if self._ended or self._look_now or time.monotonic() >= min(self._look_at, self._timers[0]):
                    self._exchange()
                if self._is_done():
                    return
                self._wakes_at = self._next_round()
            with contextlib.suppress(Empty):
                self._alarm.get(timeout=max(self._wakes_at - time.monotonic(), 0))
                while not self._alarm.empty():
                    self._alarm.get()

    def _end_isolated(self, execution: Execution) -> None:
        self._ended.append(execution)
        self.wake()

    def _is_loop_starting(self) -> bool:
        return self._loop is not None and self._loop.is_starting

    def _is_done(self) -> bool:
        return not self.held and bool(self._context.shared.draining)

    def _next_round(self) -> float:
        if self._look_now or self._is_done():
            return 0
        patience = _ACKNOWLEDGE_WITHIN if self._ended or not self.threads.waiting.empty() else _WAKEUP_SECONDS
        return min(time.monotonic() + patience, self._look_at, self._timers[0])

    def _next_for_thread(self, microseconds: int) -> Execution | None:
        others_run = len(self.held) > len(self._ended)
        if self._is_grouping:
            if not others_run:
                self._all_ended.put(None)
            return None
        if others_run and (pause := grouping_time(microseconds)):
            self._is_grouping = True
            with contextlib.suppress(Empty):
                self._all_ended.get(timeout=pause)
            self._is_grouping = False
        return self._talk(take_one=True)

    def _talk(self, *, take_one: bool = False) -> Execution | None:
        """Make a call on this thread, or leave it to the dispatcher's own if another is under way."""
        if not self._talking.acquire(blocking=False):
            self.wake()
            return None
        try:
            own = self._exchange(take_one) if self._ended or self._look_now else None
            if self._next_round() < self._wakes_at:
                self.wake()
            return own
        finally:
            self._talking.release()

    def _exchange(self, take_one: bool = False) -> Execution | None:
        """With `take_one`, returns a claimed job for the calling thread to run."""
        self._look_now = False
        self.rounds += 1
        while self._timers[0] <= time.monotonic():
            heapq.heappop(self._timers)
        shared, ended = self._context.shared, self._take_ended()
        self._choose_queues(ended)
        rotation, capacity = self._rotation, self._capacity(ended)
        if rotation.has_many:
            rotation.offer(kinds_of_room(capacity["threads"], capacity["loop"]))
        asked, reply = rotation.turns, self._call(ended, capacity)
        if reply is None:
            return None
        shared.answered_calls = self._calls
        log_all = log.isEnabledFor(logging.INFO)
        for execution in ended:
            shared.state[execution.slot] = FREE
            del self.held[execution.slot]
            self._free_slots.append(execution.slot)
        withheld = self._free_on_loop - capacity["loop"]
        own = self._start(reply.claims, take_one)
        left_on_loop = self._free_on_loop - withheld
        if rotation.has_many:
            left = kinds_of_room(min(capacity["threads"], self._free_threads), left_on_loop)
            rotation.note_room_left(reply, left, looked_past="look_past" in capacity)
        rotation.advance(reply.turns, reply.stop_reasons)
        rotation.wake(reply.active_queues)
        self._plan(reply, bunch_was_full=withheld > 0 and not left_on_loop)
        if StopReason.RQ_JOBS in reply.stop_reasons and not shared.is_winding_down():
            self._import_jobs(asked, reply.stop_reasons)
        for execution in ended:
            outcome, refused = execution.outcome, execution.claim.job_id in reply.refused
            if log_all or refused or outcome.details:
                canceled = execution.claim.job_id in reply.canceled
                log_outcome(execution.claim, outcome, refused=refused, canceled=canceled)
        return own

    def _choose_queues(self, ended: Sequence[Execution]) -> None:
        app, names = self._context.app, self._context.shared.queues.read()
        if names is not self._queue_names:
            self._queue_names, self._rotation = names, Rotation([app.queue_options(name) for name in names])
        woken = [self._woken.popleft() for _ in range(len(self._woken))]
        if self._rotation.has_many:
            self._rotation.wake([*woken, *(execution.claim.queue for execution in ended)])

    def _import_jobs(self, asked: Sequence[QueueTurn], stops: Sequence[StopReason]) -> None:
        for turn, stop in zip(asked, stops, strict=True):
            with contextlib.suppress(Unavailable):
                if stop is StopReason.RQ_JOBS and rq_jobs.import_jobs(self._context.app, turn.queue):
                    self._look_now = True

    def _take_ended(self) -> list[Execution]:
        ended: list[Execution] = []
        size = 0
        while self._ended:
            if len(ended) == MOST_OUTCOMES or size > _MOST_RESULT_BYTES:
                self._look_now = True
                break
            execution = self._ended.popleft()
            ended.append(execution)
            outcome = execution.outcome
            size += len(outcome.result)
            if execution.on_loop:
                self._free_on_loop += 1
            else:
                self._free_threads += 1
            if outcome.microseconds:
                self.runs += 1
                self._run_times.record(execution.claim.task, outcome.microseconds)
        # Each job handed back goes to the front of its queue, so the first of them must go last.
        if requeued := [each for each in ended if each.outcome.ending is Ending.REQUEUE]:
            ended = [each for each in ended if each.outcome.ending is not Ending.REQUEUE] + requeued[::-1]
        return ended

    def _capacity(self, ended: Sequence[Execution]) -> Capacity:
        shared, now = self._context.shared, time.monotonic()
        if shared.is_winding_down():
            return {"threads": 0, "loop": 0, "prefetch": 0, "quick": {}}
        bunch = MOST_CLAIMS if self._run_times.last_was_quick() else ASYNC_BUNCH
        capacity: Capacity = {
            "threads": max(self._free_threads, 0),
            "loop": 0 if self._is_loop_starting() else min(self._free_on_loop, bunch),
            "prefetch": AHEAD_MICROSECONDS,
            "quick": self._run_times.quick(),
            "share": fair_share(len(ended), len(self.held) - len(ended)),
        }
        if avoided := shared.avoided_tasks.read():
            capacity["avoid"] = avoided
        if avoided or (self._has_async and now >= self._look_past_at):
            capacity["look_past"], capacity["loop_is_full"] = (
                True,
                self._has_async and self._free_on_loop <= 0,
            )
            self._look_past_at = now + _LOOK_PAST_SECONDS
        if self._rotation.has_many:
            capacity["many_queues"], capacity["list_active"] = True, now >= self._list_active_at
            self._list_active_at = now + _LOOK_AGAIN if capacity["list_active"] else self._list_active_at
        return capacity

    def _call(self, ended: Sequence[Execution], capacity: Capacity) -> ExchangeReply | None:
        """Repeats the same call through an outage. The supervisor reports it, and ends it with the lease."""
        self._calls, failures = self._calls + 1, 0
        config, outcomes = self._config, [execution.outcome for execution in ended]
        while not self._is_done():
            try:
                return self._context.app.store.claims.exchange(
                    config.worker,
                    config.consumer,
                    self._calls,
                    outcomes,
                    self._rotation.turns,
                    capacity,
                )
            except LeaseLost:
                give_up_lease(self._context.shared)
            except (Unavailable, ConfigError):
                self.rounds += 1
                time.sleep(RETRY_SECONDS)
            except Exception:
                # The script may have claimed jobs before it failed. They go back when this process ends.
                log.exception("Redis could not settle and claim jobs, so this process will be replaced.")
                self._context.shared.draining = True
                capacity, failures = self._capacity(ended), failures + 1
                if failures == _MOST_FAILED_CALLS:
                    give_up_lease(self._context.shared)
                time.sleep(RETRY_SECONDS)
        return None

    def _start(self, claimed: Sequence[Claim], take_one: bool) -> Execution | None:
        context = self._context
        start_by = min(time.monotonic() + _START_WITHIN, context.shared.lease_until)
        for_loop, own, on_loop = [], None, 0
        for claim in claimed:
            slot = self._free_slots.pop()
            context.shared.post(slot, claim.token, claim.job_id, start_by)
            execution = self.held[slot] = Execution(context, claim, slot)
            task = execution.task
            if self._loop and task and task.is_async and not (task.policy.isolated or claim.metadata.isolate):
                execution.on_loop = True
                on_loop += 1
            if needs_isolating(execution):
                self.isolator.submit(execution)
            elif execution.on_loop:
                for_loop.append(execution)
            elif take_one and own is None:
                own = execution
            else:
                self.threads.submit(execution)
        self._free_threads -= len(claimed) - on_loop
        self._free_on_loop -= on_loop
        if self._loop and for_loop:
            self._loop.submit(for_loop)
        return own

    def _plan(self, reply: ExchangeReply, *, bunch_was_full: bool) -> None:
        """Decide what leads to the next call, other than a job that ends."""
        now = time.monotonic()
        stops, rotation = reply.stop_reasons, self._rotation
        has_capacity = (
            self._free_threads > 0 or self._free_on_loop > 0
        ) and not self._context.shared.is_winding_down()
        is_blocked = StopReason.NO_CAPACITY in stops
        has_more = StopReason.MORE in stops or (
            StopReason.SHARE_TAKEN not in stops and rotation.has_unasked()
        )
        self._left_work = is_blocked or has_more
        # A process that cannot take the next job must not listen: it would answer its own ring for ever.
        may_not_hear = self._left_work or self._listens_to is not rotation
        self._look_at = now + _LOOK_AGAIN if has_capacity and may_not_hear else _NEVER
        if has_capacity and not self._left_work:
            self._listen.set()
        else:
            self._listen.clear()
        # The loop may have started its jobs before it could know that work was left.
        wants_more = has_more or (self._left_work and (bunch_was_full or StopReason.SHARE_TAKEN in stops))
        if wants_more:
            self._look_past_at = 0
        if has_capacity and wants_more and not self._is_loop_starting():
            self._look_now = True
        if reply.next_timer is not None and reply.next_timer < _OWN_TIMERS:
            heapq.heappush(self._timers, now + reply.next_timer)

    def _loop_has_capacity(self) -> None:
        if self._left_work:
            self.look()

    def _listen_for_wakeups(self) -> None:
        claims = self._context.app.store.claims
        while self._listen.wait():
            self._listens_to = self._rotation
            try:
                if not (woken := claims.wait_for_wakeup(self._listens_to.names, _WAKEUP_SECONDS)):
                    continue  # Each second, maintenance sends a wake-up for any work whose own was lost.
                self._woken.append(woken)
            except (Unavailable, ConfigError):
                time.sleep(RETRY_SECONDS)
            self._listen.clear()
            self._look_now = True
            self._talk()
