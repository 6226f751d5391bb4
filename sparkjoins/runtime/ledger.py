"""The driver's record of one call: the jobs it ran, what it measured and what it holds."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pyspark import RDD, Broadcast, SparkContext

from sparkjoins import errors
from sparkjoins.runtime.internals import is_stopped
from sparkjoins.runtime.metrics import Meter, Metrics

_DESCRIPTION = "spark.job.description"
_OWN_ERROR = re.compile(r"^sparkjoins\.errors\.(\w+Error): (.*)$", re.MULTILINE)


class Ledger:
    def __init__(self, sc: SparkContext):
        self.sc = sc
        self.metrics = Metrics()
        self.jobs = 0
        self.opened = time.perf_counter()
        self.exact: dict[int, tuple[int, int]] = {}  # side: rows and bytes, where all were seen
        self._held: list[RDD[Any] | Broadcast[Any]] = []

    def meter(self) -> Meter:
        return self.metrics.meter(self.sc)

    def collect(
        self, purpose: str, rdd: RDD[Any], partitions: Sequence[int] | None = None
    ) -> list[Any]:
        with self.job(purpose):
            return self.sc.runJob(rdd, iter, partitions and list(partitions))

    @contextmanager
    def job(self, purpose: str) -> Iterator[None]:
        """Name a job in the Spark UI, and raise a task's JoinError as itself."""
        previous: Any = self.sc.getLocalProperty(_DESCRIPTION)
        self.sc.setLocalProperty(_DESCRIPTION, f"sparkjoins: {purpose}")
        self.jobs += 1
        try:
            yield
        except Exception as failure:
            own = _OWN_ERROR.search(str(failure))
            if own is None:
                raise
            raise getattr(errors, own[1])(own[2]) from failure
        finally:
            self.sc.setLocalProperty(_DESCRIPTION, previous)

    def hold(self, resource: RDD[Any] | Broadcast[Any]) -> None:
        self._held.append(resource)

    def release(self) -> None:
        """Drop the executors' copies. Spark makes them again if they are needed."""
        if not is_stopped(self.sc):
            for resource in self._held:
                resource.unpersist(blocking=True)
