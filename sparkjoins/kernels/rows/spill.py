"""A task's memory budget, and runs of rows that move to disk when it is spent.

All of a task's runs share one file. It has no name from the moment it is made, so it goes with the
last run that can read it, or with the process, however the task ends.
"""

from __future__ import annotations

import pickle
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, starmap
from typing import IO, Any, Callable

from sparkjoins.errors import SpillError
from sparkjoins.kernels.keys.equality import ATOMIC
from sparkjoins.kernels.rows.batch import Batch
from sparkjoins.kernels.rows.blocks import Block, BucketWriter, Dumps, Encoder, decoded, in_chunks
from sparkjoins.kernels.rows.columns import each
from sparkjoins.kernels.rows.counters import MajorityKey

# Rows are handled in chunks that stay in the processor's cache.
CHUNK_BYTES = 1 << 20
_BLOCK_OVERHEAD = 200


class Scratch:
    """Divides `memory_limit`: a third for waiting runs, a third for a table, the rest in flight."""

    def __init__(
        self,
        memory_limit: int,
        dumps: Dumps = pickle.dumps,
        directory: str | None = None,
        resident_bytes: Callable[[], int] = int,
        takes_apart: bool = True,
    ):
        self.memory_limit = memory_limit
        self.encoder = Encoder(dumps, takes_apart)
        self.resident_bytes = resident_bytes  # of the whole process
        self.table_bytes = max(1, memory_limit // 3)
        self.chunk_bytes = max(1, min(CHUNK_BYTES, memory_limit // 16))
        self.bytes_spilled = 0
        self.counts: Counter[str] = Counter()
        self.majority = MajorityKey()  # of the blocks that its runs decode
        self._directory = directory
        self._waiting_limit = memory_limit // 3
        self._waiting = 0
        self._runs: weakref.WeakSet[Run] = weakref.WeakSet()
        self._file: IO[bytes] | None = None

    def bucket_writer(self, buckets: int) -> BucketWriter:
        return BucketWriter(buckets, self.encoder, self.chunk_bytes // 2, self.table_bytes // 2)

    def run(self, batches: Iterable[Batch] = ()) -> Run:
        run = Run(self)
        self._runs.add(run)
        for batch in batches:
            run.add(batch)
        return run

    def charge(self, size: int) -> None:
        self._waiting += size
        if self._waiting <= self._waiting_limit:
            return
        # Runs that were dropped since the last count have given their memory back.
        self._waiting = sum(run.waiting_bytes for run in self._runs)
        if self._waiting > self._waiting_limit * 3 // 4:
            for run in list(self._runs):
                run.spill()
            self._waiting = 0

    def write(self, blocks: list[Block]) -> int:
        """Append blocks to the file, and return where they start."""
        start = self.bytes_spilled
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(  # noqa: SIM115 - lives as long as self
                    prefix="sparkjoins-", dir=self._directory
                )
                weakref.finalize(self, self._file.close)
            self._file.seek(start)
            pickle.dump(list(map(tuple, blocks)), self._file)
            self._file.flush()
        except OSError as error:
            raise SpillError(
                f"Could not spill to {self._directory or tempfile.gettempdir()}: {error}. Make "
                "room in Spark's local directories (spark.local.dir), or raise memory_limit."
            ) from error
        self.bytes_spilled = self._file.tell()
        return start

    def read(self, start: int) -> list[Block]:
        assert self._file is not None
        self._file.seek(start)
        return list(starmap(Block, pickle.load(self._file)))


class Run:
    """Re-readable rows, in memory or spilled to disk. Create one with `Scratch.run`."""

    def __init__(self, scratch: Scratch):
        self.rows = 0
        self.size = 0
        self.key_class = ATOMIC
        self.waiting_bytes = 0
        self._scratch = scratch
        self._spilled: list[int] = []
        self._waiting: list[Any] = []  # batches and blocks, in the order they came

    def add(self, batch: Batch) -> None:
        if len(batch):
            self._keep([batch], len(batch), batch.size, batch.key_class, cost=batch.size)

    def add_blocks(self, blocks: list[Block]) -> None:
        data, rows, sizes, key_classes, _ = zip(*blocks)
        cost = sum(map(len, data)) + _BLOCK_OVERHEAD * len(blocks)
        self._keep(blocks, sum(rows), sum(sizes), max(key_classes), cost)

    def _keep(self, items: list[Any], rows: int, size: int, key_class: int, cost: int) -> None:
        self._waiting += items
        self.rows += rows
        self.size += size
        self.key_class = max(self.key_class, key_class)
        self.waiting_bytes += cost
        self._scratch.charge(cost)

    def absorb(self, other: Run) -> None:
        """Take over another run's rows."""
        self._spilled += other._spilled
        waiting, cost = other._waiting, other.waiting_bytes
        other._spilled, other._waiting, other.waiting_bytes = [], [], 0
        self._keep(waiting, other.rows, other.size, other.key_class, cost)

    def spill(self) -> None:
        chunks = in_chunks(self._encoded(self._waiting), self._scratch.chunk_bytes)
        self._spilled += map(self._scratch.write, chunks)
        self._waiting, self.waiting_bytes = [], 0

    def _encoded(self, items: Iterable[Any]) -> Iterator[Block]:
        for item in items:
            if isinstance(item, Batch):
                for part in item.slices(2 * self._scratch.chunk_bytes):
                    yield self._scratch.encoder.encode(part)
            else:
                yield item

    def _items(self) -> Iterator[Any]:
        # Another run's growth can spill this one while it is being read.
        spilled, waiting = list(self._spilled), self._waiting
        return chain(chain.from_iterable(map(self._scratch.read, spilled)), waiting)

    def blocks(self) -> Iterator[Block]:
        return self._encoded(self._items())

    def __iter__(self) -> Iterator[Batch]:
        for kind, items in groupby(self._items(), type):
            if kind is Batch:
                yield from items
            else:
                # Small batches leave room in the cache for the table that they probe.
                batches = decoded(in_chunks(items, self._scratch.chunk_bytes // 4))
                yield from each(self._scratch.majority.watch, batches)
