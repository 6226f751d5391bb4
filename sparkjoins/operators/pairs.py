"""Every unordered pair within a key.

A large key is dealt into g groups. Each of the g (g + 1) / 2 cells of their triangle pairs two
groups with each other, or one with itself, so no pair is made twice and then thrown away.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations
from math import ceil, sqrt

from sparkjoins.execution.context import Execution
from sparkjoins.kernels.joins.pairs import FIRST, SECOND, WITHIN, PairRule, self_pairs
from sparkjoins.kernels.rows.batch import Rows
from sparkjoins.kernels.rows.sides import Side, all_held
from sparkjoins.kernels.rows.spill import Scratch
from sparkjoins.operators.spreading import by_key
from sparkjoins.planning.colocation import Operator
from sparkjoins.planning.hotkeys import Cut, Deal, Demand, Spot
from sparkjoins.planning.nodes import Scan
from sparkjoins.planning.plan import Choice
from sparkjoins.planning.sampling import Question, sample
from sparkjoins.planning.statistics import KeyLoad, common_keys
from sparkjoins.planning.targets import Setting

# The share of an average task that a cell should carry. Smaller cells mean more copies of a row.
_CELL_SHARE = 0.3


def build(scan: Scan, rule: PairRule, setting: Setting, execution: Execution) -> Choice:
    (scan,) = sample([Question(scan, every_partition=True)], rule.match_nulls, execution)
    profile, triangle = scan.profile, Triangle()
    common = common_keys([profile])
    rest = max(0.0, profile.rows - profile.unmatchable.rows - sum(key.rows[0] for key in common))
    total = rest * (rest / max(profile.distinct - len(common), 1) + 1) / 2
    total += sum(map(triangle.load, common))
    operator = Operator("pair", partial(_pair, rule), match_nulls=rule.match_nulls, sides=3)
    return by_key(operator, [scan], setting, Demand(total, total, common, triangle))


class Triangle:
    def load(self, key: KeyLoad) -> float:
        return key.rows[0] * (key.rows[0] + 1) / 2

    def cut(self, key: KeyLoad, cells: int, mean: float) -> Cut:
        count = min(ceil(sqrt(2 * self.load(key) / (_CELL_SHARE * mean))), int(key.rows[0]))
        groups = range(count)
        choices: list[list[Spot]] = [[Spot(group, None, WITHIN)] for group in groups]
        for cell, (first, second) in enumerate(combinations(groups, 2), start=count):
            choices[first].append(Spot(cell, None, FIRST))
            choices[second].append(Spot(cell, None, SECOND))
        load = 2 * self.load(key) / count**2
        loads = [load / 2] * count + [load] * (count * (count - 1) // 2)
        return Cut(key, (count, count), loads, [Deal(choices)])


def _pair(rule: PairRule, sides: Sequence[Side], role: None, scratch: Scratch) -> Iterator[Rows]:
    return self_pairs(all_held(sides, scratch), rule, scratch)
