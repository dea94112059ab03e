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

from lanework.queues import claims
from lanework.queues.claims import MOST_CLAIMS, MOST_OUTCOMES, Claim, Ending, Exchanged, LeaseLost, Room, Stop
from lanework.queues.keys import Key
from lanework.tasks.errors import ConfigError, Unavailable
from lanework.workers import adoption
from lanework.workers.board import FREE
from lanework.workers.execution import Execution, Site
from lanework.workers.isolation import Isolator
from lanework.workers.logs import log, log_outcome
from lanework.workers.orders import Orders
from lanework.workers.outages import RETRY_SECONDS
from lanework.workers.pacing import AHEAD_MICROSECONDS, ASYNC_BUNCH, Rotation, RunTimes, gathering_time
from lanework.workers.processes import give_up_lease
from lanework.workers.runners import Loop, Threads, start_thread

_SETTLE_WITHIN = 0.01
_START_WITHIN = 0.1
_LOOK_AGAIN = 0.1
_OWN_TIMERS = 0.5  # The scheduler learns of any later one in time.
_BELL_SECONDS = 5.0
_MOST_RESULT_BYTES = 4 * 1024 * 1024
_NEVER = float("inf")


class Dispatcher:
    def __init__(self, site: Site, orders: Orders) -> None:
        self.held: dict[int, Execution] = {}
        self.runs = 0
        self.rounds = 0
        """Goes up every few seconds, even with no work or no Redis."""
        self._site, self._orders = site, orders
        settings = orders.settings
        has_async = settings.has_jobs_for_loop(site.app)
        self._free_threads, self._free_on_loop = settings.threads, settings.async_jobs if has_async else 0
        self._free_cells = list(reversed(range(site.board.cells)))
        self._ended: deque[Execution] = deque()
        self._alarm: SimpleQueue[None] = SimpleQueue()
        self._talking = threading.Lock()
        self._listen = threading.Event()
        self._threads = Threads(settings.threads, Isolator(orders), self._ended.append, self._next_for_thread)
        self.loop = Loop(site, self._ended.append, self.wake, self._loop_has_room)
        self._run_times = RunTimes()
        self._rotation = Rotation([])
        self._queues_version = 0.0
        self._calls = 0
        self._look_now = True
        self._left_work = False
        self._look_at = self._wakes_at = _NEVER
        self._timers = [_NEVER]
        self._gathering = False
        self._all_ended: SimpleQueue[None] = SimpleQueue()

    def wake(self) -> None:
        self._alarm.put(None)

    def look(self) -> None:
        """Ask Redis for work, even if nothing has ended."""
        self._look_now = True
        self._alarm.put(None)

    def run(self) -> None:
        """Returns once the process is draining and holds nothing."""
        start_thread("doorbell", self._answer_bell)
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

    def _is_done(self) -> bool:
        return not self.held and bool(self._site.board.draining)

    def _next_round(self) -> float:
        if self._look_now or self._is_done():
            return 0
        patience = _SETTLE_WITHIN if self._ended or not self._threads.waiting.empty() else _BELL_SECONDS
        return min(time.monotonic() + patience, self._look_at, self._timers[0])

    def _next_for_thread(self, microseconds: int) -> Execution | None:
        others_run = len(self.held) > len(self._ended)
        if self._gathering:
            if not others_run:
                self._all_ended.put(None)
            return None
        if others_run and (pause := gathering_time(microseconds)):
            self._gathering = True
            with contextlib.suppress(Empty):
                self._all_ended.get(timeout=pause)
            self._gathering = False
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
        board, app = self._site.board, self._site.app
        if board.queues_version != self._queues_version:
            self._queues_version = board.queues_version
            self._rotation = Rotation([app.queue_options(name) for name in board.queues()])
        ended = self._take_ended()
        room = self._room()
        reply = self._call(ended, room)
        if reply is None:
            return None
        board.answered_calls = self._calls
        self._rotation.advance(reply.turns, reply.stops)
        log_all = log.isEnabledFor(logging.INFO)
        for execution in ended:
            board.state[execution.cell] = FREE
            del self.held[execution.cell]
            self._free_cells.append(execution.cell)
        withheld = self._free_on_loop - room["loop"]
        own = self._start(reply.claims, take_one)
        self._plan(reply, bunch_was_full=0 < withheld == self._free_on_loop)
        if Stop.STRANGERS in reply.stops and not board.draining:
            self._adopt(reply.stops)
        for execution in ended:
            outcome, refused = execution.outcome, execution.claim.job_id in reply.refused
            if log_all or refused or outcome.how:
                log_outcome(execution.claim, outcome, refused=refused)
        return own

    def _adopt(self, stops: Sequence[Stop]) -> None:
        for turn, stop in zip(self._rotation.turns, stops, strict=True):
            with contextlib.suppress(Unavailable):
                if stop is Stop.STRANGERS and adoption.adopt(self._site.app, turn.queue):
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
        if handed_back := [each for each in ended if each.outcome.ending is Ending.HANDBACK]:
            ended = [each for each in ended if each.outcome.ending is not Ending.HANDBACK] + handed_back[::-1]
        return ended

    def _room(self) -> Room:
        if self._site.board.draining:
            return {"threads": 0, "loop": 0, "ahead": 0, "quick": {}}
        bunch = MOST_CLAIMS if self._run_times.last_was_quick() else ASYNC_BUNCH
        return {
            "threads": max(self._free_threads, 0),
            "loop": 0 if self.loop.is_starting else min(self._free_on_loop, bunch),
            "ahead": AHEAD_MICROSECONDS,
            "quick": self._run_times.quick(),
        }

    def _call(self, ended: Sequence[Execution], room: Room) -> Exchanged | None:
        """Repeats the same call through an outage. The supervisor reports it, and ends it with the lease."""
        self._calls += 1
        orders, outcomes = self._orders, [execution.outcome for execution in ended]
        while not self._is_done():
            try:
                return claims.exchange(
                    self._site.app.link,
                    orders.worker,
                    orders.holder,
                    self._calls,
                    outcomes,
                    self._rotation.turns,
                    room,
                )
            except LeaseLost:
                give_up_lease(self._site.board)
            except (Unavailable, ConfigError):
                self.rounds += 1
                time.sleep(RETRY_SECONDS)
        return None

    def _start(self, claimed: Sequence[Claim], take_one: bool) -> Execution | None:
        site, use_loop = self._site, self._orders.settings.use_loop
        start_by = min(time.monotonic() + _START_WITHIN, site.board.lease_until)
        for_loop, own = [], None
        for claim in claimed:
            cell = self._free_cells.pop()
            site.board.post(cell, claim.token, claim.job_id, start_by)
            execution = self.held[cell] = Execution(site, claim, cell)
            task = execution.task
            if task and task.is_async and use_loop and not (task.policy.isolated or claim.notes.isolate):
                execution.on_loop = True
                for_loop.append(execution)
            elif take_one and own is None:
                own = execution
            else:
                self._threads.waiting.put(execution)
        self._free_threads -= len(claimed) - len(for_loop)
        self._free_on_loop -= len(for_loop)
        if for_loop:
            self.loop.submit(for_loop)
        return own

    def _plan(self, reply: Exchanged, *, bunch_was_full: bool) -> None:
        """Decide what leads to the next call, other than a job that ends."""
        now = time.monotonic()
        has_room = (self._free_threads > 0 or self._free_on_loop > 0) and not self._site.board.draining
        self._left_work = Stop.NO_ROOM in reply.stops or Stop.MORE in reply.stops
        # A process that cannot take the next job must not listen: it would answer its own ring for ever.
        self._look_at = now + _LOOK_AGAIN if has_room and self._left_work else _NEVER
        if has_room and not self._left_work:
            self._listen.set()
        else:
            self._listen.clear()
        # The loop may have started its jobs before it could know that work was left.
        wants_more = Stop.MORE in reply.stops or (bunch_was_full and self._left_work)
        if has_room and wants_more and not self.loop.is_starting:
            self._look_now = True
        if reply.next_timer is not None and reply.next_timer < _OWN_TIMERS:
            heapq.heappush(self._timers, now + reply.next_timer)

    def _loop_has_room(self) -> None:
        if self._left_work:
            self.look()

    def _answer_bell(self) -> None:
        link = self._site.app.link
        while self._listen.wait():
            bells = [Key.bell.under(link.prefix, turn.queue) for turn in self._rotation.turns]
            try:
                if not link.wait(bells, _BELL_SECONDS):
                    continue  # The chores ring each second for any work whose ring was lost.
            except (Unavailable, ConfigError):
                time.sleep(RETRY_SECONDS)
            self._listen.clear()
            self._look_now = True
            self._talk()
