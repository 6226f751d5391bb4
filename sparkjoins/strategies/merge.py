"""The range-merge join: both inputs in one layout, merged in place and in key order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from pyspark import RDD

from sparkjoins.kernels.hashjoin import validate
from sparkjoins.kernels.mergejoin import merge_join
from sparkjoins.kernels.rules import LEFT, SIDES, JoinRule, Rows
from sparkjoins.kernels.spill import Run
from sparkjoins.planning.plan import Draft
from sparkjoins.planning.request import Request
from sparkjoins.runtime.exchange import Move, Stay, exchange
from sparkjoins.runtime.layouts import stay_custom
from sparkjoins.runtime.ranges import RangePartitioner, legs_into, partitioner_of, ranges_of
from sparkjoins.runtime.task import Task
from sparkjoins.strategies.shuffle import fate_of_unmatchable, slimmed


def run(request: Request, draft: Draft, ranges: RangePartitioner | None = None) -> RDD[Any]:
    """Join in `ranges`, or else in the layout of the side that stays."""
    decision, rule = draft.decision, request.rule
    ranges = ranges or ranges_of(request.sources[decision.in_place[0]].partitioner)
    legs: list[Move | Stay] = []
    # The chooser's pick must give the rows that a shuffle would, even for keys with no order.
    must_order = decision.forced and ranges is not None
    if ranges is None:  # both sides have one partitioner of the user's
        for side, source in zip(SIDES, request.sources):
            legs += stay_custom(source, side)
        partitioner = request.sources[LEFT].partitioner
    else:
        partitioner = partitioner_of(ranges)
        for side, source in zip(SIDES, request.sources):
            if side not in decision.in_place:
                source = slimmed(source, side, rule)
                if rule.preserves(side) and not must_order:
                    partitioner = None  # a key with no order would be out of its place
            unmatchable = fate_of_unmatchable(rule.preserves(side), spreads=False)
            legs += legs_into(ranges, source, side, must_order, rule.match_nulls, unmatchable)
    reduce = partial(_merge, rule, must_order)
    return exchange(legs, decision.num_partitions, reduce, draft.ledger, partitioner=partitioner)


def _merge(
    rule: JoinRule, must_order: bool, task: Task, lane: int, runs: Sequence[Run]
) -> Iterator[Rows]:
    validate(runs, rule, task.scratch)
    return merge_join(runs, rule, task.scratch, must_order)
