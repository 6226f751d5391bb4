"""The salted join: a shuffle in which each hot key is spread over a grid of tasks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sparkjoins.errors import show, show_count
from sparkjoins.kernels.joins.rules import SIDES
from sparkjoins.planning.candidates import Candidate
from sparkjoins.planning.distribution import Distribution, ensure_distribution
from sparkjoins.planning.skew import imbalance
from sparkjoins.planning.statistics import KeyLoad
from sparkjoins.strategies.join import Join


def plan(join: Join, named: Sequence[KeyLoad] | None = None) -> Candidate:
    workload = join.workload if named is None else replace(join.workload, keys=named, is_named=True)
    required = Distribution(salts_hot_keys=True)
    root = ensure_distribution(join.operator, join.inputs, join.settings, required, workload)
    count = len(root.skew.splits) if root.skew else 0
    reason = f"skew_join salts {show_count(count, 'hot key')} and shuffles the rest."
    return Candidate("skew", reason, root)


def consider(join: Join) -> Candidate | str:
    if all(map(join.rule.preserves, SIDES)) and join.laid_out is not None:
        return "it would lose the layout"
    candidate = plan(join)
    skew = candidate.root.skew
    assert skew is not None
    has_nulls = any(
        join.rule.preserves(side) and node.stats.unmatchable.rows > node.stats.rows / 100
        for side, node in enumerate(join.inputs)
    )
    if not (skew.splits or (has_nulls and join.rule.match_nulls)):
        return "the sample shows no hot key"
    hot = f"The key {show(skew.splits[0].key.key, 40)}" if skew.splits else "Null keys"
    before, after = imbalance(skew.before), imbalance(skew.after)
    reason = (
        f"{hot} would make the fullest task {before:.1f}x the mean; "
        f"salting brings that to {after:.1f}x."
    )
    drawback = f"it evens out a task of {before:.1f}x the mean"
    return replace(candidate, reason=reason, drawback=drawback)
