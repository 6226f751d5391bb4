"""The interval join: a small side in every worker, or else large keys cut into slices of time.

A row goes to every slice that it reaches, and a pair is made in the slice where the later of its
two rows starts. A row's verdict is given in the slice where it starts, which also hears of the
other side's first row to start later. Under `where` that is not enough for a row that goes on, so
those are judged in one lane that gets all of the other side.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from sparkjoins.execution.context import Execution
from sparkjoins.kernels.joins.intervals import IntervalJoin
from sparkjoins.kernels.joins.rules import LEFT, RIGHT, SIDES, Part
from sparkjoins.kernels.routing.slices import Presence, Spans
from sparkjoins.operators.slicing import demand_of, sample_times
from sparkjoins.operators.spreading import by_key
from sparkjoins.planning.colocation import Operator
from sparkjoins.planning.hotkeys import Deal, Spot
from sparkjoins.planning.nodes import Scan
from sparkjoins.planning.plan import Choice
from sparkjoins.planning.targets import Setting, room_for_tables


def build(
    scans: Sequence[Scan], join: IntervalJoin, setting: Setting, execution: Execution
) -> Choice:
    rule = join.rule
    operator = Operator(
        "interval join", join, list(filter(rule.preserves, SIDES)), rule.match_nulls
    )
    copyable = [side for side in (RIGHT, LEFT) if not rule.judges(side)]
    for side in copyable:
        if scans[side].profile.is_shared:
            return by_key(operator, scans, setting, copied=[side])
    starts = [bounds.start for bounds in join.bounds]
    scans = sample_times(scans, starts, rule.match_nulls, setting, execution)
    demand = demand_of(scans, partial(_deals, join))
    choices = [by_key(operator, scans, setting, demand)]
    for side in copyable:
        small, large = scans[side].profile, scans[1 - side].profile
        if (
            small.size < room_for_tables(large, setting)
            and (setting.num_partitions or 0) <= large.partitions
        ):
            choices.append(by_key(operator, scans, setting, demand, [side]).or_else(choices[0]))
    return min(choices, key=lambda choice: choice.seconds(setting.cores))


def _deals(join: IntervalJoin, cuts: list[Any]) -> list[Deal]:
    return [
        Deal(
            [_spots(join, side, cell, it) for cell in range(len(cuts) + 1) for it in Presence],
            slicer=Spans(cuts, join.bounds[side]),
        )
        for side in SIDES
    ]


def _spots(join: IntervalJoin, side: int, cell: int, presence: Presence) -> list[Spot]:
    rule, other = join.rule, 1 - side
    # Points are never carried, so with them first there is nothing left for the second lane.
    first = RIGHT if join.bounds[RIGHT].end is None else LEFT
    has_points = join.bounds[first].end is None
    starts_here = presence in (Presence.WITHIN, Presence.STARTS)
    roles: list[Part] = []
    if presence is not Presence.NEXT:
        own, carried = Part(True, (first,) * has_points), Part(True, (), "carried")
        if side == first:
            roles.append(own if starts_here else carried)
        else:
            roles += [own, *[carried] * (starts_here and not has_points)]
    spots = [Spot(cell, role, side) for role in roles if rule.pairs or role.verdicts == (LEFT,)]
    for judged in SIDES:
        if rule.judges(judged) and join.bounds[judged].end is not None:
            near, far = (
                Spot(cell, Part(False, (judged,)), side),
                Spot(0, Part(False, (judged,), "far"), side),
            )
            if judged == other:
                spots += [near] * (presence is not Presence.NEXT or not rule.where)
                spots += [far] * (starts_here and bool(rule.where))
            elif starts_here:
                spots.append(far if rule.where and presence is Presence.STARTS else near)
    return spots
