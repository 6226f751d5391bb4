"""The partitioners that results claim, and the placement that each stands for."""

from __future__ import annotations

import sys
from bisect import bisect_left
from collections.abc import Iterable
from typing import Any

from pyspark import SparkContext

from sparkjoins.errors import ArgumentError, show
from sparkjoins.kernels.keys.equality import PLAIN
from sparkjoins.kernels.keys.hashing import key_hashes
from sparkjoins.kernels.keys.ordering import comparing, is_sorted, rank, require_chain
from sparkjoins.kernels.routing.placement import (
    FunctionPlacement,
    HashPlacement,
    Placement,
    RangePlacement,
    mixed_hashes,
)
from sparkjoins.kernels.rows.batch import Batch
from sparkjoins.spark.internals import Partitioner, active_context, is_local, portable_hash, setting
from sparkjoins.spark.shipping import ship


def must_pin(sc: SparkContext) -> bool:
    """Local workers fork from one process and share its addresses, so Spark's hash is stable."""
    forks = sys.platform != "win32" and setting(sc, "spark.python.use.daemon", "true") == "true"
    return not (is_local(sc) and forks)


def mixed_hash(key: Any) -> int:
    """A partition function for keys with a pattern, such as multiples of the partition count."""
    portable_hash(None)  # refuses, as for stock, where text hashes are random
    return mixed_hashes(Batch([key], [None], 0))[0]


class HashPartitioner(Partitioner):
    """Equal to Spark's, and known to have placed every key by a stable hash."""

    def __init__(self, tasks: int, pin: bool, mixing: bool = False):
        super().__init__(tasks, mixed_hash if mixing else portable_hash)
        self._pin = pin

    def __call__(self, key: Any) -> int:
        """`RDD.lookup` calls this on the driver, whose addresses are not the workers'."""
        usual = super().__call__(key)
        if self.partitionFunc is mixed_hash or Batch([key], [None], 0).care <= PLAIN:
            return usual
        (pinned,), sc = key_hashes([key]), active_context()
        if self._pin:
            return pinned % self.numPartitions
        if sc is None or pinned == portable_hash(key):
            return usual
        return int(sc.parallelize([0], 1).map(lambda _: self(key)).collect()[0])


class Ranges:
    """The bounds of a range layout. `RangePartitioner` adds the calls that make and use one."""

    def __init__(self, bounds: Iterable[Any]):
        if not isinstance(bounds, Iterable):
            raise ArgumentError(
                f"bounds must be a list of keys, not {show(bounds)}. To find bounds from data, "
                "use RangePartitioner.fit(rdd, num_partitions=...)."
            )
        self._bounds = tuple(bounds)
        self._ranks = [rank(bound) for bound in self._bounds]
        if not is_sorted(self._ranks):
            raise ArgumentError(f"bounds must be in ascending order: {show(list(self._bounds))}.")
        require_chain(self._ranks)

    @property
    def bounds(self) -> list[Any]:
        return list(self._bounds)

    @property
    def num_partitions(self) -> int:
        return len(self._bounds) + 1

    def __call__(self, key: Any) -> int:
        try:
            return bisect_left(self._ranks, rank(key))
        except TypeError:
            with comparing(self._ranks, [rank(key)]):
                raise

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ranges) and self._ranks == other._ranks

    def __hash__(self) -> int:
        return hash(len(self._ranks))

    def __reduce__(self) -> tuple[Any, ...]:
        # Stock partitionBy may be the first to send anything of this package to the executors.
        if (sc := active_context()) is not None:
            ship(sc)
        return type(self), (self._bounds,)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({show(list(self._bounds))})"


def partitioner_of(ranges: Ranges) -> Partitioner:
    return Partitioner(ranges.num_partitions, ranges)


def ranges_of(partitioner: Partitioner | None) -> Ranges | None:
    """The range layout that an RDD's partitioner stands for, if it does."""
    ranges = partitioner and partitioner.partitionFunc
    if isinstance(ranges, Ranges) and partitioner == partitioner_of(ranges):
        return ranges
    return None


def layout_of(partitioner: Partitioner | None) -> str | None:
    if partitioner is None:
        return None
    if partitioner.partitionFunc is portable_hash:
        return "hash"
    return "range" if ranges_of(partitioner) else "custom"


def placement_of(
    partitioner: Partitioner, pin: bool, lanes: int = 1, must_order: bool = True
) -> Placement:
    """The same places, found a batch at a time. Only hashes have lanes."""
    function, tasks = partitioner.partitionFunc, partitioner.numPartitions
    if function is portable_hash or function is mixed_hash:
        return HashPlacement(tasks, lanes, pin, mixing=function is mixed_hash)
    if (ranges := ranges_of(partitioner)) is not None:
        return RangePlacement(ranges._ranks, must_order)
    return FunctionPlacement(tasks, function)
