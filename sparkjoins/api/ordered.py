"""The joins that match by order as well as by key."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from functools import partial
from numbers import Number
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
from sparkjoins.api.plan import run, warn
from sparkjoins.api.shapes import Shape
from sparkjoins.api.typed import How, Inner, Left, Size, Validate, Where, with_row_types
from sparkjoins.errors import ArgumentError, show
from sparkjoins.execution.executor import Executor
from sparkjoins.kernels.joins.asof import DIRECTIONS, AsOf
from sparkjoins.kernels.joins.interval_index import CLOSED, Bounds
from sparkjoins.kernels.joins.intervals import IntervalJoin
from sparkjoins.kernels.joins.rules import SIDE_NAMES, JoinRule
from sparkjoins.kernels.keys.ordering import rank
from sparkjoins.kernels.rows.records import Picker, Selector, picker
from sparkjoins.operators import ordered
from sparkjoins.planning.nodes import Scan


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
    broadcast_limit: Size | None = None,
    memory_limit: Size | None = None,
) -> RDD[tuple[Any, tuple[Any, Any]]]:
    """`(key, (v, w))` with the nearest `w` in time, as pandas' merge_asof. Inputs need no order.

    `left_time` and `right_time` pick a value's time: a function, a field's name or an index. A
    time that is None or NaN matches nothing. Runs jobs to sample, and to broadcast a small right
    side.

    >>> trades, quotes = sc.parallelize([("X", 10)]), sc.parallelize([("X", 7), ("X", 12)])
    >>> asof_join(trades, quotes, left_time=int, right_time=int).collect()
    [('X', (10, 7))]
    """
    options = Options.of(locals(), may_lack_key=True)
    times = _picker("left_time", left_time), _picker("right_time", right_time)
    require_one_of("direction", direction, DIRECTIONS)
    tolerance = None if _is_infinite(tolerance) else tolerance
    if tolerance is not None and not _is_distance(tolerance):
        raise ArgumentError(
            f"tolerance must be a number or a timedelta, and not negative: {show(tolerance)}."
        )
    rule = options.rule(join_type(how, ("left", "inner")))
    limit = None if tolerance is None else rank(tolerance)
    kernel = AsOf(rule, times[0], direction, limit, bool(allow_exact), times[1], uuid.uuid4().hex)
    executor = open_inputs([left, right], options)
    require_columns(executor.sources[0], left_time)
    require_columns(executor.sources[1], right_time)
    points = [Bounds(it, None, "left", options.match_nulls) for it in times]
    _sample(executor, ordered.ASOF_DISTRIBUTION, points)
    planner = partial(ordered.plan_asof, kernel)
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
    validate: Validate | None = None,
    broadcast_limit: Size | None = None,
    memory_limit: Size | None = None,
) -> RDD[Any]:
    """`(key, (v, w))` where a point lies in an interval, or two intervals share a point.

    The bounds are picked from the values. A side with no end holds points, and an interval's None,
    NaN, NaT or pandas.NA is unbounded. `on=[]` joins with no key. `validate="m:1"` refuses a left
    row that has several matches. Runs jobs to sample, and to broadcast a small side.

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
    _sample(executor, rule, both)
    for scan, name in zip(executor.scans, SIDE_NAMES):
        warn_if_swapped(scan, f"{name}_start", f"{name}_end")
    planner = partial(ordered.plan_intervals, kernel)
    return run(f"{join_type(how)}, by interval", planner, executor, Shape.of_join(executor, rule))


def _sample(executor: Executor, rule: JoinRule, bounds: Sequence[Bounds]) -> None:
    match_nulls = bounds[0].match_nulls
    while requests := ordered.samples_needed(rule, bounds, executor.scans, executor.settings):
        executor.sample(requests, match_nulls)
    for scan, own in zip(list(executor.scans), bounds):
        if own.end and scan.properties.is_broadcast:  # its size is known, but not its bounds
            executor.sample([ordered.sample_of_bounds(scan.position, own)], match_nulls)


def warn_if_swapped(scan: Scan, start: str, end: str) -> None:
    if ordered.are_swapped(scan.stats):
        warn(
            f"Most sampled intervals of the {scan.name} input end before they start, and so match "
            f"nothing. Are {start} and {end} swapped?"
        )


def _picker(name: str, selector: Any) -> Picker:
    require_selector(name, selector)
    return picker(selector, f"the {name.partition('_')[0]} input")


def _is_distance(tolerance: Any) -> bool:
    try:
        return bool(tolerance >= tolerance - tolerance)
    except (TypeError, ArithmeticError):
        return False


def _is_infinite(tolerance: Any) -> bool:
    return isinstance(tolerance, Number) and str(tolerance) in ("inf", "Infinity")
