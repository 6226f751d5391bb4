"""Inputs that are already partitioned: recognising them, and leaving them where they are."""

from __future__ import annotations

import sys
from functools import partial

from pyspark import SparkContext

from sparkjoins.errors import LayoutError, show
from sparkjoins.kernels.batch import Batch
from sparkjoins.kernels.placement import (
    FunctionPlacement,
    HashPlacement,
    Placement,
    RangePlacement,
    mixed_hash,
)
from sparkjoins.kernels.routing import Router
from sparkjoins.runtime.exchange import Move, Stay
from sparkjoins.runtime.internals import Partitioner, portable_hash, setting
from sparkjoins.runtime.source import Batches, Source
from sparkjoins.runtime.task import Task


class _OwnPartitioner(Partitioner):
    """Equal to Spark's, and known to have placed every key by a stable hash."""


def hash_placement(sc: SparkContext, tasks: int, mixing: bool = False) -> HashPlacement:
    # Local workers fork from one process and share its addresses. Spark's hash is stable there,
    # so it is the one to agree with.
    is_local = str(sc.master).partition("[")[0] == "local"
    forks = sys.platform != "win32" and setting(sc, "spark.python.use.daemon", "true") == "true"
    return HashPlacement(tasks, pin=not (is_local and forks), mixing=mixing)


def hash_partitioner(placement: HashPlacement) -> Partitioner:
    return _OwnPartitioner(placement.tasks, mixed_hash if placement.mixing else portable_hash)


def is_hashed(source: Source) -> bool:
    return source.partitioner is not None and source.partitioner.partitionFunc is portable_hash


def stay_hashed(source: Source, side: int, placement: HashPlacement) -> list[Move | Stay]:
    # Before Python 3.12 Spark's executors disagree about keys such as frozenset({None}).
    is_own = isinstance(source.partitioner, _OwnPartitioner)
    may_stray = placement.pin and sys.version_info < (3, 12) and not is_own
    return stay(source, side, placement, may_stray)


def stay_custom(source: Source, side: int) -> list[Move | Stay]:
    """Leave in place a source that some other function than Spark's hash has partitioned."""
    assert source.partitioner is not None
    function = source.partitioner.partitionFunc
    placement: Placement = FunctionPlacement(source.partitions, function)
    if function is mixed_hash:  # the same places, found a batch at a time
        placement = HashPlacement(source.partitions, mixing=True)
    return stay(source, side, placement, may_stray=False)


def stay(source: Source, side: int, placement: Placement, may_stray: bool) -> list[Move | Stay]:
    """Leave the rows in place. Any that belong elsewhere move if `may_stray`, or are an error."""
    if not may_stray:
        return [Stay(source.through(partial(_require_placed, source.name, placement)), side)]
    placed = source.through(partial(_select, placement, False))
    strays = source.ungroupable().through(partial(_select, placement, True))
    return [Stay(placed, side), Move(strays, Router(placement, side))]


def _strays(batch: Batch, placement: Placement, index: int) -> list[bool] | None:
    """A flag for each row that belongs to another partition, or None if none does."""
    homes = placement.slots(batch, 1)
    if homes.count(index) == len(homes):
        return None
    # Spark hashes a NaN by its address, and a key that matches nothing is harmless anywhere.
    matters = None if isinstance(placement, RangePlacement) else batch.matchable(True)
    flags = [home != index and (not matters or matters[at]) for at, home in enumerate(homes)]
    return flags if any(flags) else None


def _select(placement: Placement, strays: bool, task: Task, batches: Batches) -> Batches:
    for batch in batches:
        flags = _strays(batch, placement, task.index)
        if flags is not None:
            yield batch.select(flags) if strays else batch.reject(flags)
        elif not strays:
            yield batch


def _require_placed(name: str, placement: Placement, task: Task, batches: Batches) -> Batches:
    for batch in batches:
        flags = _strays(batch, placement, task.index)
        if flags is not None:
            raise LayoutError(
                f"The key {show(batch.select(flags).keys[0])} is in partition {task.index} of "
                f"{name}, outside the range or bucket that its partitioner gives it. A step that "
                "changes keys must not pass preservesPartitioning=True, and a partition function "
                "must depend on the key alone. rdd.map(lambda r: r) drops the false claim."
            )
        yield batch
