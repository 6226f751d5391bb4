"""The library's errors, and the one way a user's key or record is put into words."""

from __future__ import annotations

import reprlib


class JoinError(Exception):
    """Base of every error that sparkjoins raises."""


class ArgumentError(JoinError, ValueError):
    """A call was given something that it cannot use."""


class RecordError(JoinError):
    """A record is not a pair, lacks the key's field, or has an unhashable key."""


class KeyOrderError(JoinError):
    """Two things had to be put in order and cannot be compared."""


class KeyHashError(JoinError):
    """Equal keys would not meet, because their hashes differ."""


class DuplicateKeyError(JoinError):
    """A key repeats on a side that `validate` requires to be unique."""


class BroadcastTooLargeError(JoinError):
    """The side to broadcast does not fit `broadcast_limit`."""


class LayoutError(JoinError):
    """Rows are not where their partitioner says, or a saved layout cannot be used."""


class SpillError(JoinError):
    """Rows past `memory_limit` could not be written to local disk."""


class UnstableInputError(JoinError):
    """Spark computed an input again, and it gave other rows the second time."""


class UnsupportedSparkError(JoinError):
    """This version of PySpark lacks a private part that sparkjoins needs."""


_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 120


def show(thing: object, width: int = 160) -> str:
    """A short, single-line repr that is safe in a message or a log.

    >>> show(("a\\nb", 1))
    "('a\\\\nb', 1)"
    """
    try:
        text = printable(_BRIEF.repr(thing))
    except ValueError:  # Python refuses to print an integer of thousands of digits
        text = f"<{type(thing).__name__}>"
    return text if len(text) <= width else text[: width - 3] + "..."


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def show_count(number: int, noun: str) -> str:
    """
    >>> show_count(1, "row"), show_count(2000, "hot key")
    ('1 row', '2,000 hot keys')
    """
    return f"{number:,} {noun}{'s' * (number != 1)}"


def show_bytes(count: float) -> str:
    """A size in binary units.

    >>> show_bytes(3 << 20)
    '3.0 MB'
    """
    if count < 1024:
        return f"{count:.0f} B"
    for unit in ("KB", "MB", "GB"):
        count /= 1024
        if count < 1024:
            return f"{count:.1f} {unit}"
    return f"{count / 1024:.1f} TB"
