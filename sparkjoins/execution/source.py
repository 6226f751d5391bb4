"""A source: an input as Spark holds it, with the function that reads it as batches."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any, Callable

from pyspark import RDD, StorageLevel

from sparkjoins.execution.jobs import Jobs
from sparkjoins.execution.metrics import Meter, Metrics
from sparkjoins.execution.reading import Reading, read_blocks, write_blocks
from sparkjoins.execution.runner import Work, run_tasks
from sparkjoins.execution.tables import arrow_frames
from sparkjoins.kernels.rows.batch import Batches
from sparkjoins.kernels.rows.columns import consume
from sparkjoins.kernels.rows.records import Reader, Selector
from sparkjoins.kernels.task import Step, Task
from sparkjoins.spark import graph, internals
from sparkjoins.spark.closures import Snapshot, discard_accumulators
from sparkjoins.spark.shipping import ship
from sparkjoins.spark.tables import Table, table_behind

Read = Callable[[Task, Iterator[Any]], Batches]

# A task costs tens of milliseconds however small, so cached partitions share one up to this size.
_CACHED_BYTES_PER_TASK = 24 << 20
_MOST_PARTITIONS_PER_TASK = 8


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    origin: RDD[Any]  # what the user passed
    rdd: RDD[Any]  # the JVM's elements, which `read` is given
    read: Read
    memory_limit: int
    reading: Reading | Snapshot[Reading] | None = None  # if `read` is that and no more
    calls_user: bool = True  # whether reading it runs a function of the user's
    key: Selector | None = None  # None if the records are pairs
    cached_bytes: int | None = None
    # Persisted before an extra pass, so that accumulators count once.
    buffer: RDD[Any] | None = None
    table: Table | None = None  # whose rows its records are
    metrics: Metrics | None = None  # of its reading, if it is one of a call's inputs

    @classmethod
    def of(
        cls,
        origin: RDD[Any],
        reader: Reader,
        memory_limit: int,
        captures: bool,
        is_input: bool = True,
    ) -> Source:
        """Lists no file. Unless it `captures`, the functions are pickled with whatever reads it."""
        ship(origin.context)
        base, compute = internals.taken_apart(origin)
        table = table_behind(origin)
        rdd, loads = _elements(base, table)
        metrics = Metrics() if is_input else None
        live = Reading(reader, loads, compute, metrics.meter(origin.context) if metrics else None)
        reading = Snapshot(origin.context, live) if captures else live
        return cls(
            reader.name,
            origin,
            rdd,
            partial(_read_by, reading, Reading.batches, ()),
            memory_limit,
            reading,
            calls_user=bool(compute or not loads or reader.calls_user),
            key=reader.on,
            table=None if compute else table,
            metrics=metrics,
        )

    def of_table(self, table: Table) -> Source:
        """This source of a table, with the rows of another that has the same columns."""
        assert self.reading is not None
        rdd, loads = arrow_frames(table) or _elements(table.rows, None)
        read = partial(_read_by, self.reading, _with_loader, (loads,))
        return replace(self, rdd=rdd, read=read, reading=None, table=None)

    @property
    def partitions(self) -> int:
        return self.rdd.getNumPartitions()

    def read_by(self, method: Callable[..., Batches], *arguments: Any) -> Source:
        """This source, read by another method of `Reading`."""
        assert self.reading is not None
        read = partial(_read_by, self.reading, method, arguments)
        return replace(self, read=read, reading=None, calls_user=True)

    def through(self, step: Step, calls_user: bool = False) -> Source:
        """This source with each partition's batches passed through `step`."""
        read = partial(_stepped, self.read, step)
        return replace(self, read=read, reading=None, calls_user=self.calls_user or calls_user)

    def extra_pass(self, jobs: Jobs) -> Source:
        """This source for a job that stock would not run, which must add to no accumulator.

        Updates from a worker behind the JVM's RDD cannot be discarded, so its output is kept.
        """
        if self.buffer is not None and not self.buffer.is_cached:
            jobs.persist(self.buffer, self.name, StorageLevel.MEMORY_AND_DISK)
        return self.through(_without_accumulators)

    def only(self, partitions: Collection[int]) -> Source:
        """This source with its other partitions empty, and never opened."""
        read = partial(_read_only, self.read, partitions)
        return replace(self, rdd=graph.emptied(self.rdd, partitions), read=read, reading=None)

    def padded(self, partitions: int) -> Source:
        """With empty partitions added, if it has fewer. Its elements must be frames."""
        if partitions <= self.partitions:
            return self
        empty = graph.empty(self.rdd.context, partitions - self.partitions)
        return replace(self, rdd=graph.concatenated([self.rdd, empty]))

    def in_few_tasks(self, at_least: int) -> Source:
        """Small cached partitions read in turn, in a multiple of `at_least` tasks."""
        if self.cached_bytes is None:
            return self
        needed = max(
            self.cached_bytes / _CACHED_BYTES_PER_TASK, self.partitions / _MOST_PARTITIONS_PER_TASK
        )
        return self.coalesced(at_least * ceil(needed / at_least))

    def coalesced(self, tasks: int) -> Source:
        """In so many tasks, if it has more. `task.partition` says where each batch is from."""
        if tasks >= self.partitions:
            return self
        source, separator = self.as_frames(), graph.new_separator()
        rdd, groups = graph.coalesced(graph.zipped([source.rdd, separator]), tasks)
        if empty := tasks - len(groups):  # Spark drops a group that it gave no partition
            rdd, groups = (
                graph.concatenated([rdd, graph.empty(rdd.context, empty)]),
                groups + [[]] * empty,
            )
        read = partial(_read_in_turn, source.read, groups, separator)
        return replace(source, rdd=rdd, read=read, reading=None)

    def as_frames(self) -> Source:
        """This source as bytes in the JVM, evaluated in a worker of its own if need be."""
        return self if internals.is_raw(self.rdd) else self.as_blocks()

    def as_blocks(self, meter: Meter | None = None) -> Source:
        frames = internals.raw_output(self.map(write_blocks, meter))
        return replace(self, rdd=frames, read=read_blocks, reading=None, calls_user=False)

    def map(self, work: Work, meter: Meter | None = None) -> RDD[Any]:
        """Run `work` on each task's batches."""
        return run_tasks(self.rdd, partial(_stepped, self.read, work), self.memory_limit, meter)

    def summaries(
        self, summarize: Callable[[Task, Batches], Any], meter: Meter | None = None
    ) -> RDD[bytes]:
        """A pickle of what `summarize` makes of each task's batches, for `Jobs.collect`."""
        return internals.raw_output(self.map(partial(_pickled, summarize), meter))


