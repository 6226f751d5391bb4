"""The as-of join: a binary search of each key's sorted right rows for each left row's time.

A right value travels as (time, place, value), with the time as its rank. `place` is the row's
position in its input. It only breaks ties as pandas does: of rows at one time, the last is found
looking backward and the first looking forward.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, count, repeat
from operator import and_, is_not, itemgetter
from typing import Any

from sparkjoins.errors import RecordError, show
from sparkjoins.kernels.joins.rules import LEFT, RIGHT, JoinRule
from sparkjoins.kernels.joins.table import MatchCounter
from sparkjoins.kernels.joins.timeline import Timeline, items_at, timeline, timelines_of
from sparkjoins.kernels.keys.ordering import comparing, present_flags, ranks_of
from sparkjoins.kernels.rows.batch import Batch, Matched, Rows, concat
from sparkjoins.kernels.rows.columns import (
    collector_paused,
    each,
    lists_by_key,
    mapped,
    occurrences,
)
from sparkjoins.kernels.rows.pieces import Piece, pieces
from sparkjoins.kernels.rows.records import Picker
from sparkjoins.kernels.rows.sort import Cursor, sort_run
from sparkjoins.kernels.rows.spill import Run, Scratch
from sparkjoins.kernels.task import BroadcastSide, Side, as_run

DIRECTIONS = ("backward", "forward", "nearest")

_time, _position, _value = itemgetter(0), itemgetter(1), itemgetter(2)
_times = itemgetter(0)
_POSITION_BITS = 40
_NOTHING = object()


def positions_in(partition: int) -> Iterator[int]:
    return count(partition << _POSITION_BITS)


def with_times(times: Picker, places: Iterator[int], batch: Batch) -> Batch:
    """Right rows as they travel. Those with no time can match nothing, and are left out."""
    picked = times(batch.values)
    ranks = ranks_of(picked)
    timed = batch.with_values(list(zip(ranks, places, batch.values)))
    return timed.select(present_flags(picked, ranks))


class Timelines:
    """Each key's sorted times, with the row before each gap between them, or the row after it."""

    def __init__(self, batch: Batch, looks_forward: bool):
        self.by_key: dict[Any, Timeline] = {}
        self.bytes_per_row = batch.size // max(len(batch), 1)
        with collector_paused(), comparing(list(map(_time, batch.values))):
            for key, rows in lists_by_key(batch.keys, batch.values).items():
                rows.sort(key=_position)
                rows.sort(key=_time)
                values = map(_value, rows)
                items = (*values, _NOTHING) if looks_forward else (_NOTHING, *values)
                self.by_key[key] = timeline(list(map(_time, rows)), items)


