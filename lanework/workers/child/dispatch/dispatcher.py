"""A child's calls to Redis. Each one acknowledges the runs that have ended, and claims the next jobs.

Waking a thread takes as long as the call does. So whichever thread has a reason to call does so itself: a job
thread that has run out of work, the wake-up listener, or else the dispatcher's own.

- One call is under way at a time. `_lock` is held for it, and guards all state that is not said to be shared.
- A thread that finds the lock taken wakes the dispatcher's own thread, so no ended run is overlooked.
- A call that gets no reply is repeated with the same number, so Redis acts on it once.
- A claimed job starts within `_START_WITHIN`, or never. The supervisor requeues it then.
"""

import contextlib
import threading
import time
from collections.abc import Sequence
from queue import Empty, SimpleQueue

from lanework.queues.claims.values import (
    Capacity,
    Claim,
    ExchangeReply,
    LeaseLost,
    QueueTurn,
    StopReason,
)
from lanework.values.errors import ConfigError, Unavailable
from lanework.workers import rq_jobs
from lanework.workers.child.dispatch.acknowledged import release_and_log
from lanework.workers.child.dispatch.claimed_jobs import ClaimedJobs
from lanework.workers.child.dispatch.polling import POLL_SECONDS, Polling
from lanework.workers.child.dispatch.prefetch import (
    PREFETCH_MICROSECONDS,
    RunTimes,
    fair_share,
    grouping_time,
)
from lanework.workers.child.dispatch.rotation import Rotation, kinds_of_capacity
from lanework.workers.child.dispatch.timings import GatheredTimings
from lanework.workers.child.dispatch.wakeups import BLOCK_SECONDS, WakeupListener
from lanework.workers.child.execution import Execution
from lanework.workers.child.isolation.isolator import Isolator, needs_isolating
from lanework.workers.child.loops import MainLoop, ThreadLoop
from lanework.workers.child.run_state import ProcessContext
from lanework.workers.child.run_watch import RunWatch
from lanework.workers.child.runners import LoopJobs, MainThread, Threads
from lanework.workers.child.spawned_work import Tracker
from lanework.workers.child_config import ChildConfig
from lanework.workers.logs import log
from lanework.workers.outages import RETRY_SECONDS
from lanework.workers.processes import give_up_lease, start_thread

_ACKNOWLEDGE_WITHIN = 0.01
_START_WITHIN = 0.1
_LOOK_PAST_SECONDS = 0.05  # Looking past a job that does not fit costs more than a claim.
_MOST_FAILED_CALLS = 3


