"""Runs work in a Python worker, with a budget, a place to spill, a pickler and counters."""

from __future__ import annotations

import io
import os
import pickle
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from typing import Any, Callable

from pyspark import RDD, TaskContext

from sparkjoins.errors import show
from sparkjoins.execution.metrics import Meter
from sparkjoins.execution.timing import TimedChunks
from sparkjoins.kernels.rows.spill import Scratch
from sparkjoins.kernels.task import Task
from sparkjoins.spark import worker
from sparkjoins.spark.imports import CloudPickler, cloudpickle_dumps
from sparkjoins.spark.internals import own_serializer

_PROTOCOL = 5
_ROWS_OF_A_HOT_KEY = 1000


def new_scratch(index: int, memory_limit: int, serializer: Any = None) -> Scratch:
    """`serializer` is the context's own, if it has one."""
    folders = os.environ.get("SPARK_LOCAL_DIRS")
    folder = random.Random(index).choice(folders.split(",")) if folders else None
    dumps = _BlockPickler().dumps
    if serializer is not None:
        dumps = partial(_dumps_with, serializer, dumps)
    return Scratch(memory_limit, dumps, folder, worker.memory_gauge(), not serializer)


# Work yields its output in chunks, so that single rows never pass through Python code.
Work = Callable[[Task, Any], Iterable[Iterable[Any]]]


@dataclass(frozen=True)
class Runner:
    """The function of a partition that Spark is given."""

    work: Work
    memory_limit: int
    meter: Meter | None
    serializer: Any

    def __call__(self, index: int, given: Iterable[Any]) -> Iterator[Any]:
        return chain.from_iterable(self.chunks(index, given))

    def chunks(self, index: int, given: Iterable[Any]) -> Iterator[Iterable[Any]]:
        worker.acknowledge_input()
        worker.keep_archive_indexes()
        task, elements = (
            Task(index, new_scratch(index, self.memory_limit, self.serializer)),
            iter(given),
        )
        timed = TimedChunks(partial(self.work, task, elements))
        yield from timed
        next(elements, None)  # Spark discards a worker that has not seen the end of its input
        if self.meter is not None:
            self.meter.report(index, {**_counted(task.scratch), "seconds": timed.seconds})
        worker.prepare_for_next_task()


def _counted(scratch: Scratch) -> dict[str, Any]:
    counts: dict[str, Any] = {**scratch.counts, "bytes_spilled": scratch.bytes_spilled}
    if scratch.majority.lead > max(counts.get("rows_received", 0) / 4, _ROWS_OF_A_HOT_KEY):
        counts["hot_key"] = show(scratch.majority.key, 60)
    return counts


def run_tasks(
    rdd: RDD[Any], work: Work, memory_limit: int, meter: Meter | None = None, claims: bool = False
) -> RDD[Any]:
    """Run `work` on each partition's elements. If `claims`, the result keeps the partitioner."""
    runner = Runner(work, memory_limit, meter, own_serializer(rdd.context))
    return rdd.mapPartitionsWithIndex(runner, claims)


class Deferred:
    """Unpickles to `function(*arguments)`."""

    def __init__(self, function: Callable[..., Any], *arguments: Any):
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def _dumps_with(serializer: Any, dumps: Callable[[Any], bytes], rows: Any) -> bytes:
    try:
        data = serializer.dumps(rows)
    except Exception:  # marshal, for one, refuses the objects that we add to rows
        return dumps(rows)
    return dumps(Deferred(type(serializer).loads, serializer, data))


class _BlockPickler:
    """Plain pickle, which is faster, until a row needs cloudpickle."""

    def __init__(self) -> None:
        self._classes: dict[type, Any] | None = None

    def dumps(self, rows: Any) -> bytes:
        if self._classes is None:
            try:
                return pickle.dumps(rows, _PROTOCOL)
            except (pickle.PicklingError, AttributeError, TypeError):
                self._classes = {}
        buffer = io.BytesIO()
        _ClassCachingPickler(buffer, self._classes).dump(rows)
        return buffer.getvalue()


class _ClassCachingPickler(CloudPickler):
    """A class from a notebook costs more to pickle than a block of its rows, so do it once."""

    def __init__(self, file: io.BytesIO, classes: dict[type, Any]):
        # Each object is looked up here, and cloudpickle's ChainMap does that in Python.
        own, registered = CloudPickler.dispatch_table.maps
        self.dispatch_table = {**registered, **own}  # type: ignore[assignment]
        super().__init__(file, _PROTOCOL)
        self._classes = classes

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, type):
            return super().reducer_override(obj) if callable(obj) else NotImplemented
        if obj not in self._classes:
            reduced = super().reducer_override(obj)
            if reduced is not NotImplemented:
                reduced = _load_class, (cloudpickle_dumps(obj, _PROTOCOL),)
            self._classes[obj] = reduced
        return self._classes[obj]


def _load_class(pickled: bytes) -> Any:
    """Once for each task: loading restores the class's attributes, accumulators among them."""
    context = TaskContext.get()
    return _load_once(pickled, context.taskAttemptId()) if context else pickle.loads(pickled)


@lru_cache(maxsize=128)
def _load_once(pickled: bytes, task: int) -> Any:
    return pickle.loads(pickled)
