"""Plans for a strategy that the caller named. Each looks only at what that strategy needs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

from pyspark import RDD

from sparkjoins.errors import ArgumentError, BroadcastTooLargeError, show
from sparkjoins.kernels.keys import can_match
from sparkjoins.kernels.rules import LEFT, RIGHT, SIDE_NAMES, SIDES
from sparkjoins.planning import chooser, planner
from sparkjoins.planning.chooser import Decision
from sparkjoins.planning.hotkeys import plan_salting, salt_given_keys
from sparkjoins.planning.plan import Draft, Plan
from sparkjoins.planning.request import Request
from sparkjoins.planning.statistics import KeyLoad, Statistics
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.ranges import RangePartitioner, fit_ranges, lies_in, ranges_of
from sparkjoins.strategies import auto, broadcast, merge

# Assumed of a named hot key: enough rows on both sides to fill any grid.
_MANY_ROWS = 1e6


def shuffle_plan(request: Request, ledger: Ledger) -> Plan:
    stats = planner.unsampled(request.sources)
    decision = chooser.plain_shuffle(stats, planner.setting_of(request, ledger))
    return _plan(request, stats, replace(decision, rejected={}), ledger)


def broadcast_plan(request: Request, ledger: Ledger, side: Any) -> Plan:
    if side is not None and side not in SIDE_NAMES:
        raise ArgumentError(f"side must be None, 'left' or 'right', not {show(side)}.")
    stats = planner.unsampled(request.sources)
    if side is not None:
        candidates = [SIDE_NAMES.index(side)]
    else:
        if any(source.stored_bytes is None for source in request.sources):
            stats = planner.sampled(request, ledger)
        larger = chooser.larger_side(stats)
        candidates = [1 - larger, larger]
    decisions = [_broadcasting(request, side) for side in candidates]
    carry_out = partial(_first_that_fits, request, decisions)
    return Plan(planner.draft(request, stats, decisions[0], ledger), carry_out)


def _broadcasting(request: Request, side: int) -> Decision:
    reason = f"broadcast_join sends the {SIDE_NAMES[side]} input to every worker."
    tasks = request.num_partitions or request.sources[1 - side].partitions
    return Decision("broadcast", reason, tasks, (side,), in_place=(1 - side,), forced=True)


def _first_that_fits(request: Request, decisions: list[Decision], draft: Draft) -> RDD[Any]:
    refusals = []
    for decision in decisions:
        draft.decision = decision
        try:
            return broadcast.run(request, draft)
        except BroadcastTooLargeError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def bloom_plan(request: Request, ledger: Ledger, error_rate: Any, hot_keys: Any) -> Plan:
    if not isinstance(error_rate, Real) or not 0 < float(error_rate) < 1:
        raise ArgumentError(f"error_rate must be between 0 and 1, not {show(error_rate)}.")
    stats = planner.unsampled(request.sources)
    tasks = chooser.task_count(stats, planner.setting_of(request, ledger))
    salting = (
        None
        if hot_keys is None
        else salt_given_keys(_named(hot_keys, request), request.rule, tasks)
    )
    sizes_are_known = all(source.stored_bytes is not None for source in request.sources)
    if all(map(request.rule.may_filter, SIDES)) and not sizes_are_known:
        stats = planner.sampled(request, ledger)
    filtered = chooser.filter_order(stats, request.rule)
    names = " and the ".join(SIDE_NAMES[side] for side in filtered)
    reason = f"bloom_join filters the {names} input before the shuffle."
    if not filtered:
        reason = "bloom_join may filter neither input here, so both are shuffled whole."
    decision = Decision("bloom", reason, tasks, filtered=filtered, salting=salting)
    return _plan(request, stats, replace(decision, error_rate=float(error_rate)), ledger)


def skew_plan(request: Request, ledger: Ledger, hot_keys: Any) -> Plan:
    stats = planner.unsampled(request.sources)
    tasks = chooser.task_count(stats, planner.setting_of(request, ledger))
    if hot_keys is None:
        stats = planner.sampled(request, ledger, every_partition=True)
        salting = plan_salting(stats, request.rule, tasks)
    else:
        salting = salt_given_keys(_named(hot_keys, request), request.rule, tasks)
    count = len(salting.grids)
    reason = f"skew_join salts {count} hot key{'s' * (count != 1)} and shuffles the rest."
    return _plan(request, stats, Decision("skew", reason, tasks, salting=salting), ledger)


def _named(hot_keys: Any, request: Request) -> list[KeyLoad]:
    try:
        if isinstance(hot_keys, (str, bytes)) or not isinstance(hot_keys, Iterable):
            raise TypeError
        if not isinstance(hot_keys, Mapping):
            hot_keys = dict.fromkeys(hot_keys, (_MANY_ROWS, _MANY_ROWS))
        loads = [
            KeyLoad(key, (float(left), float(right))) for key, (left, right) in hot_keys.items()
        ]
    except (TypeError, ValueError):
        raise ArgumentError(
            "hot_keys must be a list of hashable keys, or a dict from key to (left rows, right "
            f"rows), not {show(hot_keys)}."
        ) from None
    return [load for load in loads if can_match(load.key, request.rule.match_nulls)]


def merge_plan(request: Request, ledger: Ledger, ranges: Any) -> Plan:
    stats, count = planner.unsampled(request.sources), request.num_partitions
    if ranges is not None and not isinstance(ranges, RangePartitioner):
        raise ArgumentError(f"partitioner must be an sj.RangePartitioner, not {show(ranges)}.")
    if ranges is not None and count not in (None, ranges.num_partitions):
        raise ArgumentError(
            f"num_partitions is {count}, but the partitioner has {ranges.num_partitions} ranges. "
            "Pass one of the two."
        )
    shared = chooser.choose_without_a_job(stats, planner.setting_of(request, ledger))
    if ranges is None and shared is not None and stats.sides[LEFT].layout == "custom":
        return _plan(request, stats, replace(shared, strategy="merge", rejected={}), ledger)
    larger = chooser.larger_side(stats)
    for side in (larger, 1 - larger):
        own = ranges_of(request.sources[side].partitioner)
        if ranges is None and own is not None and count in (None, own.num_partitions):
            ranges = own
    if ranges is None:
        ranges = fit_ranges(request.sources, count, ledger)
    in_place = tuple(side for side in (LEFT, RIGHT) if lies_in(ranges, request.sources[side]))
    moved = ("both inputs", "one input", "neither input")[len(in_place)]
    reason = f"merge_join has to move {moved} to bring them into one range layout."
    decision = Decision("merge", reason, ranges.num_partitions, in_place=in_place, forced=True)
    carry_out = partial(merge.run, request, ranges=ranges)
    return Plan(planner.draft(request, stats, decision, ledger), carry_out)


def _plan(request: Request, stats: Statistics, decision: Decision, ledger: Ledger) -> Plan:
    draft = planner.draft(request, stats, replace(decision, forced=True), ledger)
    return Plan(draft, partial(auto.run, request))
