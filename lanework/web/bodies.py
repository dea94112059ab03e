"""Waitress takes in a whole body before the app sees its request. This keeps it from storing a huge one."""

from typing import Any

from waitress.buffers import OverflowableBuffer
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser

from lanework.values.strict_json import MAX_JSON

# Most clients read no answer until they have sent everything, so a body past the limit is read and
# dropped, and the app refuses it by its length. Past this size, waitress answers 413 and hangs up.
MOST_READ = 64 * 1024 * 1024


class _Body(OverflowableBuffer):  # type: ignore[misc]
    """Its length is all that arrived, whether or not it was kept."""

    def __init__(self, overflow: int, stated_length: int) -> None:
        super().__init__(overflow)
        self._stated_length, self._length = stated_length, 0

    def __len__(self) -> int:
        return self._length

    def append(self, data: bytes) -> None:
        self._length += len(data)
        if max(self._stated_length, self._length) <= MAX_JSON:
            super().append(data)


class _Parser(HTTPRequestParser):  # type: ignore[misc]
    def parse_header(self, header_plus: bytes) -> None:
        super().parse_header(header_plus)
        if self.body_rcv is not None:
            self.body_rcv.buf = _Body(self.adj.inbuf_overflow, self.content_length)


class _Channel(HTTPChannel):  # type: ignore[misc]
    parser_class = _Parser


def drop_oversized(listeners: dict[int, Any]) -> None:
    """`listeners` is waitress's map of sockets, before it has accepted a connection."""
    for listener in listeners.values():
        listener.channel_class = _Channel
