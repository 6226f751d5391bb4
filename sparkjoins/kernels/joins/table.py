"""The in-memory join: index one side by key, and probe it with batches of the other.

The index maps a key to row positions. They count from 1, and position 0 holds the `missing` value,
so a failed lookup is both false and the padding of an outer join. Output is made lazily and in
probe order, and values are never compared. A pair carries its left key.

A right build side needs positions only to track matches. Otherwise its index maps a key straight to
its value, or to the list of them, which spares every pair two cache misses.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, compress, repeat
from typing import Any, NamedTuple

from sparkjoins.errors import DuplicateKeyError, show
from sparkjoins.kernels.joins.rules import LEFT, RIGHT, SIDE_NAMES, JoinRule
from sparkjoins.kernels.rows.batch import Batch, Matched, Rows
from sparkjoins.kernels.rows.columns import gather, lists_by_key, mapped, occurrences
from sparkjoins.kernels.task import BroadcastSide

_PADDING = (0,)


class Index:
    """Rows by key, whatever the join type. Each form of it is built when first asked for."""

    def __init__(self, batch: Batch, match_nulls: bool | None):
        self.batch = batch
        self._flags = batch.matchable(match_nulls)
        self._keys = self._matchable(batch.keys)
        self.count = len(self._keys)

    @classmethod
    def of(cls, side: BroadcastSide, match_nulls: bool) -> Index:
        return side.derived(("index", match_nulls), lambda batch: cls(batch, match_nulls))

    def _matchable(self, column: Sequence[Any]) -> Sequence[Any]:
        return column if self._flags is None else list(compress(column, self._flags))

    def _positions(self) -> Sequence[int]:
        return self._matchable(range(1, len(self.batch) + 1))

    @cached_property
    def values(self) -> dict[Any, Any] | None:
        """Each key's value, if no key repeats."""
        values = dict(zip(self._keys, self._matchable(self.batch.values)))
        return values if len(values) == self.count else None

    @cached_property
    def last(self) -> dict[Any, int]:
        return dict(zip(self._keys, self._positions()))

    @cached_property
    def groups(self) -> dict[Any, list[int]]:
        return lists_by_key(self._keys, self._positions())

    @cached_property
    def _lists(self) -> dict[Any, list[Any]]:
        return lists_by_key(self._keys, self._matchable(self.batch.values))

    def matches(self, keys: Sequence[Any], otherwise: list[Any]) -> list[list[Any]]:
        """Each key's values."""
        return mapped(self._lists.get, keys, repeat(otherwise))

    def require_unique(self, owner: str) -> None:
        if self.values is None:
            ((key, _),) = Counter(self._keys).most_common(1)
            raise DuplicateKeyError(
                f"The key {show(key)} repeats in {owner}, which validate= requires to be unique. "
                "Remove the repeats, or allow them with 'm' on that side."
            )

    def find(self, keys: Sequence[Any]) -> tuple[Sequence[Any], list[bool] | None]:
        """The values of those keys that are in `values`, and their flags unless all are."""
        assert self.values is not None
        try:
            return gather(self.values, keys), None
        except KeyError:
            flags = mapped(self.values.__contains__, keys)
            return gather(self.values, list(compress(keys, flags))), flags


def input_name(side: int) -> str:
    return f"the {SIDE_NAMES[side]} input"


class MatchCounter(NamedTuple):
    """Counts the rows of one side that have a match: the left, unless that is broadcast."""

    counts: Counter[str]
    side: int = LEFT
    copies: int = 1  # of each such row, among all the lanes

    def add(self, rows: int) -> None:
        self.counts["rows_matched"] += rows / self.copies  # type: ignore[assignment]


