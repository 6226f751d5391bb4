"""Carries out the chooser's decision, and falls back when a broadcast proves too large."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from pyspark import RDD

from sparkjoins.errors import BroadcastTooLargeError
from sparkjoins.kernels.rules import SIDE_NAMES
from sparkjoins.planning import planner
from sparkjoins.planning.chooser import choose
from sparkjoins.planning.plan import Draft, Plan
from sparkjoins.planning.request import Request
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.staging import stage_lazily
from sparkjoins.strategies import bloom, broadcast, merge, shuffle


def plan(request: Request, ledger: Ledger) -> Plan:
    stats, decision = planner.choose_for(request, ledger)
    return Plan(planner.draft(request, stats, decision, ledger), partial(run, request))


def run(request: Request, draft: Draft) -> RDD[Any]:
    if draft.decision.strategy == "broadcast":
        return _broadcast_or_fall_back(request, draft)
    if draft.decision.strategy == "merge":
        return merge.run(request, draft)
    if draft.decision.filtered:
        return bloom.run(request, draft)
    return shuffle.run(request, draft)


def _broadcast_or_fall_back(request: Request, draft: Draft) -> RDD[Any]:
    (side,) = draft.decision.broadcast
    small = request.sources[side]
    must_be_computed = small.stored_bytes is None and not draft.statistics.sides[side].exact
    if must_be_computed:
        # If it turns out too large, the shuffle goes on from what has been computed so far.
        request = request.with_source(side, stage_lazily(small, draft.ledger))
    try:
        result = broadcast.run(request, draft)
    except BroadcastTooLargeError:
        why = f"the {SIDE_NAMES[side]} input proved larger than the limit"
        stats = draft.statistics
        sides = list(stats.sides)
        sides[side] = replace(sides[side], size=max(sides[side].size, request.broadcast_limit))
        # The sample is discredited, so nothing is filtered or salted on its word.
        stats = replace(stats, sides=tuple(sides), matching={}, common=())
        decision = choose(stats, planner.setting_of(request, draft.ledger), no_broadcast=why)
        reason = f"The estimate was wrong: {why}, so the join fell back to {decision.strategy}."
        draft.statistics, draft.decision = stats, replace(decision, reason=reason)
        return run(request, draft)
    if must_be_computed:
        request.sources[side].rdd.unpersist()
    return result
