"""Keeping Redis from filling up."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lanework.app import App

_HISTORY_BUDGET = 128 * 1024 * 1024


def history_budget(app: App) -> int:
    maxmemory = int(app.link.info("memory").get("maxmemory", 0))
    return min(_HISTORY_BUDGET, maxmemory // 4 or _HISTORY_BUDGET)
