"""A hot key's rows meet in a grid of cells.

A left row goes to one row of the grid and is copied along it; a right row likewise to a column.
Every pair meets exactly once.

A copied row sees only some of its matches in each cell, so no cell may call it unmatched. If its
side is preserved, it also goes once to a verdict lane. That lane hears from a witness whenever the
other side has the key. Under `where` a witness is not enough, and it gets the other side's rows.
"""

from __future__ import annotations

from dataclasses import dataclass

from sparkjoins.kernels.joins.rules import LEFT, RIGHT, SIDES, JoinRule, Part
from sparkjoins.planning.hotkeys import Cut, Deal, Spot
from sparkjoins.planning.statistics import KeyLoad

Shape = tuple[int, int]


@dataclass(frozen=True)
class Grid:
    rule: JoinRule

    def load(self, key: KeyLoad, shape: Shape = (1, 1)) -> float:
        """Of one cell."""
        rule = self.rule
        counts = [0.0 if rule.needs_only_keys(side) else key.rows[side] for side in SIDES]
        work = key.pairs if rule.pairs or rule.where else 0.0
        load = sum(counts[side] / shape[side] for side in SIDES) + work / (shape[0] * shape[1])
        for side in filter(rule.judges, SIDES):
            if shape[1 - side] > 1:  # its rows go to a verdict lane as well
                load += (work if rule.where else counts[side]) / shape[side]
        return load

    def cut(self, key: KeyLoad, cells: int, mean: float) -> Cut:
        # Repeats of a key that must be unique have to meet, so that side is never dealt out.
        most_rows, most_columns = (
            1 if self.rule.unique[side] else max(1, min(cells, int(key.rows[side])))
            for side in SIDES
        )
        if not self.rule.pairs:
            most_columns = 1
        shapes = [(rows, min(most_columns, cells // rows)) for rows in range(1, most_rows + 1)]
        shape = min([*shapes, (most_rows, 1)], key=lambda shape: self.load(key, shape))
        loads = [self.load(key, shape)] * (shape[LEFT] * shape[RIGHT])
        return Cut(key, shape, loads, [self._deal(shape, side) for side in SIDES])

    def _deal(self, shape: Shape, side: int) -> Deal:
        rule, other = self.rule, 1 - side
        is_copied = (shape[RIGHT] > 1, shape[LEFT] > 1)
        pairing = Part(True, tuple(at for at in SIDES if not is_copied[at]))

        def cell(own: int, others: int) -> int:
            row, column = (own, others) if side == LEFT else (others, own)
            return row * shape[RIGHT] + column

        across = range(shape[other])
        witnesses = []
        if rule.judges(other) and is_copied[other]:
            witnesses = [Spot(cell(0, at), Part(False, (other,)), side) for at in across]
        choices = []
        for own in range(shape[side]):
            spots = [Spot(cell(own, at), pairing, side) for at in across]
            if rule.judges(side) and is_copied[side]:
                spots.append(Spot(cell(own, 0), Part(False, (side,)), side))
            choices.append(spots + witnesses if rule.where else spots)
        return Deal(choices, () if rule.where else witnesses)
