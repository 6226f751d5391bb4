"""The unit of work: a cache-sized column of keys beside a column of values.

A batch has to be freed before the next is made, so that the next gets the same memory while that
is still in the processor's cache. Holding on to one, as a generator's loop variable does, can
double the time of a whole stage. The main paths therefore use `each`, or `del` the variable.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress, repeat, takewhile
from operator import not_
from typing import Any

from sparkjoins.kernels.keys.equality import ATOMIC, classify_keys, matchable_flags
from sparkjoins.kernels.rows.columns import collector_paused, each, gather
from sparkjoins.kernels.rows.sizing import sampled_size
from sparkjoins.kernels.rows.splitters import Split

Rows = Iterable[tuple[Any, Any]]

_LONG_TEXT = 64


class Batch:
    """Rows as two columns, with their estimated size in memory and their key class."""

    __slots__ = ("key_class", "keys", "size", "values")

    def __init__(self, keys: list[Any], values: list[Any], size: int, key_class: int | None = None):
        self.keys = keys
        self.values = values
        self.size = size
        self.key_class = classify_keys(keys) if key_class is None else key_class

    @classmethod
    def of(cls, keys: list[Any], values: list[Any]) -> Batch:
        return cls(keys, values, sampled_size(keys) + sampled_size(values))

    def __len__(self) -> int:
        return len(self.keys)

    def rows(self) -> Iterator[tuple[Any, Any]]:
        return zip(self.keys, self.values)

    def part(self, keys: list[Any], values: list[Any]) -> Batch:
        """Some of these rows, with their share of the size."""
        return Batch(keys, values, self.size * len(keys) // max(len(self), 1), self.key_class)

    def select(self, flags: Sequence[Any] | None) -> Batch:
        if flags is None:
            return self
        return self.part(list(compress(self.keys, flags)), list(compress(self.values, flags)))

    def take(self, positions: Sequence[int]) -> Batch:
        return self.part(list(gather(self.keys, positions)), list(gather(self.values, positions)))

    def reject(self, flags: Iterable[Any]) -> Batch:
        return self.select(list(map(not_, flags)))

    def slice(self, start: int, stop: int | None = None) -> Batch:
        return self.part(self.keys[start:stop], self.values[start:stop])

    def slices(self, size: int) -> Iterator[Batch]:
        """Consecutive parts of about `size` bytes."""
        step = max(1, len(self) * size // max(self.size, 1))
        return (self.slice(start, start + step) for start in range(0, len(self), step))

    def with_values(self, values: list[Any]) -> Batch:
        return Batch(self.keys, values, self.size, self.key_class)

    def matchable(self, match_nulls: bool | None) -> list[bool] | None:
        """A flag per row, or None if every key can match, as all can if `match_nulls` is None."""
        return matchable_flags(self.keys, match_nulls, self.key_class)

    def only_matchable(self, match_nulls: bool | None) -> Batch:
        return self.select(self.matchable(match_nulls))

    def with_shared_keys(self) -> Batch:
        """Long text keys that repeat become one object each, which pickle writes once."""
        keys = self.keys
        if self.key_class != ATOMIC or type(keys[0]) is not str or len(keys[0]) < _LONG_TEXT:
            return self
        if len(set(keys[:256])) > len(keys[:256]) // 2 or set(map(type, keys)) != {str}:
            return self
        distinct = dict(zip(keys, keys))
        saved = sum(map(len, keys)) - sum(map(len, distinct))
        size = max(self.size - saved, self.size // 8)
        return Batch(list(gather(distinct, keys)), self.values, size, ATOMIC)

    def only_keys(self) -> Batch:
        return Batch(self.keys, [None] * len(self), sampled_size(self.keys), self.key_class)

    def distinct_keys(self) -> Batch:
        """Each key once, with no value."""
        keys = list(dict.fromkeys(self.keys))
        return Batch(keys, [None] * len(keys), sampled_size(keys), self.key_class)


Batches = Iterator[Batch]


class ColumnarBatch(Batch):
    """Its values are `build(detail, *columns)`. They are made only if a step asks for them.

    A shuffle does not ask, since it would take them apart into these same columns.
    """

    def __init__(self, keys: list[Any], split: Split, size: int):
        self.keys, self.size, self.key_class = keys, size, classify_keys(keys)
        self.split: Split | None = split

    @cached_property
    def values(self) -> list[Any]:  # type: ignore[override]
        assert self.split is not None
        (build, detail, columns), self.split = self.split, None
        with collector_paused():
            return build(detail, *columns)


class Matched:
    """Joined rows that a following join can take as a batch, without reading them one by one."""

    def __init__(self, left: Batch, rights: Sequence[Any], bytes_per_right: int):
        self._left, self._rights, self._bytes_per_right = left, rights, bytes_per_right

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return zip(self._left.keys, zip(self._left.values, self._rights))

    def __len__(self) -> int:
        return len(self._left)

    def as_batch(self) -> Batch:
        left = self._left
        size = left.size + self._bytes_per_right * len(left)
        return Batch(left.keys, list(zip(left.values, self._rights)), size, left.key_class)


def concat(batches: Iterable[Batch]) -> Batch:
    merged = Batch([], [], 0, ATOMIC)
    for batch in batches:
        merged.keys += batch.keys
        merged.values += batch.values
        merged.size += batch.size
        merged.key_class = max(merged.key_class, batch.key_class)
    return merged


def rebatched(batches: Iterable[Batch], size: int) -> Batches:
    """The same rows, in batches of at least `size` bytes but for the last."""
    return takewhile(len, each(_next_batch, repeat(filter(None, batches)), repeat(size)))


def _next_batch(batches: Batches, size: int) -> Batch:
    pending: list[Batch] = []
    for batch in batches:
        pending.append(batch)
        size -= batch.size
        if size <= 0:
            break
    return pending[0] if len(pending) == 1 else concat(pending)
