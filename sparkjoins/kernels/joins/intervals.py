"""Joins points to intervals, or overlapping intervals, in time proportional to the output.

One side is built into an `IntervalIndex`, and the other probes it.

A key that is too large is sorted by start and cut into blocks, and only blocks whose spans overlap
are joined. Two distant blocks overlap only through a long interval, which then matches a whole
block. Spans that only touch at an open end do not overlap.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress
from operator import attrgetter
from typing import Any

from sparkjoins.kernels.joins.interval_index import (
    Bounded,
    Bounds,
    IntervalIndex,
    require_first_match,
)
from sparkjoins.kernels.joins.rules import LEFT, RIGHT, SIDES, JoinRule, LaneRole
from sparkjoins.kernels.joins.table import input_name
from sparkjoins.kernels.keys.ordering import comparing
from sparkjoins.kernels.rows.batch import Batch, Rows, concat, rebatched
from sparkjoins.kernels.rows.columns import each, gather
from sparkjoins.kernels.rows.pieces import Piece, pieces
from sparkjoins.kernels.rows.sort import sort_run
from sparkjoins.kernels.rows.spill import Run, Scratch
from sparkjoins.kernels.task import BroadcastSide, Side, as_runs


def _begins_by(start: Any, end: Any, may_touch: bool) -> bool:
    return not end < start if may_touch else bool(start < end)


def must_probe(rule: JoinRule, side: int) -> bool:
    """Whether each row of the side has to see all its matches: to be called unpaired, or checked.

    Here a unique side is one of which a row of the other side matches one row at most.
    """
    return rule.tracks_matches(side) or rule.unique[1 - side]


@dataclass(frozen=True)
class IntervalJoin:
    rule: JoinRule
    bounds: tuple[Bounds, Bounds]
    token: str  # names this join's index among those that a worker keeps of a broadcast

    def __call__(
        self, sides: Sequence[Side], role: LaneRole | None, scratch: Scratch
    ) -> Iterator[Rows]:
        rule = self.rule.for_role(role)
        for build, broadcast in enumerate(sides):
            if isinstance(broadcast, BroadcastSide):
                index = broadcast.derived(self.token, partial(self._index, build))
                probe = partial(self._probe, 1 - build, rule, [index])
                yield from chain.from_iterable(each(probe, sides[1 - build]))
                return
        runs = as_runs(sides, scratch)
        # Only the probe side tracks its matches, so a full outer join takes a second pass.
        larger = LEFT if runs[LEFT].rows >= runs[RIGHT].rows else RIGHT
        first, *second = [side for side in SIDES if must_probe(rule, side)] or [larger]
        yield from self._pass(runs, first, rule.without_unpaired(1 - first), scratch)
        for side in second:
            yield from self._pass(runs, side, rule.only_unpaired(side), scratch)

    def _index(self, side: int, batch: Batch) -> IntervalIndex:
        return IntervalIndex(self.bounds[side].of(batch))

    def _pass(
        self, runs: Sequence[Run], side: int, rule: JoinRule, scratch: Scratch
    ) -> Iterator[Rows]:
        if not runs[side].rows or not (
            must_probe(rule, side) or (rule.pairs and runs[1 - side].rows)
        ):
            return
        for piece, parts in pieces(runs, scratch, rule.match_nulls, lambda it: it[1 - side]):
            if piece is Piece.ONE_KEY:
                yield from self._block_nested_loop(parts, side, rule, scratch)
            else:
                index = self._index(
                    1 - side, concat(parts[1 - side] if piece is Piece.FITS else ())
                )
                probe = partial(self._probe, side, rule, [index])
                yield from chain.from_iterable(each(probe, parts[side]))

    def _block_nested_loop(
        self, runs: Sequence[Run], side: int, rule: JoinRule, scratch: Scratch
    ) -> Iterator[Rows]:
        def blocks(at: int) -> Iterator[Bounded]:
            bounds = self.bounds[at]
            ordered = sort_run(runs[at], scratch, bounds.starts)
            return each(bounds.of, rebatched(ordered, scratch.table_bytes // 3))

        may_touch = self._touching(side)
        spans = []
        for built in filter(attrgetter("starts"), blocks(1 - side)):
            run = scratch.run(built.batch.slices(scratch.chunk_bytes))
            with comparing(built.ends):
                spans.append((built.starts[0], max(built.ends), run))
        for block in blocks(side):
            yield rule.unmatched_rows(side, block.unmatchable)
            if block.starts:
                with comparing(block.ends, [start for start, _, _ in spans]):
                    start, end = block.starts[0], max(block.ends)
                    near = [
                        run
                        for low, high, run in spans
                        if _begins_by(low, end, may_touch[0])
                        and _begins_by(start, high, may_touch[1])
                    ]
                indexes = (self._index(1 - side, concat(run)) for run in near)
                yield from self._probe(side, rule, indexes, block.batch)

    def _probe(
        self, side: int, rule: JoinRule, indexes: Iterable[IntervalIndex], probe_batch: Batch
    ) -> Iterator[Rows]:
        batch, starts, ends, unmatchable = self.bounds[side].of(probe_batch)
        matched: set[int] = set()
        is_checked, may_touch = rule.unique[1 - side], self._touching(side)
        needs_all = bool(rule.pairs or rule.where or is_checked)
        for index in indexes:
            for own, others in index.search(batch.keys, starts, ends, may_touch, needs_all):
                if rule.pairs or rule.where:
                    values = [gather(batch.values, own), gather(index.batch.values, others)]
                    keys = (
                        gather(batch.keys, own)
                        if side == LEFT
                        else gather(index.batch.keys, others)
                    )
                    lefts, rights = values[:: 1 if side == LEFT else -1]
                    rows: Rows = zip(keys, zip(lefts, rights))
                    if rule.where:
                        flags = [bool(rule.where(v, w)) for v, w in zip(lefts, rights)]
                        rows, own = compress(rows, flags), list(compress(own, flags))
                    if rule.pairs:
                        yield rows
                if is_checked:
                    require_first_match(own, matched, batch, input_name(side), input_name(1 - side))
                elif rule.tracks_matches(side):
                    matched.update(own)
            if not (rule.pairs or is_checked) and len(matched) == len(batch):
                break
        yield rule.unpaired_rows(side, batch, map(matched.__contains__, range(len(batch))))
        yield rule.unmatched_rows(side, unmatchable)

    def _touching(self, probe: int) -> tuple[bool, bool]:
        return self._may_touch(1 - probe), self._may_touch(probe)

    def _may_touch(self, side: int) -> bool:
        """Whether a row of `side` that starts where one of the other side ends still meets it."""
        own, other = self.bounds[side], self.bounds[1 - side]
        has_start = own.end is None or own.closed in ("left", "both")
        return has_start and (other.end is None or other.closed in ("right", "both"))
