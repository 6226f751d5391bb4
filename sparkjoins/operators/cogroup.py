"""Grouping with a secondary sort."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from pyspark import RDD

from sparkjoins.errors import ArgumentError
from sparkjoins.kernels.groups import Group, OrderBy, groups
from sparkjoins.kernels.spill import Run
from sparkjoins.operators.common import by_key, picker, run_planned, shuffling, tasks_for
from sparkjoins.planning.plan import Draft
from sparkjoins.planning.planner import unsampled
from sparkjoins.planning.request import Options, open_sources
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.task import Task


def cogroup(first: RDD[Any], *more: RDD[Any], order_by: Any = None, **options: Any) -> RDD[Any]:
    """`(key, (values, values, ...))`, one iterable per input. Runs no job.

    The iterables have a length and can be read again. A key's values are lists while they fit in
    `memory_limit`, and are read from disk beyond it. `order_by` sorts them: one function or field
    for all inputs, or a list with one (or None) for each.

    >>> clicks = sc.parallelize([("ada", 3), ("ada", 1)])
    >>> cogroup(clicks, sc.parallelize([("ada", 9)]), order_by=lambda time: time).collect()
    [('ada', ([1, 3], [9]))]
    """
    unused = ("missing", "where", "validate", *(() if len(more) == 1 else ("left_on", "right_on")))
    given = Options.of(options, without=unused)
    sources = open_sources([first, *more], given)
    selectors = order_by if isinstance(order_by, (list, tuple)) else [order_by] * len(sources)
    if len(selectors) != len(sources):
        raise ArgumentError(
            f"order_by has {len(selectors)} entries for {len(sources)} inputs. Pass one function "
            "for all of them, or one (or None) for each."
        )
    orders = [picker("order_by", it, source.name) for it, source in zip(selectors, sources)]
    ledger = Ledger(first.context)
    tasks = tasks_for(sources, given, ledger)
    reduce = partial(_group, orders, given.match_nulls)

    def carry_out(draft: Draft) -> RDD[Any]:
        return by_key(sources, tasks, reduce, draft.ledger, given.match_nulls)

    return run_planned("cogroup", unsampled(sources), shuffling(tasks), ledger, carry_out)


def _group(
    orders: Sequence[OrderBy], match_nulls: bool, task: Task, lane: int, runs: Sequence[Run]
) -> Iterator[Iterable[Group]]:
    return groups(runs, orders, match_nulls, task.scratch)