class Table:
    """The build side of a hash join: an index, a join rule, and the positions matched so far."""

    def __init__(
        self, index: Index, side: int, rule: JoinRule, counter: MatchCounter | None = None
    ):
        self._index = index
        self._side = side
        self._rule = rule
        self._matched: set[int] = {0}
        self._probe_counter = counter if counter and counter.side != side else None
        self._build_counter = counter if counter and counter.side == side else None
        self._marks_build = rule.tracks_matches(side) or self._build_counter is not None
        self._is_direct = (
            side == RIGHT and rule.pairs and not (rule.where or rule.tracks_matches(RIGHT))
        )
        if not self._is_direct and (rule.pairs or rule.where):
            self._values = [rule.missing[side], *index.batch.values]
            self._keys = [None, *index.batch.keys] if side == LEFT else []

    @property
    def is_settled(self) -> bool:
        """Whether more probes could no longer change the build side's output."""
        if self._rule.pairs:
            return False
        # Without `where` a key matches as a whole, and its last position stands for all of them.
        return len(self._matched) > (
            self._index.count if self._rule.where else len(self._index.last)
        )

    def probe(self, batch: Batch) -> Rows:
        """The pairs for a batch of the probe side, and that batch's unpaired rows."""
        rule, probe_side, index = self._rule, 1 - self._side, self._index
        if self._is_direct:
            table = index.values
            return (
                self._probe_duplicates(batch)
                if table is None
                else self._probe_directly(table, batch)
            )
        if rule.where:
            return chain.from_iterable(self._probe_where(batch))
        found = mapped(index.last.get, batch.keys, repeat(0))
        if self._marks_build:
            self._matched.update(found)
        if self._probe_counter:
            self._probe_counter.add(len(found) - found.count(0))
        if not rule.pairs:
            return rule.unpaired_rows(probe_side, batch, found)
        if len(index.last) < index.count:
            return self._probe_duplicates(batch)
        if not rule.preserves(probe_side) and not all(found):
            batch, found = batch.select(found), list(filter(None, found))
        return self._pairs(batch.keys, batch.values, found)

    def _count(self, matched_probes: int) -> None:
        if self._probe_counter:
            self._probe_counter.add(matched_probes)

    def _probe_duplicates(self, batch: Batch) -> Rows:
        """Probe when build keys repeat. A loop beats C iterators here, which are slow to set up."""
        keys, index, is_padded = batch.keys, self._index, self._rule.preserves(1 - self._side)
        if self._side == RIGHT:
            padding = [self._rule.missing[RIGHT]] * is_padded
            lists = index.matches(keys, padding)
            if self._is_direct:
                self._count(len(lists) - occurrences(padding, lists))
            return ((key, (v, w)) for key, v, ws in zip(keys, batch.values, lists) for w in ws)
        groups = mapped(index.groups.get, keys, repeat(_PADDING * is_padded))
        build_keys, lefts = self._keys, self._values
        return (
            (build_keys[at] if at else key, (lefts[at], w))
            for key, w, group in zip(keys, batch.values, groups)
            for at in group
        )

    def _probe_directly(self, table: dict[Any, Any], batch: Batch) -> Rows:
        found: Sequence[Any]
        if self._rule.preserves(LEFT):
            found = mapped(table.get, batch.keys, repeat(self._rule.missing[RIGHT]))
            absent = occurrences(self._rule.missing[RIGHT], found)
            if absent and self._holds_missing:
                absent = mapped(table.__contains__, batch.keys).count(False)
            self._count(len(batch) - absent)
        else:
            found, flags = self._index.find(batch.keys)
            batch = batch.select(flags)
            self._count(len(batch))
        build = self._index.batch
        return Matched(batch, found, build.size // max(len(build), 1))

    @cached_property
    def _holds_missing(self) -> bool:
        return bool(occurrences(self._rule.missing[self._side], self._index.batch.values))

    def _pairs(self, keys: Iterable[Any], values: Iterable[Any], positions: Sequence[int]) -> Rows:
        built = map(self._values.__getitem__, positions)
        if self._side != LEFT:
            return zip(keys, zip(values, built))
        build_keys = self._keys
        if self._rule.preserves(1 - self._side):
            keys = (build_keys[at] if at else key for at, key in zip(positions, keys))
        else:
            keys = map(build_keys.__getitem__, positions)
        return zip(keys, zip(built, values))

    def _probe_where(self, batch: Batch) -> Iterator[Rows]:
        rule, probe_side, groups = self._rule, 1 - self._side, self._index.groups
        matched = []
        for key, value in batch.rows():
            passing = self._passing(groups.get(key, ()), value)
            if not (rule.pairs or self._marks_build):
                matched.append(any(passing))
                continue
            kept = list(passing)
            matched.append(bool(kept))
            if self._marks_build:
                self._matched.update(kept)
            if rule.pairs and (kept or rule.preserves(probe_side)):
                yield self._pairs(repeat(key), repeat(value), kept or _PADDING)
        self._count(matched.count(True))
        if not rule.pairs:
            yield rule.unpaired_rows(probe_side, batch, matched)

    def _passing(self, group: Iterable[int], value: Any) -> Iterator[int]:
        where, values = self._rule.where, self._values
        assert where is not None
        if self._side == LEFT:
            return (at for at in group if where(values[at], value))
        return (at for at in group if where(value, values[at]))

    def unpaired_rows(self) -> Rows:
        """The build side's unpaired rows. The output of every probe must have been read first."""
        if not self._marks_build:
            return ()
        build = self._index.batch
        positions: Iterable[int | None] = range(1, len(build) + 1)
        if not self._rule.where and len(self._index.last) < self._index.count:
            positions = mapped(self._index.last.get, build.keys)
        flags = list(map(self._matched.__contains__, positions))
        if self._build_counter:
            self._build_counter.add(flags.count(True))
        return self._rule.unpaired_rows(self._side, build, flags)
