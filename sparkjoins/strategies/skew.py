"""Salting: a hot key's rows meet in a grid of cells, each cell in a different task.

A left row goes to one row of the grid and is copied along it; a right row likewise to a column.
Every pair meets exactly once.

A copied row sees only some of its matches in each cell, so no cell may call it unmatched. If its
side is preserved, it also goes once to a verdict lane. That lane hears from a witness whenever the
other side has the key. Under `where` a witness is not enough, and it gets the other side's rows.
"""

from __future__ import annotations

from dataclasses import replace

from sparkjoins.kernels.routing import Address, Fan
from sparkjoins.kernels.rules import LEFT, RIGHT, JoinRule
from sparkjoins.planning.hotkeys import Grid

# Lanes below zero are the salted ones. A cell's lane says which sides are copies there.
_CELL_LANES = {(False, False): -1, (True, False): -2, (False, True): -3, (True, True): -4}
_VERDICT_LANES = {LEFT: -5, RIGHT: -6}


def fan(grid: Grid, side: int, rule: JoinRule) -> Fan:
    """Where one side's rows of the grid's key go."""
    other = 1 - side
    is_copied = (grid.shape[RIGHT] > 1, grid.shape[LEFT] > 1)

    def task(own: int, others: int) -> int:
        row, column = (own, others) if side == LEFT else (others, own)
        return grid.tasks[row * grid.shape[RIGHT] + column]

    across = range(grid.shape[other])
    witnesses: list[Address] = []
    if rule.judges(other) and is_copied[other]:
        witnesses = [(task(0, at), _VERDICT_LANES[other], side) for at in across]
    choices = []
    for own in range(grid.shape[side]):
        addresses = [(task(own, at), _CELL_LANES[is_copied], side) for at in across]
        if rule.judges(side) and is_copied[side]:
            addresses.append((task(own, 0), _VERDICT_LANES[side], side))
        choices.append(addresses + witnesses if rule.where else addresses)
    return Fan(grid.key.key, choices, () if rule.where else witnesses)


def lane_rules(rule: JoinRule) -> dict[int, JoinRule]:
    rules = {}
    for is_copied, lane in _CELL_LANES.items():
        rules[lane] = rule
        for side in (LEFT, RIGHT):
            if is_copied[side]:
                rules[lane] = rules[lane].without_verdict(side)
    for side, lane in _VERDICT_LANES.items():
        rules[lane] = replace(rule.only_verdict(side), unique=(False, False))
    return rules
