"""The sort order of keys and times: Python's own, with None first and NaN last.

Items are compared by rank, which is a sort key. In a rank, None and NaN become sentinels that
compare with everything, also inside tuples. Ordinary items are their own ranks and cost nothing.

Ranks also make inexact comparisons exact. NumPy rounds an integer to the precision of the float
that it is compared with, wraps around when it subtracts, and overflows when it converts two times
to one unit. Two datetimes of one zone compare by wall clock, which runs backwards when the clocks
change.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, timedelta, timezone
from fractions import Fraction
from functools import cmp_to_key, lru_cache, total_ordering
from itertools import chain, islice, repeat
from math import isnan
from operator import attrgetter, lt
from typing import Any, NoReturn

from sparkjoins.errors import KeyOrderError, show
from sparkjoins.kernels.keys.equality import (
    ATOMS,
    SCALARS,
    generated_fields,
    is_array_scalar,
    is_nan,
    is_pandas_scalar,
    is_tuple_like,
)
from sparkjoins.kernels.rows.batch import Batch
from sparkjoins.kernels.rows.columns import mapped

_OWN_RANKS = ATOMS - {datetime}
_FIXED_ZONES = {type(None), timezone}
# Comparisons from these packages return NotImplemented for an unknown type, so ours take over.
_DEFERRING_PACKAGES = {
    "builtins",
    "datetime",
    "decimal",
    "fractions",
    "uuid",
    "ipaddress",
    "pandas",
}
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_SECOND = 10**18
_ATTOSECONDS = {
    **{unit: 1000**step for step, unit in enumerate(["as", "fs", "ps", "ns", "us", "ms", "s"])},
    **{"m": 60 * _SECOND, "h": 3600 * _SECOND, "D": 86_400 * _SECOND, "W": 604_800 * _SECOND},
}
_zone_at = lru_cache(maxsize=256)(timezone)


@total_ordering
class Ticks:
    """A time or a span in attoseconds, which compares with the standard library's too."""

    __slots__ = ("count", "is_span")

    def __init__(self, count: int, is_span: bool):
        self.count, self.is_span = count, is_span

    def _count_of(self, other: Any) -> int | None:
        if type(other) is Ticks:
            return int(other.count) if other.is_span == self.is_span else None
        if not self.is_span and isinstance(other, date) and not getattr(other, "tzinfo", None):
            other = other - (_EPOCH if isinstance(other, datetime) else _EPOCH.date())
        elif not (self.is_span and isinstance(other, timedelta)):
            return None
        nanoseconds: int = 1000 * (other // _MICROSECOND) + getattr(other, "nanoseconds", 0)
        return nanoseconds * 10**9

    def __eq__(self, other: object) -> bool:
        return self.count == self._count_of(other)

    def __hash__(self) -> int:
        return hash(self.count)

    def __lt__(self, other: Any) -> Any:
        count = self._count_of(other)
        return NotImplemented if count is None else self.count < count

    def __sub__(self, other: Any) -> Any:
        count = self._count_of(other)
        return NotImplemented if count is None else Ticks(self.count - count, True)

    def __rsub__(self, other: Any) -> Any:
        count = self._count_of(other)
        return NotImplemented if count is None else Ticks(count - self.count, True)

    def __repr__(self) -> str:
        seconds = f"{self.count / _SECOND} s"
        return f"timedelta64({seconds})" if self.is_span else f"datetime64({seconds} from 1970)"


# Two items of these kinds that are equal also compare. A complex number is the exception.
_ORDERED_EQ_METHODS = [
    it.__eq__ for it in (*SCALARS - {complex}, object, frozenset, Fraction, Ticks)
]


class _Sentinel:
    __array_ufunc__ = None  # makes NumPy scalars defer to the comparisons below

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


FIRST = _Sentinel("FIRST", "None", -1)
LAST = _Sentinel("LAST", "nan", +1)


class _Guarded:
    """Wraps an object whose comparisons may raise if they are given a sentinel."""

    __slots__ = ("item",)

    def __init__(self, item: Any):
        self.item = item

    def __eq__(self, other: object) -> bool:
        return type(other) is not _Sentinel and bool(self.item == _unwrapped(other))

    def __hash__(self) -> int:
        return hash(self.item)

    def __lt__(self, other: object) -> Any:
        return NotImplemented if type(other) is _Sentinel else _less(self.item, _unwrapped(other))

    def __gt__(self, other: object) -> Any:
        return NotImplemented if type(other) is _Sentinel else _less(_unwrapped(other), self.item)

    def __sub__(self, other: object) -> Any:
        return self.item - _unwrapped(other)

    def __repr__(self) -> str:
        return repr(self.item)


def _unwrapped(rank: Any) -> Any:
    return rank.item if type(rank) is _Guarded else rank


def _less(first: Any, second: Any) -> bool:
    try:
        return bool(first < second)
    except (AttributeError, NotImplementedError, ValueError) as error:
        raise TypeError(repr(error)) from error


@lru_cache(maxsize=256)
def _defers_comparison(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _DEFERRING_PACKAGES or bool(
        generated_fields(kind, "__lt__")
    )


def rank(item: Any, is_key: bool = True) -> Any:
    """The item's sort key. Keys ignore `fold`, as `==` does, so that equal keys rank equally."""
    kind: type = type(item)
    if kind in _OWN_RANKS:
        return item
    if item is None:
        return FIRST
    if is_tuple_like(kind):
        return tuple(mapped(rank, item, repeat(is_key)))
    if is_nan(item):
        return LAST
    if isinstance(item, datetime):
        return instant(item.replace(fold=0) if is_key and item.fold else item)
    if is_key and _is_complex(item) and not item.imag:
        return rank(item.real)
    if is_array_scalar(kind):
        return exact(item)
    return item if _defers_comparison(kind) else _Guarded(item)


def _is_complex(item: Any) -> bool:
    return type(item) is complex or (is_array_scalar(type(item)) and item.dtype.kind == "c")


def may_equal_unordered(item: Any) -> bool:
    """Whether a rank may equal one that it cannot be compared with, as by a user's `__eq__`."""
    item = _unwrapped(item)
    kind: type = type(item)
    if is_tuple_like(kind):
        return any(map(may_equal_unordered, item))
    if (names := generated_fields(kind, "__eq__")) is not None:
        return any(may_equal_unordered(getattr(item, name, None)) for name in names)
    if _is_complex(item):
        return not item.imag
    return not (
        kind.__eq__ in _ORDERED_EQ_METHODS or is_array_scalar(kind) or is_pandas_scalar(kind)
    )


def needs_exact_rank(item: Any) -> bool:
    """Whether Python's own order of such items may differ from that of their ranks."""
    if isinstance(item, tuple):
        return any(map(needs_exact_rank, item))
    if isinstance(item, datetime):
        return type(item.tzinfo) not in _FIXED_ZONES
    return is_array_scalar(type(item))


def ranks_of(items: list[Any], is_key: bool = False) -> list[Any]:
    """The list itself, if its items are their own ranks."""
    return items if are_ranks(items) else mapped(rank, items, repeat(is_key))


def are_ranks(items: Sequence[Any]) -> bool:
    kinds = set(map(type, items))
    if kinds <= _OWN_RANKS:
        return True
    if kinds == {float}:
        return not isnan(sum(items))
    if kinds == {datetime}:
        return _FIXED_ZONES.issuperset(map(type, map(attrgetter("tzinfo"), items)))
    if not all(map(is_tuple_like, kinds)):
        return False
    fields = list(chain.from_iterable(items))
    width = max(1, len(fields) // len(items))
    return all(are_ranks(fields[position::width]) for position in range(width))


def key_ranks(batch: Batch) -> list[Any]:
    return ranks_of(batch.keys, is_key=True)


def present_flags(items: list[Any], ranks: list[Any]) -> list[bool] | None:
    """A flag per item that is neither None nor NaN, or None if all are."""
    if ranks is items:
        return None
    flags = [type(it) is not _Sentinel for it in ranks]
    return None if all(flags) else flags


def is_sorted(ranks: Sequence[Any]) -> bool:
    with comparing(ranks):
        return not any(mapped(lt, ranks[1:], ranks))


def sorted_positions(ranks: Sequence[Any]) -> list[int]:
    with comparing(ranks):
        return sorted(range(len(ranks)), key=ranks.__getitem__)


def require_chain(ranks: Sequence[Any]) -> None:
    """Refuse sorted ranks of a partial order, such as sets: equal ones need not be adjacent."""
    for first, second in zip(ranks, islice(ranks, 1, None)):
        if not (first == second or first < second):
            _raise_unordered(first, second)


@contextmanager
def comparing(*rank_lists: Sequence[Any]) -> Iterator[None]:
    """Turn a failed comparison among these ranks into an error that shows the two items."""
    try:
        yield
    except TypeError:
        sorted(chain(*rank_lists), key=cmp_to_key(_compare))
        raise


@contextmanager
def ordering_keys() -> Iterator[None]:
    """Join keys, unlike times and bounds, can do without an order, so their error says how."""
    try:
        yield
    except KeyOrderError as error:
        raise KeyOrderError(f"{error} Or use shuffle_join, which needs no order.") from None


def _compare(first: Any, second: Any) -> int:
    try:
        return -1 if first < second else 1
    except TypeError:
        _raise_unordered(second, first)


def _raise_unordered(*ranks: Any) -> NoReturn:
    first, second = (f"{show(it)} ({type(it).__name__})" for it in map(_unwrapped, ranks))
    raise KeyOrderError(
        f"{first} and {second} cannot be put in order. Convert them to one ordered type."
    ) from None


def instant(moment: datetime) -> datetime:
    """The same instant at a fixed offset, where the wall clock is the true order."""
    offset = moment.utcoffset()
    return moment if offset is None else moment.replace(tzinfo=_zone_at(offset))


def exact(scalar: Any) -> Any:
    """A NumPy scalar, other than NaN, as something that compares and subtracts exactly."""
    kind = scalar.dtype.kind
    if kind == "f" and scalar.itemsize > 8:
        return float(scalar) if scalar - scalar else Fraction(*scalar.as_integer_ratio())
    if kind not in "Mm":
        return scalar.item()
    unit, multiple = _unit_of(scalar.dtype)
    if kind == "M" and unit in "YM":
        scalar, unit, multiple = scalar.astype("M8[D]"), "D", 1
    if unit not in _ATTOSECONDS:  # a count of months has no length
        return scalar
    return Ticks(int(scalar.view("i8")) * multiple * _ATTOSECONDS[unit], is_span=kind == "m")


@lru_cache(maxsize=64)
def _unit_of(dtype: Any) -> tuple[str, int]:
    from numpy import datetime_data

    return datetime_data(dtype)
