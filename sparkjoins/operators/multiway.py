"""The join of several inputs on one key, in one shuffle at most.

Small inputs are broadcast, unless their unmatched rows must come out. For a hot key, the input
with most of its rows is dealt among several tasks and the others are copied to each. If rows would
come out even without that input, one more lane hears from its witnesses and makes those rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sparkjoins.execution.context import Execution
from sparkjoins.kernels.joins.multiway import Multiway, Split, Unwitnessed
from sparkjoins.operators.spreading import by_key
from sparkjoins.planning.colocation import Operator
from sparkjoins.planning.hotkeys import Cut, Deal, Demand, Spot
from sparkjoins.planning.nodes import Scan
from sparkjoins.planning.plan import Choice
from sparkjoins.planning.sampling import Question, sample
from sparkjoins.planning.statistics import KeyLoad, common_keys
from sparkjoins.planning.targets import Setting, by_size, room_for_tables


def build(
    scans: Sequence[Scan], multiway: Multiway, setting: Setting, execution: Execution
) -> Choice:
    scans = sample(list(map(Question, scans)), multiway.match_nulls, execution)
    profiles = [scan.profile for scan in scans]
    order = by_size(profiles)
    room, copied = room_for_tables(profiles[order[0]], setting), []
    is_alike = profiles[0].partitioner and all(
        it.partitioner == profiles[0].partitioner for it in profiles
    )
    # As many as fit together, smallest first. One input always stays.
    for at in [at for at in reversed(order) if not multiway.preserves(at)][: len(scans) - 1]:
        if profiles[at].is_shared or (room and profiles[at].size <= room and not is_alike):
            copied.append(at)
            room = max(0, room - profiles[at].size)
    choice = _choice(scans, multiway, setting, copied)
    shared = [at for at in copied if profiles[at].is_shared]
    return choice if copied == shared else choice.or_else(_choice(scans, multiway, setting, shared))


def _choice(
    scans: Sequence[Scan], multiway: Multiway, setting: Setting, copied: Sequence[int]
) -> Choice:
    sides = [at for at in range(len(scans)) if at not in copied]
    profiles = [scans[at].profile for at in sides]
    common = common_keys(profiles)
    rest = max(it.rows - sum(key.rows for key in it.common.values()) for it in profiles)
    rows_out = max(rest, 0) + sum(key.pairs for key in common)
    total = rows_out + sum(profile.rows for profile in profiles)
    preserved = list(filter(multiway.preserves, sides))
    operator = Operator("join all", multiway, preserved, multiway.match_nulls)
    demand = Demand(rows_out, total, common, Splitting(multiway, sides))
    return by_key(operator, scans, setting, demand, copied)


@dataclass(frozen=True)
class Splitting:
    multiway: Multiway
    sides: Sequence[int]  # the inputs that are shuffled

    def load(self, key: KeyLoad) -> float:
        return sum(key.rows) + key.pairs

    def cut(self, key: KeyLoad, cells: int, mean: float) -> Cut:
        split = self.sides[key.rows.index(max(key.rows))]
        deals = []
        for side in self.sides:
            spots = [Spot(cell, Split(split), side) for cell in range(cells)]
            verdict = [Spot(0, Unwitnessed(split), side)] * self.multiway.needs_witness(split)
            deals.append(
                Deal([[it] for it in spots], verdict) if side == split else Deal([spots + verdict])
            )
        shape = tuple(cells if side == split else 1 for side in self.sides)
        return Cut(key, shape, [self.load(key) / cells] * cells, deals)