def _elements(base: RDD[Any], table: Table | None) -> tuple[RDD[Any], Any]:
    """What the JVM will send, and what makes records of each element if it is a frame."""
    if table and (frames := arrow_frames(table)):
        return frames
    loads = internals.frame_loader(base)
    return internals.raw(base) if loads else internals.reading_lines_quickly(base), loads


def _with_loader(reading: Reading, loads: Any, task: Task, frames: Iterator[bytes]) -> Batches:
    return replace(reading, loads=loads).batches(task, frames)


def until(separator: bytes, frames: Iterator[bytes]) -> Iterator[bytes]:
    """The next part of a zipped partition."""
    return iter(partial(next, frames, separator), separator)


def _read_by(
    reading: Reading | Snapshot[Reading],
    method: Callable[..., Batches],
    arguments: tuple[Any, ...],
    task: Task,
    elements: Iterator[Any],
) -> Batches:
    own = reading.load() if isinstance(reading, Snapshot) else reading
    return method(own, *arguments, task, elements)


def _stepped(read: Read, step: Callable[[Task, Batches], Any], task: Task, elements: Any) -> Any:
    return step(task, read(task, elements))


def _without_accumulators(task: Task, batches: Batches) -> Batches:
    try:
        yield from batches
    finally:
        discard_accumulators()


def _pickled(summarize: Callable[[Task, Batches], Any], task: Task, batches: Batches) -> list[Any]:
    return [[task.scratch.encoder.dumps(summarize(task, batches))]]


def _read_in_turn(
    read: Read, groups: list[list[int]], separator: bytes, task: Task, frames: Iterator[bytes]
) -> Batches:
    for partition in groups[task.partition]:
        task.partition = partition
        own = until(separator, frames)
        yield from read(task, own)
        consume(own)


def _read_only(read: Read, partitions: Collection[int], task: Task, elements: Any) -> Batches:
    return read(task, elements) if task.partition in partitions else iter(())
