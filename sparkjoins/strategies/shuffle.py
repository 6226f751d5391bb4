"""The reduce-side join: both inputs meet by key, and one that is already in place stays there."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from pyspark import RDD

from sparkjoins.kernels.batch import Batch
from sparkjoins.kernels.hashjoin import hash_join, validate
from sparkjoins.kernels.routing import Router, Unmatchable
from sparkjoins.kernels.rules import LEFT, SIDES, JoinRule, Rows
from sparkjoins.kernels.spill import Run, Scratch
from sparkjoins.planning.plan import Draft
from sparkjoins.planning.request import Request
from sparkjoins.runtime.exchange import Move, Stay, exchange, lanes_for
from sparkjoins.runtime.layouts import (
    hash_partitioner,
    hash_placement,
    is_hashed,
    stay_custom,
    stay_hashed,
)
from sparkjoins.runtime.ranges import legs_into, ranges_of
from sparkjoins.runtime.source import Source
from sparkjoins.runtime.task import Task
from sparkjoins.strategies import skew

# How much small rows typically grow, from Spark's compressed cache to Python's objects.
_SWELLING = 16


def run(request: Request, draft: Draft) -> RDD[Any]:
    decision, rule, ledger = draft.decision, request.rule, draft.ledger
    tasks = decision.num_partitions
    placement = hash_placement(ledger.sc, tasks, decision.mixing)
    partitioner = hash_partitioner(placement)
    grids = decision.salting.grids if decision.salting else ()
    # Spreading null keys costs the result its partitioner, which salting gives up anyway.
    spreads = decision.salting is not None or not rule.match_nulls
    claims = decision.salting is None
    lanes = 1 if decision.in_place else lanes_for(tasks, _tables_needed(request, draft))
    legs: list[Move | Stay] = []
    for side, source in zip(SIDES, request.sources):
        if side not in decision.in_place:
            unmatchable = fate_of_unmatchable(rule.preserves(side), spreads)
            claims = claims and unmatchable is not Unmatchable.SPREAD
            fans = [skew.fan(grid, side, rule) for grid in grids]
            router = Router(placement, side, lanes, rule.match_nulls, unmatchable, fans)
            legs.append(Move(slimmed(source, side, rule), router))
        elif is_hashed(source):
            legs += stay_hashed(source, side, placement)
        else:  # both sides have one range layout, or one partitioner of the user's
            ranges = ranges_of(source.partitioner)
            legs += legs_into(ranges, source, side) if ranges else stay_custom(source, side)
            partitioner = request.sources[LEFT].partitioner or partitioner
    reduce = partial(_join_lane, rule, skew.lane_rules(rule))
    return exchange(legs, tasks, reduce, ledger, partitioner=partitioner if claims else None)


def _tables_needed(request: Request, draft: Draft) -> int:
    """How many tables the smaller input fills by half, or 0 if its size is unknown."""
    size = min(side.size or _SWELLING * (side.stored_bytes or 0) for side in draft.statistics.sides)
    return int(2 * size) // Scratch(request.sources[LEFT].memory_limit).table_bytes


def fate_of_unmatchable(is_preserved: bool, spreads: bool) -> Unmatchable:
    if not is_preserved:
        return Unmatchable.DROP
    return Unmatchable.SPREAD if spreads else Unmatchable.PLACE


def slimmed(source: Source, side: int, rule: JoinRule) -> Source:
    """The source without values or repeats, where the join has no use for them."""
    return source.each(Batch.distinct_keys) if rule.needs_only_keys(side) else source


def _join_lane(
    rule: JoinRule, salted: Mapping[int, JoinRule], task: Task, lane: int, runs: Sequence[Run]
) -> Iterator[Rows]:
    rule = salted.get(lane, rule)
    validate(runs, rule, task.scratch)
    return hash_join(runs, rule, task.scratch)
