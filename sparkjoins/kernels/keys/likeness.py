"""Near misses: keys that are unequal but were probably meant to match, such as "007" and 7."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timezone
from decimal import Decimal
from enum import Enum
from functools import partial, reduce
from numbers import Integral, Number
from typing import Any, Callable

from sparkjoins.kernels.keys.equality import is_tuple_like

_BYTE_ORDER_MARK = "\ufeff"
_NUMBER = re.compile(r"[+-]?[0-9]{1,40}(\.[0-9]{1,40})?")


class Miss(Enum):
    """One way in which two keys differ, and what would remove it."""

    BYTES = "as text against bytes", "Decode the bytes"
    TEXT = "as text against a number", "Convert one side to the other's type"
    MARK = "by a byte-order mark", 'Remove it with removeprefix("\\ufeff")'
    FORM = "in their Unicode form", 'Apply unicodedata.normalize("NFKC", key) on both sides'
    SPACES = "by stray spaces", "Apply strip() on both sides"
    CASE = "in letter case", "Apply casefold() on both sides"
    ZEROS = "by leading zeros", "Pad or strip the zeros alike on both sides"
    POINT = "by zeros after a decimal point", "Parse both sides with Decimal()"
    DECIMAL = "as a Decimal against a float", "Convert with Decimal(str(x))"
    ZONE = "as a naive time against an aware one", "Give both a time zone"
    SWAPPED = "in the order of their fields", "List the fields in one order"

    def __init__(self, difference: str, remedy: str):
        self.difference, self.remedy = difference, remedy


Misses = frozenset[Miss]

# In the order in which they are applied.
_TIDYING: dict[Miss, Callable[[str], str]] = {
    Miss.MARK: lambda text: text.replace(_BYTE_ORDER_MARK, ""),
    Miss.FORM: partial(unicodedata.normalize, "NFKC"),
    Miss.SPACES: lambda text: " ".join(text.split()),
    Miss.CASE: str.casefold,
    Miss.ZEROS: partial(re.compile(r"^(\s*[+-]?)0+(?=[0-9])").sub, r"\1"),
    Miss.POINT: partial(re.compile(r"(?:\.|(\.[0-9]*[1-9]))0+(?=\s*$)").sub, r"\1"),
}


def _tidied(text: str, steps: Iterable[Miss]) -> str:
    return reduce(lambda tidy, step: _TIDYING[step](tidy), steps, text)


def likeness(key: Any, in_utc: bool = False) -> Any:
    """A normalized key that near misses share. An aware time becomes its wall clock, or UTC."""
    if isinstance(key, bytes):
        key = key.decode("utf-8", "replace")
    if isinstance(key, str):
        text = key if key.isascii() else _tidied(key, [Miss.MARK, Miss.FORM])
        text = " ".join(text.split()).casefold()
        if not _NUMBER.fullmatch(text):
            return text
        key = Decimal(text) if "." in text else int(text)
    if isinstance(key, Decimal):
        return float(key) if key.is_finite() and key != key.to_integral_value() else key
    if isinstance(key, datetime) and key.tzinfo is not None:
        is_convertible = in_utc and 1 < key.year < 9999
        return (key.astimezone(timezone.utc) if is_convertible else key).replace(tzinfo=None)
    if is_tuple_like(type(key)):
        return frozenset(Counter(likeness(field, in_utc) for field in key).items())
    return key


def misses(first: Any, second: Any) -> Misses:
    """All the ways in which two keys of one likeness differ."""
    if first == second:
        return Misses()
    if isinstance(first, tuple) and isinstance(second, tuple):
        if not all(map(_are_alike, first, second)):
            return Misses([Miss.SWAPPED])
        return Misses().union(*map(misses, first, second))
    if isinstance(first, datetime) and isinstance(second, datetime):
        return Misses([Miss.ZONE] * ((first.tzinfo is None) != (second.tzinfo is None)))
    for one, other in ((first, second), (second, first)):
        if isinstance(one, str) and isinstance(other, str):
            return _text_misses(one, other)
        if isinstance(one, str) and isinstance(other, bytes):
            return _text_misses(one, other.decode("utf-8", "replace")) | {Miss.BYTES}
        if isinstance(one, str) and isinstance(other, Number):
            parsed = {Miss.SPACES, Miss.ZEROS, *[Miss.POINT] * (not isinstance(other, Integral))}
            return _text_misses(one, str(other)) - parsed | {Miss.TEXT}
        if isinstance(one, Decimal) and isinstance(other, float):
            return Misses([Miss.DECIMAL])
    return Misses()


def _text_misses(first: str, second: str) -> Misses:
    """The tidying that makes them equal, without any step that it can spare."""
    needed = list(_TIDYING)
    if _tidied(first, needed) != _tidied(second, needed):
        return Misses()
    for step in _TIDYING:
        others = [it for it in needed if it is not step]
        if _tidied(first, others) == _tidied(second, others):
            needed = others
    return Misses(needed)


def _are_alike(first: Any, second: Any) -> bool:
    return any(likeness(first, in_utc) == likeness(second, in_utc) for in_utc in (False, True))
