"""Key hashes that agree with Spark's `portable_hash` and never depend on an address.

`portable_hash` knows None and tuples, and leaves the rest to `hash`. Before Python 3.12 that is an
address for a None inside a frozenset or an object, so executors disagree. With `pin` such a None
counts as the constant that Python 3.12 gave it, and an object hashed by identity counts as its
name. Every other key keeps Spark's hash.

Text hashes depend on PYTHONHASHSEED, which Spark fixes on executors only: never hash on the driver.
"""

from __future__ import annotations

import sys
from array import array
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from types import FunctionType
from typing import Any, Callable

from sparkjoins.kernels.batch import Batch, by_group
from sparkjoins.kernels.keys import ATOMIC, ATOMS, MIXED, is_nan, is_tuple_like, shape_of

_TUPLE_SEED = 0x345678
_TUPLE_FACTOR = 1_000_003
_NONE_HASH = 0xFCA86420


def batch_hashes(batch: Batch, pin: bool = True) -> list[int]:
    if batch.shape == ATOMIC:
        return list(map(hash, batch.keys))
    return key_hashes(batch.keys, pin)


def stable_hashes(batch: Batch) -> list[int]:
    """Hashes that every worker agrees on. They differ from Spark's, and are faster for tuples."""
    return list(map(_pinned_hash if batch.shape == MIXED else hash, batch.keys))


def key_hashes(keys: Sequence[Any], pin: bool = True) -> list[int]:
    kinds = set(map(type, keys))
    if kinds <= ATOMS or (kinds == {float} and shape_of(keys) == ATOMIC):
        return list(map(hash, keys))
    if not any(map(is_tuple_like, kinds)):
        return [_key_hash(key, pin) for key in keys]
    if len(kinds) == 1 and len(set(map(len, keys))) == 1:
        return _tuple_hashes(keys, pin)
    groups = list(map(len if len(kinds) == 1 else type, keys))
    return by_group(groups, keys, lambda alike: key_hashes(alike, pin))


def _tuple_hashes(keys: Sequence[Any], pin: bool) -> list[int]:
    """Spark's formula for all the keys at once, each in 64 bits of one long integer.

    A product overflows into its neighbour, so even and odd places are multiplied apart.
    """
    width, (ones, even, odd) = len(keys[0]), _place_masks(len(keys))
    fields = list(chain.from_iterable(keys))
    hashes = ones * _TUPLE_SEED
    for position in range(width):
        hashes ^= _packed(key_hashes(fields[position::width], pin))
        hashes = (hashes & even) * _TUPLE_FACTOR & even | (hashes & odd) * _TUPLE_FACTOR & odd
    return array("q", (hashes ^ ones * width).to_bytes(8 * len(keys), sys.byteorder)).tolist()


def _packed(numbers: list[int]) -> int:
    return int.from_bytes(array("q", numbers), sys.byteorder)


@lru_cache(maxsize=4)
def _place_masks(count: int) -> tuple[int, int, int]:
    ones = int.from_bytes(array("q", [1]) * count, sys.byteorder)
    even = int.from_bytes((array("q", [sys.maxsize, 0]) * count)[:count], sys.byteorder)
    return ones, even, ones * sys.maxsize ^ even


def _key_hash(key: Any, pin: bool) -> int:
    kind = type(key)
    if kind in ATOMS:
        return hash(key)
    if key is None:
        return 0
    return _pinned_hash(key) if pin or kind is float else hash(key)


class _Hashed:
    """Stands in a tuple or set for an item whose hash is already known."""

    __slots__ = ("value",)

    def __init__(self, value: int):
        self.value = value

    def __hash__(self) -> int:
        return self.value


def _pinned_hash(item: Any) -> int:
    """`hash(item)`, with a constant wherever that would take an address."""
    kind = type(item)
    if kind in ATOMS:
        return hash(item)
    if item is None:
        return _NONE_HASH
    method: Any = kind.__hash__
    if method is tuple.__hash__:
        return hash(tuple(map(_stand_in, item)))
    if method is frozenset.__hash__:
        return hash(frozenset(map(_stand_in, item)))
    if method is object.__hash__:
        return hash(getattr(item, "__qualname__", kind.__qualname__))
    if isinstance(method, FunctionType):
        return hash(_Hashed(_with_pinned_hash(method)(item)))
    # A NaN hashes by address, but pandas gives its own NaT and NA a constant.
    return 0 if is_nan(item) and not kind.__module__.startswith("pandas") else hash(item)


def _stand_in(item: Any) -> Any:
    return item if type(item) in ATOMS else _Hashed(_pinned_hash(item))


@lru_cache(maxsize=256)
def _with_pinned_hash(method: FunctionType) -> Callable[[Any], int]:
    """A class's own `__hash__`, with its calls to `hash` sent to `_pinned_hash`.

    Only that method knows which fields make up the key, so it is run rather than second-guessed.
    This serves dataclasses, attrs classes and the usual `hash((self.a, self.b))`.
    """
    names = {"hash": _pinned_hash, **method.__globals__}
    copy = FunctionType(method.__code__, names, None, method.__defaults__, method.__closure__)
    copy.__kwdefaults__ = method.__kwdefaults__
    return copy
