"""Range layouts: data partitioned by key range and sorted within each partition."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from operator import attrgetter
from typing import Any

from pyspark import RDD

from sparkjoins.api.inputs import Records, open_inputs
from sparkjoins.api.options import Options, public
from sparkjoins.errors import LayoutError, show
from sparkjoins.execution.executor import Executor
from sparkjoins.kernels.joins.mergejoin import sort_by_key
from sparkjoins.kernels.keys.ordering import (
    comparing,
    is_sorted,
    key_ranks,
    ordering_keys,
    rank,
    ranks_of,
)
from sparkjoins.kernels.keys.quantiles import Reservoir, Weighted, even_cuts
from sparkjoins.kernels.rows.batch import Batch, Batches, Rows
from sparkjoins.kernels.rows.columns import consume, each
from sparkjoins.kernels.rows.records import Selector
from sparkjoins.kernels.rows.spill import Scratch
from sparkjoins.kernels.task import Kernel, Side, Task, as_run
from sparkjoins.planning.distribution import Distribution, ensure_distribution
from sparkjoins.planning.nodes import Operator
from sparkjoins.planning.properties import Partitioning, Ranges
from sparkjoins.spark import graph, internals
from sparkjoins.spark.shipping import ship

_KEYS_PER_RANGE = 1200
_MOST_KEYS = 500_000
_LEAST_KEYS_PER_TASK = 32
_KEY_BYTES = 128


class RangePartitioner(Ranges):
    """Partition i holds the keys above bound i - 1, up to and including bound i.

    The end ranges are unbounded. None sorts first and NaN last, in a tuple's fields too. It
    compares by its bounds, and can be the partition function of `RDD.partitionBy`.

    >>> ranges = RangePartitioner(["f", "p"])
    >>> [ranges(key) for key in (None, "f", "g", "z")]
    [0, 0, 1, 2]
    """

    def __init__(self, bounds: Iterable[Any]):
        super().__init__(bounds)
        # The RDD that `from_sorted` read, and whether a key of it straddles two partitions.
        self._resident: weakref.WeakKeyDictionary[RDD[Any], bool] = weakref.WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        # Stock partitionBy may be the first to send anything of this package to the executors.
        if (sc := internals.active_context()) is not None:
            ship(sc)
        return super().__reduce__()

    @classmethod
    @public
    def fit(
        cls,
        rdd: Records[Any],
        *more: Records[Any],
        on: Selector | None = None,
        num_partitions: int | None = None,
    ) -> RangePartitioner:
        """Bounds that divide the rows of all these RDDs evenly. Runs one job over all of them."""
        return fit_ranges(open_inputs([rdd, *more], Options.of(locals())))

    @classmethod
    def from_sorted(cls, rdd: Records[Any]) -> RangePartitioner:
        """The bounds that `rdd`'s partitions already have. Runs one job.

        Laying out this same RDD then moves nothing, but for a key that straddles two partitions.
        """
        executor = open_inputs([rdd], Options())
        source = executor.sources[0].extra_pass(executor.jobs)
        bounds: list[Any] = []
        highest: list[Any] = []
        straddles = False
        spans = executor.jobs.collect("find each partition's keys", source.summaries(_span))
        for index, span in enumerate(spans):
            if span:
                if not is_sorted([rank(key) for key in highest + span]):
                    raise LayoutError(
                        f"The RDD is not in key order: partition {index} holds {show(span[0])}, "
                        f"and an earlier one {show(highest[0])}. Use RangePartitioner.fit."
                    )
                straddles |= bool(bounds) and rank(bounds[-1]) == rank(span[0])
                highest = span[1:]
            bounds += highest or [None]
        ranges = cls(bounds[:-1])
        ranges._resident[source.origin] = straddles
        return ranges

    @public
    def partition(
        self,
        rdd: Records[Any],
        *,
        on: Selector | None = None,
        memory_limit: int | str | None = None,
    ) -> RDD[Any]:
        """The pairs of `rdd` in this layout, or with `on`, each record as (key, record).

        Runs no job; sorts on disk past `memory_limit`.
        """
        return laid_out(self, open_inputs([rdd], Options.of(locals())), _sorted_rows)


# Users pickle it, so it goes by its public name, which never moves.
RangePartitioner.__module__ = "sparkjoins"


def laid_out(ranges: Ranges, executor: Executor, kernel: Kernel, has_rows: bool = True) -> RDD[Any]:
    adopt(ranges, executor)
    operator = Operator("sort", kernel, [0], keeps_keys=has_rows, sorts=True)
    required = Distribution(Partitioning.by_ranges(ranges))
    return executor.build_result(
        ensure_distribution(operator, executor.scans, executor.settings, required),
        has_rows=has_rows,
    )


def adopt(ranges: Ranges, executor: Executor) -> None:
    """Give an input of pairs the layout as its partitioning, if `from_sorted` found it there."""
    resident = ranges._resident if isinstance(ranges, RangePartitioner) else {}
    for scan, source in zip(list(executor.scans), executor.sources):
        if source.key is None and (straddles := resident.get(source.origin)) is not None:
            partitioning = Partitioning.by_ranges(ranges)
            own = replace(scan.properties, partitioning=partitioning, obeys_partitioning=False)
            executor.revise(scan.position, properties=replace(own, may_stray=straddles))


def fit_ranges(executor: Executor) -> RangePartitioner:
    """As many ranges as were asked for, or by default as the inputs and their keys call for."""
    settings, jobs, count = executor.settings, executor.jobs, executor.settings.num_partitions
    ranges = count or max(settings.cores, *(scan.properties.partitions for scan in executor.scans))
    sources = [source.extra_pass(jobs).in_few_tasks(settings.cores) for source in executor.sources]
    room = settings.most_result_bytes // _KEY_BYTES
    wanted = min(_MOST_KEYS, room, _KEYS_PER_RANGE * max(ranges, 4))
    share = max(_LEAST_KEYS_PER_TASK, ceil(wanted / sum(source.partitions for source in sources)))
    samples = graph.concatenated([source.summaries(partial(_sample, share)) for source in sources])
    sample = [it for some in jobs.collect("sample key ranges", samples) for it in some]
    keys = [key for key, _ in sample]
    with ordering_keys():
        places = even_cuts(ranks_of(keys, is_key=True), [weight for _, weight in sample], ranges)
    cuts = [keys[at] for at in places]
    if count:
        cuts += (cuts[-1:] or [None]) * (count - 1 - len(cuts))
    return RangePartitioner(cuts)


def _sample(wanted: int, task: Task, batches: Batches) -> list[Weighted]:
    reservoir = Reservoir(attrgetter("keys"), wanted, task.index)
    consume(each(reservoir.add, batches))
    return reservoir.items()


def _sorted_rows(sides: Sequence[Side], role: None, scratch: Scratch) -> Iterator[Rows]:
    return map(Batch.rows, sort_by_key(as_run(sides[0], scratch), scratch))


def _span(task: Task, batches: Batches) -> list[Any]:
    """The partition's lowest and highest key, or an empty list."""
    span: list[Any] = []
    for batch in filter(None, batches):
        keys, ranks = span + batch.keys, [rank(key) for key in span] + key_ranks(batch)
        with comparing(ranks):
            span = [keys[pick(range(len(keys)), key=ranks.__getitem__)] for pick in (min, max)]
    return span
