"""Blocks: rows pickled together, which is how they travel, wait and spill."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Callable

from sparkjoins.kernels.batch import Batch, collector_paused, consume
from sparkjoins.kernels.keys import ATOMIC

Dumps = Callable[[Any], bytes]

# A pickled list [key, value, key, value, ...], then its rows, bytes in memory and key shape.
Block = tuple[bytes, int, int, int]


def encode(batch: Batch, dumps: Dumps) -> Block:
    flat: list[Any] = [None] * (2 * len(batch))
    flat[::2], flat[1::2] = batch.keys, batch.values
    data = dumps(flat)
    return data, len(batch), max(batch.size, len(data)), batch.shape


def decode(blocks: Iterable[Block]) -> Batch:
    flat: list[Any] = []
    total, widest = 0, ATOMIC
    with collector_paused():
        for data, _, size, shape in blocks:
            flat += pickle.loads(data)
            total += size
            widest = max(widest, shape)
        return Batch(flat[::2], flat[1::2], total, widest)


def in_chunks(blocks: Iterable[Block], chunk_bytes: int) -> Iterator[list[Block]]:
    """Consecutive blocks that decode to about `chunk_bytes`."""
    chunk: list[Block] = []
    total = 0
    for block in blocks:
        chunk.append(block)
        total += block[2]
        if total >= chunk_bytes:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk


class Scatter:
    """Sorts rows into numbered buckets, and drains each bucket as one block."""

    # Below this many rows a block costs more to handle than its rows do.
    _WORTHWHILE_ROWS = 14

    def __init__(self, buckets: int, dumps: Dumps, chunk_bytes: int, most_bytes: int):
        self._buckets: list[list[Any]] = [[] for _ in range(buckets)]
        self._dumps = dumps
        self._chunk_bytes = chunk_bytes
        self._most_bytes = most_bytes
        # Rows are freed through these, in their own order: bucket order would scramble the heap.
        self._batches: list[Batch] = []
        self._rows = self._size = 0

    def add(self, batch: Batch, buckets: Sequence[int]) -> None:
        consume(map(list.extend, map(self._buckets.__getitem__, buckets), batch.rows()))
        self._rows += len(batch)
        self._size += batch.size
        self._batches.append(batch)

    @property
    def is_full(self) -> bool:
        worthwhile = self._rows >= self._WORTHWHILE_ROWS * len(self._buckets)
        return self._size >= (self._chunk_bytes if worthwhile else self._most_bytes)

    def drain(self) -> list[tuple[int, Block]]:
        row_bytes = self._size // max(self._rows, 1)
        shape = max((batch.shape for batch in self._batches), default=ATOMIC)
        drained = []
        for number, flat in enumerate(self._buckets):
            if flat:
                data, rows = self._dumps(flat), len(flat) // 2
                drained.append((number, (data, rows, max(rows * row_bytes, len(data)), shape)))
                flat.clear()
        self._batches.clear()
        self._rows = self._size = 0
        return drained
