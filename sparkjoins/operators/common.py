"""What the operators share: their hash exchange, their orderings and their plans."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Callable

from pyspark import RDD

from sparkjoins.kernels.groups import OrderBy
from sparkjoins.kernels.records import select
from sparkjoins.kernels.routing import Router, Unmatchable
from sparkjoins.planning.chooser import Decision, default_tasks
from sparkjoins.planning.hotkeys import Salting
from sparkjoins.planning.plan import Draft, Plan
from sparkjoins.planning.planner import unsampled
from sparkjoins.planning.request import Options, require_selector
from sparkjoins.planning.statistics import Statistics
from sparkjoins.runtime.exchange import Move, Reduce, Stay, exchange, lanes_for
from sparkjoins.runtime.layouts import hash_partitioner, hash_placement, is_hashed, stay_hashed
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.source import Source

PAIRWISE_OPTIONS = ("left_on", "right_on", "where", "validate")


def picker(name: str, selector: Any, owner: str) -> OrderBy:
    """What applies an option such as order_by to a list of values."""
    if selector is None:
        return None
    require_selector(name, selector)
    return partial(select, selector=selector, owner=owner)


def tasks_for(sources: Sequence[Source], options: Options, ledger: Ledger) -> int:
    return options.num_partitions or default_tasks(unsampled(sources), ledger.sc.defaultParallelism)


def by_key(
    sources: Sequence[Source],
    tasks: int,
    reduce: Reduce,
    ledger: Ledger,
    match_nulls: bool = True,
) -> RDD[Any]:
    """Bring equal keys together, with one side for each source. Drops no row, and runs no job."""
    placement = hash_placement(ledger.sc, tasks)
    stays = [is_hashed(source) and source.partitions == tasks for source in sources]
    lanes = 1 if any(stays) else lanes_for(tasks)
    unmatchable = Unmatchable.PLACE if match_nulls else Unmatchable.SPREAD
    legs: list[Move | Stay] = []
    for side, source in enumerate(sources):
        if stays[side]:
            legs += stay_hashed(source, side, placement)
        else:
            legs.append(Move(source, Router(placement, side, lanes, match_nulls, unmatchable)))
    partitioner = hash_partitioner(placement) if match_nulls else None
    return exchange(legs, tasks, reduce, ledger, len(sources), partitioner)


def run_planned(
    name: str,
    stats: Statistics,
    decision: Decision,
    ledger: Ledger,
    carry_out: Callable[[Draft], RDD[Any]],
) -> RDD[Any]:
    """Run an operator so that `explain` and `release` work on its result."""
    return Plan(Draft(name, stats, decision, ledger), carry_out).run()


def shuffling(tasks: int, salting: Salting | None = None) -> Decision:
    """The decision of an operator that shuffles once, and spreads whatever keys are hot."""
    if salting is None or not salting.grids:
        return Decision("shuffle", "Rows meet by key, in one shuffle.", tasks)
    reason = "Rows meet by key in one shuffle, and each hot key is spread over many tasks."
    return Decision("skew", reason, tasks, salting=salting)
