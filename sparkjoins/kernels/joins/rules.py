"""What a join type means. Every strategy and operator asks here."""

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

# A side's verdict: which of its rows come out alone, once it is known whether they matched.
Verdict = Optional[bool]
MATCHED, UNMATCHED = True, False

_VERDICTS: dict[str, tuple[Verdict, Verdict]] = {
    "inner": (None, None),
    "left": (UNMATCHED, None),
    "right": (None, UNMATCHED),
    "full": (UNMATCHED, UNMATCHED),
    "semi": (MATCHED, None),
    "anti": (UNMATCHED, None),
}
JOIN_TYPES = tuple(_VERDICTS)


class Part(NamedTuple):
    """The role of a lane that makes only some of a hot key's rows."""

    pairs: bool
    verdicts: tuple[int, ...]  # the sides whose rows it may give alone
    name: str = ""  # tells apart two lanes that do the same


@dataclass(frozen=True)
class JoinRule:
    """Which rows a join gives: matching pairs, and each side's verdict rows."""

    pairs: bool = True
    verdicts: tuple[Verdict, Verdict] = (None, None)
    bare: bool = False  # verdict rows are (k, v), not padded to (k, (v, missing))
    missing: tuple[Any, Any] = (None, None)
    where: Callable[[Any, Any], Any] | None = None
    match_nulls: bool = True
    unique: tuple[bool, bool] = (False, False)

    @classmethod
    def of(cls, how: str, **details: Any) -> JoinRule:
        bare = how in ("semi", "anti")
        return cls(pairs=not bare, verdicts=_VERDICTS[how], bare=bare, **details)

    def preserves(self, side: int) -> bool:
        """Whether the side's unmatched rows come out."""
        return self.verdicts[side] is UNMATCHED

    def judges(self, side: int) -> bool:
        """Whether the side's rows must see all their matches in one place."""
        return self.verdicts[side] is not None

    def may_filter(self, side: int) -> bool:
        """Whether rows of the side that match nothing may be dropped early."""
        return not self.preserves(side) and not self.unique[side]

    def needs_only_keys(self, side: int) -> bool:
        """Whether each of the side's keys, once and with no value, would do."""
        return not (self.pairs or self.judges(side) or self.where or self.unique[side])

    def without_verdict(self, side: int) -> JoinRule:
        left, right = self.verdicts
        return replace(self, verdicts=(None, right) if side == LEFT else (left, None))

    def only_verdict(self, side: int) -> JoinRule:
        return replace(self.without_verdict(1 - side), pairs=False)

    def playing(self, part: Part | None) -> JoinRule:
        if part is None:
            return self
        left, right = (self.verdicts[side] if side in part.verdicts else None for side in SIDES)
        unique = self.unique if part.pairs else (False, False)
        return replace(self, pairs=self.pairs and part.pairs, verdicts=(left, right), unique=unique)

    def verdict_rows(self, side: int, batch: Batch, matched: Iterable[Any]) -> Rows:
        """The rows of `batch` that come out alone, given which of them matched."""
        verdict = self.verdicts[side]
        if verdict is None:
            return ()
        values: Iterable[Any] = batch.values
        if not self.bare:
            absent = repeat(self.missing[1 - side])
            values = zip(values, absent) if side == LEFT else zip(absent, values)
        return compress(zip(batch.keys, values), matched if verdict else map(not_, matched))

    def unmatched_rows(self, side: int, batch: Batch) -> Rows:
        return self.verdict_rows(side, batch, repeat(False))
