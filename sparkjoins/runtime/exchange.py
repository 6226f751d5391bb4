"""The exchange: the one way that rows get from inputs to the tasks that join them.

A map task sorts a cache-sized chunk of rows into buckets, pickles each bucket once, and gives
Spark one opaque frame per destination. Spark shuffles hundreds of frames instead of millions of
rows. The receiving task keeps the blocks as bytes, on disk past its budget, until their lane's
turn comes. An input that is already in place skips the shuffle and is read by the same task.
"""

from __future__ import annotations

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from struct import Struct
from typing import Any, Callable

from pyspark import RDD

from sparkjoins.kernels.blocks import Block, decode, in_chunks
from sparkjoins.kernels.routing import Dealer, Routing
from sparkjoins.kernels.spill import Run
from sparkjoins.runtime import internals
from sparkjoins.runtime.internals import Partitioner
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.source import Batches, Read, Source, run_tasks, until_separator
from sparkjoins.runtime.task import Task

# Called for each lane that received rows, with the lane's number and a run for each side.
Reduce = Callable[[Task, int, Sequence[Run]], Iterable[Iterable[Any]]]

_MOST_BUCKETS = 512
_task_number = Struct(">q").pack


@dataclass(frozen=True)
class Move:
    source: Source
    router: Routing


@dataclass(frozen=True)
class Stay:
    """Partition i of the source goes to lane 0 of task i."""

    source: Source
    side: int


def lanes_for(tasks: int, tables: int = 0) -> int:
    """More lanes make smaller tables, but smaller blocks too. Odd, to break up patterned keys.

    If the input is known to need so many `tables`, more lanes spare it a second cut.

    >>> lanes_for(8), lanes_for(8, tables=240), lanes_for(8, tables=10**6), lanes_for(1000)
    (15, 31, 65, 1)
    """
    return max(min(15, 128 // tasks), min(tables, _MOST_BUCKETS) // tasks) | 1


def exchange(
    legs: Sequence[Move | Stay],
    tasks: int,
    reduce: Reduce,
    ledger: Ledger,
    sides: int = 2,
    partitioner: Partitioner | None = None,
) -> RDD[Any]:
    """The output of `reduce` in `tasks` partitions. Runs no job."""
    moves = [leg for leg in legs if isinstance(leg, Move)]
    stays = [(leg.side, leg.source.as_frames()) for leg in legs if isinstance(leg, Stay)]
    parts = [source.rdd for _, source in stays]
    if moves:
        parts.append(_deliver(moves, tasks, ledger))
    readers = [(side, source.read) for side, source in stays]
    work = partial(_receive, readers, sides, reduce)
    memory_limit = legs[0].source.memory_limit
    return run_tasks(
        internals.zip_partitions(parts), work, memory_limit, ledger.meter(), partitioner
    )


def dealt(source: Source, tasks: int, ledger: Ledger) -> Source:
    """The source's rows spread over `tasks` partitions, in a way that is safe to retry."""
    dealer = Dealer([[(task, 0, 0)] for task in range(tasks)])
    frames = _deliver([Move(source, dealer)], tasks, ledger)
    return replace(
        source.ungroupable(),
        rdd=frames,
        read=_read_dealt,
        framed=True,
        partitions=tasks,
        partitioner=None,
    )


def _read_dealt(task: Task, frames: Iterator[bytes]) -> Batches:
    blocks = (block for _, _, block in _unpack(frames))
    return map(decode, in_chunks(blocks, task.scratch.chunk_bytes))


def _deliver(moves: Sequence[Move], tasks: int, ledger: Ledger) -> RDD[bytes]:
    outputs = []
    for move in moves:
        send, cores = partial(_send, move.router), ledger.sc.defaultParallelism
        outputs.append(internals.raw_output(move.source.map_numbered(send, cores, ledger.meter())))
    return internals.shuffle(outputs, tasks)


def addressed(task: int, frame: bytes) -> list[bytes]:
    """What a map task yields to send `frame` through `internals.shuffle`."""
    return [_task_number(task), frame]


def _unpack(frames: Iterable[bytes]) -> Iterator[tuple[int, int, Block]]:
    """Lane, side and block for everything in the shuffle's frames."""
    for frame in frames:
        yield from pickle.loads(frame)


def _send(
    router: Routing, task: Task, partitions: Iterable[tuple[int, Batches]]
) -> Iterator[list[bytes]]:
    scatter = task.scratch.scatter(router.buckets)
    addresses = list(map(router.addresses, range(router.buckets)))

    def frames() -> Iterator[list[bytes]]:
        parcels: defaultdict[int, list[tuple[int, int, Block]]] = defaultdict(list)
        rows = 0
        for bucket, block in scatter.drain():
            for destination, lane, side in addresses[bucket]:
                parcels[destination].append((lane, side, block))
                rows += block[1]
        task.counts["rows_shuffled"] += rows
        for destination, parcel in parcels.items():
            yield addressed(destination, pickle.dumps(parcel))

    for number, batches in partitions:
        for _ in starmap(scatter.add, router.route(batches, number)):
            if scatter.is_full:
                yield from frames()
    yield from frames()


def _receive(
    readers: Sequence[tuple[int, Read]],
    sides: int,
    reduce: Reduce,
    task: Task,
    frames: Iterator[bytes],
) -> Iterator[Iterable[Any]]:
    lanes: defaultdict[int, list[Run]] = defaultdict(
        lambda: [task.scratch.run() for _ in range(sides)]
    )
    for side, read in readers:
        for batch in read(task, until_separator(frames)):
            lanes[0][side].add(batch)
    for lane, side, block in _unpack(frames):
        lanes[lane][side].add_block(block)
    task.counts["rows_received"] = sum(run.rows for runs in lanes.values() for run in runs)
    for lane in sorted(lanes):
        yield from reduce(task, lane, lanes.pop(lane))
