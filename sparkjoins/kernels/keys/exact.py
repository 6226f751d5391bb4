"""Stand-ins for numbers and times whose own comparisons are not exact.

NumPy rounds an integer to the precision of the float that it meets, wraps around when it
subtracts, and overflows when it brings two times to one unit. Two datetimes of one zone compare by
their wall clocks, which run backwards when the clocks change.
"""

from __future__ import annotations

from datetime import date, datetime, timedelta, timezone
from fractions import Fraction
from functools import lru_cache, total_ordering
from typing import Any

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_SECOND = 10**18
_ATTOSECONDS = {
    **{unit: 1000**step for step, unit in enumerate(["as", "fs", "ps", "ns", "us", "ms", "s"])},
    **{"m": 60 * _SECOND, "h": 3600 * _SECOND, "D": 86_400 * _SECOND, "W": 604_800 * _SECOND},
}
_zone_at = lru_cache(maxsize=256)(timezone)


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
