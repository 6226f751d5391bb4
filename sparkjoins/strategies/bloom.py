"""The Bloom join: rows that cannot match are dropped before the shuffle.

A side is staged before its filter is built, so the filter and the join see one evaluation. With
two filters, the second is built from what the first let through, which makes it small.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial, reduce
from itertools import islice
from math import ceil
from typing import Any

from pyspark import RDD

from sparkjoins.kernels.bloom import BloomFilter, BloomShape, union
from sparkjoins.kernels.hashing import stable_hashes
from sparkjoins.planning.plan import Draft
from sparkjoins.planning.request import Request
from sparkjoins.runtime import internals
from sparkjoins.runtime.exchange import addressed
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.sharing import Shared
from sparkjoins.runtime.source import Batches, Source
from sparkjoins.runtime.staging import stage
from sparkjoins.runtime.task import Task
from sparkjoins.strategies import shuffle

_SLICE_BYTES = 4 << 20
# When the chooser was wrong and most rows pass, a task probes only one batch in so many.
_USELESS_PASS_RATE = 0.7
_UNPROBED_BATCHES = 15


def run(request: Request, draft: Draft) -> RDD[Any]:
    decision, ledger = draft.decision, draft.ledger
    for step, side in enumerate(decision.filtered):
        source = request.sources[1 - side]
        if decision.salting is None:  # a salt needs the partition that a row came from
            source = source.in_fewer_tasks(ledger.sc.defaultParallelism)
        staged = stage(source, ledger)
        if step == 0:
            ledger.exact[1 - side] = (staged.rows, staged.size)
        most_bytes = request.broadcast_limit // len(decision.filtered)
        shape = BloomShape.fit(staged.distinct, decision.error_rate, most_bytes)
        shared = Shared(_build(staged.source, shape, ledger), shape.size, ledger)
        sieve = partial(_filter, shared, shape, not decision.forced)
        request = request.with_source(1 - side, staged.source)
        request = request.with_source(side, request.sources[side].through(sieve))
    return shuffle.run(request, draft)


def _build(source: Source, shape: BloomShape, ledger: Ledger) -> bytes:
    """Tasks fill filters of their own, and merge them slice by slice. The driver gets one."""
    few_keys = shape.size < _SLICE_BYTES // 32
    source = source.coalesced(1 if few_keys else ledger.sc.defaultParallelism)
    purpose = f"build a Bloom filter of {source.name}"
    if source.partitions == 1:
        return b"".join(ledger.collect(purpose, source.map(partial(_fill, shape))))
    slices = internals.raw_output(source.map(partial(_fill_and_slice, shape)))
    merged = internals.shuffle([slices], ceil(shape.size / _SLICE_BYTES)).mapPartitions(_merge)
    return b"".join(ledger.collect(purpose, merged))


def _fill(shape: BloomShape, task: Task, batches: Batches) -> Iterator[list[bytes]]:
    bloom = BloomFilter(shape)
    for batch in batches:
        bloom.add(stable_hashes(batch))
    yield [bloom.to_bytes()]


def _fill_and_slice(shape: BloomShape, task: Task, batches: Batches) -> Iterator[list[bytes]]:
    ((whole,),) = _fill(shape, task, batches)
    for number, start in enumerate(range(0, len(whole), _SLICE_BYTES)):
        yield addressed(number, whole[start : start + _SLICE_BYTES])


def _merge(slices: Iterable[bytes]) -> list[bytes]:
    return [reduce(union, slices)]


def _filter(
    shared: Shared[bytes],
    shape: BloomShape,
    may_give_up: bool,
    task: Task,
    batches: Batches,
) -> Batches:
    bloom = shared.derived(lambda data: (BloomFilter(shape, data), True))
    for batch in batches:
        passed = batch.select(bloom.might_contain(stable_hashes(batch)))
        task.counts["rows_filtered"] += len(batch) - len(passed)
        is_useless = len(passed) > _USELESS_PASS_RATE * len(batch)
        del batch
        yield passed
        if may_give_up and is_useless:
            yield from islice(batches, _UNPROBED_BATCHES)
