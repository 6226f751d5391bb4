"""Salts that spread one key's rows and come out the same when a map task runs again.

A salt is the source partition plus a digest of the row's value. It never depends on the row's
position, on the batch that it came in, on a random number or on an address. A value of an unknown
type has a constant digest.
"""

from __future__ import annotations

import dataclasses
from array import array
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import chain, islice, repeat
from operator import ne
from typing import Any
from uuid import UUID

from sparkjoins.kernels.batch import by_group
from sparkjoins.kernels.keys import ATOMS, compared_fields

_SCALARS = ATOMS | {float}
_SCALARS_AND_NONE = _SCALARS | {type(None)}
_DEEPEST = 6
# Each value is visited several times, so take few enough to stay in the cache.
_ROWS_AT_ONCE = 512


def salts(values: Sequence[Any], source: int) -> list[int]:
    # Sixteen bits are plenty, and arithmetic on small numbers is much faster.
    short = array("H", value_digests(values).tobytes())[2::4].tolist()
    return [digest + source for digest in short] if source else short


def value_digests(values: Sequence[Any]) -> array[int]:
    digests = array("q")
    for start in range(0, len(values), _ROWS_AT_ONCE):
        # A tuple's hash mixes the bits of its item's, and is the cheapest way to do so.
        digests.fromlist(list(map(hash, zip(_canonical(values[start : start + _ROWS_AT_ONCE], 0)))))
    return digests


def _canonical(values: Sequence[Any], depth: int) -> Sequence[Any]:
    """For each value, something with a stable hash that depends on its content alone.

    Containers are taken apart a level at a time, so that rows of one shape never meet a loop in
    Python. What is canonical already comes back as the same object.
    """
    kinds = set(map(type, values))
    if kinds <= _SCALARS and not (float in kinds and any(map(ne, values, values))):
        return values
    if kinds <= _SCALARS_AND_NONE:
        return [0 if value is None or value != value else value for value in values]
    if len(kinds) > 1:
        return by_group(list(map(type, values)), values, lambda alike: _canonical(alike, depth))
    return _canonical_of_kind(kinds.pop(), values, depth + 1)


def _canonical_of_kind(kind: type, values: Sequence[Any], depth: int) -> Sequence[Any]:
    if depth > _DEEPEST:
        return [0] * len(values)
    if issubclass(kind, (tuple, list, set, frozenset)):
        items = list(chain.from_iterable(values))
        canonical = _canonical(items, depth)
        if kind is tuple and canonical is items:
            return values
        return _regrouped(canonical, values, tuple if issubclass(kind, Sequence) else frozenset)
    if issubclass(kind, dict):
        names = _canonical(list(chain.from_iterable(values)), depth)
        items = list(chain.from_iterable(map(dict.values, values)))
        return _regrouped(zip(names, _canonical(items, depth)), values, frozenset)
    if kind is Decimal or kind is UUID:
        return list(map(str, values))
    if dataclasses.is_dataclass(kind):
        return _canonical_of_kind(list, list(map(compared_fields, values)), depth)
    if kind.__module__ == "numpy" and hasattr(kind, "dtype"):
        return [value.tobytes() if value.dtype.kind in "biufMmSU" else 0 for value in values]
    return [0] * len(values)


def _regrouped(items: Iterable[Any], like: Sequence[Any], container: type) -> list[Any]:
    return list(map(container, map(islice, repeat(iter(items)), map(len, like))))
