"""The driver's record of one call: the jobs it ran, what it measured and what it holds."""

from __future__ import annotations

import pickle
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from pyspark import RDD, SparkContext, StorageLevel

from sparkjoins import errors
from sparkjoins.execution.calls import current_call
from sparkjoins.execution.metrics import Meter, Metrics
from sparkjoins.spark.cleanup import track
from sparkjoins.spark.internals import is_stopped, naming_stages, unpersist

T = TypeVar("T")

_DESCRIPTION = "spark.job.description"
_OWN_ERROR = re.compile(r"^sparkjoins\.errors\.(\w+Error): (.*)$", re.MULTILINE)


class Jobs:
    """As a `with` block, frees what was staged if the call fails or is interrupted."""

    def __init__(self, sc: SparkContext):
        self.sc = sc
        self.metrics = Metrics()
        self.count = 0
        self.started = time.perf_counter()
        self.counted: dict[int, tuple[int, int]] = {}  # by input: rows and bytes, if all were seen
        self.replanned: list[str] = []  # why, each time
        self._held: list[int] = []  # by id, since an RDD would pin its lineage

    def __enter__(self) -> Jobs:
        return self

    def __exit__(self, kind: type | None, *details: object) -> None:
        if kind is not None:
            self.release()

    def meter(self, is_counted: bool = True) -> Meter:
        return (self.metrics if is_counted else Metrics()).meter(self.sc)

    def collect(self, purpose: str, pickles: RDD[bytes]) -> list[Any]:
        with self.job(purpose):
            return list(map(pickle.loads, pickles.collect()))

    @contextmanager
    def job(self, purpose: str) -> Iterator[None]:
        """Name a job in the Spark UI, and raise a task's JoinError as itself."""
        previous: Any = self.sc.getLocalProperty(_DESCRIPTION)
        self.sc.setLocalProperty(_DESCRIPTION, f"sparkjoins: {purpose}")
        self.count += 1
        try:
            with self.named_after_call():
                yield
        except Exception as failure:
            own = _OWN_ERROR.search(str(failure))
            if own is None:
                raise
            raise getattr(errors, own[1])(own[2]) from failure
        finally:
            self.sc.setLocalProperty(_DESCRIPTION, previous)

    def named_after_call(self) -> AbstractContextManager[None]:
        call = current_call()
        return naming_stages(self.sc, f"{call.name} at {call.site}" if call else None)

    def persist(self, rdd: RDD[T], name: str, level: StorageLevel) -> RDD[T]:
        self._held.append(rdd.id())
        track(self.sc, 0)
        return rdd.setName(f"sparkjoins: {name}").persist(level)

    def release(self) -> None:
        """Drop the staged blocks. Spark makes them again if they are needed.

        Broadcasts are left to Spark's cleaner. After `Broadcast.unpersist` an executor can go on
        pointing at the file that it deleted, and the result would never compute again.
        """
        if not is_stopped(self.sc):
            for rdd_id in self._held:
                unpersist(self.sc, rdd_id)
