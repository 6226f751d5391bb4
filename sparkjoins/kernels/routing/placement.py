"""Placements: which task a key belongs to.

`slots(batch)` gives each row a number below `tasks * lanes`. Its remainder by `tasks` is the task.
Each slot is a lane of that task: a subset of its keys that is joined separately.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, Union

from sparkjoins.errors import KeyOrderError
from sparkjoins.kernels.keys.equality import ATOMIC
from sparkjoins.kernels.keys.hashing import mixed, spark_hashes, stable_hashes
from sparkjoins.kernels.keys.ordering import (
    comparing,
    key_ranks,
    may_equal_unordered,
    ordering_keys,
)
from sparkjoins.kernels.rows.batch import Batch
from sparkjoins.kernels.rows.columns import mapped, whole

WEAK_BITS = 24


@dataclass(frozen=True)
class HashPlacement:
    """Spark's own hash partitioning, or with `mixing`, one that breaks up patterns in the keys."""

    tasks: int
    lanes: int = 1
    pin: bool = True
    mixing: bool = False

    def hashes(self, batch: Batch) -> Iterable[int]:
        if self.mixing:
            return mixed_hashes(batch)
        return map(hash, batch.keys) if batch.key_class == ATOMIC else spark_hashes(batch, self.pin)

    def slots(self, batch: Batch) -> list[int]:
        count = self.tasks * self.lanes
        return whole([value % count for value in self.hashes(batch)], len(batch))


def mixed_hashes(batch: Batch) -> list[int]:
    return [value >> WEAK_BITS for value in mixed(stable_hashes(batch))]


@dataclass(frozen=True)
class FunctionPlacement:
    """A partition function of the user's, applied as `RDD.partitionBy` does."""

    tasks: int
    function: Callable[[Any], int]
    lanes = 1

    def slots(self, batch: Batch) -> list[int]:
        function, tasks = self.function, self.tasks
        return [function(key) % tasks for key in batch.keys]


@dataclass(frozen=True)
class RangePlacement:
    """Task i holds the ranks above bound i - 1, up to and including bound i."""

    bounds: list[Any]
    rejects_unordered: bool = (
        True  # otherwise a key that can equal none in the ranges goes to task 0
    )
    lanes = 1

    @property
    def tasks(self) -> int:
        return len(self.bounds) + 1

    def slots(self, batch: Batch) -> list[int]:
        ranks = key_ranks(batch)
        try:
            with ordering_keys(), comparing(self.bounds, ranks):
                return whole(list(map(bisect_left, repeat(self.bounds), ranks)), len(ranks))
        except KeyOrderError:
            if self.rejects_unordered:
                raise
        return mapped(self._locate_or_first, ranks)

    @cached_property
    def has_loose_bounds(self) -> bool:
        """Whether the keys in the ranges may equal keys that they do not compare with."""
        return any(map(may_equal_unordered, self.bounds))

    def _locate_or_first(self, rank: Any) -> int:
        try:
            return bisect_left(self.bounds, rank)
        except TypeError:
            if self.has_loose_bounds or may_equal_unordered(rank):
                # Its equal may lie in any range.
                with ordering_keys(), comparing(self.bounds, [rank]):
                    raise
            return 0


Placement = Union[HashPlacement, FunctionPlacement, RangePlacement]
