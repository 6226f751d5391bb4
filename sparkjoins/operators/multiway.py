"""The join of several inputs on one key, in one shuffle at most.

Small inputs are broadcast, unless their unmatched rows must come out. For a hot key, the input
with most of its rows is dealt among several tasks and the others are copied to each. If rows would
come out even without that input, one more lane hears from its witnesses and makes those rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark import RDD

from sparkjoins.errors import ArgumentError, BroadcastTooLargeError
from sparkjoins.kernels.multiway import Multiway
from sparkjoins.kernels.routing import Fan, Router
from sparkjoins.kernels.rules import RIGHT, Rows
from sparkjoins.kernels.spill import Run
from sparkjoins.operators.common import PAIRWISE_OPTIONS, run_planned, shuffling
from sparkjoins.planning.chooser import Decision, default_tasks
from sparkjoins.planning.hotkeys import Balancer, Grid, Salting
from sparkjoins.planning.plan import Draft
from sparkjoins.planning.request import Options, join_type, open_sources
from sparkjoins.planning.sampling import sample
from sparkjoins.planning.statistics import KeyLoad, Statistics, common_keys
from sparkjoins.runtime import arguments
from sparkjoins.runtime.exchange import Move, exchange, lanes_for
from sparkjoins.runtime.layouts import hash_partitioner, hash_placement
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.sharing import collect
from sparkjoins.runtime.source import Batches, Source
from sparkjoins.runtime.task import Task
from sparkjoins.strategies.broadcast import BroadcastTable, in_partitions, with_room_for
from sparkjoins.strategies.shuffle import fate_of_unmatchable

Tables = Mapping[int, BroadcastTable]


def join_all(rdds: Sequence[RDD[Any]], how: str = "inner", **options: Any) -> RDD[Any]:
    """`(key, (v1, v2, v3, ...))`: inner, left or full. Runs jobs to sample and to broadcast.

    >>> names, ages = sc.parallelize([(1, "ada")]), sc.parallelize([(1, 36)])
    >>> join_all([names, ages, sc.parallelize([(2, "x")])], "left").collect()
    [(1, ('ada', 36, None))]
    """
    if not isinstance(rdds, (list, tuple)) or not rdds:
        raise ArgumentError("join_all takes a list of RDDs, as in sj.join_all([a, b, c]).")
    given = Options.of(options, without=PAIRWISE_OPTIONS)
    multiway = Multiway(join_type(how, ("inner", "left", "full")), given.missing, given.match_nulls)
    sources = open_sources(rdds, given)
    ledger = Ledger(rdds[0].context)
    limit = arguments.broadcast_limit(ledger.sc, given.broadcast_limit)
    stats = Statistics(tuple(sample(sources, given.match_nulls, ledger)))

    def carry_out(draft: Draft) -> RDD[Any]:
        tables = _broadcast_small_inputs(sources, multiway, limit, draft)
        large = [side for side in range(len(sources)) if side not in tables]
        if len(large) > 1:
            own = Statistics(tuple(stats.sides[side] for side in large))
            tasks = given.num_partitions or default_tasks(own, ledger.sc.defaultParallelism)
            decision = shuffling(tasks, _salting(own, tasks))
            draft.decision = replace(decision, broadcast=tuple(tables))
            return _shuffled({side: sources[side] for side in large}, multiway, tables, draft)
        (first,) = large
        tasks = given.num_partitions or sources[first].partitions
        reason = "Every input but one fits in each worker, so that one does not move."
        draft.decision = Decision("broadcast", reason, tasks, tuple(tables), in_place=(first,))
        source = with_room_for(draft.table_bytes, sources[first], limit, draft)
        source = in_partitions(source, tasks, draft.ledger)
        work = partial(_stream, multiway, first, tables)
        return source.map(work, draft.ledger.meter(), source.partitioner)

    return run_planned(f"{multiway.how} of {len(sources)}", stats, shuffling(1), ledger, carry_out)


def _broadcast_small_inputs(
    sources: Sequence[Source], multiway: Multiway, limit: int, draft: Draft
) -> Tables:
    """As many as fit in the limit together, smallest first. One input always stays."""
    sizes = [side.size for side in draft.statistics.sides]
    sides = sorted(range(len(sources)), key=sizes.__getitem__)
    candidates = [side for side in sides if not multiway.preserves(side)][: len(sides) - 1]
    tables, draft.table_bytes = {}, 0
    for side in candidates:
        room = limit - draft.table_bytes
        if room and sizes[side] <= room:
            with suppress(BroadcastTooLargeError):
                small = collect(sources[side], room, draft.ledger)
                rule = multiway.rule(multiway.how)
                tables[side] = BroadcastTable(small, RIGHT, rule, draft.ledger)
                draft.table_bytes += small.size
                draft.ledger.exact[side] = (small.rows, small.size)
    return tables


def _load(key: KeyLoad) -> float:
    return sum(key.rows) + key.pairs


def _salting(stats: Statistics, tasks: int) -> Salting:
    common = common_keys(stats.sides)
    rest = max((side.rows or 0) - sum(it[0] for it in side.common.values()) for side in stats.sides)
    total = stats.rows + max(rest, 0) + sum(key.pairs for key in common)
    balancer = Balancer(common, _load, total, tasks)
    grids = []
    for key in balancer.hot:
        split, cells = key.rows.index(max(key.rows)), balancer.cells_for(_load(key))
        shape = tuple(cells if at == split else 1 for at in range(len(key.rows)))
        grids.append(Grid(key, shape, balancer.take(cells, _load(key) / cells)))
    return Salting(
        [grid for grid in grids if max(grid.shape) > 1], balancer.unsalted, balancer.loads
    )


def _shuffled(
    sources: Mapping[int, Source], multiway: Multiway, tables: Tables, draft: Draft
) -> RDD[Any]:
    """In the exchange the inputs are numbered by their place among `sources`."""
    tasks, salting = draft.decision.num_partitions, draft.decision.salting
    placement = hash_placement(draft.ledger.sc, tasks)
    spreads = salting is not None or (not multiway.match_nulls and multiway.how != "inner")
    moves = []
    for at, (side, source) in enumerate(sources.items()):
        fans = [
            _fan(grid, at, list(sources), multiway) for grid in (salting.grids if salting else ())
        ]
        unmatchable = fate_of_unmatchable(multiway.preserves(side), spreads)
        router = Router(placement, at, lanes_for(tasks), multiway.match_nulls, unmatchable, fans)
        moves.append(Move(source, router))
    reduce = partial(_join_lane, multiway, list(sources), tables)
    partitioner = None if spreads else hash_partitioner(placement)
    return exchange(moves, tasks, reduce, draft.ledger, len(sources), partitioner)


def _fan(grid: Grid, at: int, sides: Sequence[int], multiway: Multiway) -> Fan:
    split = grid.shape.index(max(grid.shape))
    cell_lane, verdict_lane = -1 - 2 * split, -2 - 2 * split
    cells = [(task, cell_lane, at) for task in grid.tasks]
    verdict = [(grid.tasks[0], verdict_lane, at)] * multiway.needs_witness(sides[split])
    if at == split:
        return Fan(grid.key.key, [[cell] for cell in cells], witnesses=verdict)
    return Fan(grid.key.key, [cells + verdict])


def _join_lane(
    multiway: Multiway,
    sides: Sequence[int],
    tables: Tables,
    task: Task,
    lane: int,
    runs: Sequence[Run],
) -> Iterator[Rows]:
    scratch, first = task.scratch, sides[0]
    split, is_verdict = divmod(-1 - lane, 2)
    if lane < 0 and is_verdict:
        witnesses = runs[split]
        runs = [
            scratch.run() if run is witnesses else multiway.unwitnessed(run, witnesses, scratch)
            for run in runs
        ]
    elif lane < 0:
        first = sides[split]
    others = dict(zip(sides, runs))
    anchored = lane < 0 and not is_verdict
    built = {side: table.get() for side, table in tables.items()}
    return multiway.join(first, others.pop(first), others, built, scratch, anchored)


def _stream(
    multiway: Multiway, first: int, tables: Tables, task: Task, batches: Batches
) -> Iterator[Rows]:
    built = {side: table.get() for side, table in tables.items()}
    return multiway.join(first, task.receiving(batches), {}, built, task.scratch)