class Dispatcher:
    def __init__(
        self, context: ProcessContext, config: ChildConfig, loop: ThreadLoop | MainLoop, tracker: Tracker
    ) -> None:
        self._context, self._config, settings = context, config, config.settings
        self._has_async = settings.has_jobs_for_loop(context.app)
        self._async_tasks = [name for name, task in context.app.tasks.items() if task.is_async]
        loop_places = settings.async_jobs if self._has_async else 0
        self.claimed = claimed = ClaimedJobs(
            context, settings.threads, loop_places, has_loop=settings.use_loop
        )
        self.run_times = RunTimes(settings.threads)
        self.rounds = 0
        """Goes up every few seconds, even with no work or no Redis."""
        self.watch = RunWatch(
            context, config, tracker, loop, claimed.by_slot, claimed.ended.append, self._wake
        )
        self.isolator = Isolator(context, config, self._on_isolated_end)
        self.threads: Threads | MainThread
        self._loop: LoopJobs | None = None
        if isinstance(loop, MainLoop):
            self.threads = MainThread(loop, self.watch.returned, self._next_for_thread)
        else:
            self.threads = Threads(settings.threads, self.watch.returned, self._next_for_thread)
            self._loop = LoopJobs(context, loop, self.watch.returned, self._wake, self._on_loop_ready)

        self._lock = threading.Lock()
        self._listener = WakeupListener(context.app.store, self._on_wakeup)
        self._polling, self._rotation = Polling(), Rotation([])
        self._timings = GatheredTimings()
        self._calls = 0
        self._look_past_at = self._list_active_at = self._sleeps_until = 0.0
        self._has_left_work = self._is_connected = False
        self._is_settled = True

        # Shared without the lock. A race on `_is_grouping` costs at most one more call.
        self._wake_requests: SimpleQueue[None] = SimpleQueue()
        self._all_ended: SimpleQueue[None] = SimpleQueue()
        self._is_grouping = False

    def poll_now(self) -> None:
        """Ask Redis for work, even if nothing has ended."""
        self._polling.is_urgent = True
        self._wake()

    def run(self) -> None:
        """The dispatcher's own thread. Returns once the process is draining and holds nothing."""
        start_thread("wakeups", self._listener.run)
        while True:
            with self._lock:
                self.rounds += 1
                if self.claimed.ended or time.monotonic() >= self._polling.due_at():
                    self._exchange()
                is_done, self._sleeps_until = self._is_done(), self._next_round()
                timings = self._timings.take(is_last=is_done) if self._is_connected else {}
            if timings:
                with contextlib.suppress(Exception):  # No job depends on these.
                    self._context.app.store.timings.add(timings)
            if is_done:
                return
            with contextlib.suppress(Empty):
                self._wake_requests.get(timeout=max(self._sleeps_until - time.monotonic(), 0))
                while not self._wake_requests.empty():
                    self._wake_requests.get()

    # What other threads call.

    def _wake(self) -> None:
        self._wake_requests.put(None)

    def _on_isolated_end(self, execution: Execution) -> None:
        self.claimed.ended.append(execution)
        self._wake()

    def _on_loop_ready(self) -> None:
        if self._has_left_work:
            self.poll_now()

    def _on_wakeup(self) -> None:
        self._polling.is_urgent = True
        self._try_exchange()

    def _next_for_thread(self, microseconds: int) -> Execution | None:
        """After a slow job, one thread waits a moment for the others, so that one call serves them all."""
        others_run = len(self.claimed.by_slot) > len(self.claimed.ended)
        if self._is_grouping:
            if not others_run:
                self._all_ended.put(None)
            return None
        if others_run and (pause := grouping_time(microseconds)):
            self._is_grouping = True
            with contextlib.suppress(Empty):
                self._all_ended.get(timeout=pause)
            self._is_grouping = False
        return self._try_exchange(take_one=True)

    def _try_exchange(self, *, take_one: bool = False) -> Execution | None:
        if not self._lock.acquire(blocking=False):
            self._wake()
            return None
        try:
            own = self._exchange(take_one) if self.claimed.ended or self._polling.is_urgent else None
            if self._next_round() < self._sleeps_until:
                self._wake()
            return own
        finally:
            self._lock.release()

    # The rest runs under the lock.

    def _is_done(self) -> bool:
        return not self.claimed.by_slot and bool(self._context.shared.draining) and self._is_settled

    def _is_loop_starting(self) -> bool:
        return self._loop is not None and self._loop.is_starting

    def _next_round(self) -> float:
        if self._is_done():
            return 0
        patience = (
            _ACKNOWLEDGE_WITHIN if self.claimed.ended or not self.threads.waiting.empty() else BLOCK_SECONDS
        )
        return min(time.monotonic() + patience, self._polling.due_at())

    def _exchange(self, take_one: bool = False) -> Execution | None:
        """With `take_one`, returns a claimed job for the calling thread to run."""
        claimed, shared = self.claimed, self._context.shared
        self.rounds += 1
        self._polling.begin_call()
        ended, has_more = claimed.take_ended()
        if has_more:
            self._polling.is_urgent = True
        self.run_times.record(ended)
        self._timings.record(ended)
        rotation, capacity = self._update_rotation(ended), self._capacity(len(ended))
        if rotation.has_many:
            rotation.offer(kinds_of_capacity(capacity["threads"], capacity["loop"]))
        asked, reply = rotation.turns, self._call(ended, capacity)
        if reply is None:
            return None

        shared.answered_calls, self._is_connected = self._calls, True
        self._is_settled = reply.is_settled
        release_and_log(claimed, shared, ended, reply)
        withheld = claimed.free_on_loop - capacity["loop"]
        own = self._start(reply.claims, take_one)
        left_on_loop = claimed.free_on_loop - withheld
        if rotation.has_many:
            left = kinds_of_capacity(min(capacity["threads"], claimed.free_threads), left_on_loop)
            rotation.record_unused(reply, left, looked_past="look_past" in capacity)
        rotation.advance(reply.turns, reply.stop_reasons)
        rotation.wake(reply.active_queues)
        self._plan_next_call(reply, loop_wants_more=withheld > 0 and not left_on_loop)
        if StopReason.RQ_JOBS in reply.stop_reasons and not shared.is_winding_down():
            self._import_jobs(asked, reply.stop_reasons)
        return own

    def _update_rotation(self, ended: Sequence[Execution]) -> Rotation:
        names, listener = self._context.shared.queues.read(), self._listener
        if names is not listener.queues:
            listener.queues, self._rotation = (
                names,
                Rotation(list(map(self._context.app.queue_options, names))),
            )
        woken = listener.take_woken()
        if self._rotation.has_many:
            self._rotation.wake([*woken, *(execution.claim.queue for execution in ended)])
        return self._rotation

    def _capacity(self, ended: int) -> Capacity:
        claimed, shared, now = self.claimed, self._context.shared, time.monotonic()
        if shared.is_winding_down():
            return {"threads": 0, "loop": 0, "prefetch": 0, "quick": {}}
        capacity: Capacity = {
            "threads": max(claimed.free_threads, 0),
            "loop": 0 if self._is_loop_starting() else min(claimed.free_on_loop, self.run_times.most_async),
            "prefetch": PREFETCH_MICROSECONDS,
            "quick": self.run_times.quick,
            "share": fair_share(ended, len(claimed.by_slot) - ended),
        }
        if avoided := shared.avoided_tasks.read():
            capacity["avoid"] = avoided
        if avoided or (self._has_async and now >= self._look_past_at):
            capacity["look_past"], capacity["loop_tasks"] = True, self._async_tasks
            capacity["loop_is_full"] = self._has_async and claimed.free_on_loop <= 0
            self._look_past_at = now + _LOOK_PAST_SECONDS
        if self._rotation.has_many:
            capacity["many_queues"], capacity["list_active"] = True, now >= self._list_active_at
            self._list_active_at = now + POLL_SECONDS if capacity["list_active"] else self._list_active_at
        return capacity

    def _call(self, ended: Sequence[Execution], capacity: Capacity) -> ExchangeReply | None:
        """Goes on through an outage. The supervisor reports that, and ends this process with its lease."""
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
                    self._context.shared.shard_leases,
                )
            except LeaseLost:
                give_up_lease(self._context.shared)
            except (Unavailable, ConfigError):
                self.rounds, self._is_connected = self.rounds + 1, False
                time.sleep(RETRY_SECONDS)
            except Exception:
                # The script may have claimed jobs before it failed. They go back when this process ends.
                log.exception("Redis could not acknowledge and claim jobs, so this process will be replaced.")
                self._context.shared.draining = True
                capacity, failures = self._capacity(len(ended)), failures + 1
                if failures == _MOST_FAILED_CALLS:
                    give_up_lease(self._context.shared)
                time.sleep(RETRY_SECONDS)
        return None

    def _start(self, claims: Sequence[Claim], take_one: bool) -> Execution | None:
        start_by = min(time.monotonic() + _START_WITHIN, self._context.shared.lease_until)
        for_loop, own, submit = [], None, self.threads.submit
        for execution in self.claimed.add(claims, start_by):
            if needs_isolating(execution):
                self.isolator.submit(execution)
            elif execution.on_loop:
                for_loop.append(execution)
            elif take_one and own is None:
                own = execution
            else:
                submit(execution)
        if self._loop and for_loop:
            self._loop.submit(for_loop)
        return own

    def _plan_next_call(self, reply: ExchangeReply, *, loop_wants_more: bool) -> None:
        """Chooses between calling again at once, polling, and listening for a wake-up."""
        stops, claimed, listener = reply.stop_reasons, self.claimed, self._listener
        has_places = claimed.free_threads > 0 or claimed.free_on_loop > 0
        has_capacity = has_places and not self._context.shared.is_winding_down()
        took_share = StopReason.SHARE_TAKEN in stops
        has_more = StopReason.MORE in stops or (not took_share and self._rotation.has_unasked())
        self._has_left_work = has_more or StopReason.NO_CAPACITY in stops
        # A child that has left work behind must not listen, or it would take its own wake-up for ever.
        should_poll = has_capacity and (self._has_left_work or listener.may_miss_some())
        self._polling.end_call(reply.next_timer, should_poll=should_poll)
        listener.want(has_capacity and not self._has_left_work)
        if has_more or (self._has_left_work and (loop_wants_more or took_share)):
            self._look_past_at = 0
            # A loop that is still starting its jobs asks for more itself, through `_on_loop_ready`.
            if has_capacity and not self._is_loop_starting():
                self._polling.is_urgent = True

    def _import_jobs(self, asked: Sequence[QueueTurn], stops: Sequence[StopReason]) -> None:
        for turn, stop in zip(asked, stops, strict=True):
            with contextlib.suppress(Unavailable):
                if stop is StopReason.RQ_JOBS and rq_jobs.import_jobs(self._context.app, turn.queue):
                    self._polling.is_urgent = True
