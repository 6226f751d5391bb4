"""Staging: one evaluation of an input, kept as blocks for several readers.

Spark recomputes blocks that it loses. So each staged partition ends with a tally of its rows, and
a reader that depends on the first evaluation fails if the tally is no longer the same.
"""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from pyspark import StorageLevel

from sparkjoins.errors import UnstableInputError
from sparkjoins.kernels.batch import rebatched
from sparkjoins.kernels.blocks import decode, encode
from sparkjoins.kernels.hashing import stable_hashes
from sparkjoins.kernels.salts import value_digests
from sparkjoins.runtime import internals
from sparkjoins.runtime.cleanup import track
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.source import Batches, Source
from sparkjoins.runtime.task import Task


class _Tally(NamedTuple):
    partition: int
    rows: int
    digest: int  # of the keys, whatever their order
    size: int
    distinct: int  # at most; repeats are seen within a batch only


@dataclass(frozen=True)
class Staged:
    source: Source
    rows: int
    size: int
    distinct: int


def stage_lazily(source: Source, ledger: Ledger, with_values: bool = False) -> Source:
    """The source, kept as blocks when it is first read."""
    frames = internals.raw_output(source.map(partial(_write, with_values), ledger.meter()))
    ledger.hold(frames.setName(f"sparkjoins: {source.name}").persist(StorageLevel.MEMORY_AND_DISK))
    read = partial(_read, source.name, None)
    return replace(source, rdd=frames, read=read, framed=True, stored_bytes=None)


def stage(source: Source, ledger: Ledger, with_values: bool = False) -> Staged:
    """Evaluate the source now. `with_values` holds later evaluations to the same values too."""
    lazy = stage_lazily(source, ledger, with_values)
    last_frames = lazy.rdd.mapPartitions(lambda frames: deque(frames, maxlen=1))
    tallies = list(map(pickle.loads, ledger.collect(f"stage {source.name}", last_frames)))
    size = sum(tally.size for tally in tallies)
    stored = size // 8  # pickled rows take a fraction of their size as objects
    track(ledger.sc, stored)
    read = partial(_read, source.name, [(tally.rows, tally.digest) for tally in tallies])
    return Staged(
        replace(lazy, read=read, stored_bytes=stored),
        rows=sum(tally.rows for tally in tallies),
        size=size,
        distinct=sum(tally.distinct for tally in tallies),
    )


def _write(with_values: bool, task: Task, batches: Batches) -> Iterator[list[bytes]]:
    rows = digest = size = distinct = 0
    for batch in rebatched(batches, task.scratch.chunk_bytes // 2):
        block, hashes = encode(batch, task.scratch.dumps), stable_hashes(batch)
        # A tuple's hash mixes its items, so that other keys do not add up to the same.
        columns = (hashes, value_digests(batch.values)) if with_values else (hashes,)
        digest += sum(map(hash, zip(*columns)))
        rows += len(batch)
        size += block[2]
        distinct += len(set(hashes))
        del batch
        yield [pickle.dumps(block)]
    yield [pickle.dumps(_Tally(task.index, rows, digest, size, distinct))]


def _read(
    name: str, expected: Sequence[tuple[int, int]] | None, task: Task, frames: Iterator[bytes]
) -> Batches:
    for item in map(pickle.loads, frames):
        if not isinstance(item, _Tally):
            yield decode([item])
        elif expected is not None and expected[item.partition] != (item.rows, item.digest):
            raise UnstableInputError(
                f"Partition {item.partition} of {name} was lost or released, and gave other rows "
                "when Spark computed it again, so this join would lose matches. Make the input "
                "deterministic, or checkpoint it, and call the join again."
            )
