"""How a task turns what the JVM sends it into batches: all of it, or a sample.

Where the JVM holds an input as pickled frames (it is cached, say), the frames are read as bytes and
unpickled here. That gives their sizes for free, and lets a sample skip most of them. The user's own
`map` and `filter` are applied here too, so that two inputs can meet in one Python worker.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, compress, count, cycle, repeat
from operator import itemgetter
from random import Random
from typing import Any, Callable

from sparkjoins.execution.metrics import Meter
from sparkjoins.execution.runner import Runner
from sparkjoins.kernels.rows.arrow import ArrowRows
from sparkjoins.kernels.rows.batch import Batch, Batches, rebatched
from sparkjoins.kernels.rows.blocks import from_frame, to_frame
from sparkjoins.kernels.rows.columns import collector_paused, consume, each
from sparkjoins.kernels.rows.counters import RowCounter
from sparkjoins.kernels.rows.records import Pairs, Reader
from sparkjoins.kernels.rows.sizing import sampled_size
from sparkjoins.kernels.rows.spill import Scratch
from sparkjoins.kernels.task import Combiner, Task
from sparkjoins.spark.internals import Compute

_RECORDS_IN_FULL = 20_000
_RUN = 101
_LARGE_RECORD_BYTES = 1 << 16
_LINES_TO_PARSE = 20_000
_SAMPLED_BATCH_BYTES = 128 << 10


@dataclass(frozen=True)
class Reading:
    reader: Reader
    loads: Callable[[bytes], Any] | None  # if the elements are frames of records
    compute: Compute | None
    meter: Meter | None  # hears of each partition that is read to its end

    def combined(self, combiner: Combiner, task: Task, elements: Iterator[Any]) -> Batches:
        records = self._records(task, elements)
        if self.meter is None:
            yield from combiner(records, task.scratch)
            return
        counter = RowCounter()
        yield from combiner(counter.drawn(records), task.scratch)
        self.meter.report(task.partition, {"rows": counter.rows})

    def batches(self, task: Task, elements: Iterator[Any]) -> Batches:
        batches = self._batches(task, elements)
        return batches if self.meter is None else _metered(self.meter, task.partition, batches)

    def _batches(self, task: Task, elements: Iterator[Any]) -> Batches:
        chunk_bytes, gauge = task.scratch.chunk_bytes, task.scratch.resident_bytes
        if isinstance(self.compute, Runner):  # an earlier join, with nothing of the user's between
            chunks = self.compute.chunks(task.partition, self._loaded(elements))
            return self.reader.from_chunks(chunks, chunk_bytes * 2 // 3, gauge)
        if self.loads is None or self.compute is not None:
            return self.reader.batches(self._records(task, elements), chunk_bytes * 2 // 3, gauge)
        batches = rebatched(each(self._read_frame, elements), chunk_bytes // 4)
        return chain.from_iterable(map(_cut_to_size, batches, repeat(chunk_bytes)))

    def _loaded(self, elements: Iterable[Any]) -> Iterable[Any]:
        return elements if self.loads is None else chain.from_iterable(each(self.loads, elements))

    def _records(self, task: Task, elements: Iterable[Any]) -> Iterable[Any]:
        loaded = self._loaded(elements)
        if self.compute is None:
            return loaded
        # A chain does not ask the user's iterator again once it has ended.
        records = chain(self.compute(task.partition, loaded))
        if self.reader.pairs is Pairs.INDEXED:
            return chain(_large_records_copied(records, task.scratch), records)
        return records

    def _read_frame(self, frame: bytes) -> Batch:
        assert self.loads is not None
        if isinstance(self.loads, ArrowRows) and self.loads.has_columns(self.reader.on):
            return self.loads.batch(self.reader.on, frame)
        with collector_paused():
            records = self.loads(frame)
            size = sampled_size(records, len(frame))
            if self.reader.on is None:
                # The pairs are taken apart and freed before the collector ever has to visit them.
                batch = self.reader.batch(records, size)
                del records
                return batch
        return self.reader.batch(records, size)

    # Each of these leaves in the task's notes how many rows one of those it gave stands for.

    def some_frames(self, first: int, stride: int, task: Task, frames: Iterator[bytes]) -> Batches:
        """Unpickle the `first` bytes, then about one in `stride`: whole frames, at uneven steps."""
        random = Random(task.partition)
        seen = read = 0
        due = 0.0

        def some() -> Iterator[bytes]:
            nonlocal seen, read, due
            for frame in frames:
                if seen < first or seen >= due:
                    read += len(frame)
                    jitter = len(frame) * (stride - 1) * random.uniform(-0.9, 0.9)
                    due = first + (read - first) * stride + jitter
                    yield frame
                seen += len(frame)

        yield from self.batches(task, some())
        task.notes["scale"] = seen / read if read else 1.0

    def some_records(self, task: Task, elements: Iterator[Any]) -> Batches:
        """Count every record, but past the first thousands look at only one run in eight."""
        seen, read = count(), 0
        wanted = chain(repeat(True, _RECORDS_IN_FULL), cycle([False] * 7 * _RUN + [True] * _RUN))
        records = map(itemgetter(0), compress(zip(self._records(task, elements), seen), wanted))
        for batch in self.reader.batches(records, task.scratch.chunk_bytes):
            read += len(batch)
            yield batch
        task.notes["scale"] = next(seen) / read if read else 1.0

    def first_lines(self, task: Task, lines: Iterator[Any]) -> Batches:
        """Parse the first thousands of lines, as `take` would, and only count the rest."""
        seen, parsed, ended = count(), 0, []
        counted = map(itemgetter(0), zip(lines, seen))
        records = self._records(task, chain(counted, iter(lambda: ended.append(True), None)))
        for looks, batch in enumerate(self.reader.batches(records, _SAMPLED_BATCH_BYTES)):
            yield batch
            parsed = next(seen) - looks
            if parsed >= _LINES_TO_PARSE and not ended:  # or else the parser holds the rest
                consume(counted)
                task.notes["scale"] = (next(seen) - looks - 1) / parsed
                return
        task.notes["scale"] = 1.0


def _metered(meter: Meter, partition: int, batches: Batches) -> Batches:
    counts = {"rows": 0, "size": 0}

    def counted(batch: Batch) -> Batch:
        counts["rows"] += len(batch)
        counts["size"] += batch.size
        return batch

    yield from each(counted, batches)
    meter.report(partition, counts)


def _large_records_copied(records: Iterator[Any], scratch: Scratch) -> Iterator[Any]:
    """Stock's joins pickle records one by one while they are large, so a buffer may be refilled."""
    for record in records:
        try:
            pickled = scratch.encoder.dumps(record)
        except Exception:  # the call may not need its value
            pickled = b""
        if len(pickled) < _LARGE_RECORD_BYTES:
            yield record
            return
        yield pickle.loads(pickled)


def _cut_to_size(batch: Batch, chunk_bytes: int) -> Iterable[Batch]:
    if batch.size > 2 * chunk_bytes:
        return batch.slices(chunk_bytes)
    return map(list.pop, [[batch]])  # a plain list would keep it alive after its reader is done


def write_blocks(task: Task, batches: Batches) -> Iterator[list[bytes]]:
    blocks = each(task.scratch.encoder.encode, rebatched(batches, task.scratch.chunk_bytes // 2))
    return ([to_frame(block)] for block in blocks)


def read_blocks(task: Task, frames: Iterator[bytes]) -> Batches:
    return each(from_frame, frames)
