"""The as-of join: each left row with the right row of its key that is nearest in time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from sparkjoins.execution.context import Execution
from sparkjoins.execution.task import Task
from sparkjoins.kernels.joins.asof import AsOf, places_in, with_times
from sparkjoins.kernels.joins.rules import LEFT, RIGHT
from sparkjoins.kernels.routing.slices import AskedTimes, KnownTimes
from sparkjoins.kernels.rows.batch import Batches
from sparkjoins.kernels.rows.columns import each
from sparkjoins.kernels.rows.records import Picker
from sparkjoins.operators.slicing import demand_of, sample_times
from sparkjoins.operators.spreading import by_key
from sparkjoins.planning.colocation import Operator
from sparkjoins.planning.hotkeys import Deal, Spot
from sparkjoins.planning.nodes import Apply, Scan
from sparkjoins.planning.plan import Choice
from sparkjoins.planning.targets import Setting


def build(
    scans: Sequence[Scan], asof: AsOf, right_times: Picker, setting: Setting, execution: Execution
) -> Choice:
    rule = asof.rule
    scans = sample_times(
        scans, [asof.left_times, right_times], rule.match_nulls, setting, execution
    )
    inputs = [scans[LEFT], Apply(scans[RIGHT], "note times", partial(_with_times, right_times))]
    operator = Operator("as-of join", asof, [LEFT] * rule.preserves(LEFT), rule.match_nulls)
    return by_key(operator, inputs, setting, demand_of(scans, partial(_deals, asof.left_times)))


def _with_times(times: Picker, task: Task, batches: Batches) -> Batches:
    return each(partial(with_times, times, places_in(task.partition)), batches)


def _deals(left_times: Picker, cuts: list[Any]) -> list[Deal]:
    return [
        Deal([[Spot(cell, None, side)] for cell in range(len(cuts) + 1)], slicer=slicer)
        for side, slicer in ((LEFT, AskedTimes(cuts, left_times)), (RIGHT, KnownTimes(cuts)))
    ]
