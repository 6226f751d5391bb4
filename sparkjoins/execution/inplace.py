"""Leaving a partitioned input where it is, without taking its partitioner's word."""

from __future__ import annotations

import sys
import weakref
from functools import partial
from typing import Any

from pyspark import RDD

from sparkjoins.errors import LayoutError, show
from sparkjoins.execution.context import Execution
from sparkjoins.execution.exchange import Leg, Move, Stay
from sparkjoins.execution.metrics import Meter, Metrics
from sparkjoins.execution.partitioners import HashPartitioner, layout_of
from sparkjoins.execution.source import Source
from sparkjoins.execution.task import Task
from sparkjoins.kernels.keys.equality import ATOMIC, OPAQUE
from sparkjoins.kernels.routing.audit import can_meet
from sparkjoins.kernels.routing.placement import Placement, RangePlacement
from sparkjoins.kernels.routing.router import Routing
from sparkjoins.kernels.rows.batch import Batch, Batches
from sparkjoins.kernels.rows.columns import each

# For each input that was searched for strays, the metrics of that search.
_searches: weakref.WeakKeyDictionary[RDD[Any], Metrics] = weakref.WeakKeyDictionary()


def may_have_strayed(source: Source, pin: bool) -> bool:
    """Before Python 3.12 Spark's executors disagree about keys such as frozenset({None})."""
    partitioner = source.partitioner
    is_stock = layout_of(partitioner) == "hash" and not isinstance(partitioner, HashPartitioner)
    if not (is_stock and pin and sys.version_info < (3, 12)):
        return False
    search = _searches.get(source.origin)
    return search is None or search.rows_per_task != [0] * source.partitions


def stay(
    source: Source, side: int, placement: Placement, detour: Routing | None, execution: Execution
) -> list[Leg]:
    """Leave the rows in place. Any that belong elsewhere take `detour`, or are an error."""
    if detour is None:
        least_care = OPAQUE if source.lineage.is_placed else ATOMIC
        return [Stay(source.through(partial(_checked, source.name, placement, least_care)), side)]
    search = _searches[source.origin] = Metrics()
    strays = source.through(partial(_only_strays, placement, search.meter(execution.sc)))
    placed = source.through(partial(_without_strays, placement))
    return [Stay(placed, side), Move(strays, detour)]


def _strays(batch: Batch, placement: Placement, task: Task) -> list[bool] | None:
    """A flag for each row that belongs to another partition, or None if none does."""
    homes, index, scratch = placement.slots(batch), task.partition, task.scratch
    if homes.count(index) == len(homes):
        return None
    # Spark hashes a NaN by its address, and a key that matches nothing is harmless anywhere.
    is_range = isinstance(placement, RangePlacement)
    flags = [
        home != index and (is_range or can_meet(key, True, scratch))
        for key, home in zip(batch.keys, homes)
    ]
    return flags if any(flags) else None


def _only_strays(placement: Placement, meter: Meter, task: Task, batches: Batches) -> Batches:
    found = 0
    for batch in batches:
        if (flags := _strays(batch, placement, task)) is not None:
            found += sum(flags)
            yield batch.select(flags)
    meter.report(task.partition, {"rows_received": found})


def _without_strays(placement: Placement, task: Task, batches: Batches) -> Batches:
    def placed(batch: Batch) -> Batch:
        flags = _strays(batch, placement, task)
        return batch if flags is None else batch.reject(flags)

    return each(placed, batches)


def _checked(
    name: str, placement: Placement, least_care: int, task: Task, batches: Batches
) -> Batches:
    def check(batch: Batch) -> Batch:
        flags = _strays(batch, placement, task) if batch.care >= least_care else None
        if flags is not None:
            raise LayoutError(
                f"The key {show(batch.select(flags).keys[0])} is in partition {task.partition} of "
                f"{name}, outside the range or bucket that its partitioner gives it. A step that "
                "changes keys must not pass preservesPartitioning=True, and a partition function "
                "must depend on the key alone. rdd.map(lambda r: r) drops the false claim."
            )
        return batch

    return each(check, batches)
