"""The three ways in which a kernel is given an input. Each is an iterable of batches.

A Run came through the shuffle and can be read again. A Stream lay in the task's own partition and
can be read once. A Copy was broadcast, and is whole in memory.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Callable, TypeVar, Union

from sparkjoins.kernels.keys.equality import is_immutable
from sparkjoins.kernels.rows.batch import Batch, Batches
from sparkjoins.kernels.rows.blocks import Block, decode, in_chunks
from sparkjoins.kernels.rows.columns import each
from sparkjoins.kernels.rows.spill import Run, Scratch

T = TypeVar("T")

_MOST_KEPT = 3


class Stream:
    def __init__(self, batches: Batches):
        self._batches = batches

    def __iter__(self) -> Batches:
        return self._batches


class Copy:
    """It stays bytes between tasks, so that no task can spoil a value for the next."""

    def __init__(self, blocks: Sequence[Block], kept_by_worker: dict[Hashable, Any]):
        self._blocks = blocks
        self._kept_by_worker = kept_by_worker
        self._kept_by_task: dict[Hashable, Any] = {}

    def __iter__(self) -> Batches:
        return iter([self.derived("rows", lambda batch: batch)])

    def batches(self, chunk_bytes: int) -> Batches:
        return each(decode, in_chunks(self._blocks, chunk_bytes))

    def derived(self, name: Hashable, build: Callable[[Batch], T]) -> T:
        """What `build` makes of the rows. It may outlive the task, so it must hold no function."""
        for kept in (self._kept_by_task, self._kept_by_worker):
            if name in kept:
                return kept[name]  # type: ignore[no-any-return]
        batch = decode(self._blocks)
        made = self._kept_by_task[name] = build(batch)
        if is_immutable(batch.values):
            if len(self._kept_by_worker) >= _MOST_KEPT:
                self._kept_by_worker.clear()
            self._kept_by_worker[name] = made
        return made


Side = Union[Run, Stream, Copy]


def held(side: Side, scratch: Scratch) -> Run:
    return side if isinstance(side, Run) else scratch.run(side)


def all_held(sides: Sequence[Side], scratch: Scratch) -> list[Run]:
    return [held(side, scratch) for side in sides]
