"""One job that samples every input.

A cached input is read whole, as bytes, and only some of its frames are unpickled. An input that
has to be computed is read in a few partitions spread across it, and each to its end: stopping
early would cost Spark the worker. So is a cached input that the caller needs only a glance at.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, compress, count, cycle, repeat
from operator import itemgetter
from typing import Any

from sparkjoins.kernels.sketch import Summary, summarize
from sparkjoins.planning.statistics import Side, estimate_side
from sparkjoins.runtime.layouts import is_hashed
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.ranges import ranges_of
from sparkjoins.runtime.source import Batches, Read, Source
from sparkjoins.runtime.task import Task

_ONE_PARTITION_IN = 8
_MOST_PARTITIONS = 16
_STORED_BYTES_TO_READ = 1 << 20
_WIDEST_STRIDE = 31
_RECORDS_IN_FULL = 20_000
_RUN = 101
# What all the tasks together may send to the driver.
_ENTRIES = 200_000
_KEY_BYTES = 8 << 20


def known_without_a_job(source: Source) -> Side:
    layout = None
    if source.partitioner is not None:
        layout = (
            "hash" if is_hashed(source) else "range" if ranges_of(source.partitioner) else "custom"
        )
    return Side(source.partitions, layout, source.stored_bytes)


def sample(
    sources: Sequence[Source],
    match_nulls: bool,
    ledger: Ledger,
    every_partition: bool = False,
    glance_at: int | None = None,
) -> list[Side]:
    cores = ledger.sc.defaultParallelism
    grouped: list[Source] = []
    picks: list[Sequence[int]] = []
    for side, source in enumerate(sources):
        if every_partition or (source.stored_bytes is not None and side != glance_at):
            grouped.append(source.in_fewer_tasks(max(1, cores // len(sources))))
            picks.append(range(grouped[-1].partitions))
        else:
            grouped.append(source)
            picks.append(spread(source.partitions, cores))
    tasks = sum(map(len, picks))
    work = partial(_summarize, match_nulls, min(2048, _ENTRIES // tasks + 64), _KEY_BYTES // tasks)
    partitions, start = [], 0
    for source, picked in zip(grouped, picks):
        partitions += [start + index for index in picked]
        start += source.partitions
    summaries = ledger.sc.union([_thinned(source).map(work) for source in grouped])
    results = iter(ledger.collect("sample the inputs", summaries, partitions))
    sides = []
    for original, source, picked in zip(sources, grouped, picks):
        own = [next(results) for _ in picked]
        scaled = [(summary, scale * source.partitions / len(picked)) for summary, scale in own]
        sides.append(estimate_side(known_without_a_job(original), scaled))
    return sides


def spread(partitions: int, cores: int) -> Sequence[int]:
    """
    >>> spread(32, cores=2)
    [4, 12, 20, 28]
    """
    picks = max(1, min(partitions // _ONE_PARTITION_IN, max(_MOST_PARTITIONS, cores)))
    return [(2 * number + 1) * partitions // (2 * picks) for number in range(picks)]


def _thinned(source: Source) -> Source:
    if not source.framed:
        return replace(source, read=partial(_read_some_records, source.read))
    stride = min(_WIDEST_STRIDE, (source.stored_bytes or 0) // _STORED_BYTES_TO_READ)
    return (
        replace(source, read=partial(_read_some_frames, source.read, stride))
        if stride > 1
        else source
    )


def _read_some_frames(read: Read, stride: int, task: Task, frames: Iterator[bytes]) -> Batches:
    """Unpickle one byte in `stride`, in whole frames."""
    counts = task.counts

    def some() -> Iterator[bytes]:
        for frame in frames:
            if counts["read"] * stride <= counts["seen"]:
                counts["read"] += len(frame)
                yield frame
            counts["seen"] += len(frame)

    return read(task, some())


def _read_some_records(read: Read, task: Task, records: Iterator[Any]) -> Batches:
    """Count every record, but past the first thousands look at only one run in eight."""
    seen = count()
    wanted = chain(repeat(True, _RECORDS_IN_FULL), cycle([False] * 7 * _RUN + [True] * _RUN))
    for batch in read(task, map(itemgetter(0), compress(zip(records, seen), wanted))):
        task.counts["read"] += len(batch)
        yield batch
    task.counts["seen"] = next(seen)


def _summarize(
    match_nulls: bool, keep: int, key_bytes: int, task: Task, batches: Batches
) -> Iterator[list[tuple[Summary, float]]]:
    summary = summarize(batches, match_nulls, keep, key_bytes, task.scratch.table_bytes)
    read = task.counts["read"]
    yield [(summary, task.counts["seen"] / read if read else 1.0)]
