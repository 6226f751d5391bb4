"""For each left row, the nearest right row in time under the same key.

A left value travels as (time, value), and a right value as (time, place, value). `place` is the
row's position in its input. It only breaks ties as pandas does: of rows at one time, the last is
found looking backward and the first looking forward.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, repeat
from operator import itemgetter
from typing import Any

from sparkjoins.errors import RecordError, show
from sparkjoins.kernels.batch import Batch
from sparkjoins.kernels.groups import SpilledValues, groups
from sparkjoins.kernels.keys import MIXED, matchable_flags, shape_of
from sparkjoins.kernels.ordering import comparing
from sparkjoins.kernels.rules import LEFT, RIGHT, JoinRule, Rows
from sparkjoins.kernels.sort import Cursor, sort_run
from sparkjoins.kernels.spill import Run, Scratch

DIRECTIONS = ("backward", "forward", "nearest")

_time = itemgetter(0)
time_and_place = itemgetter(0, 1)


def times_of(values: Sequence[Any]) -> list[Any]:
    return list(map(_time, values))


def _times_and_places(values: Sequence[Any]) -> list[Any]:
    return list(map(time_and_place, values))


@dataclass(frozen=True)
class AsOfRule:
    join: JoinRule  # inner or left
    direction: str
    tolerance: Any
    allow_exact: bool

    def match(self, key: Any, lefts: Sequence[Any], rights: Sequence[Any]) -> Rows:
        """Join left values to right values that are in order and include all that could match."""
        asked, times = times_of(lefts), times_of(rights)
        with comparing(asked, times):
            behind = map(bisect_right if self.allow_exact else bisect_left, repeat(times), asked)
            ahead = map(bisect_left if self.allow_exact else bisect_right, repeat(times), asked)
            before = [at - 1 for at in behind] if self.direction != "forward" else []
            after = list(ahead) if self.direction != "backward" else []
        # Both ways of falling off the list, -1 and len(times), index this one extra entry.
        values = [*map(itemgetter(2), rights), self.join.missing[RIGHT]]
        chosen = self._choose(asked, times, before, after)
        rows = zip(repeat(key), zip(map(itemgetter(1), lefts), map(values.__getitem__, chosen)))
        if self.join.preserves(LEFT):
            return rows
        return compress(rows, map(range(len(times)).__contains__, chosen))

    def _choose(
        self, asked: list[Any], times: list[Any], before: list[int], after: list[int]
    ) -> list[int]:
        chosen, count, tolerance = before or after, len(times), self.tolerance
        try:
            if self.direction == "nearest":
                chosen = [
                    b if a == count or (b >= 0 and t - times[b] <= times[a] - t) else a
                    for t, b, a in zip(asked, before, after)
                ]
            if tolerance is None:
                return chosen
            return [
                at if 0 <= at < count and _distance(t, times[at]) <= tolerance else -1
                for t, at in zip(asked, chosen)
            ]
        except TypeError as error:
            raise RecordError(
                f"The distance between times such as {show(asked[0])} cannot be measured "
                f"(tolerance={show(tolerance)}): {error}. Use numbers, or datetimes with a "
                "timedelta as the tolerance."
            ) from None


def _distance(first: Any, second: Any) -> Any:
    return first - second if second < first else second - first  # abs fails on unsigned times


def asof_join(runs: Sequence[Run], rule: AsOfRule, scratch: Scratch) -> Iterator[Rows]:
    left, right = runs
    timed = scratch.run()
    for batch in left:
        flags = timed_flags(times_of(batch.values))
        if flags is not None:
            untimed = batch.reject(flags)
            untimed = untimed.with_values([value for _, value in untimed.values])
            yield rule.join.unmatched_rows(LEFT, untimed)
            batch = batch.select(flags)
        timed.add(batch)
    grouped = groups([timed, right], [None, _times_and_places], rule.join.match_nulls, scratch)
    for key, (lefts, rights) in chain.from_iterable(grouped):
        if isinstance(lefts, SpilledValues) and isinstance(rights, SpilledValues):
            yield from _sweep(key, lefts, rights, rule, scratch)
        elif lefts:
            yield rule.match(key, list(lefts), list(rights))


def timed_flags(times: list[Any]) -> list[bool] | None:
    """A flag per time that is neither None nor NaN, or None if all are."""
    return matchable_flags(times, match_nulls=False) if shape_of(times) == MIXED else None


def _sweep(
    key: Any, lefts: SpilledValues, rights: SpilledValues, rule: AsOfRule, scratch: Scratch
) -> Iterator[Rows]:
    """One key that is too large for memory: a window of right rows slides along the sorted left."""

    def ranking(batch: Batch) -> list[Any]:
        return times_of(batch.values)

    cursor = Cursor(sort_run(scratch.run(lefts.batches()), scratch, ranking), ranking)
    window: list[Any] = []
    for chunk in rights.batches():
        window += chunk.values
        latest = _time(window[-1])
        for batch in cursor.take_all(latest, bisect_left):
            yield rule.match(key, batch.values, window)
        # Later rows can only want the row before the latest time, or its first or last row.
        first = bisect_left(times_of(window), latest)
        window = window[max(first - 1, 0) : first + 1] + window[first + 1 :][-1:]
    for batch in cursor.rest():
        yield rule.match(key, batch.values, window)
