"""Dynamic partition pruning: reading only the parts of a saved layout that can match."""

from __future__ import annotations

from functools import partial

from sparkjoins.errors import KeyOrderError
from sparkjoins.kernels.routing.placement import Placement
from sparkjoins.kernels.rows.batch import Batch
from sparkjoins.planning.nodes import PrunePartitions, Stage
from sparkjoins.planning.resources import size_of
from sparkjoins.strategies.join import Join

_ALWAYS_WORTH_STAGING = 16 << 20


class _NeededPartitions:
    def __init__(self, placement: Placement):
        self._placement = placement
        self._needed: set[int] = set()

    def add(self, batch: Batch) -> None:
        if len(self._needed) == self._placement.tasks:
            return
        try:
            self._needed.update(self._placement.slots(batch))
        except KeyOrderError:  # a key with no order may equal one in any part
            self._needed.update(range(self._placement.tasks))

    def result(self) -> set[int]:
        return self._needed


def pruned(join: Join, side: int) -> Join:
    """The join with that side pruned, if it is a saved layout and the other may be small."""
    layout, other = join.inputs[side], join.inputs[1 - side]
    partitioning = layout.properties.partitioning
    if layout.properties.saved_bytes is None or not partitioning or not join.rule.may_filter(side):
        return join
    is_large = size_of(other) > max(size_of(layout) / 4, _ALWAYS_WORTH_STAGING)
    if is_large or other.properties.partitioning == partitioning:
        return join
    placement = partitioning.placement(join.settings.pins_none, rejects_unordered=False)
    staged = Stage(other, partial(_NeededPartitions, placement))
    return join.with_narrowed(side, PrunePartitions(layout, staged))
