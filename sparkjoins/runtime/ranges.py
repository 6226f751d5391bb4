"""Range layouts: data partitioned by key range and sorted within each partition."""

from __future__ import annotations

import weakref
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from pyspark import RDD

from sparkjoins.errors import ArgumentError, LayoutError, show
from sparkjoins.kernels.batch import Batch
from sparkjoins.kernels.mergejoin import sort_by_key
from sparkjoins.kernels.ordering import comparing, is_sorted, key_ranks, rank, require_chain
from sparkjoins.kernels.placement import RangePlacement
from sparkjoins.kernels.records import Reader
from sparkjoins.kernels.routing import Router, Unmatchable
from sparkjoins.kernels.rules import Rows
from sparkjoins.kernels.spill import Run
from sparkjoins.runtime import arguments
from sparkjoins.runtime.exchange import Move, Stay, exchange
from sparkjoins.runtime.internals import Partitioner, active_context
from sparkjoins.runtime.layouts import stay
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.quantiles import even_cuts, weighted_sample
from sparkjoins.runtime.shipping import ship
from sparkjoins.runtime.source import Batches, Source
from sparkjoins.runtime.task import Task


class RangePartitioner:
    """Partition i holds the keys above bound i - 1, up to and including bound i.

    The end ranges are unbounded. None sorts first and NaN last, in a tuple's fields too. It
    compares by its bounds, and can be the partition function of `RDD.partitionBy`.

    >>> ranges = RangePartitioner(["f", "p"])
    >>> [ranges(key) for key in (None, "f", "g", "z")]
    [0, 0, 1, 2]
    """

    def __init__(self, bounds: Iterable[Any]):
        if not isinstance(bounds, Iterable):
            raise ArgumentError(
                f"bounds must be a list of keys, not {show(bounds)}. To find bounds from data, "
                "use RangePartitioner.fit(rdd, num_partitions=...)."
            )
        self._bounds = tuple(bounds)
        self._ranks = list(map(rank, self._bounds))
        if not is_sorted(self._ranks):
            raise ArgumentError(f"bounds must be in ascending order: {show(list(self._bounds))}.")
        require_chain(self._ranks)
        # The RDD that `from_sorted` read, and whether a key of it straddles two partitions.
        self._resident: weakref.WeakKeyDictionary[RDD[Any], bool] = weakref.WeakKeyDictionary()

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
        return isinstance(other, RangePartitioner) and self._ranks == other._ranks

    def __hash__(self) -> int:
        return hash(tuple(self._ranks))

    def __reduce__(self) -> tuple[Any, ...]:
        # Stock partitionBy may be the first to send anything of this package to the executors.
        if (sc := active_context()) is not None:
            ship(sc)
        return RangePartitioner, (self._bounds,)

    def __repr__(self) -> str:
        return f"RangePartitioner({show(list(self._bounds))})"

    @classmethod
    def fit(
        cls, rdd: RDD[Any], *more: RDD[Any], num_partitions: int | None = None
    ) -> RangePartitioner:
        """Bounds that divide the pairs of all these RDDs evenly. Runs one job over all of them."""
        sources = pair_sources([rdd, *more])
        return fit_ranges(sources, arguments.partition_count(num_partitions), Ledger(rdd.context))

    @classmethod
    def from_sorted(cls, rdd: RDD[Any]) -> RangePartitioner:
        """The bounds that `rdd`'s partitions already have. Runs one job.

        Laying out this same RDD then moves nothing, but for a key that straddles two partitions.
        """
        (source,) = pair_sources([rdd])
        spans = Ledger(rdd.context).collect("find each partition's keys", source.map(_span))
        bounds: list[Any] = []
        highest: list[Any] = []
        straddles = False
        for index, span in enumerate(spans):
            if span:
                ranks = list(map(rank, highest + span))
                if not is_sorted(ranks):
                    raise LayoutError(
                        f"The RDD is not in key order: partition {index} holds {show(span[0])}, "
                        f"and an earlier one {show(highest[0])}. Use RangePartitioner.fit."
                    )
                straddles |= bool(bounds) and rank(bounds[-1]) == rank(span[0])
                highest = span[1:]
            bounds += highest or [None]
        ranges = cls(bounds[:-1])
        ranges._resident[rdd] = straddles
        return ranges

    def partition(self, rdd: RDD[Any], *, memory_limit: int | str | None = None) -> RDD[Any]:
        """The pairs of `rdd` in this layout. Runs no job; sorts on disk past `memory_limit`."""
        (source,) = pair_sources([rdd], memory_limit)
        legs = legs_into(self, source, side=0)
        ledger = Ledger(rdd.context)
        return exchange(legs, self.num_partitions, _sorted_rows, ledger, 1, partitioner_of(self))


def pair_sources(rdds: Sequence[RDD[Any]], memory_limit: Any = None) -> list[Source]:
    names = arguments.input_names(len(rdds))
    limit = arguments.memory_limit(arguments.common_context(dict(zip(names, rdds))), memory_limit)
    return [Source.of(rdd, Reader(name), limit) for name, rdd in zip(names, rdds)]


def fit_ranges(sources: Sequence[Source], count: int | None, ledger: Ledger) -> RangePartitioner:
    """Exactly `count` ranges, or by default as many as the inputs and their keys call for."""
    wanted = count or max(ledger.sc.defaultParallelism, *(source.partitions for source in sources))
    sample = weighted_sample(sources, [attrgetter("keys")] * len(sources), wanted, ledger)
    cuts = even_cuts(sample, wanted)
    if count:
        cuts += (cuts[-1:] or [None]) * (count - 1 - len(cuts))
    return RangePartitioner(cuts)


def partitioner_of(ranges: RangePartitioner) -> Partitioner:
    return Partitioner(ranges.num_partitions, ranges)


def ranges_of(partitioner: Partitioner | None) -> RangePartitioner | None:
    """The range layout that an RDD's partitioner stands for, if it does."""
    ranges = partitioner and partitioner.partitionFunc
    if isinstance(ranges, RangePartitioner) and partitioner == partitioner_of(ranges):
        return ranges
    return None


def lies_in(ranges: RangePartitioner, source: Source) -> bool:
    is_resident = source.origin in ranges._resident and source.holds_pairs
    return is_resident or ranges_of(source.partitioner) == ranges


def legs_into(
    ranges: RangePartitioner,
    source: Source,
    side: int,
    must_order: bool = True,
    match_nulls: bool = True,
    unmatchable: Unmatchable = Unmatchable.PLACE,
) -> list[Move | Stay]:
    """What brings the source into the layout, moving as little as it can."""
    if lies_in(ranges, source):
        straddles = ranges._resident.get(source.origin, False)
        return stay(source, side, RangePlacement(ranges._ranks), straddles)
    placement = RangePlacement(ranges._ranks, must_order)
    return [Move(source, Router(placement, side, 1, match_nulls, unmatchable))]


def _sorted_rows(task: Task, lane: int, runs: Sequence[Run]) -> Iterator[Rows]:
    return map(Batch.rows, sort_by_key(runs[0], task.scratch))


def _span(task: Task, batches: Batches) -> Iterator[list[list[Any]]]:
    """The partition's lowest and highest key, or an empty list."""
    span: list[Any] = []
    for batch in filter(None, batches):
        keys, ranks = span + batch.keys, list(map(rank, span)) + key_ranks(batch)
        with comparing(ranks):
            span = [keys[pick(range(len(keys)), key=ranks.__getitem__)] for pick in (min, max)]
    yield [span]
