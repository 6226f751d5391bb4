"""Finds the intervals that a point or an interval overlaps, in time proportional to the matches.

The index is a nested containment list. No interval contains another of the same list, so both
starts and ends ascend, and two binary searches find all that a probe overlaps. The intervals inside
another form a sublist, which only the probes that overlap it search. A point is an interval that
ends where it starts.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, islice, repeat
from operator import attrgetter, getitem, lt, ne, not_, sub
from typing import Any, NamedTuple

from sparkjoins.errors import DuplicateKeyError, show
from sparkjoins.kernels.joins.timeline import Timeline, items_at, timeline, timelines_of
from sparkjoins.kernels.keys.ordering import FIRST, LAST, comparing, present_flags, ranks_of
from sparkjoins.kernels.rows.batch import Batch, concat
from sparkjoins.kernels.rows.codec import interleaved
from sparkjoins.kernels.rows.columns import collector_paused, gather, lists_by_key, mapped
from sparkjoins.kernels.rows.records import Picker

CLOSED = ("left", "right", "both", "neither")

_MAX_PAIRS_AT_ONCE = 16384
_NO_ROW = -1


class Bounded(NamedTuple):
    """The rows of a batch that can match, the ranks of their bounds, and the other rows."""

    batch: Batch
    starts: list[Any]
    ends: list[Any]
    unmatchable: Batch


@dataclass(frozen=True)
class Bounds:
    """How to read one side's bounds. With no `end` it holds points."""

    start: Picker
    end: Picker | None
    closed: str
    match_nulls: bool

    def starts(self, batch: Batch) -> list[Any]:
        return _ranks_or(FIRST, self.start(batch.values))

    def are_backwards(self, batch: Batch) -> list[bool]:
        """Whether each row ends before it starts."""
        if self.end is None:
            return [False] * len(batch)
        starts, ends = self.starts(batch), _ranks_or(LAST, self.end(batch.values))
        with comparing(starts, ends):
            return mapped(lt, ends, starts)

    def of(self, batch: Batch) -> Bounded:
        flags: list[Any] | None
        if self.end is None:
            picked = self.start(batch.values)
            starts = ends = ranks_of(picked)
            flags = present_flags(picked, starts)
        else:
            starts, ends = self.starts(batch), _ranks_or(LAST, self.end(batch.values))
            with comparing(starts, ends):
                if self.closed == "both":
                    flags = list(map(not_, mapped(lt, ends, starts)))
                else:
                    flags = mapped(lt, starts, ends)
        if (matchable := batch.matchable(self.match_nulls)) is not None:
            flags = list(map(all, zip(matchable, flags or matchable)))
        if flags is None or all(flags):
            return Bounded(batch, starts, ends, concat([]))
        kept = list(compress(starts, flags))
        ends = kept if self.end is None else list(compress(ends, flags))
        return Bounded(batch.select(flags), kept, ends, batch.reject(flags))


def open_bounds(values: Sequence[Any]) -> list[Any]:
    """The picker of a bound that no row has."""
    return [None] * len(values)


def _ranks_or(unbounded: Any, bounds: list[Any]) -> list[Any]:
    """A missing bound is unbounded, whether it is None or what pandas makes of one."""
    ranks = ranks_of(bounds)
    if ranks is bounds:
        return ranks
    return [unbounded if it is FIRST or it is LAST else it for it in ranks]


class _Level:
    __slots__ = ("ends", "rows", "starts")

    def __init__(self, rows: Sequence[int], starts: Sequence[Any], ends: Sequence[Any]):
        self.rows, self.starts, self.ends = rows, starts, ends


_NO_LEVEL = _Level((), (), ())
_rows, _starts, _ends = attrgetter("rows"), attrgetter("starts"), attrgetter("ends")


def _some_starts(levels: Sequence[_Level]) -> list[Any]:
    return [level.starts[0] for level in levels[:64] if level.rows]


