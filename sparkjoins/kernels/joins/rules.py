"""The semantics of each join type, which every strategy and operator shares.

A join emits matching pairs, unpaired rows, or both. An unpaired row comes from one side only. Outer
and anti joins emit it if it is unmatched, and a semi join emits it if it is matched.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress, repeat
from operator import not_
from typing import Any, Callable, NamedTuple, Optional

from sparkjoins.kernels.rows.batch import Batch, Rows

LEFT, RIGHT = 0, 1
SIDES = (LEFT, RIGHT)
SIDE_NAMES = ("left", "right")

# Which of a side's rows are emitted unpaired: the matched ones, the unmatched ones, or none.
Unpaired = Optional[bool]
MATCHED, UNMATCHED = True, False

_UNPAIRED: dict[str, tuple[Unpaired, Unpaired]] = {
    "inner": (None, None),
    "left": (UNMATCHED, None),
    "right": (None, UNMATCHED),
    "full": (UNMATCHED, UNMATCHED),
    "semi": (MATCHED, None),
    "anti": (UNMATCHED, None),
}
JOIN_TYPES = tuple(_UNPAIRED)


class LaneRole(NamedTuple):
    """The role of a lane that produces only some of a hot key's output."""

    pairs: bool
    unpaired: tuple[int, ...]  # the sides whose unpaired rows it may emit
    name: str = ""  # tells apart two lanes that do the same
    left_copies: int = 1  # the lanes of this role that each left row goes to


@dataclass(frozen=True)
class JoinRule:
    """Which rows a join emits: matching pairs, and each side's unpaired rows."""

    pairs: bool = True
    unpaired: tuple[Unpaired, Unpaired] = (None, None)
    bare: bool = False  # unpaired rows are (k, v), not padded to (k, (v, missing))
    missing: tuple[Any, Any] = (None, None)
    where: Callable[[Any, Any], Any] | None = None
    match_nulls: bool = True
    unique: tuple[bool, bool] = (False, False)

    @classmethod
    def of(cls, how: str, **details: Any) -> JoinRule:
        bare = how in ("semi", "anti")
        return cls(pairs=not bare, unpaired=_UNPAIRED[how], bare=bare, **details)

    def preserves(self, side: int) -> bool:
        """Whether the side's unmatched rows are emitted."""
        return self.unpaired[side] is UNMATCHED

    def tracks_matches(self, side: int) -> bool:
        """Whether the side's rows must see all their matches in one place."""
        return self.unpaired[side] is not None

    def may_filter(self, side: int) -> bool:
        """Whether rows of the side that match nothing may be dropped early."""
        return not self.preserves(side) and not self.unique[side]

    def needs_only_keys(self, side: int) -> bool:
        """Whether each of the side's keys, once and with no value, would do."""
        return not (self.pairs or self.tracks_matches(side) or self.where or self.unique[side])

    def without_unpaired(self, side: int) -> JoinRule:
        left, right = self.unpaired
        return replace(self, unpaired=(None, right) if side == LEFT else (left, None))

    def only_unpaired(self, side: int) -> JoinRule:
        return replace(self.without_unpaired(1 - side), pairs=False)

    def for_role(self, role: LaneRole | None) -> JoinRule:
        if role is None:
            return self
        left, right = (self.unpaired[side] if side in role.unpaired else None for side in SIDES)
        unique = self.unique if role.pairs else (False, False)
        return replace(self, pairs=self.pairs and role.pairs, unpaired=(left, right), unique=unique)

    def unpaired_rows(self, side: int, batch: Batch, matched: Iterable[Any]) -> Rows:
        """The rows of `batch` to emit unpaired, given which of them matched."""
        emits_matched = self.unpaired[side]
        if emits_matched is None:
            return ()
        values: Iterable[Any] = batch.values
        if not self.bare:
            absent = repeat(self.missing[1 - side])
            values = zip(values, absent) if side == LEFT else zip(absent, values)
        return compress(zip(batch.keys, values), matched if emits_matched else map(not_, matched))

    def unmatched_rows(self, side: int, batch: Batch) -> Rows:
        return self.unpaired_rows(side, batch, repeat(False))
