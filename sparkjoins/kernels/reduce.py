"""Combining values by key, and counting keys, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, Callable

from sparkjoins.errors import RecordError, show
from sparkjoins.kernels.batch import Batch, concat
from sparkjoins.kernels.pieces import Piece, pieces
from sparkjoins.kernels.rules import Rows
from sparkjoins.kernels.sizing import weigh_rows
from sparkjoins.kernels.spill import Run, Scratch

Combine = Callable[[Any, Any], Any]

_ABSENT = object()
_LONGEST_STEP = 2048


def combine_early(rows: Rows, combine: Combine, scratch: Scratch) -> Iterator[tuple[Any, Any]]:
    """Totals by group. When they outgrow the budget they are let go, so a group may come again."""
    source = iter(rows)
    totals: dict[Any, Any] = {}
    step = 1
    while True:
        recent = _combine_into(totals, islice(source, step), combine)
        if recent is _ABSENT:
            break
        # The group touched last is likely a large one, so it counts once and not as the average.
        typical = weigh_rows(list(islice(reversed(totals.items()), 4))) // min(len(totals), 4)
        size = typical * len(totals) + weigh_rows([totals.get(recent)])
        step = max(1, min(2 * step, _LONGEST_STEP, scratch.table_bytes // (4 * typical)))
        if size > scratch.table_bytes // 2:
            yield from totals.items()
            totals = {}
    yield from totals.items()


def _combine_into(totals: dict[Any, Any], rows: Rows, combine: Combine) -> Any:
    """Add the rows, and return the last one's group."""
    group = _ABSENT
    get = totals.get
    for group, value in rows:
        try:
            total = get(group, _ABSENT)
        except TypeError:
            raise RecordError(
                f"by= gave an unhashable {type(group).__name__}: {show(group)}. Return a tuple."
            ) from None
        totals[group] = value if total is _ABSENT else combine(total, value)
    return group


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


def distinct_keys(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Each batch without its repeats. Keys that match nothing repeat nothing."""
    return chain.from_iterable(map(_without_repeats, batches))


def _without_repeats(batch: Batch) -> list[Batch]:
    flags = batch.matchable(match_nulls=True)
    if flags is None:
        return [batch.distinct_keys()]
    lone = batch.reject(flags)
    return [lone.with_values([None] * len(lone)), batch.select(flags).distinct_keys()]


def all_distinct_keys(run: Run, scratch: Scratch) -> Iterator[Batch]:
    """Each key of the run once."""
    for piece, (part,) in pieces([run], scratch, match_nulls=True):
        if piece is Piece.UNMATCHABLE:
            yield from part
        elif piece is Piece.ONE_KEY:
            yield next(iter(part)).slice(0, 1)
        else:
            yield from distinct_keys([concat(part)])
