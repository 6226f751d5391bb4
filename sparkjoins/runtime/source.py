"""A source: an input as Spark holds it, with the function that reads it as batches.

Where the JVM already holds an input as pickled frames (it is cached, say), the frames are read as
bytes and unpickled here. That gives their sizes for free, lets a sample skip most of them, and
lets two inputs meet in one task with no Python worker in between.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count, repeat
from math import ceil
from typing import Any, Callable

from pyspark import RDD

from sparkjoins.kernels.batch import Batch, collector_paused, rebatched
from sparkjoins.kernels.blocks import decode, encode
from sparkjoins.kernels.records import Reader
from sparkjoins.kernels.sizing import weigh_rows
from sparkjoins.runtime import internals
from sparkjoins.runtime.internals import Partitioner
from sparkjoins.runtime.metrics import Meter
from sparkjoins.runtime.shipping import ship
from sparkjoins.runtime.task import Task

Batches = Iterator[Batch]
Read = Callable[[Task, Iterator[Any]], Batches]
Step = Callable[[Task, Batches], Batches]
# Work yields its output in chunks, so that single rows never pass through Python code.
Work = Callable[[Task, Any], Iterable[Iterable[Any]]]

# A task costs tens of milliseconds however small, so cached partitions share one up to this size.
_STORED_BYTES_PER_TASK = 24 << 20
_MOST_PARTITIONS_PER_TASK = 8


@dataclass(frozen=True)
class Source:
    name: str
    origin: RDD[Any]  # what the user passed
    rdd: RDD[Any]  # what `read` reads: raw frames if `framed`, else the user's records
    read: Read
    framed: bool
    holds_pairs: bool
    partitions: int
    partitioner: Partitioner | None  # only if it is about the key being joined on
    stored_bytes: int | None  # known if all of it is cached
    memory_limit: int

    @classmethod
    def of(cls, origin: RDD[Any], reader: Reader, memory_limit: int) -> Source:
        ship(origin.context)
        rdd, partitions = origin, origin.getNumPartitions()
        if not partitions:
            rdd, partitions = origin.context.parallelize([], 1), 1
        partitioner = rdd.partitioner if reader.on is None else None
        if partitioner is not None and partitioner.numPartitions != partitions:
            partitioner = None
        loads = internals.frame_loader(rdd)
        return cls(
            name=reader.name,
            origin=origin,
            rdd=internals.raw(rdd) if loads else rdd,
            read=partial(_read_frames, reader, loads) if loads else partial(_read_records, reader),
            framed=loads is not None,
            holds_pairs=reader.on is None,
            partitions=partitions,
            partitioner=partitioner,
            stored_bytes=internals.cached_bytes(rdd) if loads else None,
            memory_limit=memory_limit,
        )

    def through(self, step: Step) -> Source:
        """This source with each task's batches passed through `step`."""
        read = self.read
        return replace(self, read=lambda task, records: step(task, read(task, records)))

    def each(self, change: Callable[[Batch], Batch]) -> Source:
        return self.through(lambda _, batches: map(change, batches))

    def in_fewer_tasks(self, at_least: int) -> Source:
        """Small cached partitions grouped, in a multiple of `at_least` tasks."""
        return self.coalesced(self._tasks_needed(at_least))

    def _tasks_needed(self, at_least: int) -> int:
        if self.stored_bytes is None:
            return self.partitions
        needed = max(
            self.stored_bytes / _STORED_BYTES_PER_TASK, self.partitions / _MOST_PARTITIONS_PER_TASK
        )
        return at_least * ceil(needed / at_least)

    def ungroupable(self) -> Source:
        """This source for work that must know which partition a row is in."""
        return replace(self, stored_bytes=None)

    def coalesced(self, tasks: int) -> Source:
        if tasks >= self.partitions:
            return self
        rdd = self.rdd.coalesce(tasks)
        return replace(self, rdd=rdd, partitions=rdd.getNumPartitions(), partitioner=None)

    def map(
        self, work: Work, meter: Meter | None = None, partitioner: Partitioner | None = None
    ) -> RDD[Any]:
        """Run `work` on each task's batches."""
        read = self.read
        return run_tasks(
            self.rdd,
            lambda task, records: work(task, read(task, records)),
            self.memory_limit,
            meter,
            partitioner,
        )

    def map_numbered(self, work: Work, at_least: int, meter: Meter) -> RDD[Any]:
        """Run `work` on `(number, batches)` for each partition, grouped as by `in_fewer_tasks`.

        Partitions have different numbers, which are the same when a task runs again.
        """
        read, tasks = self.read, self._tasks_needed(at_least)
        if tasks >= self.partitions:
            return self.map(lambda task, batches: work(task, [(task.index, batches)]), meter)

        def partitions(task: Task, frames: Iterator[bytes]) -> Iterator[tuple[int, Batches]]:
            for number, first in zip(count(task.index, tasks), frames):
                yield number, read(task, until_separator(chain([first], frames)))

        grouped = internals.terminated(self.rdd).coalesce(tasks)
        return run_tasks(
            grouped,
            lambda task, frames: work(task, partitions(task, frames)),
            self.memory_limit,
            meter,
        )

    def as_frames(self, meter: Meter | None = None) -> Source:
        """This source as bytes in the JVM, evaluated in a worker of its own if need be."""
        if self.framed:
            return self
        frames = internals.raw_output(self.map(_write_blocks, meter))
        return replace(self, rdd=frames, read=_read_blocks, framed=True)


