"""The joins that match by order as well as by key."""

from __future__ import annotations

import uuid
from functools import partial
from typing import Any, Literal

from pyspark import RDD

from sparkjoins.api.inputs import Input, open_inputs, require_columns
from sparkjoins.api.options import (
    Options,
    join_type,
    public,
    require_one_of,
    require_selector,
)
from sparkjoins.api.plan import run
from sparkjoins.api.shapes import Shape
from sparkjoins.api.typed import How, Inner, Left, Size, Where, with_row_types
from sparkjoins.errors import ArgumentError, show
from sparkjoins.kernels.joins.asof import DIRECTIONS, AsOf
from sparkjoins.kernels.joins.intervals import CLOSED, Bounds, IntervalJoin
from sparkjoins.kernels.keys.ordering import rank
from sparkjoins.kernels.rows.records import Picker, Selector, picker
from sparkjoins.operators import ordered


@public
def asof_join(
    left: Input[Any],
    right: Input[Any],
    how: Literal[Left, Inner] = "left",
    *,
    left_time: Selector,
    right_time: Selector,
    direction: Literal["backward", "forward", "nearest"] = "backward",
    tolerance: Any = None,
    allow_exact: bool = True,
    on: Selector | None = None,
    left_on: Selector | None = None,
    right_on: Selector | None = None,
    num_partitions: int | None = None,
    missing: Any = None,
    match_nulls: bool = True,
    memory_limit: Size | None = None,
) -> RDD[tuple[Any, tuple[Any, Any]]]:
    """`(key, (v, w))` with the nearest `w` in time, as pandas' merge_asof. Inputs need no order.

    `left_time` and `right_time` pick a value's time: a function, a field's name or an index. A
    time that is None or NaN matches nothing. Runs one job, to cut large keys into slices of time.

    >>> trades, quotes = sc.parallelize([("X", 10)]), sc.parallelize([("X", 7), ("X", 12)])
    >>> asof_join(trades, quotes, left_time=int, right_time=int).collect()
    [('X', (10, 7))]
    """
    options = Options.of(locals(), may_lack_key=True)
    times = _picker("left_time", left_time), _picker("right_time", right_time)
    require_one_of("direction", direction, DIRECTIONS)
    if tolerance is not None and not _is_distance(tolerance):
        raise ArgumentError(
            f"tolerance must be a number or a timedelta, and not negative: {show(tolerance)}."
        )
    rule = options.rule(join_type(how, ("left", "inner")))
    kernel = AsOf(
        rule, times[0], direction, None if tolerance is None else rank(tolerance), allow_exact
    )
    executor = open_inputs([left, right], options)
    require_columns(executor.sources[0], left_time)
    require_columns(executor.sources[1], right_time)
    executor.sample(ordered.samples_of_times(times, executor.settings), options.match_nulls)
    planner = partial(ordered.plan_asof, kernel, times[1])
    return run("as of", planner, executor, Shape.of_join(executor, rule))


@with_row_types
@public
def interval_join(
    left: Input[Any],
    right: Input[Any],
    how: How = "inner",
    *,
    left_start: Selector,
    right_start: Selector,
    left_end: Selector | None = None,
    right_end: Selector | None = None,
    closed: Literal["left", "right", "both", "neither"] = "left",
    on: Selector | None = None,
    left_on: Selector | None = None,
    right_on: Selector | None = None,
    num_partitions: int | None = None,
    missing: Any = None,
    match_nulls: bool = True,
    where: Where | None = None,
    broadcast_limit: Size | None = None,
    memory_limit: Size | None = None,
) -> RDD[Any]:
    """`(key, (v, w))` where a point lies in an interval, or two intervals share a point.

    The bounds are picked from the values. A side with no end holds points, and an interval's None,
    NaN, NaT or pandas.NA is unbounded. `on=[]` joins with no key. Runs one job to sample, and one
    more to broadcast.

    >>> visits, shifts = sc.parallelize([("ada", 10)]), sc.parallelize([("ada", (9, 17))])
    >>> interval_join(visits, shifts, left_start=int, right_start=0, right_end=1).collect()
    [('ada', (10, (9, 17)))]
    """
    options = Options.of(locals(), may_lack_key=True)
    require_one_of("closed", closed, CLOSED)
    if left_end is None and right_end is None:
        raise ArgumentError(
            "Pass left_end, right_end or both: a side with no end holds points. To match points "
            "with points, use sj.join or sj.asof_join."
        )

    def bounds(side: str, start: Selector, end: Selector | None) -> Bounds:
        ends = None if end is None else _picker(f"{side}_end", end)
        return Bounds(_picker(f"{side}_start", start), ends, closed, options.match_nulls)

    both = bounds("left", left_start, left_end), bounds("right", right_start, right_end)
    rule = options.rule(join_type(how))
    kernel = IntervalJoin(rule, both, uuid.uuid4().hex)
    executor = open_inputs([left, right], options)
    require_columns(executor.sources[0], left_start, left_end)
    require_columns(executor.sources[1], right_start, right_end)
    if ordered.broadcast_side(kernel, executor.scans) is None:
        requests = ordered.samples_of_times([it.start for it in both], executor.settings)
        executor.sample(requests, options.match_nulls)
    planner = partial(ordered.plan_intervals, kernel)
    return run(f"{join_type(how)}, by interval", planner, executor, Shape.of_join(executor, rule))


def _picker(name: str, selector: Any) -> Picker:
    require_selector(name, selector)
    return picker(selector, f"the {name.partition('_')[0]} input")


def _is_distance(tolerance: Any) -> bool:
    try:
        return bool(tolerance >= tolerance - tolerance)
    except TypeError:
        return False
