"""Blocks: rows pickled together, which is how they travel, wait and spill."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, Callable, NamedTuple

from sparkjoins.kernels.keys.equality import ATOMIC
from sparkjoins.kernels.rows.batch import Batch, Batches, ColumnarBatch, concat
from sparkjoins.kernels.rows.codec import (
    interleaved,
    put_together,
    take_apart,
    take_apart_split,
    width_of,
)
from sparkjoins.kernels.rows.columns import collector_paused, consume, each, gather
from sparkjoins.kernels.rows.proof import Proofs
from sparkjoins.kernels.rows.splitters import Column

Dumps = Callable[[Any], bytes]


class Block(NamedTuple):
    data: bytes  # a pickled list: the plain fields of one row after those of another
    rows: int
    size: int  # in memory, as objects
    key_class: int
    forms: bytes  # the pickled forms of key and value; empty if both are plain


class Encoder:
    """Pickles each form once: a class from a notebook costs more than a block of its rows.

    With `takes_apart=False`, `dumps` meets every key and value as it is.
    """

    def __init__(self, dumps: Dumps, takes_apart: bool = True):
        self.dumps = dumps
        self._takes_apart = takes_apart
        self._proofs = Proofs()
        self._pickled: dict[Any, bytes] = {None: b""}

    def columns(self, batch: Batch) -> tuple[bytes, Sequence[Column]]:
        if not self._takes_apart:
            return b"", [batch.keys, batch.values]
        with collector_paused():
            forms, columns = (
                take_apart_split(batch.keys, batch.split, self._proofs)
                if isinstance(batch, ColumnarBatch) and batch.split
                else take_apart([batch.keys, batch.values], self._proofs)
            )
        if forms not in self._pickled:
            self._pickled[forms] = self.dumps(forms)
        return self._pickled[forms], columns

    def encode(self, batch: Batch) -> Block:
        forms, columns = self.columns(batch)
        data = self.dumps(interleaved(columns))
        return Block(data, len(batch), max(batch.size, len(data)), batch.key_class, forms)


def decode(blocks: Iterable[Block]) -> Batch:
    with collector_paused():
        batches = [
            _decode(forms, same_form) for forms, same_form in groupby(blocks, attrgetter("forms"))
        ]
        return batches[0] if len(batches) == 1 else concat(batches)


def decoded(chunks: Iterable[Iterable[Block]]) -> Batches:
    """Decode each chunk. Freeing one batch as the next is built avoids triggering the collector."""
    last: list[Batch] = []

    def swap(blocks: Iterable[Block]) -> Batch:
        with collector_paused():
            last[:] = [decode(blocks)]
        return last[0]

    return each(swap, chunks)


def _decode(pickled_forms: bytes, blocks: Iterable[Block]) -> Batch:
    flat: list[Any] = []
    total, key_class_so_far = 0, ATOMIC
    for data, _, size, key_class, _ in blocks:
        flat += pickle.loads(data)
        total += size
        if key_class > key_class_so_far:
            key_class_so_far = key_class
    forms, width = _load_forms(pickled_forms)
    plain = (flat[at::width] for at in range(width))
    keys, values = [put_together(form, plain) for form in forms]
    return Batch(keys, values, total, key_class_so_far)


def _load_forms(pickled: bytes) -> tuple[Any, int]:
    forms = pickle.loads(pickled) if pickled else (None, None)
    return forms, sum(map(width_of, forms))


def to_frame(block: Block) -> bytes:
    return pickle.dumps(tuple(block))


def from_frame(frame: bytes) -> Batch:
    return decode([Block(*pickle.loads(frame))])


def in_chunks(blocks: Iterable[Block], chunk_bytes: int) -> Iterator[list[Block]]:
    """Consecutive blocks that decode to about `chunk_bytes`."""
    chunk: list[Block] = []
    total = 0
    for block in blocks:
        chunk.append(block)
        total += block.size
        if total >= chunk_bytes:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk


class Buckets(NamedTuple):
    """A BucketWriter's output: each bucket's number, row count and pickle, and shared metadata."""

    buckets: list[tuple[Any, int, bytes]]
    row_bytes: int
    key_class: int
    forms: bytes

    def blocks(self) -> list[tuple[Any, Block]]:
        buckets, row_bytes, key_class, forms = self
        new = tuple.__new__  # skips a Python call for each block
        return [
            (number, new(Block, (data, rows, max(rows * row_bytes, len(data)), key_class, forms)))
            for number, rows, data in buckets
        ]


class BucketWriter:
    """Sorts rows into numbered buckets, and drains each bucket as one block."""

    # Below this many rows and bytes, a block costs more to handle than its rows do.
    _WORTHWHILE_ROWS = 40
    _WORTHWHILE_BYTES = 64 << 10

    def __init__(self, buckets: int, encoder: Encoder, chunk_bytes: int, most_bytes: int):
        self._buckets: list[list[Any]] = [[] for _ in range(buckets)]
        self._encoder = encoder
        self._chunk_bytes = chunk_bytes
        self._most_bytes = min(most_bytes, max(chunk_bytes, self._WORTHWHILE_BYTES * buckets))
        # Rows are freed through these, in their own order: bucket order would scramble the heap.
        self._columns: list[Sequence[Column]] = []
        self._forms = b""
        self._rows = self._size = self._key_class = 0

    def add(self, batch: Batch, buckets: Sequence[int]) -> list[Buckets]:
        """Take the rows in, and give whatever is ready to go."""
        if not len(batch):
            return []
        batch = batch.with_shared_keys()
        forms, columns = self._encoder.columns(batch)
        ready = self.drain() if forms != self._forms else []
        consume(map(list.extend, gather(self._buckets, buckets), zip(*columns)))
        self._forms, self._key_class = forms, max(self._key_class, batch.key_class)
        self._rows += len(batch)
        self._size += batch.size
        self._columns.append(columns)
        is_worthwhile = self._rows >= self._WORTHWHILE_ROWS * len(self._buckets)
        if self._size >= (self._chunk_bytes if is_worthwhile else self._most_bytes):
            ready += self.drain()
        return ready

    def drain(self) -> list[Buckets]:
        if not self._rows:
            return []
        dumps, width = self._encoder.dumps, len(self._columns[0])
        buckets = [
            (number, len(flat) // width, dumps(flat))
            for number, flat in enumerate(self._buckets)
            if flat
        ]
        ready = Buckets(buckets, self._size // self._rows, self._key_class, self._forms)
        consume(map(list.clear, self._buckets))
        self._columns.clear()
        self._rows = self._size = self._key_class = 0
        return [ready]
