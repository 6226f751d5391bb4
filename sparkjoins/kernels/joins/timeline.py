"""A timeline: sorted times, and what holds before, between and after them."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, Callable

from sparkjoins.kernels.keys.ordering import comparing
from sparkjoins.kernels.rows.columns import mapped

Timeline = tuple[Sequence[Any], Sequence[Any]]  # with one more item than times
Bisect = Callable[[Sequence[Any], Any], int]

_TYPE_CODES = {frozenset({int}): "q", frozenset({float}): "d"}
_WORTH_PACKING = 4


def timeline(times: Sequence[Any], items: Iterable[Any]) -> Timeline:
    """Numbers are packed, so that a search misses the processor's cache once, not at each step."""
    if len(times) >= _WORTH_PACKING and (code := _TYPE_CODES.get(frozenset(map(type, times)))):
        with suppress(OverflowError):
            return array(code, times), tuple(items)
    return tuple(times), tuple(items)


def timelines_of(
    by_key: Mapping[Any, Timeline], keys: Sequence[Any], usable: Sequence[Any] | None, nothing: Any
) -> list[Timeline]:
    """Each row's timeline. An unknown key, or a row that is not usable, gets `nothing`."""
    empty: Timeline = (), (nothing,)
    found = mapped(by_key.get, keys, repeat(empty))
    return found if usable is None else [it if ok else empty for it, ok in zip(found, usable)]


def items_at(timelines: Sequence[Timeline], ranks: Sequence[Any], bisect: Bisect) -> list[Any]:
    """One loop beats a pass in C for each step, since it meets each timeline only once."""
    try:
        return [items[bisect(times, at)] for (times, items), at in zip(timelines, ranks)]
    except TypeError:
        with comparing(ranks, [times[0] for times, _ in timelines[:64] if times]):
            raise