class IntervalIndex:
    """Each key's outermost list, and the list inside each row that contains others."""

    def __init__(self, bounded: Bounded):
        self.batch, starts, ends, _ = bounded
        self.outermost: dict[Any, _Level] = {}
        self.inside: dict[int, _Level] = {}
        self.overlaps = False  # whether two rows of a key have more than an end in common
        with collector_paused(), comparing(starts, ends):
            for key, rows in lists_by_key(self.batch.keys, range(len(starts))).items():
                rows.sort(key=starts.__getitem__)
                level = _Level(rows, gather(starts, rows), gather(ends, rows))
                if any(mapped(lt, level.starts[1:], level.ends)):
                    self.overlaps = True
                    if any(mapped(lt, level.ends[1:], level.ends)):
                        level = self._nested(rows, starts, ends)
                self.outermost[key] = level

    def _nested(self, rows: list[int], starts: list[Any], ends: list[Any]) -> _Level:
        lists: dict[int, list[int]] = {}
        enclosing = [-1]
        for row in rows:
            while enclosing[-1] >= 0 and not ends[row] < ends[enclosing[-1]]:
                enclosing.pop()
            lists.setdefault(enclosing[-1], []).append(row)
            enclosing.append(row)
        for row, own in lists.items():
            self.inside[row] = _Level(own, gather(starts, own), gather(ends, own))
        return self.inside.pop(-1)

    def timelines(self, items: Sequence[Any], nothing: Any) -> dict[Any, Timeline]:
        """If no rows overlap: each key's starts and ends, with a row's item or a gap between."""
        by_key: dict[Any, Timeline] = {}
        with collector_paused():
            for key, level in self.outermost.items():
                own = gather(items, level.rows)
                if any(mapped(lt, level.ends[:-1], level.starts[1:])):
                    times = interleaved([level.starts, level.ends])
                    between = [nothing, *interleaved([own, [nothing] * len(own)])]
                else:  # each starts where the last ended
                    times, between = [*level.starts, level.ends[-1]], [nothing, *own, nothing]
                # An open end needs no search, and is slow to compare with.
                first, last = times[0] is FIRST, len(times) - (times[-1] is LAST)
                by_key[key] = timeline(times[first:last], between[first : last + 1])
        return by_key

    @cached_property
    def _row_timelines(self) -> dict[Any, Timeline]:
        return self.timelines(range(len(self.batch)), _NO_ROW)

    def search(
        self,
        keys: Sequence[Any],
        starts: list[Any],
        ends: list[Any],
        may_touch: tuple[bool, bool],
        needs_all: bool = True,
    ) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
        """Yield the positions of probes and of the rows that they overlap, in chunks.

        `may_touch` says whether a start meets the other's end: an indexed row's, then a probe's.
        """
        find_last = bisect_right if may_touch[0] else bisect_left
        find_first = bisect_left if may_touch[1] else bisect_right

        all_probes = range(len(keys))
        if starts is ends and not self.overlaps and may_touch[0] != may_touch[1]:
            own = timelines_of(self._row_timelines, keys, None, _NO_ROW)
            rows = items_at(own, starts, find_last)
            if _NO_ROW not in rows:
                yield all_probes, rows
                return
            flags = list(map(ne, rows, repeat(_NO_ROW)))
            yield list(compress(all_probes, flags)), list(compress(rows, flags))
            return
        outermost = mapped(self.outermost.get, keys, repeat(_NO_LEVEL))

        def search(own: Sequence[int], levels: Sequence[_Level]) -> Iterator[tuple[Any, Any]]:
            lows, highs = (
                (starts, ends) if own is all_probes else (gather(starts, own), gather(ends, own))
            )
            with comparing(lows, _some_starts(levels)):
                lasts = mapped(find_last, list(map(_starts, levels)), highs)
                firsts = mapped(find_first, list(map(_ends, levels)), lows, repeat(0), lasts)
            counts = list(map(sub, lasts, firsts))
            if max(counts, default=0) <= 1 or not needs_all:
                flags = list(map(lt, firsts, lasts))
                lists = map(_rows, compress(levels, flags))
                yield (
                    own if all(flags) else list(compress(own, flags)),
                    list(map(getitem, lists, compress(firsts, flags))),
                )
                return
            probes = chain.from_iterable(map(repeat, own, counts))
            matches = chain.from_iterable(
                map(getitem, map(_rows, levels), map(slice, firsts, lasts))
            )
            while some := list(islice(probes, _MAX_PAIRS_AT_ONCE)):
                yield some, list(islice(matches, len(some)))

        pending = [search(all_probes, outermost)]
        while pending:
            found = next(pending[-1], None)
            if found is None:
                pending.pop()
                continue
            yield found
            if self.inside and needs_all:
                inside = list(map(self.inside.get, found[1]))
                if len(found[0]) < _MAX_PAIRS_AT_ONCE:  # that search is over: let go of it
                    pending[-1] = iter(list(pending[-1]))
                if not all(map(not_, inside)):
                    deeper = list(compress(found[0], inside))
                    pending.append(search(deeper, list(filter(None, inside))))


def require_first_match(
    own: Sequence[int], matched: set[int], probes: Batch, probing: str, indexed: str
) -> None:
    """Add these probes to `matched`, and raise if one is there already or comes twice."""
    is_fresh, before = matched.isdisjoint(own), len(matched)
    if is_fresh:
        matched.update(own)
        if len(matched) - before == len(own):
            return
    at = Counter(own).most_common(1)[0][0] if is_fresh else min(matched.intersection(own))
    raise DuplicateKeyError(
        f"{show(probes.values[at])} in {probing} matches several rows of {indexed}, under the key "
        f"{show(probes.keys[at])}. validate= allows one. Remove the overlap, or pass 'm' for that "
        "side."
    )
