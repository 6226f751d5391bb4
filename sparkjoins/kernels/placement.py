"""Placements: which task a key belongs to.

`slots(batch, lanes)` gives each row a number below `tasks * lanes`. Its remainder by `tasks` is
the task; its quotient is a lane, a slice of the task's keys that is joined on its own.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Protocol

from sparkjoins.errors import KeyOrderError
from sparkjoins.kernels.batch import Batch
from sparkjoins.kernels.hashing import batch_hashes, key_hashes, stable_hashes
from sparkjoins.kernels.murmur import mix
from sparkjoins.kernels.ordering import comparing, key_ranks

_MIXING_SEED = 0x313C


class Placement(Protocol):
    @property
    def tasks(self) -> int: ...

    def slots(self, batch: Batch, lanes: int) -> list[int]: ...


@dataclass(frozen=True)
class HashPlacement:
    """Spark's own hash partitioning, or with `mixing`, that of `mixed_hash`."""

    tasks: int
    pin: bool = True
    mixing: bool = False

    def slots(self, batch: Batch, lanes: int) -> list[int]:
        hashes = batch_hashes(batch, self.pin or self.mixing)
        count = self.tasks * lanes
        return [value % count for value in (mix(hashes, _MIXING_SEED) if self.mixing else hashes)]


@dataclass(frozen=True)
class PrivatePlacement:
    """For a result that claims no partitioner, and so need not follow Spark's slower hash."""

    tasks: int

    def slots(self, batch: Batch, lanes: int) -> list[int]:
        count = self.tasks * lanes
        return [value % count for value in stable_hashes(batch)]


def mixed_hash(key: Any) -> int:
    """A partition function for keys with a pattern, such as multiples of the partition count."""
    return mix(key_hashes([key]), _MIXING_SEED)[0]


@dataclass(frozen=True)
class FunctionPlacement:
    """A partition function of the user's, applied as `RDD.partitionBy` does."""

    tasks: int
    function: Callable[[Any], int]

    def slots(self, batch: Batch, lanes: int) -> list[int]:
        return [self.function(key) % self.tasks for key in batch.keys]


@dataclass(frozen=True)
class RangePlacement:
    """Task i holds the ranks above bound i - 1, up to and including bound i."""

    bounds: list[Any]
    must_order: bool = True  # otherwise a key that compares with no bound goes to the first task

    @property
    def tasks(self) -> int:
        return len(self.bounds) + 1

    def slots(self, batch: Batch, lanes: int) -> list[int]:
        ranks = key_ranks(batch)
        try:
            return self.locate(ranks)
        except KeyOrderError:
            if self.must_order:
                raise
        return list(map(self._locate_or_first, ranks))

    def locate(self, ranks: list[Any]) -> list[int]:
        with comparing(self.bounds, ranks):
            return list(map(bisect_left, repeat(self.bounds), ranks))

    def _locate_or_first(self, rank: Any) -> int:
        try:
            return bisect_left(self.bounds, rank)
        except TypeError:
            return 0
