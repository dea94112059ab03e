"""The asyncio tasks of one run that are at a step or a wait. The run ends once all of them are waiting."""

import asyncio
from collections.abc import Awaitable
from time import monotonic
from typing import Any, TypeVar

T = TypeVar("T")

# A result passes up through nested gathers at one or two turns of the loop for each.
_QUIET_TURNS = 30
# An error on its way out may pass through `async with` blocks, and must not be cut off there.
_UNWINDING_SECONDS = 1.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05


class Branches:
    def __init__(self) -> None:
        self._waiting: dict[str, tuple[asyncio.Task[Any], str]] = {}
        """By the name of each pending wait: its task, and what it waits for."""
        self._begun = 0
        self._unwinding_until = 0.0

    async def track(self, step_or_wait: Awaitable[T]) -> T:
        self._begun += 1
        try:
            return await step_or_wait
        except Exception:
            self._unwinding_until = monotonic() + _UNWINDING_SECONDS
            raise
        finally:
            self._begun -= 1

    async def until_all_wait(self, name: str, reason: str, *, is_main: bool) -> dict[str, str]:
        """Returns what each pending wait is for, and cancels the tasks of the others."""
        own = asyncio.current_task()
        assert own
        self._waiting[name] = own, reason
        try:
            quiet_turns, pause = 0, _FIRST_PAUSE
            while quiet_turns < _QUIET_TURNS:
                if self._begun > len(self._waiting) or (not is_main and monotonic() < self._unwinding_until):
                    quiet_turns, pause = 0, min(2 * pause, _LONGEST_PAUSE)
                    await asyncio.sleep(pause)
                else:
                    quiet_turns += 1
                    await asyncio.sleep(0)
            for task, _ in self._waiting.values():
                if task is not own:
                    task.cancel()
            return {each: reason for each, (_, reason) in self._waiting.items()}
        finally:
            del self._waiting[name]