def run_tasks(
    rdd: RDD[Any],
    work: Work,
    memory_limit: int,
    meter: Meter | None = None,
    partitioner: Partitioner | None = None,
) -> RDD[Any]:
    """Run `work` on each partition's elements. The result claims `partitioner`, or none."""

    def chunks(index: int, elements: Iterable[Any]) -> Iterator[Iterable[Any]]:
        task = Task(index, memory_limit)
        yield from work(task, iter(elements))
        if meter is not None:
            meter.report(index, {**task.counts, "bytes_spilled": task.scratch.bytes_spilled})

    if partitioner is not None and rdd.partitioner is not partitioner:
        rdd = internals.with_partitioner(rdd, partitioner)
    mapped = rdd.mapPartitionsWithIndex(
        lambda index, elements: chain.from_iterable(chunks(index, elements)),
        preservesPartitioning=partitioner is not None,
    )
    return internals.reading_lines_quickly(mapped)


def until_separator(frames: Iterator[bytes]) -> Iterator[bytes]:
    """The next part of a zipped partition."""
    return iter(partial(next, frames, internals.SEPARATOR), internals.SEPARATOR)


def _read_records(reader: Reader, task: Task, records: Iterator[Any]) -> Batches:
    return reader.batches(records, task.scratch.chunk_bytes * 2 // 3)


def _read_frames(
    reader: Reader, loads: Callable[[bytes], Any], task: Task, frames: Iterator[bytes]
) -> Batches:
    chunk_bytes = task.scratch.chunk_bytes
    batches = rebatched(map(partial(_read_frame, reader, loads), frames), chunk_bytes // 4)
    return chain.from_iterable(map(_cut_to_size, batches, repeat(chunk_bytes)))


def _cut_to_size(batch: Batch, chunk_bytes: int) -> Iterable[Batch]:
    return batch.slices(chunk_bytes) if batch.size > 2 * chunk_bytes else [batch]


def _read_frame(reader: Reader, loads: Callable[[bytes], Any], frame: bytes) -> Batch:
    with collector_paused():
        records = loads(frame)
        size = max(weigh_rows(records), len(frame))
        if reader.on is None:
            # The pairs are taken apart and freed before the collector ever has to visit them.
            batch = reader.batch(records, size)
            del records
            return batch
    return reader.batch(records, size)


def _write_blocks(task: Task, batches: Batches) -> Iterator[list[bytes]]:
    batches = rebatched(batches, task.scratch.chunk_bytes // 2)
    return ([pickle.dumps(block)] for block in map(encode, batches, repeat(task.scratch.dumps)))


def _read_blocks(task: Task, frames: Iterator[bytes]) -> Batches:
    return (decode([pickle.loads(frame)]) for frame in frames)
