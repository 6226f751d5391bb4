"""Which keys can match, decided a batch at a time.

Keys match as dict keys do, except that one which is or holds NaN, NaT or pandas.NA matches
nothing. Under SQL's rule (`match_nulls=False`) the same goes for None, alone or in a tuple.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from itertools import chain
from operator import ne
from typing import Any

ATOMS = frozenset({int, str, bytes, bool, date, datetime, timedelta})
_ATOMS_AND_FLOAT = ATOMS | {float}

# The shape of a batch's keys. Batches merge to the greatest of their shapes.
ATOMIC = 0  # atoms and real floats: `hash` is Spark's hash
PLAIN = 1  # tuples of those too: still hashable, matchable and free of None
MIXED = 2  # anything else, to be looked at key by key


def shape_of(keys: Sequence[Any]) -> int:
    kinds = set(map(type, keys))
    if kinds <= ATOMS:
        return ATOMIC
    if kinds <= _ATOMS_AND_FLOAT:
        return MIXED if any(map(ne, keys, keys)) else ATOMIC
    if not all(map(is_tuple_like, kinds)):
        return MIXED
    fields = list(chain.from_iterable(keys))
    width = max(1, len(fields) // len(keys))
    return max(PLAIN, *(shape_of(fields[position::width]) for position in range(width)))


def is_immutable(values: Sequence[Any]) -> bool:
    """Whether these are only atoms, floats, None and plain tuples of them."""
    kinds = set(map(type, values))
    if kinds == {tuple}:
        return is_immutable(list(chain.from_iterable(values)))
    return kinds <= _ATOMS_AND_FLOAT | {type(None)}


def is_tuple_like(kind: type) -> bool:
    """Whether instances hash and compare as the plain tuple of their items does."""
    return issubclass(kind, tuple) and kind.__eq__ is tuple.__eq__ and kind.__hash__ is not None


def is_nan(item: Any) -> bool:
    try:
        return bool(item != item)
    except TypeError:  # pandas.NA has no truth value
        return True


def compared_fields(record: Any) -> list[Any]:
    return [getattr(record, field.name) for field in dataclasses.fields(record) if field.compare]


def can_match(key: Any, match_nulls: bool) -> bool:
    if type(key) in ATOMS:
        return True
    if key is None:
        return match_nulls
    if isinstance(key, tuple):
        return all(can_match(item, match_nulls) for item in key)
    if isinstance(key, frozenset):
        return all(can_match(item, True) for item in key)
    if dataclasses.is_dataclass(key) and not isinstance(key, type):
        # A field that is unhashable cannot be part of the key's identity.
        fields = (item for item in compared_fields(key) if type(item).__hash__ is not None)
        return all(can_match(item, True) for item in fields)
    return not is_nan(key)


def matchable_flags(keys: Sequence[Any], match_nulls: bool) -> list[bool] | None:
    """A flag per key, or None if every key can match."""
    if match_nulls and set(map(type, keys)) - ATOMS <= {type(None)}:
        return None
    flags = [can_match(key, match_nulls) for key in keys]
    return None if all(flags) else flags
