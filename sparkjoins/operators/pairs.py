"""Every unordered pair within a key.

A large block is dealt into g groups. Each of the g (g + 1) / 2 cells of their triangle pairs two
groups with each other, or one with itself, so no pair is made twice and then thrown away.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations
from math import ceil, sqrt
from typing import Any, Callable

from pyspark import RDD

from sparkjoins.kernels import pairs as kernel
from sparkjoins.kernels.pairs import FIRST, SECOND, WITHIN, PairRule
from sparkjoins.kernels.routing import Address, Fan, Router, Unmatchable
from sparkjoins.kernels.rules import Rows
from sparkjoins.kernels.spill import Run
from sparkjoins.operators.common import PAIRWISE_OPTIONS, picker, run_planned, shuffling, tasks_for
from sparkjoins.planning.hotkeys import Balancer, Grid, Salting
from sparkjoins.planning.plan import Draft
from sparkjoins.planning.request import Options, open_sources, require_function
from sparkjoins.planning.sampling import sample
from sparkjoins.planning.statistics import KeyLoad, Side, Statistics, common_keys
from sparkjoins.runtime.exchange import Move, exchange, lanes_for
from sparkjoins.runtime.layouts import hash_placement
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.task import Task

# The share of an average task that a cell should carry. Smaller cells mean more copies of a row.
_CELL_SHARE = 0.3


def self_pairs(
    rdd: RDD[Any],
    order_by: Any = None,
    where: Callable[[Any, Any], Any] | None = None,
    **options: Any,
) -> RDD[Any]:
    """`(key, (first, second))` for every two rows of a key, once. Runs one job, to find large keys.

    Equal rows pair; a row never pairs with itself. `order_by` decides which of the two is first,
    and `where(first, second)` which pairs come out.

    >>> people = sc.parallelize([("Oslo", "bo"), ("Oslo", "al"), ("Rome", "cy")])
    >>> self_pairs(people, order_by=lambda name: name).collect()
    [('Oslo', ('al', 'bo'))]
    """
    given = Options.of(options, without=(*PAIRWISE_OPTIONS, "missing"))
    if where is not None:
        require_function("where", where)
    (source,) = open_sources([rdd], given)
    rule = PairRule(picker("order_by", order_by, source.name), where, given.match_nulls)
    ledger = Ledger(rdd.context)
    tasks = tasks_for([source], given, ledger)
    (side,) = sample([source], given.match_nulls, ledger, every_partition=True)
    salting = _triangles(side, tasks)

    def carry_out(draft: Draft) -> RDD[Any]:
        placement, fans = hash_placement(ledger.sc, tasks), list(map(_fan, salting.grids))
        router = Router(
            placement, WITHIN, lanes_for(tasks), rule.match_nulls, Unmatchable.DROP, fans
        )
        return exchange([Move(source, router)], tasks, partial(_pair, rule), draft.ledger, sides=3)

    return run_planned(
        "self_pairs", Statistics((side,)), shuffling(tasks, salting), ledger, carry_out
    )


def _load(key: KeyLoad) -> float:
    return key.rows[0] * (key.rows[0] + 1) / 2


def _triangles(side: Side, tasks: int) -> Salting:
    """Grids whose tasks list the cells of two groups, and then those of one."""
    common = common_keys([side])
    rest = max(0.0, (side.rows or 0) - side.unmatchable - sum(key.rows[0] for key in common))
    total = sum(map(_load, common)) + rest * (rest / max(side.distinct - len(common), 1) + 1) / 2
    balancer = Balancer(common, _load, total, tasks)
    grids = []
    for key in balancer.hot:
        count = min(ceil(sqrt(2 * _load(key) / (_CELL_SHARE * balancer.mean))), int(key.rows[0]))
        cell = 2 * _load(key) / count**2
        loads = [cell] * (count * (count - 1) // 2) + [cell / 2] * count
        grids.append(Grid(key, (count, count), [balancer.take(1, load)[0] for load in loads]))
    return Salting(grids, balancer.unsalted, balancer.loads)


def _fan(grid: Grid) -> Fan:
    groups = range(grid.shape[0])
    choices: list[list[Address]] = [[] for _ in groups]
    cells = [*combinations(groups, 2), *zip(groups, groups)]
    # A task may hold several of the cells, so each has a lane of its own.
    for number, ((first, second), task) in enumerate(zip(cells, grid.tasks), start=1):
        if first == second:
            choices[first].append((task, -number, WITHIN))
        else:
            choices[first].append((task, -number, FIRST))
            choices[second].append((task, -number, SECOND))
    return Fan(grid.key.key, choices)


def _pair(rule: PairRule, task: Task, lane: int, runs: Sequence[Run]) -> Iterator[Rows]:
    return kernel.self_pairs(runs, rule, task.scratch)
