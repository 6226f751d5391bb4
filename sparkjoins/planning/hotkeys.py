"""Which keys are hot, and how to spread each over tasks. Load is rows in plus rows out."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil

from sparkjoins.kernels.rules import LEFT, RIGHT, JoinRule
from sparkjoins.planning.statistics import KeyLoad, Statistics

# Shares of an average task's load: what makes a key hot, and what one of its cells should carry.
_HOT_SHARE = 0.25
_CELL_SHARE = 0.15
_LEAST_HOT_ROWS = 2


class Balancer:
    """Finds the hot keys among the common ones, and hands out tasks, emptiest first."""

    def __init__(
        self, common: Sequence[KeyLoad], load: Callable[[KeyLoad], float], total: float, tasks: int
    ):
        self._tasks = tasks
        common_load = sum(map(load, common))
        self.mean = max(total, common_load) / tasks
        self.unsalted = [max(0.0, total - common_load) / tasks] * tasks
        self.loads = list(self.unsalted)
        self.hot: list[KeyLoad] = []
        for key in sorted(common, key=load, reverse=True):
            self.unsalted[key.key_hash % tasks] += load(key)
            is_hot = load(key) > _HOT_SHARE * self.mean and max(key.rows) >= _LEAST_HOT_ROWS
            if is_hot and tasks > 1:
                self.hot.append(key)
            else:
                self.loads[key.key_hash % tasks] += load(key)

    def cells_for(self, load: float) -> int:
        return min(self._tasks, ceil(load / (_CELL_SHARE * self.mean)))

    def take(self, count: int, load: float) -> list[int]:
        """`count` different tasks, each of which now carries `load` more."""
        chosen = heapq.nsmallest(count, range(self._tasks), key=self.loads.__getitem__)
        for task in chosen:
            self.loads[task] += load
        return chosen


@dataclass(frozen=True)
class Grid:
    """A hot key's cells. Left rows are dealt among its rows, right rows among its columns."""

    key: KeyLoad
    shape: tuple[int, ...]
    tasks: Sequence[int]  # row by row; all different, or two copies of a row would meet


@dataclass(frozen=True)
class Salting:
    grids: Sequence[Grid] = ()
    before: Sequence[float] = ()  # predicted load per task
    after: Sequence[float] = ()


def imbalance(loads: Sequence[float]) -> float:
    """The fullest task against the mean."""
    return max(loads) * len(loads) / sum(loads) if sum(loads) else 1.0


def plan_salting(stats: Statistics, rule: JoinRule, tasks: int) -> Salting:
    # Unmatchable rows go to one task if the result is to keep its partitioner, else everywhere.
    lone = sum(side.unmatchable for at, side in enumerate(stats.sides) if rule.preserves(at))
    total = stats.rows + ((stats.pairs or 0.0) if rule.pairs else 0.0)
    balancer = Balancer(stats.common, lambda key: _cell_load(key, (1, 1), rule), total, tasks)
    grids = []
    for key in balancer.hot:
        shape = _best_shape(key, balancer.cells_for(_cell_load(key, (1, 1), rule)), rule)
        cells = balancer.take(shape[0] * shape[1], _cell_load(key, shape, rule))
        grids.append(Grid(key, shape, cells))
    before = balancer.unsalted
    if rule.match_nulls:
        before = [load + lone * ((task == 0) - 1 / tasks) for task, load in enumerate(before)]
    return Salting(grids, before, balancer.loads)


def salt_given_keys(keys: Sequence[KeyLoad], rule: JoinRule, tasks: int) -> Salting:
    """Grids over all the tasks, for keys that the user named."""
    balancer = Balancer((), lambda key: 0.0, 0.0, tasks)
    shapes = [_best_shape(key, tasks, rule) for key in keys]
    return Salting(
        [Grid(key, (r, c), balancer.take(r * c, 1 / (r * c))) for key, (r, c) in zip(keys, shapes)]
    )


def _cell_load(key: KeyLoad, shape: tuple[int, int], rule: JoinRule) -> float:
    counts = [0.0 if rule.needs_only_keys(side) else key.rows[side] for side in (LEFT, RIGHT)]
    work = key.pairs if rule.pairs or rule.where else 0.0
    load = counts[LEFT] / shape[LEFT] + counts[RIGHT] / shape[RIGHT] + work / (shape[0] * shape[1])
    for side in (LEFT, RIGHT):
        if rule.judges(side) and shape[1 - side] > 1:  # its rows go to a verdict cell as well
            load += (work if rule.where else counts[side]) / shape[side]
    return load


def _best_shape(key: KeyLoad, cells: int, rule: JoinRule) -> tuple[int, int]:
    # Repeats of a key that must be unique have to meet, so that side is never dealt out.
    most_rows, most_columns = (
        1 if rule.unique[side] else max(1, min(cells, int(key.rows[side])))
        for side in (LEFT, RIGHT)
    )
    if not rule.pairs:
        most_columns = 1
    shapes = [(rows, min(most_columns, cells // rows)) for rows in range(1, most_rows + 1)]
    return min([*shapes, (most_rows, 1)], key=lambda shape: _cell_load(key, shape, rule))
