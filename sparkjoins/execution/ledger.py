"""The keyed calls of each application, kept for the report.

A call's tasks report at any later action, so the latest calls are kept whole. The oldest are folded
into their lines' totals, which bounds the memory of an application that never ends.
"""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

from pyspark import RDD, SparkContext

from sparkjoins.execution.calls import Call, PlanRecord, Site, current_call
from sparkjoins.execution.metrics import report_count
from sparkjoins.execution.totals import Totals, totals_of
from sparkjoins.spark import internals
from sparkjoins.spark.imports import PipelinedRDD

Line = tuple[Site, str]  # with the call's name, since a line may make several

_MOST_CALLS = 2000
_MOST_TASKS = 100_000
_CALLS_BETWEEN_COUNTS = 16
_MOST_APPLICATIONS = 8

_lock = threading.RLock()
_computations: weakref.WeakKeyDictionary[RDD[Any], object] = weakref.WeakKeyDictionary()


class Ledger:
    def __init__(self, sc: SparkContext):
        self.context = weakref.ref(sc)
        self._calls: deque[Call] = deque()
        self._folded: dict[Line, Totals] = {}
        self._added = 0

    def add(self, call: Call) -> None:
        self._calls.append(call)
        self._added += 1
        if self._added % _CALLS_BETWEEN_COUNTS:
            return
        tasks = sum(map(_task_count, self._calls))
        while len(self._calls) > (_MOST_CALLS if tasks <= _MOST_TASKS else _CALLS_BETWEEN_COUNTS):
            oldest = self._calls.popleft()
            tasks -= _task_count(oldest)
            _add_to(self._folded, oldest)

    def lines(self) -> dict[Line, Totals]:
        with _lock:
            lines, calls = dict(self._folded), list(self._calls)
        for call in calls:
            _add_to(lines, call)
        return lines

    def latest_calls(self) -> list[Call]:
        with _lock:
            return list(self._calls)


def _add_to(lines: dict[Line, Totals], call: Call) -> None:
    line = call.site, call.name
    lines[line] = lines.get(line, Totals()) + totals_of(call)


def _task_count(call: Call) -> int:
    reading = [it.metrics for plan in call.plans for it in plan.inputs if it.metrics]
    return sum(map(report_count, [*reading, *(plan.metrics for plan in call.plans)]))


_ledgers: list[Ledger] = []  # the latest application's last


def ledgers() -> Sequence[Ledger]:
    return list(_ledgers)


def _enter(sc: SparkContext, call: Call) -> None:
    with _lock:
        if not _ledgers or _ledgers[-1].context() is not sc:
            _ledgers.append(Ledger(sc))
            del _ledgers[:-_MOST_APPLICATIONS]
        _ledgers[-1].add(call)


def record_plan(sc: SparkContext, plan: PlanRecord) -> None:
    if (call := current_call()) is not None:
        call.plans.append(plan)  # first, since another thread may be making the report
        if len(call.plans) == 1 and not call.left_to_stock:
            _enter(sc, call)


def record_left_to_stock(sc: SparkContext, call: Call, reason: str) -> None:
    """Only what became of the user's own call counts, and not of those that stock makes for it."""
    if not (call.plans or call.left_to_stock):
        call.left_to_stock = reason
        _enter(sc, call)


def computation_of(rdd: RDD[Any]) -> object | None:
    """One token for all RDDs whose uncached functions start with the same step."""
    mapped = [it for it in internals.uncached_ancestors(rdd) if isinstance(it, PipelinedRDD)]
    with _lock:
        return _computations.setdefault(mapped[-1], object()) if mapped else None
