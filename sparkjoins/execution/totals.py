"""What one keyed call did, from its tasks' reports, in a form that adds up over a loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from math import ceil
from typing import Any, NamedTuple

from sparkjoins.execution.calls import Call, InputRecord, PlanRecord
from sparkjoins.execution.metrics import Metrics, Report, reports_by_meter

# A broadcast is advised only where it would clearly pay, and clearly fit.
_ROWS_WORTH_LEAVING = 100_000
_LEAST_SIZE_RATIO = 10


class FullestTask(NamedTuple):
    load: int = 0  # rows in plus rows out
    tasks: int = 0
    key: str = ""  # as shown, if one has most of its rows

    def __add__(self, other: Any) -> FullestTask:
        return max(self, FullestTask(*other))


@dataclass
class Totals:
    """A Counter lacks what was not measured, and may hold a zero."""

    calls: int = 0
    strategies: Counter[str] = field(default_factory=Counter)
    left_to_stock: Counter[str] = field(default_factory=Counter)  # by reason
    hows: Counter[str] = field(default_factory=Counter)
    rows_in: Counter[str] = field(default_factory=Counter)  # by input
    amounts: Counter[str] = field(default_factory=Counter)
    # The rest is of the calls whose every task has finished.
    finished: int = 0
    fruitless: int = 0  # had rows on every side, and matched none
    matched: Counter[str] = field(default_factory=Counter)  # by input
    matchable: Counter[str] = field(default_factory=Counter)
    fullest_loads: int = 0
    mean_loads: float = 0.0
    fullest: FullestTask = field(default_factory=FullestTask)
    small_sides: Counter[str] = field(default_factory=Counter)  # calls in which each was

    def __add__(self, other: Totals) -> Totals:
        names = [it.name for it in fields(self)]
        return Totals(*(_sum(getattr(self, name), getattr(other, name)) for name in names))

    @property
    def imbalance(self) -> float | None:
        return self.fullest_loads / self.mean_loads if self.mean_loads else None


def _sum(first: Any, second: Any) -> Any:
    if not isinstance(first, Counter):
        return first + second
    total = first.copy()
    total.update(second)  # `+` would drop a zero
    return total


def totals_of(call: Call) -> Totals:
    totals = Totals(calls=1, hows=Counter([call.how]))
    for plan in call.plans:
        totals.amounts.update(_added(plan.metrics, "bytes_shuffled", "bytes_spilled", "seconds"))
    if call.left_to_stock:  # any rows are those of a step that stock took
        totals.left_to_stock[call.left_to_stock] = 1
        return totals
    first, last = call.plans[0], call.plans[-1]
    totals.strategies[last.strategy] = 1
    for given in first.inputs:
        if (rows := rows_of(given)) is not None:
            totals.rows_in[given.name] = rows
    made = "rows_out" if last.has_kernel else "rows_shuffled"
    for rows in _added(last.metrics, made).values():
        totals.amounts["rows_out"] = rows
    stages = reports_by_meter(last.metrics)
    if sum("rows_out" in task for stage in stages for task in stage) == last.partitions:
        totals.finished = 1
        _add_matches(totals, last)
        _add_loads(totals, stages)
        totals.small_sides.update(_small_sides(call, last))
    return totals


def _added(metrics: Metrics | None, *names: str) -> Counter[str]:
    total: Counter[str] = Counter()
    for stage in reports_by_meter(metrics) if metrics else ():
        for task in stage:
            total.update({name: task[name] for name in names if name in task})
    return total


def rows_of(given: InputRecord) -> int | None:
    return _added(given.metrics, "rows").get("rows", given.known_rows)


def _add_matches(totals: Totals, plan: PlanRecord) -> None:
    found = totals.amounts["rows_out"]
    if plan.matched_side is not None:
        given = plan.inputs[plan.matched_side]
        # Each copy of a hot key's row counts as a fraction, and some copies may meet no row.
        found = ceil(round(_added(plan.metrics, "rows_matched")["rows_matched"], 6))
        if not given.is_narrowed:
            totals.matchable[given.name] = totals.rows_in[given.name]
            totals.matched[given.name] = min(found, totals.rows_in[given.name])
    has_rows = all(it.is_narrowed or totals.rows_in[it.name] for it in plan.inputs)
    totals.fruitless = int(has_rows and not found)


def _add_loads(totals: Totals, stages: Iterable[list[Report]]) -> None:
    """Of the stage that has the fullest task of all."""

    def load(task: Report) -> int:
        return int(task.get("rows_received", 0) + task.get("rows_out", 0))

    stage = max(stages, key=lambda tasks: max(map(load, tasks)))
    task = max(stage, key=load)
    totals.fullest = FullestTask(load(task), len(stage), task.get("hot_key", ""))
    totals.fullest_loads, totals.mean_loads = load(task), sum(map(load, stage)) / len(stage)


def _small_sides(call: Call, plan: PlanRecord) -> list[str]:
    """Those whose broadcast would have spared the other side its shuffle."""
    sizes = [_added(it.metrics, "rows", "size") for it in plan.inputs]
    return [
        plan.inputs[side].name
        for side in call.broadcastable
        if _ROWS_WORTH_LEAVING <= sizes[1 - side]["rows"] <= plan.metrics.rows_shuffled
        and 0 < sizes[side]["size"] <= plan.broadcast_limit / 2
        and sizes[side]["size"] * _LEAST_SIZE_RATIO <= sizes[1 - side]["size"]
    ]
