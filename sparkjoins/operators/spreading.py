"""The choice that operators with hot keys share: spread them, or not."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial

from sparkjoins.planning.colocation import Operator, colocate
from sparkjoins.planning.hotkeys import Demand
from sparkjoins.planning.nodes import Feed
from sparkjoins.planning.plan import Choice
from sparkjoins.planning.ports import Exchange
from sparkjoins.planning.targets import Setting


def by_key(
    operator: Operator,
    inputs: Sequence[Feed],
    setting: Setting,
    demand: Demand = Demand(),
    copied: Collection[int] = (),
) -> Choice:
    meet = partial(colocate, operator, inputs, setting, None, demand, copied=copied)
    tree = meet(is_tentative=True)
    if len(copied) == len(inputs) - 1 > 0:
        reason = "Every input but one fits in each worker, so that one does not move."
        return Choice("broadcast", reason, tree)
    moves = bool(tree.labels(Exchange))
    reason = "Rows meet by key, in one shuffle." if moves else "Equal keys are together already."
    choices = [Choice("shuffle", reason, tree)]
    if demand.geometry is not None:
        tree = meet(is_tentative=True, spreads=True)
        reason = "Rows meet by key in one shuffle, and each hot key is spread over many tasks."
        choices += [Choice("skew", reason, tree)] if tree.spread and tree.spread.cuts else []
    return min(choices, key=lambda choice: choice.seconds(setting.cores))
