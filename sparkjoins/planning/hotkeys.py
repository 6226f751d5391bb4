"""Which keys are hot, and how to spread each over tasks. Load is rows in plus rows out.

An operator's `Geometry` cuts one key into cells. This module gives the cells to tasks, moves the
other keys out of their way, and decides how each input's rows are dealt among them.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Any, NamedTuple, Protocol

from sparkjoins.kernels.keys.hashing import mixed
from sparkjoins.kernels.routing.placement import WEAK_BITS, HashPlacement
from sparkjoins.kernels.routing.router import Address, Fan, Slicer
from sparkjoins.planning.statistics import KeyLoad, Profile

# Shares of an average task's load: what makes a key hot, and what one of its cells should carry.
_HOT_SHARE = 0.25
_CELL_SHARE = 0.15
_LEAST_HOT_ROWS = 2
# A digest for each of many rows costs more than a somewhat fuller task.
_MANY_ROWS = 100_000
_FULLEST_CELL = {False: 1.05, True: 1.3}


class Spot(NamedTuple):
    """Where some of a hot key's rows go. Each role in each cell is a lane of its own."""

    cell: int
    role: Any
    side: int


@dataclass(frozen=True)
class Deal:
    """One input's rows of a hot key: each takes one choice, and is copied to all of its spots."""

    choices: Sequence[Sequence[Spot]]
    witnesses: Sequence[Spot] = ()
    slicer: Slicer | None = None
    by_value: bool = False


@dataclass(frozen=True)
class Cut:
    key: KeyLoad
    shape: tuple[int, ...]
    loads: Sequence[float]  # of each cell
    deals: Sequence[Deal]  # of each input


class Geometry(Protocol):
    def load(self, key: KeyLoad) -> float: ...

    def cut(self, key: KeyLoad, cells: int, mean: float) -> Cut:
        """The key in about so many cells, where an average task carries `mean`."""


@dataclass(frozen=True)
class Demand:
    """The work that an operator expects."""

    rows_out: float = 0.0
    total: float = 0.0
    keys: Sequence[KeyLoad] = ()
    geometry: Geometry | None = None
    is_named: bool = False  # whether the user says that the keys are hot


@dataclass(frozen=True)
class Spread:
    cuts: Sequence[Cut] = ()
    fans: Mapping[int, list[Fan]] = field(default_factory=dict)  # by input
    roles: Mapping[int, Any] = field(default_factory=dict)  # by lane
    homes: Sequence[int] = ()  # each slot's task
    before: Sequence[float] = ()  # predicted load per task
    after: Sequence[float] = ()


def imbalance(loads: Sequence[float]) -> float:
    """The fullest task against the mean."""
    return max(loads) * len(loads) / sum(loads) if sum(loads) else 1.0


def plain_loads(demand: Demand, placement: HashPlacement, lone: float) -> list[float]:
    """Each task's load with no salts. The `lone` rows, which match nothing, go to the first."""
    slots = _slot_loads(demand, demand.keys, replace(placement, lanes=1), lone)
    return [slots[0] + lone, *slots[1:]]


def _slot_loads(
    demand: Demand, cold: Iterable[KeyLoad], placement: HashPlacement, lone: float
) -> list[float]:
    assert demand.geometry is not None
    count, load = placement.tasks * placement.lanes, demand.geometry.load
    slots = [max(0.0, demand.total - lone - sum(map(load, demand.keys))) / count] * count
    for key in cold:
        key_hash = mixed([key.key_hash])[0] >> WEAK_BITS if placement.mixing else key.key_hash
        slots[key_hash % count] += load(key)
    return slots


def plan_spread(
    demand: Demand, inputs: Sequence[Profile], placement: HashPlacement, lone: float
) -> Spread:
    assert demand.geometry is not None
    geometry, tasks = demand.geometry, placement.tasks
    if demand.is_named:
        cuts = [_named_cut(geometry.cut(key, tasks, 1.0), inputs) for key in demand.keys]
        places, _ = _balanced([load / sum(cut.loads) for cut in cuts for load in cut.loads], tasks)
        return _addressed(cuts, places, len(inputs), placement)
    before = plain_loads(demand, placement, lone)
    mean = sum(before) / tasks
    hot, cold = list[KeyLoad](), list[KeyLoad]()
    for key in sorted(demand.keys, key=geometry.load, reverse=True):
        is_hot = geometry.load(key) > _HOT_SHARE * mean and max(key.rows) >= _LEAST_HOT_ROWS
        (hot if is_hot and tasks > 1 else cold).append(key)
    cuts = [_cut(geometry, key, inputs, tasks, mean) for key in hot]
    cells = [load for cut in cuts for load in cut.loads]
    places, after = _balanced([*cells, *_slot_loads(demand, cold, placement, lone)], tasks)
    spread = _addressed(cuts, places, len(inputs), placement)
    after = [load + lone / tasks for load in after]
    return replace(spread, homes=places[len(cells) :], before=before, after=after)


