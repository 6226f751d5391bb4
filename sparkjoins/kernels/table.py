"""The in-memory join: build a table of one side, probe it with batches of the other.

The table maps a key to row positions. They count from 1, and position 0 holds the `missing` value,
so a failed lookup is both false and the padding of an outer join. Output is assembled from C
iterators, lazily and in probe order, and values are never compared. A pair carries its left key.

The commonest join needs no positions: unique right keys, and nothing to remember about them. Its
table maps each key straight to its value, which spares every probe two cache misses.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from copy import copy
from itertools import chain, compress, repeat
from typing import Any

from sparkjoins.kernels.batch import Batch, consume, lists_by_key
from sparkjoins.kernels.rules import LEFT, RIGHT, JoinRule, Rows

_PADDING = (0,)


class Table:
    def __init__(self, build: Batch, side: int, rule: JoinRule):
        self._build = build
        self._side = side
        self._rule = rule
        self.marks: set[int] = {0}
        self._direct = _direct_table(build, side, rule)
        if self._direct is not None:
            return
        self._values = [rule.missing[side], *build.values]
        self._keys = [None, *build.keys] if side == LEFT else []

        keys = build.keys
        positions: Any = range(1, len(keys) + 1)
        flags = build.matchable(rule.match_nulls)
        if flags is not None:
            keys, positions = list(compress(keys, flags)), list(compress(positions, flags))
        self._last: dict[Any, int] = dict(zip(keys, positions))
        self._groups: dict[Any, Any] | None = None
        if rule.where or (rule.pairs and len(self._last) < len(keys)):
            self._groups = lists_by_key(keys, positions)
        # Without `where` a key matches as a whole, and its last position stands for all of them.
        self._markable = len(keys) if rule.where else len(self._last)

    def unmarked(self) -> Table:
        """This table as it was before any probe."""
        table = copy(self)
        table.marks = {0}
        return table

    @property
    def is_settled(self) -> bool:
        """Whether further probes can change nothing but their own verdicts."""
        return not self._rule.pairs and len(self.marks) > self._markable

    def probe(self, batch: Batch) -> Rows:
        """The pairs that `batch` makes, and its own verdict rows."""
        rule, probe_side = self._rule, 1 - self._side
        if self._direct is not None:
            return self._probe_directly(self._direct, batch)
        if rule.where:
            return chain.from_iterable(self._probe_where(batch))
        found = list(map(self._last.get, batch.keys, repeat(0)))
        if rule.judges(self._side):
            self.marks.update(found)
        if not rule.pairs:
            return rule.verdict_rows(probe_side, batch, found)

        keys: Iterable[Any] = batch.keys
        values: Iterable[Any] = batch.values
        positions: Iterable[int] = found
        if not rule.preserves(probe_side) and not all(found):
            keys, values = list(compress(keys, found)), compress(values, found)
            positions = list(filter(None, found))
        if self._groups is None:
            return self._pairs(keys, values, positions, positions)
        groups = list(map(self._groups.get, keys, repeat(_PADDING)))
        counts = list(map(len, groups))
        return self._pairs(
            chain.from_iterable(map(repeat, keys, counts)),
            chain.from_iterable(map(repeat, values, counts)),
            chain.from_iterable(groups),
            chain.from_iterable(groups),
        )

    def _probe_directly(self, table: dict[Any, Any], batch: Batch) -> Rows:
        found: Iterable[Any]
        if self._rule.preserves(LEFT):
            found = map(table.get, batch.keys, repeat(self._rule.missing[RIGHT]))
        else:
            try:
                found = list(map(table.__getitem__, batch.keys))
            except KeyError:
                batch = batch.select(list(map(table.__contains__, batch.keys)))
                found = map(table.__getitem__, batch.keys)
        return zip(batch.keys, zip(batch.values, found))

    def mark(self, batch: Batch) -> None:
        """Note which rows `batch` matches, without making the pairs."""
        rows = self.probe(batch)
        if self._rule.where:  # only this kind of probe leaves its marks as its rows are read
            consume(rows)

    def _pairs(
        self,
        keys: Iterable[Any],
        values: Iterable[Any],
        positions: Iterable[int],
        positions_again: Iterable[int],
    ) -> Rows:
        built = map(self._values.__getitem__, positions)
        if self._side != LEFT:
            return zip(keys, zip(values, built))
        own = self._keys
        if self._rule.preserves(1 - self._side):
            keys = (own[at] if at else key for at, key in zip(positions_again, keys))
        else:
            keys = map(own.__getitem__, positions_again)
        return zip(keys, zip(built, values))

    def _probe_where(self, batch: Batch) -> Iterator[Rows]:
        rule, probe_side = self._rule, 1 - self._side
        assert self._groups is not None
        marking = rule.judges(self._side)
        matched = []
        for key, value in batch.rows():
            passing = self._passing(self._groups.get(key, ()), value)
            if not (rule.pairs or marking):
                matched.append(any(passing))
                continue
            kept = list(passing)
            matched.append(bool(kept))
            if marking:
                self.marks.update(kept)
            if rule.pairs and (kept or rule.preserves(probe_side)):
                at = kept or _PADDING
                yield self._pairs(repeat(key), repeat(value), at, at)
        if not rule.pairs:
            yield rule.verdict_rows(probe_side, batch, matched)

    def _passing(self, group: Iterable[int], value: Any) -> Iterator[int]:
        where, values = self._rule.where, self._values
        assert where is not None
        if self._side == LEFT:
            return (at for at in group if where(values[at], value))
        return (at for at in group if where(value, values[at]))

    def verdict_rows(self) -> Rows:
        """The build side's verdict rows. Every probe's rows must have been read."""
        if not self._rule.judges(self._side):
            return ()
        positions: Iterable[int | None] = range(1, len(self._build) + 1)
        if not self._rule.where:
            positions = map(self._last.get, self._build.keys)
        matched = map(self.marks.__contains__, positions)
        return self._rule.verdict_rows(self._side, self._build, matched)


def _direct_table(build: Batch, side: int, rule: JoinRule) -> dict[Any, Any] | None:
    if side == LEFT or not rule.pairs or rule.where or rule.judges(RIGHT):
        return None
    build = build.only_matchable(rule.match_nulls)
    table = dict(build.rows())
    return table if len(table) == len(build) else None
