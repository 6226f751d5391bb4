"""Join and reduce in one pass: each joining task totals its own rows, and only totals move on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Callable

from pyspark import RDD

from sparkjoins.kernels.records import Reader
from sparkjoins.kernels.reduce import Combine, combine_all, combine_early
from sparkjoins.kernels.rules import Rows
from sparkjoins.kernels.spill import Run
from sparkjoins.operators.common import by_key
from sparkjoins.planning import planner
from sparkjoins.planning.plan import Draft, Plan
from sparkjoins.planning.request import Options, Request, join_type, require_function
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.source import Source, run_tasks
from sparkjoins.runtime.task import Task
from sparkjoins.strategies import auto

OfRow = Callable[[Any, Any, Any], Any]


def join_aggregate(
    left: RDD[Any],
    right: RDD[Any],
    how: str = "inner",
    *,
    by: OfRow,
    value: OfRow,
    combine: Combine,
    **options: Any,
) -> RDD[Any]:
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
    for name, function in (("by", by), ("value", value), ("combine", combine)):
        require_function(name, function)
    given = Options.of(options)
    how = join_type(how, ("inner", "left", "right", "full"))
    # The count that was asked for is the result's. The join picks its own.
    request = Request.of(left, right, how, replace(given, num_partitions=None))
    ledger, limit = Ledger(left.context), request.sources[0].memory_limit

    def carry_out(draft: Draft) -> RDD[Any]:
        joined = auto.run(request, draft)
        totals = run_tasks(joined, partial(_total_early, by, value, combine), limit)
        source = Source.of(totals, Reader("the groups"), limit)
        tasks = given.num_partitions or source.partitions
        return by_key([source], tasks, partial(_total, combine), draft.ledger)

    stats, decision = planner.choose_for(request, ledger)
    return Plan(planner.draft(request, stats, decision, ledger), carry_out).run()


def _total_early(
    by: OfRow, value: OfRow, combine: Combine, task: Task, joined: Iterable[Any]
) -> list[Rows]:
    rows = ((by(key, v, w), value(key, v, w)) for key, (v, w) in joined)
    return [combine_early(rows, combine, task.scratch)]


def _total(combine: Combine, task: Task, lane: int, runs: Sequence[Run]) -> Iterator[Rows]:
    return combine_all(runs[0], combine, task.scratch)