def _cut(
    geometry: Geometry, key: KeyLoad, inputs: Sequence[Profile], tasks: int, mean: float
) -> Cut:
    """Dealt by partition, which is safe whatever the values, if that spreads the key well."""
    cells = min(tasks, ceil(geometry.load(key) / (_CELL_SHARE * mean)))
    ideal = geometry.cut(key, cells, mean)
    partitions = inputs[key.rows.index(max(key.rows))].partitions
    allowed = _FULLEST_CELL[sum(key.rows) >= _MANY_ROWS] * max(mean, *ideal.loads)
    for cut in (ideal, geometry.cut(key, min(cells, partitions), mean)):
        loads, crowding = list(cut.loads), 1.0
        for deal, profile, rows, peak in zip(cut.deals, inputs, key.rows, key.peaks):
            if len(deal.choices) > 1 and deal.slicer is None:
                crowding *= max(1.0, peak * profile.partitions / max(rows, 1.0))
                for number, spots in enumerate(deal.choices):
                    turns = len(range(number, profile.partitions, len(deal.choices)))
                    for cell in {spot.cell for spot in spots}:
                        loads[cell] *= turns * len(deal.choices) / profile.partitions
        is_foreseeable = (crowding - 1) * max(loads) <= _HOT_SHARE * mean
        if is_foreseeable and max(loads) <= allowed and all(loads):
            return replace(cut, loads=loads)
    return _by_value(ideal, [True] * len(inputs))


def _named_cut(cut: Cut, inputs: Sequence[Profile]) -> Cut:
    """With no sample, only many more partitions than cells are taken to spread a key."""
    crowded = [
        profile.partitioner is not None or profile.partitions < 2 * len(deal.choices)
        for deal, profile in zip(cut.deals, inputs)
    ]
    return _by_value(cut, crowded)


def _by_value(cut: Cut, flags: Sequence[bool]) -> Cut:
    deals = [
        replace(deal, by_value=flag and len(deal.choices) > 1 and deal.slicer is None)
        for deal, flag in zip(cut.deals, flags)
    ]
    return replace(cut, deals=deals)


def _balanced(loads: Sequence[float], tasks: int) -> tuple[list[int], list[float]]:
    """A task for each load, heaviest first to the emptiest; and what each task then carries."""
    places, carried = [0] * len(loads), [0.0] * tasks
    emptiest = [(0.0, 0, task) for task in range(tasks)]
    for at in sorted(range(len(loads)), key=loads.__getitem__, reverse=True):
        _, count, task = emptiest[0]
        places[at] = task
        carried[task] += loads[at]
        heapq.heapreplace(emptiest, (carried[task], count + 1, task))
    return places, carried


def _addressed(
    cuts: Sequence[Cut], places: Sequence[int], inputs: int, placement: HashPlacement
) -> Spread:
    lanes: dict[tuple[type, Any, int], int] = {}
    fans: dict[int, list[Fan]] = {at: [] for at in range(inputs)}
    tasks_of_cells = iter(places)
    for cut in cuts:
        # Two cells of a key that share a task must not share a lane, or copies of a row would meet.
        cells: list[tuple[int, int]] = []
        taken: Counter[int] = Counter()
        for _, task in zip(cut.loads, tasks_of_cells):
            cells.append((task, taken[task]))
            taken[task] += 1

        def addresses(spots: Sequence[Spot], cells: Any = cells) -> list[Address]:
            found = []
            for cell, role, side in spots:
                task, nth = cells[cell]
                fresh = placement.tasks * placement.lanes + len(lanes)
                found.append(Address(task, lanes.setdefault((type(role), role, nth), fresh), side))
            return found

        for at, deal in enumerate(cut.deals):
            choices, witnesses = list(map(addresses, deal.choices)), addresses(deal.witnesses)
            fans[at].append(Fan(cut.key.key, choices, witnesses, deal.by_value, deal.slicer))
    return Spread(cuts, fans, {lane: role for (_, role, _), lane in lanes.items()})