@dataclass(frozen=True)
class AsOf:
    rule: JoinRule  # inner or left
    left_times: Picker
    direction: str
    tolerance: Any  # as a rank
    allow_exact: bool
    right_times: Picker
    token: str  # names this join's timelines among what a worker keeps of a broadcast

    def __call__(self, sides: Sequence[Side], role: Any, scratch: Scratch) -> Iterator[Rows]:
        if isinstance(broadcast := sides[RIGHT], BroadcastSide):
            timelines = broadcast.derived(self.token, self._broadcast_timelines)
            yield from each(partial(self.match, timelines, scratch), sides[LEFT])
            return
        right = as_run(sides[RIGHT], scratch)
        if right.size <= scratch.table_bytes:
            yield from each(
                partial(self.match, self._timelines(concat(right)), scratch), sides[LEFT]
            )
            return
        runs = [as_run(sides[LEFT], scratch), right]
        for piece, (left, right) in pieces(runs, scratch, self.rule.match_nulls, itemgetter(RIGHT)):
            if piece is Piece.ONE_KEY:
                yield from self._sweep(left, right, scratch)
            else:
                timelines = self._timelines(concat(right if piece is Piece.FITS else ()))
                yield from each(partial(self.match, timelines, scratch), left)

    def _timelines(self, timed: Batch) -> Timelines:
        return Timelines(timed, self.direction == "forward")

    def _broadcast_timelines(self, rows: Batch) -> Timelines:
        """A broadcast holds the rows as they were given, and in their order."""
        return self._timelines(with_times(self.right_times, count(), rows))

    def match(self, timelines: Timelines, scratch: Scratch, batch: Batch) -> Rows:
        """Join left rows to timelines that include all that they could match."""
        picked = self.left_times(batch.values)
        left_ranks = ranks_of(picked)
        usable = present_flags(picked, left_ranks)
        if (matchable := batch.matchable(self.rule.match_nulls)) is not None:
            usable = list(map(and_, matchable, usable or matchable))
        own = timelines_of(timelines.by_key, batch.keys, usable, _NOTHING)
        found = self._find(own, left_ranks)
        misses = occurrences(_NOTHING, found)
        MatchCounter(scratch.counts).add(len(batch) - misses)
        if misses and self.rule.preserves(LEFT):
            found = [self.rule.missing[RIGHT] if it is _NOTHING else it for it in found]
        elif misses:
            matched = list(map(is_not, found, repeat(_NOTHING)))
            batch, found = batch.select(matched), list(compress(found, matched))
        return Matched(batch, found, timelines.bytes_per_row)

    def _find(self, timelines: list[Timeline], left_ranks: list[Any]) -> list[Any]:
        is_forward = self.direction == "forward"
        if self.tolerance is None and self.direction != "nearest":
            bisect = bisect_left if is_forward == self.allow_exact else bisect_right
            return items_at(timelines, left_ranks, bisect)
        chosen = self._choose(left_ranks, list(map(_times, timelines)))
        return [items[at - is_forward] for (_, items), at in zip(timelines, chosen)]

    def _choose(self, left_ranks: list[Any], times: list[Sequence[Any]]) -> list[int]:
        """The position of each row's match, counted from 1, or 0 if it has none."""
        behind, ahead = (bisect_right, bisect_left)[:: 1 if self.allow_exact else -1]
        before: list[int] = []
        after: list[int] = []
        with comparing(left_ranks, [own[0] for own in times[:64] if own]):
            if self.direction != "forward":
                before = mapped(behind, times, left_ranks)
            if self.direction != "backward":
                places = mapped(ahead, times, left_ranks)
                after = [at + 1 if at < len(own) else 0 for at, own in zip(places, times)]
        chosen, tolerance = before or after, self.tolerance
        try:
            if self.direction == "nearest":
                chosen = [
                    a if not b or (a and own[a - 1] - t < t - own[b - 1]) else b
                    for t, own, b, a in zip(left_ranks, times, before, after)
                ]
            if tolerance is None:
                return chosen
            return [
                0 if not at or tolerance < _distance(t, own[at - 1]) else at
                for t, own, at in zip(left_ranks, times, chosen)
            ]
        except TypeError as error:
            raise RecordError(
                f"The distance between times such as {show(left_ranks[0])} cannot be measured "
                f"(tolerance={show(tolerance)}): {error}. Use numbers, or datetimes with a "
                "timedelta as the tolerance."
            ) from None

    def _sweep(self, left: Run, right: Run, scratch: Scratch) -> Iterator[Rows]:
        """One key that is too large: a window of right rows slides along the sorted left."""

        def left_ranks(batch: Batch) -> list[Any]:
            return ranks_of(self.left_times(batch.values))

        def right_ranks(batch: Batch) -> list[Any]:
            return list(map(itemgetter(0, 1), batch.values))

        cursor = Cursor(sort_run(left, scratch, left_ranks), left_ranks)
        window = concat([])
        for chunk in sort_run(right, scratch, right_ranks):
            window = concat([window, chunk])
            times = list(map(_time, window.values))
            match = partial(self.match, self._timelines(window), scratch)
            yield from each(match, cursor.take_all(times[-1], bisect_left))
            # Later rows can only want the row before the latest time, or its first or last row.
            first = bisect_left(times, times[-1])
            window = window.take(sorted({max(first - 1, 0), first, len(window) - 1}))
        yield from each(partial(self.match, self._timelines(window), scratch), cursor.rest())


def _distance(first: Any, second: Any) -> Any:
    return first - second if second < first else second - first
