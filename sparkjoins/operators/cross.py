"""The cross product: a small side in every worker, or else a near-square grid of tasks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import ceil
from typing import Any, Callable, Optional

from pyspark import RDD

from sparkjoins.kernels.batch import rebatched
from sparkjoins.kernels.blocks import Block, decode
from sparkjoins.kernels.routing import Dealer
from sparkjoins.kernels.rules import LEFT, RIGHT, SIDE_NAMES, SIDES
from sparkjoins.kernels.spill import Run
from sparkjoins.operators.common import PAIRWISE_OPTIONS, run_planned
from sparkjoins.planning.chooser import Decision, larger_side
from sparkjoins.planning.plan import Draft
from sparkjoins.planning.planner import unsampled
from sparkjoins.planning.request import Options, open_sources, require_function
from sparkjoins.runtime import arguments
from sparkjoins.runtime.exchange import Move, exchange
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.sharing import Shared, collect
from sparkjoins.runtime.source import Batches, Source
from sparkjoins.runtime.staging import Staged, stage
from sparkjoins.runtime.task import Task
from sparkjoins.strategies.broadcast import in_partitions, with_room_for

Where = Optional[Callable[[Any, Any], Any]]
Pairs = Iterable[tuple[Any, Any]]

# With no more rows than this on one side, the other need not be measured.
_FEW_ROWS = 100
_PAIRS_PER_TASK = 20_000_000
_MOST_TASKS_PER_CORE = 64


def cross_join(left: RDD[Any], right: RDD[Any], where: Where = None, **options: Any) -> RDD[Any]:
    """`(a, b)` for every record of each, if `where(a, b)`. Each input is evaluated once.

    Runs a job or two to stage and measure the inputs. A side within `broadcast_limit` goes to
    every worker. Otherwise the rows meet on a grid of tasks.

    >>> sorted(cross_join(sc.parallelize("ab"), sc.parallelize([1, 2])).collect())
    [('a', 1), ('a', 2), ('b', 1), ('b', 2)]
    """
    given = Options.of(options, without=(*PAIRWISE_OPTIONS, "on", "missing", "match_nulls"))
    if where is not None:
        require_function("where", where)
    sources = open_sources([left, right], replace(given, on=_no_key))
    ledger = Ledger(left.context)
    limit = arguments.broadcast_limit(ledger.sc, given.broadcast_limit)
    stats = unsampled(sources)
    larger = larger_side(stats)
    staged: dict[int, Staged] = {}
    for side in (1 - larger, larger):
        staged[side] = stage(sources[side].in_fewer_tasks(ledger.sc.defaultParallelism), ledger)
        sources[side] = staged[side].source
        ledger.exact[side] = (staged[side].rows, staged[side].size)
        if staged[side].rows <= _FEW_ROWS and staged[side].size <= limit:
            break

    small = min(staged, key=lambda side: staged[side].size)
    tasks = given.num_partitions or _default_tasks(staged, sources[1 - small], ledger)
    if staged[small].size <= limit:
        reason = f"The {SIDE_NAMES[small]} input fits in every worker."
        decision = Decision("broadcast", reason, tasks, (small,), in_place=(1 - small,))
        carry_out = partial(_broadcast, sources, limit, where)
    else:
        shape = _grid_shape([staged[side] for side in SIDES], tasks)
        reason = f"Neither input fits in a worker, so they meet on a {shape[0]} x {shape[1]} grid."
        decision = Decision("shuffle", reason, tasks)
        carry_out = partial(_on_a_grid, sources, shape, where)
    return run_planned("cross", stats, decision, ledger, carry_out)


def _default_tasks(staged: dict[int, Staged], large: Source, ledger: Ledger) -> int:
    if len(staged) == 1:
        return large.partitions
    cores, pairs = ledger.sc.defaultParallelism, staged[LEFT].rows * staged[RIGHT].rows
    waves = min(ceil(pairs / _PAIRS_PER_TASK / cores), _MOST_TASKS_PER_CORE)
    return max(large.partitions, cores * waves)


def _grid_shape(staged: Sequence[Staged], tasks: int) -> tuple[int, int]:
    """The shape that copies the fewest bytes, among those that leave few tasks idle."""
    shapes = [(rows, tasks // rows) for rows in range(1, tasks + 1)]
    usable = [(rows, columns) for rows, columns in shapes if rows * columns >= 0.85 * tasks]
    return min(usable, key=lambda it: staged[LEFT].size / it[0] + staged[RIGHT].size / it[1])


def _broadcast(sources: Sequence[Source], limit: int, where: Where, draft: Draft) -> RDD[Any]:
    (side,), ledger = draft.decision.broadcast, draft.ledger
    small = collect(sources[side], limit, ledger)
    large = with_room_for(small.size, sources[1 - side], limit, draft)
    large = in_partitions(large, draft.decision.num_partitions, ledger)
    return large.map(partial(_against_all, small.share(ledger), side, where), ledger.meter())


def _against_all(
    shared: Shared[list[Block]], side: int, where: Where, task: Task, batches: Batches
) -> Iterator[Pairs]:
    small = shared.derived(lambda blocks: (decode(blocks).values, False))
    for batch in task.receiving(batches):
        lefts, rights = (small, batch.values) if side == LEFT else (batch.values, small)
        yield _product(lefts, rights, where)


def _on_a_grid(
    sources: Sequence[Source], shape: tuple[int, int], where: Where, draft: Draft
) -> RDD[Any]:
    rows, columns = map(range, shape)
    dealers = (
        Dealer([[(row * shape[1] + column, 0, LEFT) for column in columns] for row in rows]),
        Dealer([[(row * shape[1] + column, 0, RIGHT) for row in rows] for column in columns]),
    )
    moves = list(map(Move, sources, dealers))
    return exchange(moves, draft.decision.num_partitions, partial(_cell, where), draft.ledger)


def _cell(where: Where, task: Task, lane: int, runs: Sequence[Run]) -> Iterator[Pairs]:
    for load in rebatched(runs[RIGHT], task.scratch.table_bytes // 2):
        for batch in runs[LEFT]:
            yield _product(batch.values, load.values, where)


def _product(lefts: Sequence[Any], rights: Sequence[Any], where: Where) -> Pairs:
    if where is None:
        return product(lefts, rights)
    return ((a, b) for a in lefts for b in rights if where(a, b))


def _no_key(record: Any) -> int:
    return 0
