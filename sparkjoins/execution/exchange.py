"""The exchange: the one way that rows get from inputs to the tasks that join them.

A map task sorts a cache-sized chunk of rows into buckets, pickles each bucket once, and gives
Spark one opaque frame per destination. Spark shuffles hundreds of frames instead of millions of
rows. The receiving task keeps the blocks as bytes, on disk past its budget, until their lane's
turn comes. An input that is already in place skips the shuffle and is read by the same task.
"""

from __future__ import annotations

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from struct import Struct
from typing import Any, Callable, Union

from pyspark import RDD

from sparkjoins.execution import retries
from sparkjoins.execution.context import Execution
from sparkjoins.execution.lineage import ZIP_LENGTH, Chain
from sparkjoins.execution.sharing import SharedRows
from sparkjoins.execution.source import Read, Source, run_tasks, until
from sparkjoins.execution.task import Task
from sparkjoins.kernels.keys.equality import OPAQUE
from sparkjoins.kernels.routing.audit import AUDIT_LANE, rehashed, require_agreement
from sparkjoins.kernels.routing.placement import HashPlacement
from sparkjoins.kernels.routing.router import LONE_LANE, Dealing, Routing
from sparkjoins.kernels.rows.batch import Batch, Batches
from sparkjoins.kernels.rows.blocks import Block, Sorted
from sparkjoins.kernels.rows.columns import collector_paused, consume, each
from sparkjoins.kernels.rows.sides import Side, Stream
from sparkjoins.kernels.rows.spill import Run, Scratch
from sparkjoins.spark import graph, internals
from sparkjoins.spark.internals import Partitioner

# Called for each lane, with a side for each input and the lane's role, which is None unless the
# lane holds a share of a hot key. Yields its rows in chunks.
Kernel = Callable[[Sequence[Side], Any, Scratch], Iterable[Iterable[Any]]]

_task_number = Struct(">q").pack


@dataclass(frozen=True)
class Move:
    source: Source
    router: Routing
    is_counted: bool = True
    keeps_order: bool = False  # whether each partition must be a map task, as in stock


@dataclass(frozen=True)
class Stay:
    """Partition i of the source is read by task i. The last of these is read as a stream."""

    source: Source
    side: int


@dataclass(frozen=True)
class Share:
    rows: SharedRows
    side: int


Leg = Union[Move, Stay, Share]


@dataclass(frozen=True)
class Receiver:
    """What each task does with the rows that reach it."""

    kernel: Kernel
    sides: int
    roles: Mapping[int, Any] = field(default_factory=dict)  # by lane
    placement: HashPlacement | None = None  # by which opaque keys are checked as they arrive
    match_nulls: bool = True


def chain_after(legs: Sequence[Leg]) -> Chain:
    stays = [leg.source.lineage.chain for leg in legs if isinstance(leg, Stay)]
    tables = frozenset((leg.rows.name, leg.rows.size) for leg in legs if isinstance(leg, Share))
    is_zipped = len(stays) + any(isinstance(leg, Move) for leg in legs) > 1
    return Chain.after([*stays, Chain(ZIP_LENGTH if is_zipped else 1, tables)])


def exchange(
    legs: Sequence[Leg],
    tasks: int,
    receiver: Receiver,
    execution: Execution,
    claim: Partitioner | None = None,
    is_counted: bool = True,
) -> RDD[Any]:
    """The kernel's output in `tasks` partitions. Runs no job."""
    moves = [leg for leg in legs if isinstance(leg, Move)]
    stays = [(leg.side, leg.source) for leg in legs if isinstance(leg, Stay)]
    separator = graph.new_separator()
    parts: list[Any] = _deliver(moves, tasks, execution, claim) if moves else []
    if moves or len(stays) > 1:
        stays = [(side, source.as_frames()) for side, source in stays]
    for _, source in stays:
        parts += [separator, source.rdd] if parts else [source.rdd]
    rdd = parts[0] if len(parts) == 1 else graph.zipped(parts, claim)
    label = chain_after(legs).label
    rdd = graph.labelled(rdd, claim, label) if len(parts) == 1 and stays else rdd.setName(label)
    readers = [(side, source.read) for side, source in stays]
    shares = [leg for leg in legs if isinstance(leg, Share)]
    work = partial(_receive, receiver, bool(moves), readers, shares, separator)
    memory_limit = next(leg.source.memory_limit for leg in legs if not isinstance(leg, Share))
    return run_tasks(rdd, work, memory_limit, execution.meter(is_counted), claim is not None)


