"""The as-of join: each left row with the right row of its key that is nearest in time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any, Callable

from pyspark import RDD

from sparkjoins.errors import ArgumentError, show
from sparkjoins.kernels import asof as kernel
from sparkjoins.kernels.asof import DIRECTIONS, AsOfRule, timed_flags, times_of
from sparkjoins.kernels.batch import Batch, lists_by_key
from sparkjoins.kernels.records import select
from sparkjoins.kernels.routing import Fan
from sparkjoins.kernels.rules import LEFT, RIGHT, SIDES, Rows
from sparkjoins.kernels.spill import Run
from sparkjoins.kernels.timeslices import SliceRouter
from sparkjoins.operators.common import run_planned, shuffling, tasks_for
from sparkjoins.planning.hotkeys import Balancer, Grid, Salting
from sparkjoins.planning.plan import Draft
from sparkjoins.planning.planner import unsampled
from sparkjoins.planning.request import Options, Request, join_type, require_selector
from sparkjoins.planning.statistics import KeyLoad
from sparkjoins.runtime.exchange import Move, exchange, lanes_for
from sparkjoins.runtime.layouts import hash_placement
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.quantiles import Weighted, even_cuts, weighted_sample
from sparkjoins.runtime.source import Batches
from sparkjoins.runtime.task import Task
from sparkjoins.strategies.shuffle import fate_of_unmatchable

Times = Callable[[list[Any]], list[Any]]

_SLICE_LANE = -1
_ROWS_PER_PARTITION_BITS = 40


def asof_join(
    left: RDD[Any],
    right: RDD[Any],
    how: str = "left",
    *,
    left_time: Any,
    right_time: Any,
    direction: str = "backward",
    tolerance: Any = None,
    allow_exact: bool = True,
    **options: Any,
) -> RDD[Any]:
    """`(key, (v, w))` with the nearest `w` in time, as pandas' merge_asof. Inputs need no order.

    `left_time` and `right_time` pick a value's time: a function, a field's name or an index. A
    time that is None or NaN matches nothing. Runs one job, to cut large keys into slices of time.

    >>> trades, quotes = sc.parallelize([("X", 10)]), sc.parallelize([("X", 7), ("X", 12)])
    >>> asof_join(trades, quotes, left_time=int, right_time=int).collect()
    [('X', (10, 7))]
    """
    require_selector("left_time", left_time)
    require_selector("right_time", right_time)
    if direction not in DIRECTIONS:
        raise ArgumentError(f"direction must be {', '.join(DIRECTIONS)}, not {show(direction)}.")
    if tolerance is not None and not _is_distance(tolerance):
        raise ArgumentError(
            f"tolerance must be a number or a timedelta, and not negative: {show(tolerance)}."
        )
    given = Options.of(options, without=("where", "validate"))
    request = Request.of(left, right, join_type(how, ("left", "inner")), given)
    rule = AsOfRule(request.rule, direction, tolerance, allow_exact)
    ledger = Ledger(left.context)
    tasks = tasks_for(request.sources, given, ledger)
    times = [
        partial(select, selector=selector, owner=source.name)
        for selector, source in zip((left_time, right_time), request.sources)
    ]
    sources = [
        request.sources[LEFT].each(partial(_with_times, times[LEFT])),
        request.sources[RIGHT].ungroupable().through(partial(_with_places, times[RIGHT])),
    ]
    picks = [partial(_keys_and_times, own_times, given.match_nulls) for own_times in times]
    sample = weighted_sample(request.sources, picks, tasks, ledger)
    cuts, salting = _slices(sample, tasks)

    def carry_out(draft: Draft) -> RDD[Any]:
        moves = [Move(sources[side], _router(side, cuts, salting, rule, draft)) for side in SIDES]
        return exchange(moves, tasks, partial(_match, rule), draft.ledger)

    stats = unsampled(request.sources)
    return run_planned("as of", stats, shuffling(tasks, salting), ledger, carry_out)


def _is_distance(tolerance: Any) -> bool:
    try:
        return bool(tolerance >= tolerance - tolerance)
    except TypeError:
        return False


def _with_times(times: Times, batch: Batch) -> Batch:
    return batch.with_values(list(zip(times(batch.values), batch.values)))


def _with_places(times: Times, task: Task, batches: Batches) -> Batches:
    places = count(task.index << _ROWS_PER_PARTITION_BITS)

    def placed(batch: Batch) -> Batch:
        return _only_timed(batch.with_values(list(zip(times(batch.values), places, batch.values))))

    return map(placed, batches)


def _only_timed(batch: Batch) -> Batch:
    flags = timed_flags(times_of(batch.values))
    return batch if flags is None else batch.select(flags)


def _keys_and_times(times: Times, match_nulls: bool, batch: Batch) -> list[tuple[Any, Any]]:
    batch = _only_timed(_with_times(times, batch.only_matchable(match_nulls)))
    return list(zip(batch.keys, times_of(batch.values)))


def _slices(sample: Sequence[Weighted], tasks: int) -> tuple[dict[Any, list[Any]], Salting]:
    """For each hot key, the times at which it is cut and a task for each slice."""
    keys = [key for (key, _), _ in sample]
    by_key = lists_by_key(keys, [(time, weight) for (_, time), weight in sample])
    loads = [KeyLoad(key, (sum(weight for _, weight in it),)) for key, it in by_key.items()]
    total = sum(weight for _, weight in sample)
    # The driver cannot hash as executors do, so only keys large enough to slice are placed.
    large = [load for load in loads if load.rows[0] > total / tasks / 4]
    balancer = Balancer(large, lambda key: key.rows[0], total, tasks)
    cuts, grids = {}, []
    for load in balancer.hot:
        cuts[load.key] = even_cuts(by_key[load.key], balancer.cells_for(load.rows[0]))
        slices = len(cuts[load.key]) + 1
        grids.append(Grid(load, (slices,), balancer.take(slices, load.rows[0] / slices)))
    return cuts, Salting(grids)


def _router(
    side: int, cuts: dict[Any, list[Any]], salting: Salting, rule: AsOfRule, draft: Draft
) -> SliceRouter:
    tasks = draft.decision.num_partitions
    fans = [
        Fan(grid.key.key, [[(task, _SLICE_LANE, side)] for task in grid.tasks])
        for grid in salting.grids
    ]
    placement = hash_placement(draft.ledger.sc, tasks)
    unmatchable = fate_of_unmatchable(rule.join.preserves(side), spreads=True)
    return SliceRouter(
        cuts, placement, side, lanes_for(tasks), rule.join.match_nulls, unmatchable, fans
    )


def _match(rule: AsOfRule, task: Task, lane: int, runs: Sequence[Run]) -> Iterator[Rows]:
    return kernel.asof_join(runs, rule, task.scratch)
