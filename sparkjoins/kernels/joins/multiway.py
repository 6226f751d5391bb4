"""Joins of several inputs that keep their rows flat: on one key, or a star's many keys.

Rows grow by one column for each input. An input that fits in memory is looked up, a batch at a
time. Any other goes through the two-way join.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress, islice, repeat
from typing import Any, NamedTuple

from sparkjoins.kernels.joins.hashjoin import hash_join
from sparkjoins.kernels.joins.rules import JoinRule
from sparkjoins.kernels.joins.table import Index
from sparkjoins.kernels.rows.batch import Batch, Rows, concat
from sparkjoins.kernels.rows.columns import each, gather, mapped, transposed
from sparkjoins.kernels.rows.records import batches_of
from sparkjoins.kernels.rows.spill import Run, Scratch
from sparkjoins.kernels.task import BroadcastSide, Side, as_run

_MAX_ROWS_AT_ONCE = 8192


class Wide(NamedTuple):
    """Rows as their keys, and a column of values for each input joined so far."""

    keys: Sequence[Any]
    columns: list[Sequence[Any]]

    def extended(self, rows: Sequence[int], column: Sequence[Any]) -> Wide:
        """The rows at these positions, with one more column."""
        if rows == range(len(self.keys)):
            return Wide(self.keys, [*self.columns, column])
        return Wide(gather(self.keys, rows), [*(gather(it, rows) for it in self.columns), column])


def look_up(
    wide: Wide, keys: Sequence[Any], index: Index, is_outer: bool, missing: Any
) -> Iterable[Wide]:
    """The rows with one more column. If `is_outer`, a row with no match stays, with `missing`."""
    if index.values is None:
        return _look_up_duplicates(wide, keys, index, is_outer, missing)
    if is_outer:
        return [Wide(wide.keys, [*wide.columns, mapped(index.values.get, keys, repeat(missing))])]
    found, flags = index.find(keys)
    if flags is not None:
        own_keys, *columns = (list(compress(it, flags)) for it in (wide.keys, *wide.columns))
        wide = Wide(own_keys, list(columns))
    return [Wide(wide.keys, [*wide.columns, found])]


def _look_up_duplicates(
    wide: Wide, keys: Sequence[Any], index: Index, is_outer: bool, missing: Any
) -> Iterator[Wide]:
    lists = index.matches(keys, [missing] * is_outer)
    own = (row for row, values in enumerate(lists) for _ in values)
    matches = chain.from_iterable(lists)
    while rows := list(islice(own, _MAX_ROWS_AT_ONCE)):
        yield wide.extended(rows, list(islice(matches, len(rows))))


class SplitInput(NamedTuple):
    """The role of a lane with one salt of a hot key in input `side`, and replicas of the rest."""

    side: int


class AbsentInput(NamedTuple):
    """The role of the lane that emits a hot key's rows if input `side` sends no marker for it."""

    side: int


@dataclass(frozen=True)
class Multiway:
    how: str  # inner, left or full
    missing: Any
    match_nulls: bool

    def preserves(self, side: int) -> bool:
        return self.how == "full" or (self.how == "left" and side == 0)

    def needs_marker(self, split: int) -> bool:
        """Whether rows come out even if the split input turns out to lack the hot key."""
        return self.how == "full" or (self.how == "left" and split != 0)

    def __call__(
        self, sides: Sequence[Side], role: SplitInput | AbsentInput | None, scratch: Scratch
    ) -> Iterator[Rows]:
        if isinstance(role, AbsentInput):
            sides = [self._without_marked_keys(side, sides[role.side], scratch) for side in sides]
        is_split = isinstance(role, SplitInput)
        firsts = (at for at, side in enumerate(sides) if not isinstance(side, BroadcastSide))
        first = role.side if isinstance(role, SplitInput) else next(firsts)
        joined: Iterable[Wide] = each(lambda it: Wide(it.keys, [it.values]), sides[first])
        order = [first]
        for at, side in enumerate(sides):
            if at != first:
                how = "inner" if self.how == "left" and at == 0 else self.how
                how = "left" if how == "full" and is_split else how
                # A row's key is that of its first input, so earlier inputs bring their keys along.
                joined = self._step(joined, len(order), side, how, at < first, len(sides), scratch)
                order.append(at)
        return each(partial(self._rows, order), joined)

    def _step(
        self,
        joined: Iterable[Wide],
        width: int,
        side: Side,
        how: str,
        with_keys: bool,
        inputs: int,
        scratch: Scratch,
    ) -> Iterable[Wide]:
        def index_of(batch: Batch) -> Index:
            return Index(_keyed(batch) if with_keys else batch, self.match_nulls)

        missing = None if with_keys else self.missing
        if isinstance(side, BroadcastSide):
            index = side.derived(
                ("keyed index" if with_keys else "index", self.match_nulls), index_of
            )
        elif (run := as_run(side, scratch)).size <= scratch.table_bytes // inputs and how != "full":
            index = index_of(concat(run))
        else:
            rule = JoinRule.of(
                how, missing=((self.missing,) * width, missing), match_nulls=self.match_nulls
            )
            return _hash_joined(joined, width, run, with_keys, rule, scratch)
        found = each(lambda wide: look_up(wide, wide.keys, index, how == "left", missing), joined)
        return chain.from_iterable(found)

    def _rows(self, order: Sequence[int], wide: Wide) -> Rows:
        keys, columns = wide.keys, [wide.columns[order.index(at)] for at in range(len(order))]
        for at in reversed(range(order[0])):
            keys = [row[0] if row else key for row, key in zip(columns[at], keys)]
            columns[at] = [row[1] if row else self.missing for row in columns[at]]
        return zip(keys, zip(*columns))

    def _without_marked_keys(self, side: Side, markers: Side, scratch: Scratch) -> Side:
        if isinstance(side, BroadcastSide):
            return side
        if side is markers:
            return scratch.run()
        rule = JoinRule.of("anti", match_nulls=self.match_nulls)
        chunks = hash_join([as_run(side, scratch), as_run(markers, scratch)], rule, scratch)
        return scratch.run(batches_of(chain.from_iterable(chunks), scratch.chunk_bytes))


def _keyed(batch: Batch) -> Batch:
    return batch.with_values(list(batch.rows()))


def _hash_joined(
    joined: Iterable[Wide], width: int, run: Run, with_keys: bool, rule: JoinRule, scratch: Scratch
) -> Iterator[Wide]:
    rows = chain.from_iterable(zip(wide.keys, zip(*wide.columns)) for wide in joined)
    runs = [scratch.run(batches_of(rows, scratch.chunk_bytes))]
    runs.append(scratch.run(each(_keyed, run)) if with_keys else run)
    rows = chain.from_iterable(hash_join(runs, rule, scratch))
    for batch in batches_of(rows, scratch.chunk_bytes):
        so_far, values = transposed(batch.values, 2)
        yield Wide(batch.keys, [*transposed(so_far, width), values])