def _deliver(
    moves: Sequence[Move], tasks: int, execution: Execution, claim: Partitioner | None
) -> list[RDD[bytes]]:
    outputs, watched = [], []
    for move in moves:
        source, meter = move.source, execution.meter(move.is_counted)
        is_plain = not (source.calls_user or move.router.calls_user)
        if not move.keeps_order:
            source = source.grouped(execution.sc.defaultParallelism)
        outputs.append(
            internals.raw_output(source.map(partial(_send, move.router, is_plain), meter))
        )
        if move.router.deals_by_value:
            retries.keep(outputs[-1], source.name, execution)
            watched.append((source.name, meter))
    shuffled = graph.shuffle(outputs, tasks, claim)
    return [retries.alarm(execution.sc, tasks, watched), shuffled] if watched else [shuffled]


def addressed(task: int, frame: bytes) -> list[bytes]:
    """What a map task yields to send `frame` through `graph.shuffle`."""
    return [_task_number(task), frame]


def _send(router: Routing, is_plain: bool, task: Task, batches: Batches) -> Iterator[list[bytes]]:
    addresses, dealing = router.addresses, Dealing()
    scatter = task.scratch.scatter(len(addresses))

    def route(batch: Batch) -> list[Sorted]:
        dealing.partition = task.partition
        return [it for part in router.route(batch, dealing) for it in scatter.add(*part)]

    def finish() -> Iterator[Sorted]:
        for part in router.finish(dealing):
            yield from scatter.add(*part)
        yield from scatter.drain()

    def until_drained() -> Iterator[Sorted]:
        """Rows that come and go while the collector is paused are never looked at by it."""
        routed = filter(None, each(route, batches))
        while True:
            with collector_paused() if is_plain else nullcontext():
                drained = next(routed, None)
            if drained is None:
                return
            yield from drained

    for ready in chain(until_drained(), finish()):
        parcels: defaultdict[int, list[Any]] = defaultdict(list)
        sent = 0
        for bucket, rows, data in ready.buckets:
            for destination, lane, side in addresses[bucket]:
                parcels[destination].append(((lane, side), rows, data))
                sent += rows
        task.counts["rows_shuffled"] += sent
        for destination, parcel in parcels.items():
            yield addressed(destination, pickle.dumps((parcel, *ready[1:])))
    task.counts[retries.DIGEST] = dealing.digest


def _receive(
    receiver: Receiver,
    has_shuffle: bool,
    readers: Sequence[tuple[int, Read]],
    shares: Sequence[Share],
    separator: bytes,
    task: Task,
    elements: Iterator[Any],
) -> Iterator[Iterable[Any]]:
    scratch = task.scratch
    lanes: defaultdict[int, list[Run]] = defaultdict(
        lambda: [scratch.run() for _ in range(receiver.sides)]
    )
    if has_shuffle:
        for (lane, side), blocks in _unpacked(until(separator, elements), scratch.chunk_bytes):
            lanes[lane][side].add_blocks(blocks)
    if AUDIT_LANE in lanes:
        require_agreement(lanes.pop(AUDIT_LANE)[0], scratch)
    received = sum(run.rows for runs in lanes.values() for run in runs)
    task.counts["rows_received"] = received

    def counted(batch: Batch) -> Batch:
        task.counts["rows_received"] += len(batch)
        return batch

    def arrived(lane: int) -> list[Run]:
        runs = lanes.pop(lane)
        if not receiver.placement or lane < 0 or lane in receiver.roles:
            return runs
        check = lane, receiver.placement, receiver.match_nulls, scratch
        return [rehashed(run, *check) if run.care == OPAQUE else run for run in runs]

    copies = {share.side: share.rows.copy() for share in shares}
    if readers:
        # What stays is not cut into lanes. If an earlier join made it, it comes in their order,
        # so one table built in that order is probed a cache-sized part at a time.
        whole = [scratch.run() for _ in range(receiver.sides)]
        for lane in sorted(lanes):
            consume(map(Run.absorb, whole, arrived(lane)))
        lanes[LONE_LANE] = whole
        del whole
    for lane in sorted(lanes):
        runs = arrived(lane)
        sides: list[Side] = [copies.get(side, run) for side, run in enumerate(runs)]
        for side, read in readers[:-1]:
            own = until(separator, elements)
            consume(each(runs[side].add, each(counted, read(task, own))))
            consume(own)
        for side, read in readers[-1:]:
            sides[side] = Stream(chain(runs[side], each(counted, read(task, elements))))
        del runs
        yield from receiver.kernel(sides, receiver.roles.get(lane), scratch)


def _unpacked(frames: Iterator[bytes], most_bytes: int) -> Iterator[tuple[Any, list[Block]]]:
    """Blocks by lane and side, gathered over a few frames."""
    blocks: defaultdict[Any, list[Block]] = defaultdict(list)
    size = 0
    for frame in frames:
        parcel = pickle.loads(frame)
        if isinstance(parcel, Exception):
            raise parcel
        for address, block in Sorted(*parcel).blocks():
            blocks[address].append(block)
        size += len(frame)
        if size >= most_bytes:
            yield from blocks.items()
            blocks, size = defaultdict(list), 0
    yield from blocks.items()
