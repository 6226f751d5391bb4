"""Aggregates, groups, pairs, cross products and distinct counts."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Callable, Literal, TypeVar

from pyspark import RDD

from sparkjoins.api.inputs import Input, Records, open_inputs, require_columns
from sparkjoins.api.joins import JoinCall
from sparkjoins.api.options import (
    Options,
    join_type,
    public,
    require_function,
    require_selector,
)
from sparkjoins.api.plan import run
from sparkjoins.api.shapes import Shape
from sparkjoins.api.typed import Full, Inner, Left, Right, Size, Validate, Where
from sparkjoins.errors import ArgumentError
from sparkjoins.execution.source import Source
from sparkjoins.kernels.joins.groups import OrderBy
from sparkjoins.kernels.joins.pairs import PairRule
from sparkjoins.kernels.rows.records import Selector, itself, picker
from sparkjoins.operators import aggregate, cross, grouping
from sparkjoins.planning.resources import largest_first
from sparkjoins.planning.statistics import SampleRequest
from sparkjoins.strategies.chooser import choose

A = TypeVar("A")
B = TypeVar("B")


@public
def join_aggregate(
    left: Input[Any],
    right: Input[Any],
    how: Literal[Inner, Left, Right, Full] = "inner",
    *,
    by: Callable[[Any, Any, Any], A],
    value: Callable[[Any, Any, Any], B],
    combine: Callable[[B, B], B],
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
) -> RDD[tuple[A, B]]:
    """`(group, total)`: `value(k, v, w)` of the joined rows, combined within each `by(k, v, w)`.

    Plans as `join` does. Joined rows are never stored or shuffled. `combine` must be associative
    and commutative. It may change and return its first argument if `value` makes a new object
    for each row; `v` and `w` are shared between rows, and must be left as they are.

    >>> pay = sc.parallelize([("ada", 30), ("bob", 50)])
    >>> homes = sc.parallelize([("ada", "UK"), ("bob", "UK")])
    >>> sums = join_aggregate(
    ...     pay, homes, by=lambda k, amount, country: country,
    ...     value=lambda k, amount, country: (amount, 1),
    ...     combine=lambda a, b: (a[0] + b[0], a[1] + b[1]))
    >>> sums.mapValues(lambda total: total[0] / total[1]).collect()
    [('UK', 40.0)]
    """
    call = replace(JoinCall.open(locals()), shape=None)
    for name, function in (("by", by), ("value", value), ("combine", combine)):
        require_function(name, function)
    join_type(how, ("inner", "left", "right", "full"))
    # The count that was asked for is the result's. The join picks its own.
    settings = call.executor.settings
    call.executor.settings = replace(settings, num_partitions=None)
    call.sampled_for_chooser()
    return call.plan(
        lambda join: aggregate.totalled(choose(join), by, value, combine, settings)
    ).run()


@public
def cogroup(
    first: Input[Any],
    *more: Input[Any],
    order_by: Selector | Sequence[Selector | None] | None = None,
    on: Selector | None = None,
    left_on: Selector | None = None,
    right_on: Selector | None = None,
    num_partitions: int | None = None,
    match_nulls: bool = True,
    memory_limit: Size | None = None,
) -> RDD[tuple[Any, tuple[Collection[Any], ...]]]:
    """`(key, (values, values, ...))`, one iterable per input. Runs no job.

    The iterables have a length and can be read again. A key's values are lists while they fit in
    `memory_limit`, and are read from disk beyond it. `order_by` sorts them: a function, a field or
    a list of fields, for all inputs. A list that holds a function, a list or None has an entry for
    each input.

    >>> clicks = sc.parallelize([("ada", 3), ("ada", 1)])
    >>> cogroup(clicks, sc.parallelize([("ada", 9)]), order_by=lambda time: time).collect()
    [('ada', ([1, 3], [9]))]
    """
    options = Options.of(locals())
    if len(more) != 1 and (left_on, right_on) != (None, None):
        raise ArgumentError("left_on= and right_on= need exactly two inputs. Pass on=.")
    executor = open_inputs([first, *more], options)
    sources = executor.sources
    selectors: Sequence[Any] = [order_by] * len(sources)
    if isinstance(order_by, (list, tuple)) and not all(
        isinstance(it, (str, int)) for it in order_by
    ):
        selectors = order_by
    if len(selectors) != len(sources):
        raise ArgumentError(
            f"order_by has {len(selectors)} entries for {len(sources)} inputs. Pass one function "
            "for all of them, or one (or None) for each."
        )
    orders = [_picker("order_by", *it) for it in zip(selectors, sources)]
    return run("cogroup", partial(grouping.plan_cogroup, orders, options.match_nulls), executor)


@public
def self_pairs(
    rdd: Input[Any],
    order_by: Selector | None = None,
    where: Where | None = None,
    *,
    on: Selector | None = None,
    num_partitions: int | None = None,
    match_nulls: bool = True,
    memory_limit: Size | None = None,
) -> RDD[tuple[Any, tuple[Any, Any]]]:
    """`(key, (first, second))` for every two rows of a key, once. Runs one job, to find large keys.

    Equal rows pair; a row never pairs with itself. `order_by` decides which of the two is first,
    and `where(first, second)` which pairs come out.

    >>> people = sc.parallelize([("Oslo", "bo"), ("Oslo", "al"), ("Rome", "cy")])
    >>> self_pairs(people, order_by=lambda name: name).collect()
    [('Oslo', ('al', 'bo'))]
    """
    options = Options.of(locals())
    executor = open_inputs([rdd], options)
    rule = PairRule(_picker("order_by", order_by, executor.sources[0]), where, options.match_nulls)
    executor.sample([SampleRequest(0, every_partition=True)], options.match_nulls)
    return run(
        "self_pairs", partial(grouping.plan_pairs, rule), executor, Shape.of(executor, [0, 0])
    )


@public
def cross_join(
    left: Input[A],
    right: Input[B],
    where: Callable[[A, B], Any] | None = None,
    *,
    num_partitions: int | None = None,
    broadcast_limit: Size | None = None,
    memory_limit: Size | None = None,
) -> RDD[tuple[A, B]]:
    """`(a, b)` for every record of each, if `where(a, b)`. Each input is evaluated once.

    Runs a job or two to stage and measure the inputs. A side within `broadcast_limit` goes to
    every worker. Otherwise the rows meet on a grid of tasks.

    >>> sorted(cross_join(sc.parallelize("ab"), sc.parallelize([1, 2])).collect())
    [('a', 1), ('a', 2), ('b', 1), ('b', 2)]
    """
    executor = open_inputs([left, right], Options.of(locals()), keys=[[], []])
    for side in reversed(largest_first(executor.scans)):
        executor.stage_and_measure(side)
        if cross.is_tiny(executor.scans[side], executor.settings):
            break
    return run(
        "cross", partial(cross.plan, where), executor, Shape.of(executor, [0, 1], has_key=False)
    )


@public
def count_distinct(
    rdd: Records[Any],
    *,
    on: Selector | None = None,
    num_partitions: int | None = None,
    match_nulls: bool = True,
    memory_limit: Size | None = None,
) -> int:
    """How many different records there are, or with `on`, different keys. Runs one job.

    With `match_nulls=False`, None and NaN are not counted, as in SQL.

    >>> count_distinct(sc.parallelize([1, 1.0, "1", None]))
    3
    """
    options = Options.of(locals())
    executor = open_inputs([rdd], options, [itself if on is None else on])
    root = aggregate.count_distinct(options.match_nulls, executor.scans[0], executor.settings)
    return sum(executor.run_and_collect(root, "count distinct"))


@public
def count_distinct_by_key(
    rdd: Records[Any],
    value: Selector | None = None,
    *,
    on: Selector | None = None,
    num_partitions: int | None = None,
    match_nulls: bool = True,
    memory_limit: Size | None = None,
) -> RDD[tuple[Any, int]]:
    """`(key, how many different values it has)`. Runs no job; a hot key uses every task.

    `value` picks what to count from each value: a function, a field or a list of fields. With
    `match_nulls=False`, rows whose key is None or NaN are left out.

    >>> count_distinct_by_key(sc.parallelize([("a", 1), ("a", 1), ("a", 2)])).collect()
    [('a', 2)]
    """
    options = Options.of(locals())
    executor = open_inputs([rdd], options)
    pick = _picker("value", value, executor.sources[0])
    planner = partial(aggregate.count_distinct_by_key, pick, options.match_nulls)
    return run("count_distinct_by_key", planner, executor)


def _picker(name: str, selector: Any, source: Source) -> OrderBy:
    if selector is None:
        return None
    require_selector(name, selector)
    require_columns(source, selector)
    return picker(selector, source.name)
