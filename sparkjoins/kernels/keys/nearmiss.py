"""Keys that are unequal, but probably meant to match."""

from __future__ import annotations

import re
from collections import Counter
from datetime import datetime, timezone
from decimal import Decimal
from enum import Enum
from numbers import Number
from typing import Any

from sparkjoins.kernels.keys.equality import is_tuple_like

_NUMBER = re.compile(r"[+-]?[0-9]{1,40}(\.[0-9]{1,40})?")
_LEADING_ZEROS = re.compile(r"^(\s*[+-]?)0+(?=[0-9])")


class Miss(Enum):
    """How two keys differ, and what would make them match."""

    CASE = "only in letter case", "Apply casefold() on both sides"
    SPACES = "only by stray spaces", "Apply strip() on both sides"
    ZEROS = "only by leading zeros", "Pad or strip them alike on both sides"
    TEXT = "as text against a number", "Convert one side, with int() or str()"
    BYTES = "as text against bytes", "Decode the bytes"
    DECIMAL = "as a Decimal against a float", "Convert with Decimal(str(x))"
    ZONE = "as a naive time against an aware one", "Give both a time zone"
    SWAPPED = "only in the order of their fields", "List the fields in one order"

    def __init__(self, difference: str, remedy: str):
        self.difference, self.remedy = difference, remedy


def likeness(key: Any, in_utc: bool = False) -> Any:
    """Something that near misses share. An aware time is like its wall clock, or that `in_utc`."""
    if isinstance(key, bytes):
        key = key.decode("utf-8", "replace")
    if isinstance(key, str):
        text = " ".join(key.split()).casefold()
        if not _NUMBER.fullmatch(text):
            return text
        return float(text) if "." in text else int(text)
    if isinstance(key, Decimal):
        return float(key) if key.is_finite() and key != key.to_integral_value() else key
    if isinstance(key, datetime) and key.tzinfo is not None:
        is_convertible = in_utc and 1 < key.year < 9999
        return (key.astimezone(timezone.utc) if is_convertible else key).replace(tzinfo=None)
    if is_tuple_like(type(key)):
        return frozenset(Counter(likeness(field, in_utc) for field in key).items())
    return key


def misses(first: Any, second: Any) -> set[Miss]:
    """How two unequal keys of one likeness differ."""
    if first == second:
        return set()
    if isinstance(first, tuple) and isinstance(second, tuple):
        if not all(map(_are_alike, first, second)):
            return {Miss.SWAPPED}
        return set().union(*map(misses, first, second))
    if isinstance(first, str) and isinstance(second, str):
        tidy = [" ".join(text.split()) for text in (first, second)]
        found = {
            Miss.SPACES: tidy != [first, second],
            Miss.CASE: tidy[0] != tidy[1] and tidy[0].casefold() == tidy[1].casefold(),
            Miss.ZEROS: tidy[0] != tidy[1] and _unpadded(tidy[0]) == _unpadded(tidy[1]),
        }
        return {miss for miss, is_so in found.items() if is_so}
    if isinstance(first, datetime) and isinstance(second, datetime):
        return {Miss.ZONE} if (first.tzinfo is None) != (second.tzinfo is None) else set()
    kinds = ((str, Number, Miss.TEXT), (str, bytes, Miss.BYTES), (Decimal, float, Miss.DECIMAL))
    return {
        miss
        for one, other, miss in kinds
        for a, b in ((first, second), (second, first))
        if isinstance(a, one) and isinstance(b, other)
    }


def _are_alike(first: Any, second: Any) -> bool:
    return any(likeness(first, in_utc) == likeness(second, in_utc) for in_utc in (False, True))


def _unpadded(text: str) -> str:
    return _LEADING_ZEROS.sub(r"\1", text)
