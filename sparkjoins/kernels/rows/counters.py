"""What a task counts for the plan's metrics and the report. Nothing here steers a row."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sized
from itertools import compress, repeat
from operator import length_hint
from typing import Any, TypeVar

from sparkjoins.kernels.keys.equality import NULLS
from sparkjoins.kernels.rows.batch import Batch

T = TypeVar("T")

_KEYS_LOOKED_AT = 16


class RowCounter:
    """Counts rows as they are drawn, with no Python call for each."""

    def __init__(self) -> None:
        self._ticks = repeat(True, sys.maxsize)
        self._in_bulk = 0

    def drawn(self, rows: Iterable[T]) -> Iterator[T]:
        return compress(rows, self._ticks)

    def chunk(self, rows: Iterable[T]) -> Iterable[T]:
        """For rows that will all be read."""
        if not isinstance(rows, Sized):
            return self.drawn(rows)
        self._in_bulk += len(rows)
        return rows

    @property
    def rows(self) -> int:
        return self._in_bulk + sys.maxsize - length_hint(self._ticks)


class MajorityKey:
    """Boyer and Moore's vote for the key that has most rows, among keys with a built-in hash.

    It compares hashes, since `==` may raise for two keys that a dict would never compare.
    """

    def __init__(self) -> None:
        self.key: Any = None
        self.lead = 0

    def watch(self, batch: Batch) -> Batch:
        if batch.key_class <= NULLS and len(batch):
            some = batch.keys[:: len(batch) // _KEYS_LOOKED_AT + 1]
            middle = some[len(some) // 2]
            if 2 * (count := list(map(hash, some)).count(hash(middle))) > len(some):
                self._vote(middle, len(batch) * count // len(some))
        return batch

    def watch_groups(self, batch: Batch, lengths: list[int]) -> None:
        """For a batch in which each row stands for so many."""
        if batch.key_class <= NULLS and lengths:
            longest = max(lengths)
            self._vote(batch.keys[lengths.index(longest)], longest)

    def _vote(self, key: Any, rows: int) -> None:
        self.lead += rows if hash(key) == hash(self.key) else -rows
        if self.lead < 0:
            self.key, self.lead = key, -self.lead
