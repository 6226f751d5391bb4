"""The cross product: a small side in every worker, or else a near-square grid of tasks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import ceil
from typing import Any, Callable, Optional

from sparkjoins.execution.context import Execution
from sparkjoins.kernels.joins.rules import LEFT, RIGHT, SIDE_NAMES, SIDES, JoinRule
from sparkjoins.kernels.rows.batch import rebatched
from sparkjoins.kernels.rows.sides import Copy, Side, all_held
from sparkjoins.kernels.rows.spill import Scratch
from sparkjoins.planning.colocation import Operator, colocate
from sparkjoins.planning.hotkeys import Demand
from sparkjoins.planning.nodes import Feed, Scan, Stage
from sparkjoins.planning.plan import Choice
from sparkjoins.planning.statistics import KeyLoad
from sparkjoins.planning.targets import Setting, by_size
from sparkjoins.strategies.grid import Grid

Where = Optional[Callable[[Any, Any], Any]]
Pairs = Iterable[tuple[Any, Any]]

# With no more rows than this on one side, the other need not be measured.
_FEW_ROWS = 100
_PAIRS_PER_TASK = 20_000_000
_MOST_TASKS_PER_CORE = 64


def build(scans: Sequence[Scan], where: Where, setting: Setting, execution: Execution) -> Choice:
    """Stages the inputs to count them, so that each is evaluated once."""
    inputs: list[Feed] = list(scans)
    rows, sizes = {}, {}
    for side in reversed(by_size([scan.profile for scan in scans])):
        inputs[side] = stage = Stage(scans[side])
        staged = stage.staged(execution)
        rows[side], sizes[side] = staged.rows, staged.size
        if staged.rows <= _FEW_ROWS and staged.size <= setting.broadcast_limit:
            break
    small = min(sizes, key=sizes.__getitem__)
    waves = ceil(rows.get(LEFT, 0) * rows.get(RIGHT, 0) / _PAIRS_PER_TASK / setting.cores)
    tasks = max(
        scans[1 - small].profile.partitions, setting.cores * min(waves, _MOST_TASKS_PER_CORE)
    )
    setting = replace(setting, num_partitions=setting.num_partitions or tasks)
    operator = Operator("cross product", partial(_cross, where), keeps_keys=False)
    # To the grid, all rows have the one key () and it is hot.
    key = KeyLoad((), tuple(float(rows.get(side, 1 << 30)) for side in SIDES))
    demand = Demand(keys=[key], geometry=Grid(JoinRule()), is_named=True)
    tree = colocate(operator, inputs, setting, None, demand, spreads=True)
    shape = " x ".join(map(str, tree.spread.cuts[0].shape if tree.spread else ()))
    grid = Choice(
        "shuffle", f"Neither input fits in a worker, so they meet on a {shape} grid.", tree
    )
    if sizes[small] > setting.broadcast_limit:
        return grid
    tree = colocate(operator, inputs, setting, copied=[small])
    return Choice(
        "broadcast", f"The {SIDE_NAMES[small]} input fits in every worker.", tree
    ).or_else(grid)


def _cross(where: Where, sides: Sequence[Side], role: Any, scratch: Scratch) -> Iterator[Pairs]:
    if not any(isinstance(side, Copy) for side in sides):
        sides = all_held(sides, scratch)
    outer = LEFT if isinstance(sides[LEFT], Copy) else RIGHT
    for load in rebatched(sides[outer], scratch.table_bytes // 2):
        for batch in sides[1 - outer]:
            lefts, rights = (load.values, batch.values)[:: 1 if outer == LEFT else -1]
            if where is None:
                yield product(lefts, rights)
            else:
                yield ((a, b) for a in lefts for b in rights if where(a, b))
