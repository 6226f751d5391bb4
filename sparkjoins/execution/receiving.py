"""The receiving end of the exchange: a task gathers its lanes, and runs the kernel on each."""

from __future__ import annotations

import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any, Callable

from sparkjoins.execution.broadcasts import BroadcastRows
from sparkjoins.execution.source import Read, until
from sparkjoins.kernels.keys.equality import OPAQUE
from sparkjoins.kernels.routing.audit import AUDIT_LANE, check_placement, require_agreement
from sparkjoins.kernels.routing.placement import HashPlacement
from sparkjoins.kernels.routing.router import KEYLESS_LANE
from sparkjoins.kernels.rows.batch import Batch
from sparkjoins.kernels.rows.blocks import Block, Buckets
from sparkjoins.kernels.rows.columns import collector_paused, consume, each
from sparkjoins.kernels.rows.counters import RowCounter
from sparkjoins.kernels.rows.spill import Run, Scratch
from sparkjoins.kernels.task import Kernel, LocalSide, Side, Task

_LARGE_ROW_BYTES = 16 << 10


@dataclass(frozen=True)
class Receiver:
    """A task's elements are the shuffle's frames, and then each local input's, with separators."""

    kernel: Kernel
    sides: int
    has_shuffle: bool
    local: Sequence[tuple[int, Read]]  # by side; the last streams
    broadcasts: Mapping[int, BroadcastRows]  # by side
    separator: bytes
    roles: Mapping[int, Any]  # by lane
    audited: HashPlacement | None  # by which opaque keys are checked as they arrive
    match_nulls: bool
    compact: Callable[[Run, Scratch], Run] | None
    counts_output: bool

    def __call__(self, task: Task, elements: Iterator[Any]) -> Iterator[Iterable[Any]]:
        def counted(batch: Batch) -> Batch:
            task.counts["rows_received"] += len(batch)
            return batch

        lanes, output = self._lanes(task, elements), RowCounter()
        tables = {side: rows.side() for side, rows in self.broadcasts.items()}
        for lane in sorted(lanes):
            runs = lanes.pop(lane)
            sides: list[Side] = [tables.get(side, run) for side, run in enumerate(runs)]
            for side, read in self.local[:-1]:
                own = until(self.separator, elements)
                consume(each(runs[side].add, each(counted, read(task, own))))
                consume(own)
            for side, read in self.local[-1:]:
                sides[side] = LocalSide(chain(runs[side], each(counted, read(task, elements))))
            del runs
            chunks = self.kernel(sides, self.roles.get(lane), task.scratch)
            yield from map(output.chunk, chunks) if self.counts_output else chunks
        if self.counts_output:
            task.counts["rows_out"] = output.rows

    def _lanes(self, task: Task, elements: Iterator[Any]) -> dict[int, list[Run]]:
        """Each lane's shuffled rows, as a run for each side."""
        scratch = task.scratch
        lanes: defaultdict[int, list[Run]] = defaultdict(
            lambda: [scratch.run() for _ in range(self.sides)]
        )
        frames = until(self.separator, elements) if self.has_shuffle else iter(())
        compacted_bytes: Counter[int] = Counter()
        with nullcontext() if self.compact else collector_paused():
            for (lane, side), blocks in _unpacked(frames, scratch.chunk_bytes):
                run = lanes[lane][side]
                run.add_blocks(blocks)
                # Waiting for the size to double bounds the work where nothing can be merged.
                is_due = run.size >= max(2 * compacted_bytes[lane], scratch.chunk_bytes)
                if self.compact and is_due and run.size > _LARGE_ROW_BYTES * run.rows:
                    lanes[lane][side] = run = self.compact(run, scratch)
                    compacted_bytes[lane] = run.size
        if (claims := lanes.pop(AUDIT_LANE, None)) and self.audited:
            require_agreement(claims[0], self.audited, self.match_nulls, scratch)
        task.counts["rows_received"] = sum(run.rows for runs in lanes.values() for run in runs)
        ordinary = sorted(lanes.keys() - self.roles.keys())
        opaque = [(at, run) for at in ordinary for run in lanes[at] if run.key_class == OPAQUE]
        for lane, run in opaque:
            if self.audited and lane != KEYLESS_LANE:
                check_placement(run, lane, self.audited, self.match_nulls, scratch)
        # A local input is not cut into lanes. If an earlier join made it, it comes in their order,
        # so one table built in that order is probed a cache-sized part at a time. And an opaque key
        # that is not audited may have been sent to several lanes.
        if self.local or (opaque and not self.audited):
            whole = [scratch.run() for _ in range(self.sides)]
            for lane in ordinary:
                consume(map(Run.absorb, whole, lanes.pop(lane)))
            lanes[KEYLESS_LANE] = whole
        return lanes


def _unpacked(frames: Iterator[bytes], most_bytes: int) -> Iterator[tuple[Any, list[Block]]]:
    """Blocks by lane and side, gathered over a few frames."""
    blocks: defaultdict[Any, list[Block]] = defaultdict(list)
    size = 0
    for frame in frames:
        parcel = pickle.loads(frame)
        if isinstance(parcel, Exception):
            raise parcel
        for address, block in Buckets(*parcel).blocks():
            blocks[address].append(block)
        size += len(frame)
        if size >= most_bytes:
            yield from blocks.items()
            blocks, size = defaultdict(list), 0
    yield from blocks.items()
