"""Building a filter of one source's keys, and passing another source through it."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import islice
from math import ceil
from typing import Union

from sparkjoins.execution.context import Execution
from sparkjoins.execution.exchange import addressed
from sparkjoins.execution.sharing import Shared
from sparkjoins.execution.source import Source
from sparkjoins.execution.task import Task
from sparkjoins.kernels.keys.bloom import BloomShape, ScreenShape, Sieve, union
from sparkjoins.kernels.rows.batch import Batches
from sparkjoins.kernels.rows.columns import consume, each
from sparkjoins.spark import graph, internals

Shapes = Sequence[Union[ScreenShape, BloomShape]]

_SLICE_BYTES = 4 << 20
# When the chooser was wrong and most rows pass, a task probes only one batch in so many.
USELESS_PASS_RATE = 0.7
_UNPROBED_BATCHES = 15


def build_sieve(source: Source, shapes: Shapes, execution: Execution) -> bytes:
    """Tasks fill filters of their own, and merge them slice by slice. The driver gets one."""
    size = sum(shape.size for shape in shapes)
    source = source.coalesced(1 if size < _SLICE_BYTES // 32 else execution.sc.defaultParallelism)
    purpose = f"build a filter of {source.name}"
    if source.partitions == 1:
        return b"".join(execution.collect(purpose, source.reports(partial(_fill, shapes))))
    slices = internals.raw_output(source.map(partial(_fill_and_slice, shapes)))
    shuffled = graph.shuffle([slices], ceil(size / _SLICE_BYTES))
    pickles = shuffled.mapPartitions(lambda parts: [pickle.dumps(merged(parts))])
    return b"".join(execution.collect(purpose, internals.raw_output(pickles)))


def merged(parts: Iterable[bytes]) -> bytes:
    return reduce(union, parts)


def _fill(shapes: Shapes, task: Task, batches: Batches) -> bytes:
    sieve = Sieve(shapes)
    consume(each(sieve.add, batches))
    return sieve.result()


def _fill_and_slice(shapes: Shapes, task: Task, batches: Batches) -> Iterator[list[bytes]]:
    whole = _fill(shapes, task, batches)
    for number, start in enumerate(range(0, len(whole), _SLICE_BYTES)):
        yield addressed(number, whole[start : start + _SLICE_BYTES])


def sifted(
    source: Source, shapes: Shapes, data: bytes, may_give_up: bool, execution: Execution
) -> Source:
    return source.through(partial(_sift, Shared(data, len(data), execution), shapes, may_give_up))


def _sift(
    shared: Shared[bytes], shapes: Shapes, may_give_up: bool, task: Task, batches: Batches
) -> Batches:
    data, kept = shared.get()
    if Sieve not in kept:
        kept[Sieve] = Sieve(shapes, data)
    for batch in batches:
        passed = kept[Sieve].sift(batch)
        task.counts["rows_filtered"] += len(batch) - len(passed)
        is_useless = len(passed) > USELESS_PASS_RATE * len(batch)
        del batch
        yield passed
        if may_give_up and is_useless:
            yield from islice(batches, _UNPROBED_BATCHES)
