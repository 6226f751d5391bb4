"""The as-of and interval joins, which cut a hot key into slices of time.

In an interval join a row goes to every slice that it reaches, and a pair is made in the slice where
the later of its two rows starts. Whether a row comes out unpaired is decided in the slice where it
starts, which also hears of the other side's first row to start later. Under `where` that is not
enough for a row that goes on, so those are decided in one lane that gets all of the other side.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, repeat
from typing import Any, Callable, NamedTuple

from sparkjoins.kernels.joins.asof import AsOf, positions_in, with_times
from sparkjoins.kernels.joins.interval_index import Bounds
from sparkjoins.kernels.joins.intervals import IntervalJoin, must_probe
from sparkjoins.kernels.joins.rules import LEFT, RIGHT, SIDES, JoinRule, LaneRole
from sparkjoins.kernels.keys.ordering import present_flags, ranks_of
from sparkjoins.kernels.keys.quantiles import even_cuts
from sparkjoins.kernels.routing.router import Slicer
from sparkjoins.kernels.routing.slices import (
    AsOfLeftSlicer,
    AsOfRightSlicer,
    IntervalSlicer,
    Presence,
)
from sparkjoins.kernels.rows.batch import Batch, Batches
from sparkjoins.kernels.rows.columns import each, lists_by_key
from sparkjoins.kernels.rows.records import Picker
from sparkjoins.kernels.task import Task
from sparkjoins.planning.candidates import Candidate, cheapest, keyed_candidates
from sparkjoins.planning.distribution import shared_partitioning
from sparkjoins.planning.nodes import Node, Operator, Project, Scan
from sparkjoins.planning.resources import Settings, broadcast_obstacle, size_of
from sparkjoins.planning.skew import KeySplit, Replica, Salting, Workload
from sparkjoins.planning.statistics import KeyLoad, SampleRequest, Statistics, common_keys

# Where each input's rows go, given the times at which a key is cut.
Saltings = Callable[[list[Any]], Sequence[Salting]]


# Even in an inner as-of join a left row has to see all its candidates, as it does in a left join.
ASOF_DISTRIBUTION = JoinRule.of("left")

_ALWAYS_WORTH_A_BROADCAST = 16 << 20


class SampledRow(NamedTuple):
    key: Any
    time: Any  # as a rank
    is_backwards: bool  # whether it is an interval that ends before it starts


def _sample_of_times(position: int, bounds: Bounds, cuts: int) -> SampleRequest:
    """Every partition is looked at, since inputs often lie in the order of time."""
    return SampleRequest(position, every_partition=True, pick=partial(_sampled, bounds), cuts=cuts)


def sample_of_bounds(position: int, bounds: Bounds) -> SampleRequest:
    """Enough for `are_swapped`."""
    return SampleRequest(position, is_partial=True, pick=partial(_sampled, bounds), cuts=1)


def _sampled(bounds: Bounds, batch: Batch) -> list[SampledRow]:
    picked = bounds.start(batch.values)
    ranks = ranks_of(picked)
    rows = map(SampledRow, batch.keys, ranks, bounds.are_backwards(batch))
    return list(compress(rows, present_flags(picked, ranks) or repeat(True)))


def are_swapped(stats: Statistics) -> bool:
    """Whether most of the sampled intervals end before they start."""
    return 2 * sum(row.is_backwards for row, _ in stats.picks) > len(stats.picks)


def samples_needed(
    rule: JoinRule, bounds: Sequence[Bounds], scans: Sequence[Scan], settings: Settings
) -> list[SampleRequest]:
    """What to sample next, or nothing once enough is known.

    A right side that may be small goes first, since its broadcast needs no sample of the left.
    """
    sides = [side for side in SIDES if not scans[side].stats.is_measured]
    if (sent := _obvious_broadcast(rule, scans, settings)) is not None:
        sides = [sent] if sent in sides and bounds[sent].end else []  # to check its bounds
    elif len(sides) == 2 and _may_broadcast(rule, scans, RIGHT, settings):
        sides = [RIGHT]
    cuts = settings.num_partitions or settings.cores
    return [_sample_of_times(side, bounds[side], cuts) for side in sides]


def _may_broadcast(rule: JoinRule, scans: Sequence[Scan], side: int, settings: Settings) -> bool:
    small, large = scans[side], scans[1 - side]
    must_move = (settings.num_partitions or 0) > large.properties.partitions
    return not (must_probe(rule, side) or must_move or broadcast_obstacle(small, large, settings))


def _obvious_broadcast(rule: JoinRule, scans: Sequence[Scan], settings: Settings) -> int | None:
    """A side that every worker has already, or a right side that is plainly worth sending."""
    for side in (RIGHT, LEFT):
        if scans[side].properties.is_broadcast and not must_probe(rule, side):
            return side
    left, right = scans
    is_small = size_of(right) <= _ALWAYS_WORTH_A_BROADCAST
    is_spread = left.properties.partitions >= settings.cores
    is_sized = right.stats.is_measured or right.properties.cached_bytes is not None
    is_open = not (left.stats.is_measured or shared_partitioning(scans, settings))
    is_obvious = is_sized and is_small and is_spread and is_open
    return RIGHT if is_obvious and _may_broadcast(rule, scans, RIGHT, settings) else None


def _cheapest_plan(
    operator: Operator,
    rule: JoinRule,
    scans: Sequence[Scan],
    shuffled: Sequence[Node],
    settings: Settings,
    workload: Workload,
) -> Candidate:
    """`shuffled` are the inputs as the kernel takes them if neither is broadcast."""
    if (sent := _obvious_broadcast(rule, scans, settings)) is not None:
        return keyed_candidates(operator, scans, settings, broadcast=[sent])[0]
    candidates = keyed_candidates(operator, shuffled, settings, workload)
    for side in (RIGHT, LEFT):
        if scans[side].stats.is_measured and _may_broadcast(rule, scans, side, settings):
            candidates += keyed_candidates(operator, scans, settings, workload, [side])
    return cheapest(candidates, settings)


@dataclass(frozen=True)
class _TimeSlices:
    times: dict[Any, list[tuple[Any, float]]]  # each key's sampled times, with their weights
    saltings: Saltings

    def load(self, key: KeyLoad) -> float:
        return sum(key.rows) + max(key.rows)

    def split(self, key: KeyLoad, cells: int, mean: float) -> KeySplit:
        sampled = self.times.get(key.key, [])
        ranks = [rank for rank, _ in sampled]
        cuts = [ranks[at] for at in even_cuts(ranks, [weight for _, weight in sampled], cells)]
        slices = len(cuts) + 1
        return KeySplit(key, (slices,), [self.load(key) / slices] * slices, self.saltings(cuts))


def _workload(scans: Sequence[Scan], saltings: Saltings) -> Workload:
    stats = [scan.stats for scan in scans]
    picks = [pick for own in stats for pick in own.picks]
    keys, times = [row.key for row, _ in picks], [(row.time, weight) for row, weight in picks]
    rows_out = max(own.rows for own in stats)
    total = rows_out + sum(own.rows for own in stats)
    splitter = _TimeSlices(lists_by_key(keys, times), saltings)
    return Workload(rows_out, total, common_keys(stats), splitter)


def plan_asof(asof: AsOf, scans: Sequence[Scan], settings: Settings) -> Candidate:
    def saltings(cuts: list[Any]) -> list[Salting]:
        slicers: Sequence[Slicer] = AsOfLeftSlicer(cuts, asof.left_times), AsOfRightSlicer(cuts)
        return [
            Salting([[Replica(cell, None, side)] for cell in range(len(cuts) + 1)], slicer=slicer)
            for side, slicer in zip(SIDES, slicers)
        ]

    timed = Project(scans[RIGHT], "note times", partial(_with_times, asof.right_times))
    operator = Operator(
        "as-of join",
        asof,
        [LEFT] * asof.rule.preserves(LEFT),
        asof.rule.match_nulls,
        counts_matches=True,
    )
    shuffled, workload = [scans[LEFT], timed], _workload(scans, saltings)
    return _cheapest_plan(operator, ASOF_DISTRIBUTION, scans, shuffled, settings, workload)


def _with_times(times: Picker, task: Task, batches: Batches) -> Batches:
    return each(partial(with_times, times, positions_in(task.partition)), batches)


def interval_operator(join: IntervalJoin) -> Operator:
    preserved = list(filter(join.rule.preserves, SIDES))
    return Operator("interval join", join, preserved, join.rule.match_nulls)


def plan_intervals(join: IntervalJoin, scans: Sequence[Scan], settings: Settings) -> Candidate:
    def saltings(cuts: list[Any]) -> list[Salting]:
        cells = range(len(cuts) + 1)
        return [
            Salting(
                [_replicas(join, side, cell, presence) for cell in cells for presence in Presence],
                slicer=IntervalSlicer(cuts, join.bounds[side]),
            )
            for side in SIDES
        ]

    rule, workload = join.rule, _workload(scans, saltings)
    # An interval can lie in several slices, so none of them could count its matches.
    if any(rule.unique[1 - side] and join.bounds[side].end for side in SIDES):
        workload = replace(workload, splitter=None)
    return _cheapest_plan(interval_operator(join), rule, scans, scans, settings, workload)


def _replicas(join: IntervalJoin, side: int, cell: int, presence: Presence) -> list[Replica]:
    rule, other = join.rule, 1 - side
    # Points are never carried, so with them first there is nothing left for the second lane.
    first = RIGHT if join.bounds[RIGHT].end is None else LEFT
    has_points = join.bounds[first].end is None
    starts_here = presence in (Presence.WITHIN, Presence.STARTS)
    roles: list[LaneRole] = []
    if presence is not Presence.NEXT:
        own, carried = LaneRole(True, (first,) * has_points), LaneRole(True, (), "carried")
        if side == first:
            roles.append(own if starts_here else carried)
        else:
            roles += [own, *[carried] * (starts_here and not has_points)]
    is_needed = rule.pairs or any(rule.unique)
    replicas = [Replica(cell, it, side) for it in roles if is_needed or it.unpaired == (LEFT,)]
    for tracked in SIDES:
        if rule.tracks_matches(tracked) and join.bounds[tracked].end is not None:
            near = Replica(cell, LaneRole(False, (tracked,)), side)
            far = Replica(0, LaneRole(False, (tracked,), "far"), side)
            if tracked == other:
                replicas += [near] * (presence is not Presence.NEXT or not rule.where)
                replicas += [far] * (starts_here and bool(rule.where))
            elif starts_here:
                replicas.append(far if rule.where and presence is Presence.STARTS else near)
    return replicas
