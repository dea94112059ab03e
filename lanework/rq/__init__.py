"""What exists for RQ's and rq-scheduler's clients: their classes, and importing the jobs that they write."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lanework.rq.client import Job, Scheduler, Serializer

__all__ = ["Job", "Scheduler", "Serializer"]


def __getattr__(name: str) -> Any:
    """Every worker imports this package, and should not have to import RQ with it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("lanework.rq.client"), name)
