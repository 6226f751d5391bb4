"""The exchange: the one way that rows get from inputs to the tasks that join them.

A map task sorts a cache-sized chunk of rows into buckets, pickles each bucket once, and gives
Spark one opaque frame per destination. Spark shuffles hundreds of frames instead of millions of
rows. The receiving task keeps the blocks as bytes, on disk past its budget, until their lane's
turn comes. An input that is already in place skips the shuffle and is read by the same task.
"""

from __future__ import annotations

import pickle
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain
from struct import Struct
from typing import Any

from pyspark import RDD

from sparkjoins.execution import retries
from sparkjoins.execution.broadcasts import BroadcastRows
from sparkjoins.execution.jobs import Jobs
from sparkjoins.execution.receiving import Receiver
from sparkjoins.execution.runner import Deferred, Work, run_tasks
from sparkjoins.execution.source import Source
from sparkjoins.kernels.routing.router import Router, RoutingState
from sparkjoins.kernels.rows.batch import Batch, Batches
from sparkjoins.kernels.rows.blocks import Buckets, decode
from sparkjoins.kernels.rows.columns import collector_paused, each
from sparkjoins.kernels.task import Task
from sparkjoins.planning.nodes import KeyedOperator
from sparkjoins.spark import graph, internals
from sparkjoins.spark.closures import Captured
from sparkjoins.spark.internals import Partitioner

_task_number = Struct(">q").pack


def exchange(
    node: KeyedOperator,
    shuffled: Sequence[tuple[Source, Router]],
    local: Mapping[int, Source],
    broadcasts: Mapping[int, BroadcastRows],
    partitioner: Partitioner | None,
    jobs: Jobs,
    is_result: bool,
) -> RDD[Any]:
    """The operator's output. Its inputs are given by side, and the last local one streams."""
    operator, separator = node.operator, graph.new_separator()
    parts: list[Any] = _shuffle(node, shuffled, partitioner, jobs) if shuffled else []
    if shuffled or len(local) > 1:
        local = {side: source.as_frames() for side, source in local.items()}
    for source in local.values():
        parts += [separator, source.rdd] if parts else [source.rdd]
    if len(parts) > 1:
        rdd = graph.zipped(parts, partitioner)
    else:
        rdd = graph.labelled(parts[0], partitioner) if local else parts[0]
    if operator.kernel is None:
        return internals.as_records(rdd)
    work: Work = Receiver(
        operator.kernel,
        operator.sides or len(node.inputs),
        bool(shuffled),
        [(side, source.read) for side, source in local.items()],
        broadcasts,
        separator,
        node.skew.roles if node.skew else {},
        node.audited,
        operator.match_nulls,
        operator.compact,
        is_result,
    )
    if not operator.mimics_stock:  # stock pickles what follows its shuffle only at the action
        work = Captured(jobs.sc, work)
    memory_limit = [*local.values(), *(source for source, _ in shuffled)][0].memory_limit
    return run_tasks(rdd, work, memory_limit, jobs.meter(operator.is_counted), bool(partitioner))


def _shuffle(
    node: KeyedOperator,
    inputs: Sequence[tuple[Source, Router]],
    partitioner: Partitioner | None,
    jobs: Jobs,
) -> list[RDD[bytes]]:
    operator, tasks = node.operator, node.properties.partitions
    outputs, watched = [], []
    for source, router in inputs:
        if not operator.mimics_stock:  # which has a map task for each partition, in their order
            source = source.in_few_tasks(jobs.sc.defaultParallelism)
        send = partial(_send, router, source.calls_user or router.calls_user, not operator.kernel)
        frames = internals.raw_output(source.map(send, jobs.meter(operator.is_counted)))
        frames.setName(f"sparkjoins: send {source.name}")
        if router.salts_by_value:
            frames, meter = retries.keep(frames, source, jobs)
            watched.append((source.name, meter))
        outputs.append(frames)
    with jobs.named_after_call():
        shuffled = graph.shuffle(outputs, tasks, partitioner)
    return [retries.alarm(jobs.sc, tasks, watched), shuffled] if watched else [shuffled]


def addressed(task: int, frame: bytes) -> list[bytes]:
    """What a map task yields to send `frame` through `graph.shuffle`."""
    return [_task_number(task), frame]


def _send(
    router: Router, calls_user: bool, as_records: bool, task: Task, batches: Batches
) -> Iterator[list[bytes]]:
    addresses, state = router.addresses, RoutingState()
    bucket_writer = task.scratch.bucket_writer(len(addresses))

    def route(batch: Batch) -> list[Buckets]:
        state.partition = task.partition
        return [it for part in router.route(batch, state) for it in bucket_writer.add(*part)]

    def finish() -> Iterator[Buckets]:
        for part in router.finish(state):
            yield from bucket_writer.add(*part)
        yield from bucket_writer.drain()

    def until_drained() -> Iterator[Buckets]:
        """Rows that come and go while the collector is paused are never looked at by it."""
        routed = filter(None, each(route, batches))
        while True:
            with nullcontext() if calls_user else collector_paused():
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
            fields = (parcel, *ready[1:])
            frame = pickle.dumps(Deferred(_records_in, *fields) if as_records else fields)
            task.counts["bytes_shuffled"] += len(frame)
            yield addressed(destination, frame)
            del frame
    if router.salts_by_value:
        yield retries.seal(state.checksum)


def _records_in(*fields: Any) -> list[tuple[Any, Any]]:
    """What a frame unpickles to if no task of ours receives it."""
    with collector_paused():
        return list(decode(block for _, block in Buckets(*fields).blocks()).rows())
