"""The plan that users see: what was chosen and why, and after an action, what moved."""

from __future__ import annotations

import logging
import time
import warnings
import weakref
from copy import copy
from typing import Any, Generic, TypeVar

from pyspark import RDD

from sparkjoins.api.shapes import Shape, shaped
from sparkjoins.errors import ArgumentError
from sparkjoins.execution.calls import calling, frames_to_user
from sparkjoins.execution.executor import Executor
from sparkjoins.execution.jobs import Jobs
from sparkjoins.execution.metrics import Metrics
from sparkjoins.kernels.joins.rules import JOIN_TYPES
from sparkjoins.planning.candidates import Planner
from sparkjoins.planning.explain import as_dict, as_html, as_text, skew_of

Row = TypeVar("Row")

logger = logging.getLogger("sparkjoins")

# A plan holds its inputs so that it can run, and a result must not. So it keeps a copy without.
_plans: weakref.WeakKeyDictionary[RDD[Any], tuple[weakref.ref[Plan[Any]], Plan[Any]]] = (
    weakref.WeakKeyDictionary()
)


class Plan(Generic[Row]):
    """How a join is done and why. Print it, or leave it at the end of a notebook's cell."""

    def __init__(
        self,
        how: str,
        planner: Planner,
        executor: Executor,
        may_fall_back: bool = True,
        shape: Shape | None = None,
    ):
        self._how, self._may_fall_back, self._shape = how, may_fall_back, shape
        self._inputs: tuple[Planner, Executor] | None = planner, executor
        self._first = self._chosen = planner(executor.scans, executor.settings)
        self._jobs, self._has_run = executor.jobs, False
        seconds = time.perf_counter() - self._jobs.started
        self._planning = {"jobs": self._jobs.count, "seconds": round(seconds, 3)}

    @property
    def strategy(self) -> str:
        """One of broadcast, shuffle, merge, bloom and skew."""
        return self._chosen.strategy

    @property
    def reason(self) -> str:
        return " ".join([*self._jobs.replanned[:1], self._chosen.reason])

    @property
    def hot_keys(self) -> list[Any]:
        """The keys that are salted, hottest first."""
        return [split.key.key for split in skew_of(self._chosen).splits]

    @property
    def metrics(self) -> Metrics:
        return self._jobs.metrics

    def run(self) -> RDD[Row]:
        """Carry out the plan. A second run gets a plan and metrics of its own."""
        if self._inputs is None:
            raise ArgumentError(
                "A result does not keep its inputs, so its plan cannot run again. Keep what "
                "sj.plan returns, or repeat the call."
            )
        plan, (planner, executor) = self, self._inputs
        if self._has_run:
            plan = copy(self)
            plan._jobs = Jobs(self._jobs.sc)
        self._has_run = True
        with calling("sj.join") as call:  # unless it is a part of another
            call.how = call.how or plan._how
            plan._chosen, result = executor.copy(plan._jobs).run(
                self._first, planner, self._may_fall_back
            )
        if not plan._chosen.root.operator.mimics_stock:  # for which nothing was decided
            what = f"{plan._how} join" if plan._how in JOIN_TYPES else plan._how
            logger.info("%s: %s by %s: %s", call.site, what, plan.strategy, plan.reason)
        record = copy(plan)
        record._inputs = None
        _plans[result] = weakref.ref(plan), record
        return shaped(result, self._shape)

    def to_dict(self) -> dict[str, Any]:
        """Everything in the plan, ready for JSON. Keys are given as shortened reprs."""
        return {
            "how": self._how,
            **as_dict(self._chosen, self._jobs.counted),
            "replanned": list(self._jobs.replanned),
            "planning": dict(self._planning),
            "metrics": self.metrics.to_dict() if self._has_run else None,
        }

    def __repr__(self) -> str:
        return as_text(self.to_dict())

    def _repr_html_(self) -> str:
        return as_html(self.to_dict())


def run(how: str, planner: Planner, executor: Executor, shape: Shape | None = None) -> RDD[Any]:
    return Plan[Any](how, planner, executor, shape=shape).run()


def warn(message: str) -> None:
    """As from the user's line."""
    warnings.warn(message, stacklevel=frames_to_user())
    logger.warning("%s", message)


def explain(result: RDD[Row]) -> Plan[Row]:
    """The plan behind a join's result. Its metrics fill in as actions run."""
    plans = _plans.get(result) if isinstance(result, RDD) else None
    if plans is None:
        raise ArgumentError(
            f"This {type(result).__name__} is not the result of a sparkjoins call. Pass the very "
            "RDD that the call returned, before any map or filter."
        )
    return plans[0]() or plans[1]


def release_result(result: RDD[Any]) -> None:
    explain(result)._jobs.release()
