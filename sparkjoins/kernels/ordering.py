"""The order of keys in a range layout: Python's own, with None first and NaN last.

The same holds for each field of a tuple. A key's rank is the key with those replaced by stand-ins
that compare with everything, so ordinary keys are their own ranks and cost nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cmp_to_key
from itertools import chain, islice
from operator import lt
from typing import Any, NoReturn

from sparkjoins.errors import KeyOrderError, show
from sparkjoins.kernels.batch import Batch
from sparkjoins.kernels.keys import ATOMS, MIXED, is_nan, shape_of


class _Extreme:
    __array_ufunc__ = None  # makes numpy scalars defer to the comparisons below

    def __init__(self, name: str, shown: str, sign: int):
        self._name, self._shown, self._sign = name, shown, sign

    def __lt__(self, other: object) -> bool:
        return other is not self and self._sign < 0

    def __gt__(self, other: object) -> bool:
        return other is not self and self._sign > 0

    def __reduce__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return self._shown


FIRST = _Extreme("FIRST", "None", -1)
LAST = _Extreme("LAST", "nan", +1)


def rank(key: Any) -> Any:
    if type(key) in ATOMS:
        return key
    if key is None:
        return FIRST
    if isinstance(key, tuple):
        return tuple(map(rank, key))
    return LAST if is_nan(key) else key


def ranks_of(items: list[Any], shape: int | None = None) -> list[Any]:
    is_mixed = (shape_of(items) if shape is None else shape) == MIXED
    return list(map(rank, items)) if is_mixed else items


def key_ranks(batch: Batch) -> list[Any]:
    return ranks_of(batch.keys, batch.shape)


def is_sorted(ranks: Sequence[Any]) -> bool:
    with comparing(ranks):
        return not any(map(lt, islice(ranks, 1, None), ranks))


def sorted_positions(ranks: Sequence[Any]) -> list[int]:
    with comparing(ranks):
        return sorted(range(len(ranks)), key=ranks.__getitem__)


def require_chain(ranks: Sequence[Any]) -> None:
    """Refuse sorted ranks of a partial order, such as sets: equal ones need not be adjacent."""
    for first, second in zip(ranks, islice(ranks, 1, None)):
        if not (first == second or first < second):
            _refuse(first, second)


@contextmanager
def comparing(*rank_lists: Sequence[Any]) -> Iterator[None]:
    """Turn a failed comparison among these ranks into an error that shows the two culprits."""
    try:
        yield
    except TypeError:
        sorted(chain(*rank_lists), key=cmp_to_key(_compare))
        raise


def _compare(first: Any, second: Any) -> int:
    try:
        return -1 if first < second else 1
    except TypeError:
        _refuse(second, first)


def _refuse(first: Any, second: Any) -> NoReturn:
    raise KeyOrderError(
        f"{show(first)} ({type(first).__name__}) and {show(second)} ({type(second).__name__}) "
        "cannot be put in order. Convert them to one ordered type. If they are join keys, "
        "shuffle_join needs no order."
    ) from None
