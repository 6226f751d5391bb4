"""The unit of work: a cache-sized column of keys beside a column of values.

A batch has to be freed before the next is made, so that the next gets the same memory while that
is still in the processor's cache. Holding on to one, as a generator's loop variable does, can
double the time of a whole stage. The main paths therefore use `map`, or `del` the variable.
"""

from __future__ import annotations

import gc
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import compress
from operator import not_
from typing import Any, Callable

from sparkjoins.kernels.keys import ATOMIC, MIXED, matchable_flags, shape_of
from sparkjoins.kernels.sizing import weigh_rows


class Batch:
    """Rows as two columns, with their estimated bytes in memory and the shape of their keys."""

    __slots__ = ("keys", "shape", "size", "values")

    def __init__(self, keys: list[Any], values: list[Any], size: int, shape: int | None = None):
        self.keys = keys
        self.values = values
        self.size = size
        self.shape = shape_of(keys) if shape is None else shape

    def __len__(self) -> int:
        return len(self.keys)

    def rows(self) -> Iterator[tuple[Any, Any]]:
        return zip(self.keys, self.values)

    def part(self, keys: list[Any], values: list[Any]) -> Batch:
        """Some of these rows, with their share of the size."""
        return Batch(keys, values, self.size * len(keys) // max(len(self), 1), self.shape)

    def select(self, flags: Sequence[Any]) -> Batch:
        return self.part(list(compress(self.keys, flags)), list(compress(self.values, flags)))

    def take(self, positions: Sequence[int]) -> Batch:
        keys, values = self.keys.__getitem__, self.values.__getitem__
        return self.part(list(map(keys, positions)), list(map(values, positions)))

    def reject(self, flags: Iterable[Any]) -> Batch:
        return self.select(list(map(not_, flags)))

    def slice(self, start: int, stop: int | None = None) -> Batch:
        return self.part(self.keys[start:stop], self.values[start:stop])

    def slices(self, size: int) -> Iterator[Batch]:
        """Consecutive parts of about `size` bytes."""
        step = max(1, len(self) * size // max(self.size, 1))
        return (self.slice(start, start + step) for start in range(0, len(self), step))

    def with_values(self, values: list[Any]) -> Batch:
        return Batch(self.keys, values, self.size, self.shape)

    def matchable(self, match_nulls: bool) -> list[bool] | None:
        """A flag per row, or None if every key can match."""
        return matchable_flags(self.keys, match_nulls) if self.shape == MIXED else None

    def only_matchable(self, match_nulls: bool) -> Batch:
        flags = self.matchable(match_nulls)
        return self if flags is None else self.select(flags)

    def distinct_keys(self) -> Batch:
        """Each key once, with no value."""
        keys = list(dict.fromkeys(self.keys))
        return Batch(keys, [None] * len(keys), weigh_rows(keys), self.shape)


def concat(batches: Iterable[Batch]) -> Batch:
    whole = Batch([], [], 0, ATOMIC)
    for batch in batches:
        whole.keys += batch.keys
        whole.values += batch.values
        whole.size += batch.size
        whole.shape = max(whole.shape, batch.shape)
    return whole


def rebatched(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """The same rows, in batches of at least `size` bytes but for the last."""
    return iter(partial(_next_batch, filter(None, batches), size), None)


def _next_batch(batches: Iterator[Batch], size: int) -> Any:
    pending: list[Batch] = []
    for batch in batches:
        pending.append(batch)
        size -= batch.size
        if size <= 0:
            break
    return concat(pending) if len(pending) > 1 else next(iter(pending), None)


def consume(steps: Iterable[Any]) -> None:
    """Run an iterator for its effects, in C."""
    deque(steps, maxlen=0)


def lists_by_key(keys: Iterable[Any], items: Iterable[Any]) -> dict[Any, list[Any]]:
    lists: defaultdict[Any, list[Any]] = defaultdict(list)
    with collector_paused():
        consume(map(list.append, map(lists.__getitem__, keys), items))
    return lists


def by_group(
    groups: Sequence[Any], items: Sequence[Any], each: Callable[[list[Any]], Iterable[Any]]
) -> list[Any]:
    """Map over the items, with one call of `each` for all those of a group."""
    results = {group: iter(each(part)) for group, part in lists_by_key(groups, items).items()}
    return list(map(next, map(results.__getitem__, groups)))


@contextmanager
def collector_paused() -> Iterator[None]:
    """Skip cyclic collections in a burst of allocation. Never span a yield or a user's function."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
