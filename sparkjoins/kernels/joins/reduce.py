"""Combining values by key, and counting keys, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from time import perf_counter
from typing import Any, Callable

from sparkjoins.errors import RecordError, show
from sparkjoins.kernels.rows.batch import Batch, Batches, Rows, concat
from sparkjoins.kernels.rows.columns import each
from sparkjoins.kernels.rows.pieces import Piece, pieces
from sparkjoins.kernels.rows.sizing import weigh_all, weigh_rows
from sparkjoins.kernels.rows.spill import Run, Scratch

Combine = Callable[[Any, Any], Any]
Create = Callable[[Any], Any]

_ABSENT = object()
_LONGEST_STEP = 256
_SECONDS_BETWEEN_CHECKS = 0.002


class _Gauge:
    """Says when totals have outgrown their budget.

    A few of them are weighed, which can miss a rare large one. The process's own size cannot. When
    that has grown unexplained all are weighed, and if they prove uneven, so is each new one.
    """

    def __init__(self, scratch: Scratch):
        self._scratch, self._budget = scratch, max(1, scratch.table_bytes // 2)
        self._resident = scratch.resident_bytes()
        self._is_wary = False
        self._groups = self._weighed = 0

    def share_used(self, totals: dict[Any, Any], recent: Any) -> float:
        # The group touched last is likely a large one, so it counts once and not as the average.
        newest = list(islice(reversed(totals.items()), 4))
        size = weigh_rows(newest) * len(totals) // len(newest) + weigh_rows([totals.get(recent)])
        resident = self._scratch.resident_bytes()
        if resident - self._resident > size + self._budget:
            self._resident, self._groups = resident, len(totals)
            self._weighed = weigh_all(list(totals.values()))
            self._is_wary |= self._weighed > size
        elif self._is_wary:
            added = islice(reversed(totals.values()), len(totals) - self._groups)
            self._groups, self._weighed = len(totals), self._weighed + weigh_all(list(added))
        self._resident = min(self._resident, resident)
        return max(size, self._weighed) / self._budget

    def let_go(self, totals: dict[Any, Any]) -> Batches:
        batch = Batch.of(list(totals), list(totals.values()))
        batch.size = max(batch.size, self._weighed)
        self._groups = self._weighed = 0
        return batch.slices(self._scratch.chunk_bytes)


def combine_early(
    rows: Rows, combine: Combine, scratch: Scratch, create: Create | None = None
) -> Batches:
    """Totals by group. When they outgrow the budget they are let go, so a group may come again.

    Each row is combined as it is drawn, since its producer may refill it for the next.
    """
    source, gauge = iter(rows), _Gauge(scratch)
    totals: dict[Any, Any] = {}
    step, taken, due, checked = 1, 0, 1, perf_counter()
    while (recent := _combine_into(totals, islice(source, step), combine, create)) is not _ABSENT:
        taken += step
        if taken < due and perf_counter() < checked + _SECONDS_BETWEEN_CHECKS:
            continue
        used = gauge.share_used(totals, recent)
        room = max(1, int(taken * min(1.0, 0.25 / used)))
        step, due, checked = min(room, _LONGEST_STEP), taken + room, perf_counter()
        if used > 1:
            yield from gauge.let_go(totals)
            totals, taken, due = {}, 0, step
    yield from gauge.let_go(totals)


def _combine_into(
    totals: dict[Any, Any], rows: Rows, combine: Combine, create: Create | None = None
) -> Any:
    """Add the rows, and return the last one's group."""
    group = _ABSENT
    try:
        if create is None:
            for group, value in rows:
                totals[group] = combine(totals[group], value) if group in totals else value
        else:
            for group, value in rows:
                totals[group] = combine(totals[group], value) if group in totals else create(value)
    except TypeError:
        _require_hashable(group)
        raise
    return group


def _require_hashable(group: Any) -> None:
    try:
        hash(group)
    except TypeError:
        raise RecordError(
            f"A group is an unhashable {type(group).__name__}: {show(group)}. Use a tuple."
        ) from None


def combine_all(run: Run, combine: Combine, scratch: Scratch) -> Iterator[Rows]:
    """One total for each group."""
    for piece, (part,) in pieces([run], scratch, match_nulls=True):
        totals: dict[Any, Any] = {}
        for batch in part:
            if piece is Piece.UNMATCHABLE:
                yield batch.rows()
            else:
                _combine_into(totals, batch.rows(), combine)
        yield totals.items()


def distinct_keys(batches: Iterable[Batch]) -> Batches:
    """Each batch without its repeats. Keys that match nothing repeat nothing."""
    return chain.from_iterable(each(_without_repeats, batches))


def _without_repeats(batch: Batch) -> list[Batch]:
    flags = batch.matchable(match_nulls=True)
    if flags is None:
        return [batch.distinct_keys()]
    return [batch.reject(flags).only_keys(), batch.select(flags).distinct_keys()]


def all_distinct_keys(run: Run, scratch: Scratch) -> Batches:
    """Each key of the run once."""
    for piece, (part,) in pieces([run], scratch, match_nulls=True):
        if piece is Piece.UNMATCHABLE:
            yield from part
        elif piece is Piece.ONE_KEY:
            yield next(iter(part)).slice(0, 1)
        else:
            yield from distinct_keys([concat(part)])
