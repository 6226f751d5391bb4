"""The salted join: a shuffle in which each hot key is spread over a grid of tasks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sparkjoins.errors import show
from sparkjoins.kernels.joins.rules import SIDES
from sparkjoins.planning.colocation import colocate
from sparkjoins.planning.hotkeys import imbalance
from sparkjoins.planning.plan import Choice
from sparkjoins.planning.statistics import KeyLoad
from sparkjoins.strategies.request import Request


def build(request: Request, named: Sequence[KeyLoad] | None = None) -> Choice:
    demand = request.demand if named is None else replace(request.demand, keys=named, is_named=True)
    tree = colocate(request.operator, request.inputs, request.setting, None, demand, spreads=True)
    count = len(tree.spread.cuts) if tree.spread else 0
    reason = f"skew_join salts {count} hot key{'s' * (count != 1)} and shuffles the rest."
    return Choice("skew", reason, tree)


def consider(request: Request) -> Choice | str:
    is_full = all(map(request.rule.preserves, SIDES))
    if is_full and request.laid_out is not None:
        return "it would lose the layout"
    choice = build(request)
    spread = choice.tree.spread
    assert spread is not None
    has_nulls = any(
        request.rule.preserves(side) and profile.unmatchable.rows > profile.rows / 100
        for side, profile in enumerate(request.profiles)
    )
    if not (spread.cuts or (has_nulls and request.rule.match_nulls)):
        return "the sample shows no hot key"
    hot = f"The key {show(spread.cuts[0].key.key, 40)}" if spread.cuts else "Null keys"
    before, after = imbalance(spread.before), imbalance(spread.after)
    reason = (
        f"{hot} would make the fullest task {before:.1f}x the mean; "
        f"salting brings that to {after:.1f}x."
    )
    return replace(choice, reason=reason, drawback=f"it evens out a task of {before:.1f}x the mean")
