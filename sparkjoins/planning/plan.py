"""A plan: a decision with the figures behind it, and after the join, what it moved."""

from __future__ import annotations

import logging
import time
import weakref
from copy import copy
from dataclasses import dataclass
from typing import Any, Callable

from pyspark import RDD

from sparkjoins.errors import ArgumentError, show
from sparkjoins.kernels.rules import SIDE_NAMES
from sparkjoins.planning import render
from sparkjoins.planning.chooser import Decision
from sparkjoins.planning.statistics import Statistics
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.metrics import Metrics

logger = logging.getLogger("sparkjoins")

_plans: weakref.WeakKeyDictionary[RDD[Any], Plan] = weakref.WeakKeyDictionary()


@dataclass
class Draft:
    """What the planner hands to a strategy. Running it may revise the decision."""

    how: str
    statistics: Statistics
    decision: Decision
    ledger: Ledger
    warnings: tuple[str, ...] = ()
    table_bytes: int = 0  # what broadcast tables take in each worker


class Plan:
    """How a join is done and why. Print it, or leave it at the end of a notebook's cell."""

    def __init__(self, draft: Draft, carry_out: Callable[[Draft], RDD[Any]]):
        self._draft = draft
        self._carry_out = carry_out
        seconds = time.perf_counter() - draft.ledger.opened
        self._planning = {"jobs": draft.ledger.jobs, "seconds": round(seconds, 3)}
        self._has_run = False

    @property
    def strategy(self) -> str:
        """One of broadcast, shuffle, merge, bloom and skew."""
        return self._draft.decision.strategy

    @property
    def reason(self) -> str:
        return self._draft.decision.reason

    @property
    def hot_keys(self) -> list[Any]:
        """The keys that are salted, hottest first."""
        salting = self._draft.decision.salting
        return [grid.key.key for grid in salting.grids] if salting else []

    @property
    def metrics(self) -> Metrics:
        return self._draft.ledger.metrics

    def run(self) -> RDD[Any]:
        """Carry out the plan. A second run gets a plan and metrics of its own."""
        plan = self
        if self._has_run:
            plan = copy(self)
            plan._draft = copy(self._draft)
            plan._draft.ledger = Ledger(self._draft.ledger.sc)
        self._has_run = True
        result = self._carry_out(plan._draft)
        logger.info("%s join by %s: %s", plan._draft.how, plan.strategy, plan.reason)
        _plans[result] = plan
        return result

    def to_dict(self) -> dict[str, Any]:
        """Everything in the plan, ready for JSON. Keys are given as shortened reprs."""
        draft = self._draft
        decision, stats = draft.decision, draft.statistics
        salting = decision.salting
        count = len(stats.sides)
        names = SIDE_NAMES if count == 2 else [f"input {side + 1}" for side in range(count)]
        return {
            "strategy": decision.strategy,
            "reason": decision.reason,
            "how": draft.how,
            "num_partitions": decision.num_partitions,
            "broadcast": [names[side] for side in decision.broadcast],
            "in_place": [names[side] for side in decision.in_place],
            "filtered": [names[side] for side in decision.filtered],
            "mixed_hash": decision.mixing,
            "inputs": {name: self._side(side) for side, name in enumerate(names)},
            "estimated_pairs": None if stats.pairs is None else round(stats.pairs),
            "hot_keys": [
                {
                    "key": show(grid.key.key, 60),
                    "rows": [round(rows) for rows in grid.key.rows] if salting.before else None,
                    "grid": list(grid.shape),
                }
                for grid in salting.grids
            ]
            if salting
            else [],
            "load_per_task": {
                "before": [round(load) for load in salting.before],
                "after": [round(load) for load in salting.after],
            }
            if salting and salting.before
            else None,
            "rejected": dict(decision.rejected),
            "warnings": list(draft.warnings),
            "planning": dict(self._planning),
            "metrics": self.metrics.to_dict() if self._has_run else None,
        }

    def _side(self, side: int) -> dict[str, Any]:
        draft = self._draft
        own, counted = draft.statistics.sides[side], draft.ledger.exact.get(side)
        rows, size = counted or (own.rows, own.size)
        matching = draft.statistics.matching.get(side)
        return {
            "partitions": own.partitions,
            "layout": own.layout,
            "rows": None if rows is None else round(rows),
            "exact": own.exact or counted is not None,
            "bytes": None if rows is None else round(size),
            "distinct_keys": round(own.distinct) if own.keys else None,
            "matching": None if matching is None else round(matching, 3),
        }

    def __repr__(self) -> str:
        return render.as_text(self.to_dict())

    def _repr_html_(self) -> str:
        return render.as_html(self.to_dict())


def draft_behind(result: RDD[Any]) -> Draft | None:
    plan = _plans.get(result)
    return plan._draft if plan else None


def explain(result: RDD[Any]) -> Plan:
    """The plan behind a join's result. Its metrics fill in as actions run."""
    plan = _plans.get(result) if isinstance(result, RDD) else None
    if plan is None:
        raise ArgumentError(
            f"This {type(result).__name__} is not the result of a sparkjoins call. Pass the very "
            "RDD that the call returned, before any map or filter."
        )
    return plan


def release(result: RDD[Any]) -> None:
    """Free a result's broadcasts and staged blocks on the executors. It stays recomputable."""
    explain(result)._draft.ledger.release()
