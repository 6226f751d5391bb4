"""A hot key's rows meet in a grid of cells.

A left row's salt is a row of the grid, and it is replicated along that; a right row likewise along
a column. Every pair meets exactly once.

A replicated row sees only some of its matches in each cell, so no cell may call it unmatched. If
its side is preserved, it also goes once to a lane for unpaired rows. That lane gets an existence
marker whenever the other side has the key. Under `where` it gets the other side's rows instead.
"""

from __future__ import annotations

from dataclasses import dataclass

from sparkjoins.kernels.joins.rules import LEFT, RIGHT, SIDES, JoinRule, LaneRole
from sparkjoins.planning.skew import KeySplit, Replica, Salting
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
        for side in filter(rule.tracks_matches, SIDES):
            if shape[1 - side] > 1:  # its rows go to a lane for unpaired rows as well
                load += (work if rule.where else counts[side]) / shape[side]
        return load

    def split(self, key: KeyLoad, cells: int, mean: float) -> KeySplit:
        # Repeats of a key that must be unique have to meet, so that side is never salted.
        most_rows, most_columns = (
            1 if self.rule.unique[side] else max(1, min(cells, int(key.rows[side])))
            for side in SIDES
        )
        if not self.rule.pairs:
            most_columns = 1
        shapes = [(rows, min(most_columns, cells // rows)) for rows in range(1, most_rows + 1)]
        shape = min([*shapes, (most_rows, 1)], key=lambda shape: self.load(key, shape))
        loads = [self.load(key, shape)] * (shape[LEFT] * shape[RIGHT])
        return KeySplit(key, shape, loads, [self._salting(shape, side) for side in SIDES])

    def _salting(self, shape: Shape, side: int) -> Salting:
        rule, other = self.rule, 1 - side
        is_replicated = (shape[RIGHT] > 1, shape[LEFT] > 1)
        pairing = LaneRole(
            True, tuple(at for at in SIDES if not is_replicated[at]), left_copies=shape[RIGHT]
        )

        def cell(own: int, others: int) -> int:
            row, column = (own, others) if side == LEFT else (others, own)
            return row * shape[RIGHT] + column

        across = range(shape[other])
        markers = []
        if rule.tracks_matches(other) and is_replicated[other]:
            markers = [Replica(cell(0, at), LaneRole(False, (other,)), side) for at in across]
        salts = []
        for own in range(shape[side]):
            replicas = [Replica(cell(own, at), pairing, side) for at in across]
            if rule.tracks_matches(side) and is_replicated[side]:
                replicas.append(Replica(cell(own, 0), LaneRole(False, (side,)), side))
            salts.append(replicas + markers if rule.where else replicas)
        return Salting(salts, () if rule.where else markers)
