"""Raises an exception in another thread, once that next runs Python code.

CPython 3.11 flags the whole interpreter until such an exception is delivered. While the flag is up, any
thread that a profiler, a debugger or coverage traces spins for ever. So each call here ends with a delivery.
"""

import contextlib
import ctypes
import threading


class _Delivered(BaseException):
    pass


def raise_in(thread: int, error: type[BaseException]) -> None:
    _set_pending(thread, error)
    drop_pending()  # That thread raises the flag again by itself, when it next takes the GIL.


def drop_pending() -> None:
    """Takes back any exception that has yet to be raised in the calling thread."""
    with contextlib.suppress(_Delivered):
        _set_pending(threading.get_ident(), _Delivered)
        while True:
            pass


def _set_pending(thread: int, error: type[BaseException]) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(error))
