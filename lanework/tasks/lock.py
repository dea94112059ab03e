"""A lock across machines: first come first served, renewed while held, and freed when its holder dies."""

from __future__ import annotations

import asyncio
import os
import threading
import weakref
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from time import monotonic
from types import TracebackType
from typing import Any, Self

from lanework.queues.locks.renewer import Renewer, Ticket
from lanework.queues.operations import Operation, acomplete, complete
from lanework.queues.wakeups import NEVER, wait_until
from lanework.tasks.app_state import AppState
from lanework.tasks.run import current_control
from lanework.values.durations import Duration, seconds
from lanework.values.errors import InvalidState, LockLost, LockTimeout, Unavailable
from lanework.values.size_limits import check_name

_WITHDRAW_SECONDS = 0.5


@dataclass(frozen=True, eq=False)
class _Use:
    """One `with` block on a lock."""

    renewer: Renewer
    ticket: Ticket
    thread: int
    task: asyncio.Task[Any] | None

    @property
    def is_inherited(self) -> bool:
        return self.renewer.pid != os.getpid()


_uses: ContextVar[tuple[_Use, ...]] = ContextVar("lanework_locks", default=())


class Lock:
    """Made by `app.lock`, for `with` and `async with`. Threads and tasks may share one."""

    def __init__(self, app: AppState, name: str, wait: Duration | None) -> None:
        self.name = check_name(name, "The lock's name")
        self._app = app
        self._wait = NEVER if wait is None else seconds(wait, "wait", allow_zero=True)
        self._held: list[_Use] = []
        # An interruption can land on the first instruction of __exit__, where nothing can catch it.
        weakref.finalize(self, _abandon, self._held)

    def __repr__(self) -> str:
        return f"<Lock {self.name!r}>"

    @property
    def fence(self) -> int:
        """Greater than that of every earlier holder. A store can use it to refuse a stale write."""
        return self._own_use().ticket.fence

    def check(self) -> None:
        """Ask Redis, and raise LockLost unless the lock is still held."""
        complete(self._confirm(self._own_use()))

    async def acheck(self) -> None:
        await acomplete(self._confirm(self._own_use()))

    def __enter__(self) -> Self:
        # The cleanup is not part of the operation, because an interruption can land after that has ended.
        use = self._new_use(blocks=True)
        try:
            complete(self._take(use))
            return self
        except BaseException:
            use.ticket.leaving = True  # First, in case of a second interruption.
            complete(self._leave(use, _WITHDRAW_SECONDS))
            raise

    async def __aenter__(self) -> Self:
        use = self._new_use(blocks=False)
        try:
            await acomplete(self._take(use))
            return self
        except (Exception, asyncio.CancelledError):
            await acomplete(self._leave(use, _WITHDRAW_SECONDS))
            raise
        except BaseException:  # such as GeneratorExit, after which nothing may be awaited
            use.renewer.abandon(use.ticket)
            raise

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            complete(self._release(self._own_use(), error))
        except BaseException:  # An interruption may have landed before the ticket was marked.
            _abandon([use for use in _uses.get() if use in self._held])
            raise

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        use = self._own_use()
        if kind is GeneratorExit:
            next(self._leave(use, 0), None)
        else:
            await acomplete(self._release(use, error))

    def _new_use(self, *, blocks: bool) -> _Use:
        renewer, thread, task = (
            self._app.store.locks.renewer(self.name),
            threading.get_ident(),
            current_task(),
        )
        others = tuple(each for each in _uses.get() if not each.ticket.leaving)
        for other in others:
            is_same_lock = other.renewer is renewer and other.ticket.name == self.name
            if is_same_lock and other.thread == thread and other.task in (None, task):
                raise InvalidState(
                    f"This {'task' if other.task else 'thread'} already holds lock {self.name!r}, and would "
                    "wait for itself. Take the lock once, around all the code that needs it."
                )
        if blocks and task and any((t.name, t.loop_thread) == (self.name, thread) for t in renewer.tickets()):
            raise InvalidState(
                f"Waiting for lock {self.name!r} would block the event loop on which another task uses it. "
                "Take it with `async with`."
            )
        ticket = Ticket(
            renewer.new_id(), self.name, self._app.lease, self._wait > 0, thread if task else None
        )
        use = _Use(renewer, ticket, thread, task)
        _uses.set((*others, use))
        return use

    def _own_use(self) -> _Use:
        """The caller's. Some frameworks enter and exit on different threads, so failing that, the latest."""
        held, own = self._held.copy(), _uses.get()
        if not held:
            raise InvalidState(f"Lock {self.name!r} is not held. Use it inside `with app.lock(...) as lock`.")
        return next((use for use in reversed(own) if use in held), held[-1])

    def _take(self, use: _Use) -> Operation[None]:
        ticket, began = use.ticket, monotonic()
        deadline = began + self._wait
        use.renewer.ask_now(ticket)
        yield from wait_until(ticket.listeners, lambda: ticket.asked_at >= 0)
        while not ticket.fence:
            error, is_late = ticket.error, monotonic() >= deadline
            # Only a waiter that has its place in line waits out an outage.
            if error and (is_late or not ticket.place or not isinstance(error, Unavailable)):
                raise error
            if is_late:
                raise LockTimeout(
                    f"Lock {self.name!r} did not come free within {self._wait:g} s. "
                    "Give it a longer wait=, or hold it for less time."
                )
            yield from wait_until(ticket.listeners, partial(_is_granted_or_changed, ticket, error), deadline)
        self._held.append(use)
        _count_wait(began)

    def _confirm(self, use: _Use) -> Operation[None]:
        ticket, began = use.ticket, monotonic()
        if use.is_inherited:
            raise LockLost(f"Lock {self.name!r} belongs to the process from which this one was forked.")
        use.renewer.ask_now(ticket)
        yield from wait_until(ticket.listeners, lambda: ticket.asked_at >= began or ticket.ended)
        if ticket.ended or monotonic() >= ticket.safe_until:
            raise self._lost(ticket)

    def _release(self, use: _Use, error: BaseException | None) -> Operation[None]:
        ticket, began = use.ticket, monotonic()
        if error is not None and _hold_for_spawned_work(use):
            self._held.remove(use)
            return
        yield from self._leave(use, NEVER)
        _count_wait(began)
        is_unsure = ticket.failed_leaves and began >= ticket.safe_until
        if (ticket.lost or is_unsure) and not use.is_inherited:
            if error is None:
                raise self._lost(ticket)
            if not isinstance(error, LockLost):
                error.add_note(str(self._lost(ticket)))

    def _leave(self, use: _Use, timeout: float) -> Operation[None]:
        """Waits for one request. If that fails, the renewer goes on trying."""
        ticket, deadline = use.ticket, monotonic() + timeout
        ticket.leaving = True
        with suppress(ValueError):
            self._held.remove(use)
        if not use.is_inherited:
            use.renewer.ask_now(ticket)
            yield from wait_until(
                ticket.listeners, lambda: ticket.ended or ticket.failed_leaves > 0, deadline
            )

    def _lost(self, ticket: Ticket) -> LockLost:
        why = "Redis no longer has it" if ticket.lost else "Redis could not be reached to renew it"
        return LockLost(
            f"Lock {self.name!r} was lost while it was held: {why}. Someone else may have taken it, "
            "so check the work that it guarded, or guard that with lock.fence."
        )


def held_here() -> tuple[object, ...]:
    """A token for each lock block that the caller is inside, as `RunControl.hold_lock` is given them."""
    return tuple(use for use in _uses.get() if not use.ticket.leaving)


def give_up_own() -> None:
    """Free the locks that this thread took in this context. For a run that was interrupted and has ended."""
    own = [use for use in _uses.get() if use.thread == threading.get_ident() and not use.task]
    _abandon([use for use in own if not _hold_for_spawned_work(use)])


def _hold_for_spawned_work(use: _Use) -> bool:
    """A block that an error cut short may have left calls or subprocesses that still need its lock."""
    control = current_control()
    if not (control and control.hold_lock(use, partial(_abandon, [use]))):
        return False
    _uses.set(tuple(each for each in _uses.get() if each is not use))
    return True


def _count_wait(since: float) -> None:
    if control := current_control():
        control.waited += monotonic() - since


def _is_granted_or_changed(ticket: Ticket, last_error: Exception | None) -> bool:
    return bool(ticket.fence) or ticket.error is not last_error


def current_task() -> asyncio.Task[Any] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


def _abandon(held: list[_Use]) -> None:
    for use in held:
        use.renewer.abandon(use.ticket)
