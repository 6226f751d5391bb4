"""Salts that spread one key's rows and come out the same when a map task runs again.

A salt is the source partition plus a digest of the row's value. It never depends on the row's
position, on the batch that it came in, on a random number or on an address.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from decimal import Decimal
from itertools import chain
from operator import ne
from typing import Any
from uuid import UUID

from sparkjoins.kernels.keys import ATOMS, compared_fields

_SCALARS = ATOMS | {float}
_DEEPEST = 6


def salts(values: Sequence[Any], source: int) -> list[int]:
    canonical = values if _is_canonical(values) else [_canonical(value) for value in values]
    # A tuple's hash mixes the bits of its item's, and is the cheapest way to do so.
    return [digest + source for digest in map(hash, zip(canonical))]


def _is_canonical(values: Sequence[Any], depth: int = 0) -> bool:
    """Whether `_canonical` would leave every value as it is."""
    kinds = set(map(type, values))
    if kinds == {tuple} and depth < _DEEPEST:
        return _is_canonical(list(chain.from_iterable(values)), depth + 1)
    return kinds <= _SCALARS and not (float in kinds and any(map(ne, values, values)))


def _canonical(value: Any, depth: int = 0) -> Any:
    """Something with a stable hash that depends on content alone; 0 for an unknown type."""
    kind = type(value)
    if kind in _SCALARS:
        return value if value == value else 0
    if value is None or depth >= _DEEPEST:
        return 0
    if isinstance(value, (tuple, list)):
        return tuple(_each(value, depth))
    if isinstance(value, dict):
        return frozenset(zip(_each(value, depth), _each(value.values(), depth)))
    if isinstance(value, (set, frozenset)):
        return frozenset(_each(value, depth))
    if kind is Decimal or kind is UUID:
        return str(value)
    if dataclasses.is_dataclass(kind):
        return tuple(_each(compared_fields(value), depth))
    if kind.__module__ == "numpy" and hasattr(value, "dtype") and value.dtype.kind in "biufMmSU":
        return value.tobytes()
    return 0


def _each(items: Any, depth: int) -> list[Any]:
    return [item if type(item) in ATOMS else _canonical(item, depth + 1) for item in items]
