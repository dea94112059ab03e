"""Keeping Redis from filling up."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from lanework.app import App

T = TypeVar("T")

_HISTORY_BUDGET = 128 * 1024 * 1024


def history_budget(app: App) -> int:
    maxmemory = int(app.link.info("memory").get("maxmemory", 0))
    return min(_HISTORY_BUDGET, maxmemory // 4 or _HISTORY_BUDGET)


def with_room(app: App, call: Callable[[], T]) -> T:
    """Makes a call that a full Redis may refuse with RedisFull. It must be safe to make again."""
    return call()
