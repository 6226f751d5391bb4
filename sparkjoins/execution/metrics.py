"""What a join moved. A task's report replaces its earlier one, so retries count once."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Callable

from pyspark import Accumulator, AccumulatorParam, SparkContext

from sparkjoins.kernels.rows.columns import lists_by_key

Report = Mapping[str, Any]  # what one task counted

_NAMES = ("rows_shuffled", "rows_filtered", "bytes_broadcast", "bytes_spilled")

_lock = threading.Lock()
_ids = itertools.count()
_live: weakref.WeakValueDictionary[int, Metrics] = weakref.WeakValueDictionary()
# By meter: what hears each task's report before Spark schedules anything further.
listeners: dict[int, Callable[[int, Mapping[str, int]], None]] = {}
# PySpark keeps every accumulator for good, so all joins of a context share one.
_accumulators: weakref.WeakKeyDictionary[SparkContext, Accumulator[Any]] = (
    weakref.WeakKeyDictionary()
)


class Metrics:
    """Totals over the tasks that have finished so far. Run an action first."""

    def __init__(self) -> None:
        self.bytes_broadcast = 0
        self._reports: dict[tuple[int, int], Report] = {}
        self._times_reported: Counter[tuple[int, int]] = Counter()

    def _by_task(self, name: str) -> list[int]:
        reports = sorted(self._reports.copy().items())
        return [counts[name] for _, counts in reports if name in counts]

    @property
    def rows_shuffled(self) -> int:
        """Rows written to the shuffle, each copy counted."""
        return sum(self._by_task("rows_shuffled"))

    @property
    def rows_filtered(self) -> int:
        """Rows that a Bloom filter dropped."""
        return sum(self._by_task("rows_filtered"))

    @property
    def bytes_spilled(self) -> int:
        return sum(self._by_task("bytes_spilled"))

    @property
    def rows_per_task(self) -> list[int]:
        """The input rows that each joining task received, in partition order."""
        return self._by_task("rows_received")

    def to_dict(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in _NAMES}

    def __repr__(self) -> str:
        return f"Metrics({', '.join(f'{name}={n}' for name, n in self.to_dict().items())})"

    def meter(self, sc: SparkContext) -> Meter:
        """A meter for the tasks of one RDD."""
        with _lock:
            if sc not in _accumulators:
                _accumulators[sc] = sc.accumulator(_Delivery(), _Reports())
            meter_id = next(_ids)
            _live[meter_id] = self
            return Meter(_accumulators[sc], meter_id)


def reports_by_meter(metrics: Metrics) -> list[list[Report]]:
    reports = metrics._reports.copy()
    return list(lists_by_key([meter for meter, _ in reports], reports.values()).values())


def report_count(metrics: Metrics) -> int:
    return len(metrics._reports)


def times_run(metrics: Metrics) -> int:
    """Of the task that has finished most often."""
    return max(dict.copy(metrics._times_reported).values(), default=0)


@dataclass(frozen=True)
class Meter:
    accumulator: Accumulator[Any]
    meter_id: int

    def report(self, partition: int, counts: Report) -> None:
        self.accumulator.add({(self.meter_id, partition): dict(counts)})


class _Delivery:
    """The accumulator's value on the driver: it passes reports on, and keeps none."""

    def update(self, reports: Mapping[tuple[int, int], Report]) -> None:
        for task, counts in reports.items():
            metrics = _live.get(task[0])
            if metrics is not None:
                metrics._reports[task] = counts
                metrics._times_reported[task] += 1
            if (listener := listeners.get(task[0])) is not None:
                listener(task[1], counts)


class _Reports(AccumulatorParam[Any]):
    def zero(self, value: Any) -> Any:
        return {}

    def addInPlace(self, value1: Any, value2: Any) -> Any:
        value1.update(value2)
        return value1
