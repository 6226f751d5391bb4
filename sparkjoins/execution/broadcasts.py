"""Bringing a small input to the driver under a cap, and sending things to every worker."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from pyspark import Broadcast, SparkContext

from sparkjoins.errors import BroadcastTooLargeError, show_bytes
from sparkjoins.execution.jobs import Jobs
from sparkjoins.execution.source import Source
from sparkjoins.kernels.rows.batch import Batches
from sparkjoins.kernels.rows.blocks import Block
from sparkjoins.kernels.rows.sizing import full_size
from sparkjoins.kernels.task import BroadcastSide, Task
from sparkjoins.spark import graph, internals
from sparkjoins.spark.cleanup import track, when_unused

T = TypeVar("T")

# Up to this size a value rides in the task's closure, and leaves no file or block behind.
_INLINE_BYTES = 64 << 10
_PARTITIONS_AT_ONCE = 16
_BYTES_FOR_ONE_TASK = 1 << 20


class BroadcastValue(Generic[T]):
    """A value of plain bytes and numbers that every task can read."""

    def __init__(self, value: T, size: int, jobs: Jobs):
        jobs.metrics.bytes_broadcast += size
        self._holder: Broadcast[Any] | tuple[T, dict[Hashable, Any]] = (value, {})
        if size > _INLINE_BYTES:
            self._holder = jobs.sc.broadcast(self._holder)
            java, path = internals.broadcast_parts(self._holder)
            when_unused(jobs.sc, java, partial(Path(path).unlink, missing_ok=True))
            track(jobs.sc, size)

    def get(self) -> tuple[T, dict[Hashable, Any]]:
        """The value, and a place for what later tasks of this worker may reuse."""
        return self._holder if isinstance(self._holder, tuple) else self._holder.value


class BroadcastRows:
    """All of an input, in its order, in every worker."""

    def __init__(self, blocks: Sequence[Block], jobs: Jobs):
        self.rows = sum(block.rows for block in blocks)
        self.size = sum(block.size for block in blocks)
        self._blocks = BroadcastValue(blocks, sum(len(block.data) for block in blocks), jobs)

    def side(self) -> BroadcastSide:
        return BroadcastSide(*self._blocks.get())

    def read(self, task: Task, nothing: Iterator[Any]) -> Batches:
        return self.side().batches(task.scratch.chunk_bytes)


def most_result_bytes(sc: SparkContext) -> int:
    """What one job may bring to the driver, with room to spare under spark.driver.maxResultSize."""
    utilities = internals.java_class(sc, "org.apache.spark.network.util.JavaUtils")
    given = internals.setting(sc, "spark.driver.maxResultSize", "1g")
    limit = 0 if given.strip().startswith("-") else utilities.byteStringAsBytes(given)
    return int(limit * 0.75) or 1 << 62


class _Part(NamedTuple):
    size: int
    pickled: int
    # Each with its partition, unless they were more than the task might send.
    blocks: list[tuple[int, Block]] | None


def collect(source: Source, limit: int, jobs: Jobs, taken: int = 0) -> BroadcastRows:
    """The source's rows, if as objects they fit in what other broadcasts have left of `limit`.

    They all come from one job, because Spark can make a retry agree only within a job. Its tasks
    divide the limit, so the driver never receives more. If one needs more than its part, the job
    runs again with the parts that it measured. A source of many partitions is first measured in a
    few, so that a large one is refused early.
    """
    is_tiny = (source.cached_bytes or 0) < _BYTES_FOR_ONE_TASK
    source = source.in_few_tasks(1 if is_tiny else jobs.sc.defaultParallelism)
    room = max(0, limit - taken)
    count, most_sent = source.partitions, min(room, most_result_bytes(jobs.sc))
    beside = f" beside {show_bytes(taken)} of other broadcasts" if taken else ""

    def read(allowances: Mapping[int, int], is_extra: bool = True) -> list[_Part]:
        own = source.extra_pass(jobs) if is_extra else source
        meter = None if is_extra else jobs.meter()
        summaries = own.summaries(partial(_collect_partition, allowances, room), meter)
        if len(allowances) < count:
            summaries = graph.picked(summaries, allowances)
        parts: list[_Part] = jobs.collect(f"collect {source.name}", summaries)
        if (size := sum(part.size for part in parts)) > room:
            why = f"in memory{beside}, and broadcast_limit is {show_bytes(limit)}"
            raise _too_large(source, size, why)
        if (size := sum(part.pickled for part in parts)) > most_sent:
            raise _too_large(source, size, "pickled, too near spark.driver.maxResultSize")
        return parts

    wave = 2
    while count > _PARTITIONS_AT_ONCE and wave <= count // 8:
        read(dict.fromkeys(range(0, count, count // wave), 0))
        wave *= 8
    parts = read(dict.fromkeys(range(count), most_sent // count), is_extra=False)
    if any(part.blocks is None for part in parts):
        slack = (most_sent - sum(part.pickled for part in parts)) // count
        parts = read({index: part.pickled + slack for index, part in enumerate(parts)})
    if any(part.blocks is None for part in parts):
        size = sum(part.size for part in parts)
        raise _too_large(source, size, "in memory, and it grew from one evaluation to the next")
    # A task reads the partitions that lie near it, which need not be consecutive.
    in_order = sorted((it for part in parts for it in part.blocks or ()), key=itemgetter(0))
    return BroadcastRows([block for _, block in in_order], jobs)


def _collect_partition(
    allowances: Mapping[int, int], most: int, task: Task, batches: Batches
) -> _Part:
    kept: list[tuple[int, Block]] = []
    size = pickled = 0
    allowance = allowances[task.index]
    for batch in filter(None, batches):
        block = task.scratch.encoder.encode(batch)
        if 2 * len(block.data) > batch.size:  # the sample may have missed a large value
            block = block._replace(size=max(block.size, full_size(batch.keys + batch.values)))
        size += block.size
        pickled += len(block.data)
        if size > most:
            break
        if pickled <= allowance:
            kept.append((task.partition, block))
    return _Part(size, pickled, kept if pickled <= allowance and size <= most else None)


def _too_large(source: Source, size: int, why: str) -> BroadcastTooLargeError:
    return BroadcastTooLargeError(
        f"Cannot broadcast {source.name}: reading stopped at {show_bytes(size)} {why}. Raise that "
        "limit, or use sj.join or sj.shuffle_join, which need no side to fit."
    )
