"""The interface between a Spark task and a kernel.

A kernel receives each input as a side, which is an iterable of batches. A shuffled side is a `Run`,
and can be read many times. A `LocalSide` is the task's own partition, and can be read once. A
`BroadcastSide` is held whole in memory.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Any, Callable, TypeVar, Union

from sparkjoins.kernels.keys.equality import is_immutable
from sparkjoins.kernels.rows.batch import Batch, Batches
from sparkjoins.kernels.rows.blocks import Block, decode, in_chunks
from sparkjoins.kernels.rows.columns import each
from sparkjoins.kernels.rows.spill import Run, Scratch

T = TypeVar("T")

_MAX_CACHED = 3


class LocalSide:
    def __init__(self, batches: Batches):
        self._batches = batches

    def __iter__(self) -> Batches:
        return self._batches


class BroadcastSide:
    """A broadcast input. It is kept as bytes, so no task can mutate a value for the next."""

    def __init__(self, blocks: Sequence[Block], kept_by_worker: dict[Hashable, Any]):
        self._blocks = blocks
        self._worker_cache = kept_by_worker
        self._task_cache: dict[Hashable, Any] = {}

    def __iter__(self) -> Batches:
        return iter([self.derived("rows", lambda batch: batch)])

    def batches(self, chunk_bytes: int) -> Batches:
        return each(decode, in_chunks(self._blocks, chunk_bytes))

    def derived(self, name: Hashable, build: Callable[[Batch], T]) -> T:
        """Return `build(rows)`, cached. It may outlive the task, so it must hold no function."""
        for cache in (self._task_cache, self._worker_cache):
            if name in cache:
                return cache[name]  # type: ignore[no-any-return]
        batch = decode(self._blocks)
        built = self._task_cache[name] = build(batch)
        if is_immutable(batch.values):
            if len(self._worker_cache) >= _MAX_CACHED:
                self._worker_cache.clear()
            self._worker_cache[name] = built
        return built


Side = Union[Run, LocalSide, BroadcastSide]


def as_run(side: Side, scratch: Scratch) -> Run:
    return side if isinstance(side, Run) else scratch.run(side)


def as_runs(sides: Sequence[Side], scratch: Scratch) -> list[Run]:
    return [as_run(side, scratch) for side in sides]


class Task:
    """One Spark task's state, which the steps that it runs share."""

    def __init__(self, index: int, scratch: Scratch):
        self.index = index
        self.partition = index  # the one being read, where a task reads several
        self.scratch = scratch
        self.notes: dict[Any, Any] = {}  # what a step leaves for the work that follows it
        self.counts = scratch.counts


# Called for each lane, with a side for each input and the lane's role, which is None unless the
# lane holds a share of a hot key. Yields its rows in chunks.
Kernel = Callable[[Sequence[Side], Any, Scratch], Iterable[Iterable[Any]]]
Step = Callable[[Task, Batches], Batches]
# Turns a partition's records into batches with fewer rows, before the shuffle.
Combiner = Callable[[Iterable[Any], Scratch], Batches]


def per_batch(change: Callable[[Batch], Batch]) -> Step:
    return partial(_each_batch, change)


def _each_batch(change: Callable[[Batch], Batch], task: Task, batches: Batches) -> Batches:
    return each(change, batches)
