"""Joins and groups with the order and the objects that stock gives.

Keys match just as in a dict. A key's rows come together, left row by left row, and under the first
of its spellings. Whatever stock holds as one list is one list here, so a change to a value lasts.
"""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any

from sparkjoins.kernels.joins.groups import SpilledValues, Values
from sparkjoins.kernels.joins.rules import LEFT, RIGHT, JoinRule
from sparkjoins.kernels.joins.table import Index, MatchCounter, Table
from sparkjoins.kernels.rows.batch import Batch, Rows, concat
from sparkjoins.kernels.rows.columns import collector_paused, consume, each, gather, lists_by_key
from sparkjoins.kernels.rows.pieces import Piece, large_pieces
from sparkjoins.kernels.rows.spill import Run, Scratch
from sparkjoins.kernels.task import Side, as_run, as_runs


def join(how: str, sides: Sequence[Side], scratch: Scratch) -> Iterator[Rows]:
    """Holds a piece of both sides, or of one large key its right rows."""
    rule = JoinRule.of(how)
    for piece, (left, right) in large_pieces(as_runs(sides, scratch), scratch):
        if piece is Piece.ONE_KEY:
            MatchCounter(scratch.counts).add(left.rows if right.rows else 0)
            yield from _join_one_key(left, right, rule)
            continue
        yield from _probed(each(_clustered, each(_loaded, [left])), right, rule, scratch)


def join_unique_left(how: str, sides: Sequence[Side], scratch: Scratch) -> Iterator[Rows]:
    """If no left key repeats, the left rows need not wait for each other."""
    left, right = sides[LEFT], as_run(sides[RIGHT], scratch)
    if right.size > scratch.table_bytes:
        return join(how, [left, right], scratch)
    return _probed(left, right, JoinRule.of(how), scratch)


def _probed(left: Iterable[Batch], right: Run, rule: JoinRule, scratch: Scratch) -> Iterator[Rows]:
    built = _clustered(_loaded(right)) if rule.tracks_matches(RIGHT) else _loaded(right)
    table = Table(Index(built, None), RIGHT, rule, MatchCounter(scratch.counts))
    yield from each(table.probe, left)
    yield table.unpaired_rows()


def _loaded(run: Run) -> Batch:
    with collector_paused():
        return concat(run)


def _clustered(batch: Batch) -> Batch:
    """The rows of each key together, in their order."""
    if len(set(batch.keys)) == len(batch):
        return batch
    lists = lists_by_key(batch.keys, batch.values)
    keys = list(chain.from_iterable(map(repeat, lists, map(len, lists.values()))))
    return batch.part(keys, list(chain.from_iterable(lists.values())))


def _join_one_key(left: Run, right: Run, rule: JoinRule) -> Iterator[Rows]:
    key = next(chain(left, right)).keys[0]
    if not (left.rows and right.rows):
        side, run = (LEFT, left) if left.rows else (RIGHT, right)
        for batch in run if rule.preserves(side) else ():
            yield rule.unmatched_rows(side, batch.part([key] * len(batch), batch.values))
    elif rule.pairs:
        rights = _values(right) if left.rows == 1 else list(_values(right))
        yield ((key, (v, w)) for v in _values(left) for w in rights)


def _values(run: Run) -> Iterator[Any]:
    return chain.from_iterable(batch.values for batch in run)


def cogroup(sides: Sequence[Side], scratch: Scratch) -> Iterator[tuple[list[Any], list[Any]]]:
    """Some keys at a time, with a column of lists for each input."""
    for _, parts in large_pieces(as_runs(sides, scratch), scratch):
        lists = [lists_by_key(batch.keys, batch.values) for batch in map(_loaded, parts)]
        keys = list(dict.fromkeys(chain.from_iterable(lists)))
        with collector_paused():  # indexing makes a fresh empty list for a key that a side lacks
            columns = [gather(by_key, keys) for by_key in lists]
        yield keys, columns


def merge_groups(run: Run, scratch: Scratch) -> Iterator[dict[Any, Values]]:
    """Some keys at a time, from rows whose values are sequences."""

    def counted(batch: Batch) -> Batch:
        lengths = list(map(len, batch.values))
        scratch.counts["rows_received"] += sum(lengths) - len(batch)
        scratch.majority.watch_groups(batch, lengths)
        return batch

    for piece, (part,) in large_pieces([run], scratch):
        batches = each(counted, part)
        if piece is Piece.ONE_KEY and _is_external(part, scratch):
            values = scratch.run(chain.from_iterable(each(_flattened, batches, repeat(scratch))))
            yield {next(iter(part)).keys[0]: SpilledValues(values, values.rows)}
            continue
        lists: defaultdict[Any, Values] = defaultdict(list)
        for batch in batches:
            with collector_paused():
                consume(map(list.extend, gather(lists, batch.keys), batch.values))
        yield lists


def _is_external(run: Run, scratch: Scratch) -> bool:
    """Stock leaves a group on disk only if it spilled, and is an eighth of the limit compressed."""
    if run.size < scratch.memory_limit:
        return False
    return sum(len(zlib.compress(it.data, 1)) for it in run.blocks()) >= scratch.memory_limit // 8


def _flattened(batch: Batch, scratch: Scratch) -> Iterator[Batch]:
    values = list(chain.from_iterable(batch.values))
    return Batch.of([None] * len(values), values).slices(scratch.chunk_bytes)


def distinct(run: Run, scratch: Scratch) -> Iterator[dict[Any, None]]:
    for _, (part,) in large_pieces([run], scratch):
        yield _keys_of(part)


def intersection(sides: Sequence[Side], scratch: Scratch) -> Iterator[list[Any]]:
    for _, (left, right) in large_pieces(as_runs(sides, scratch), scratch):
        others = _keys_of(right)
        yield [key for key in _keys_of(left) if key in others]


def _keys_of(run: Run) -> dict[Any, None]:
    return dict.fromkeys(chain.from_iterable(batch.keys for batch in run))
