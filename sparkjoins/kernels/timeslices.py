"""The routing of an as-of join's hot keys.

A hot key is cut into slices of time. Each map task also tells every slice its latest right row
before that slice and its earliest after, so a match is found however far away it lies.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from typing import Any

from sparkjoins.kernels.asof import time_and_place, timed_flags, times_of
from sparkjoins.kernels.batch import Batch, lists_by_key
from sparkjoins.kernels.ordering import comparing
from sparkjoins.kernels.routing import Routed, Router
from sparkjoins.kernels.rules import LEFT
from sparkjoins.kernels.salts import salts
from sparkjoins.kernels.sizing import weigh_rows


class SliceRouter(Router):
    """Deals a hot key's rows by time: choice i takes the times up to and including cut i."""

    def __init__(self, cuts: Mapping[Any, list[Any]], *arguments: Any, **options: Any):
        super().__init__(*arguments, **options)
        self._cuts = cuts
        self._ends: dict[Any, dict[int, list[Any]]] = {}  # key: slice: [earliest, latest]

    def route(self, batches: Iterator[Batch], source: int) -> Routed:
        self._ends = {}
        yield from super().route(batches, source)
        for key, ends in self._ends.items():
            filled = sorted(ends)
            for number, bucket in enumerate(self._choices[key]):
                earlier = filled[: bisect_left(filled, number)][-1:]
                later = filled[bisect_right(filled, number) :][:1]
                values = [ends[at][1] for at in earlier] + [ends[at][0] for at in later]
                yield Batch([key] * len(values), values, weigh_rows(values)), [bucket] * len(values)

    def _deal(self, hot: Batch, choices: list[list[int]], source: int) -> list[int]:
        times = times_of(hot.values)
        flags = timed_flags(times)
        cuts = list(map(self._cuts.__getitem__, hot.keys))
        with comparing(times, *self._cuts.values()):
            if flags is None:
                slices = list(map(bisect_left, cuts, times))
            else:
                rows = zip(cuts, times, flags, salts(hot.values, source))
                slices = [bisect_left(c, t) if ok else s % (len(c) + 1) for c, t, ok, s in rows]
            if self._side != LEFT:
                self._note_ends(hot, slices)
        return list(map(list.__getitem__, choices, slices))

    def _note_ends(self, hot: Batch, slices: list[int]) -> None:
        for (key, number), values in lists_by_key(zip(hot.keys, slices), hot.values).items():
            ends = self._ends.setdefault(key, {})
            values += ends.get(number, ())
            ends[number] = [min(values, key=time_and_place), max(values, key=time_and_place)]
