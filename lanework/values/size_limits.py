"""The limits on input."""

from lanework.values.encoding.plain_types import to_plain_type
from lanework.values.errors import InvalidValue, TooLarge

MAX_PAYLOAD = 8 * 1024 * 1024
MAX_DEPTH = 64
MAX_NAME = 512
MAX_SIGNAL = 256 * 1024
# An empty list is one byte in a payload and 64 in memory, so size alone would not bound a reader's memory.
MAX_CONTAINERS = 1_000_000


def check_name(value: object, what: str) -> str:
    """Return the value if it can serve as a name or key."""
    if type(value) is not str:
        if type(text := to_plain_type(value)) is not str:
            raise InvalidValue(f"{what} must be a str, not {type(value).__name__}.")
        value = text
    size = len(value)
    if not size:
        raise InvalidValue(f"{what} must not be empty.")
    if size <= MAX_NAME and not value.isascii():
        try:
            size = len(value.encode())
        except UnicodeEncodeError:
            raise InvalidValue(f"{what} holds a lone surrogate, which is not valid Unicode.") from None
    if size > MAX_NAME:
        raise TooLarge(f"{what} is longer than the limit of {MAX_NAME} bytes. Use an id or a digest.")
    return value
