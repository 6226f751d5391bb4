"""Salts a hot key's rows by time range, for as-of and interval joins.

Sorted cut points divide time into slices: slice i holds the times up to and including cut i. Each
slice is joined separately, so it also receives the rows of other slices that it could match.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import repeat
from operator import itemgetter, ne
from typing import Any

from sparkjoins.kernels.joins.interval_index import Bounds
from sparkjoins.kernels.keys.ordering import comparing, present_flags, ranks_of
from sparkjoins.kernels.routing.router import Routed
from sparkjoins.kernels.rows.batch import Batch
from sparkjoins.kernels.rows.columns import lists_by_key, whole
from sparkjoins.kernels.rows.records import Picker

_time_and_position = itemgetter(0, 1)


def _slices_of(cuts: list[Any], ranks: list[Any]) -> list[int]:
    with comparing(cuts, ranks):
        return whole(list(map(bisect_left, repeat(cuts), ranks)), len(ranks))


@dataclass(frozen=True)
class AsOfLeftSlicer:
    """The left side of an as-of join. Each row goes to the slice that holds its time."""

    cuts: list[Any]
    times: Picker

    def assign(self, batch: Batch, notes: dict[int, Any]) -> Routed:
        times = self.times(batch.values)
        ranks = ranks_of(times)
        if (flags := present_flags(times, ranks)) is not None:
            yield batch.reject(flags), ()
            batch, ranks = batch.select(flags), [it for it, flag in zip(ranks, flags) if flag]
        yield batch, _slices_of(self.cuts, ranks)

    def finish(self, notes: dict[int, Any]) -> Iterator[tuple[Any, int]]:
        return iter(())


@dataclass(frozen=True)
class AsOfRightSlicer:
    """The right side of an as-of join, whose values are (time, position, value).

    Each map task also sends every slice its latest row before that slice and its earliest row after
    it, so a match is found however far away it lies.
    """

    cuts: list[Any]

    def assign(self, batch: Batch, notes: dict[int, Any]) -> Routed:
        slices = _slices_of(self.cuts, [value[0] for value in batch.values])
        for number, values in lists_by_key(slices, batch.values).items():
            values += notes.get(number, ())
            notes[number] = min(values, key=_time_and_position), max(values, key=_time_and_position)
        yield batch, slices

    def finish(self, notes: dict[int, Any]) -> Iterator[tuple[Any, int]]:
        filled = sorted(notes)
        for number in range(len(self.cuts) + 1):
            for earlier in filled[: bisect_left(filled, number)][-1:]:
                yield notes[earlier][1], number
            for later in filled[bisect_right(filled, number) :][:1]:
                yield notes[later][0], number


class Presence(IntEnum):
    """How a row of an interval join comes to be in a slice."""

    WITHIN = 0  # it starts and ends there
    STARTS = 1  # it starts there and goes on
    CARRIED = 2  # it started earlier
    NEXT = 3  # it is the first to start later


@dataclass(frozen=True)
class IntervalSlicer:
    """One side of an interval join. A row's salt is `slice * len(Presence) + presence`."""

    cuts: list[Any]
    bounds: Bounds

    def assign(self, batch: Batch, notes: dict[int, Any]) -> Routed:
        batch, starts, ends, unmatchable = self.bounds.of(batch)
        yield unmatchable, ()
        firsts = _slices_of(self.cuts, starts)
        with comparing(starts):
            for number, at in lists_by_key(firsts, range(len(batch))).items():
                earliest = min(at, key=starts.__getitem__)
                if number not in notes or starts[earliest] < notes[number][0]:
                    notes[number] = starts[earliest], batch.values[earliest]
        width = len(Presence)
        lasts = firsts if ends is starts else _slices_of(self.cuts, ends)
        continues = list(map(ne, firsts, lasts))
        yield batch, [width * first + flag for first, flag in zip(firsts, continues)]
        spanning = [(at, firsts[at], lasts[at]) for at, flag in enumerate(continues) if flag]
        for number in range(1, len(self.cuts) + 1) if spanning else ():
            carried = [at for at, first, last in spanning if first < number <= last]
            yield batch.take(carried), [width * number + Presence.CARRIED] * len(carried)

    def finish(self, notes: dict[int, Any]) -> Iterator[tuple[Any, int]]:
        filled = sorted(notes)
        for number in range(len(self.cuts)):
            for later in filled[bisect_right(filled, number) :][:1]:
                yield notes[later][1], len(Presence) * number + Presence.NEXT
