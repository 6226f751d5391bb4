"""Stock's keyed calls on the exchange, with stock's partitions, partitioners and laziness.

An input is shuffled wherever stock shuffles it and that could show, so its functions run as often
as they do in stock. A call that has nothing to gain raises `LeftToStock`.
"""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, Callable

from pyspark import RDD
from pyspark.resultiterable import ResultIterable

from sparkjoins.api.inputs import input_names, input_phrases, open_inputs, settings_of
from sparkjoins.api.joins import JoinCall
from sparkjoins.api.options import Options
from sparkjoins.api.plan import run
from sparkjoins.execution.calls import current_call
from sparkjoins.execution.executor import Executor
from sparkjoins.execution.inputs import follows_our_shuffle, open_input
from sparkjoins.execution.partitioners import partitioning_of
from sparkjoins.execution.source import Source
from sparkjoins.kernels.joins import stock
from sparkjoins.kernels.joins.combine import (
    combine_all,
    compact_totals,
    map_side_combine,
    map_side_distinct,
    map_side_group,
)
from sparkjoins.kernels.joins.rules import JOIN_TYPES, SIDES, JoinRule
from sparkjoins.kernels.keys.equality import is_immutable
from sparkjoins.kernels.rows.batch import Batch, Batches, Rows
from sparkjoins.kernels.rows.blocks import decode
from sparkjoins.kernels.rows.columns import each
from sparkjoins.kernels.rows.records import Pairs, Reader, itself
from sparkjoins.kernels.rows.spill import Run, Scratch
from sparkjoins.kernels.task import Combiner, Side, Task, per_batch
from sparkjoins.planning.candidates import by_shuffle
from sparkjoins.planning.distribution import Distribution, ensure_distribution
from sparkjoins.planning.nodes import Node, Operator, PartialAggregate, Project, Scan
from sparkjoins.planning.properties import LONGEST_CHAIN, ZIP_LENGTH, Properties
from sparkjoins.spark.closures import uses_accumulators
from sparkjoins.spark.graph import java_rdd, runs_python, union_shape
from sparkjoins.spark.internals import (
    Partitioner,
    has_default_parallelism,
    is_streaming,
    portable_hash,
)
from sparkjoins.strategies.chooser import choose

ReduceKernel = Callable[[Sequence[Any], Scratch], Iterable[Iterable[Any]]]
DropValues = Callable[[Batch], Batch]

_groupings: weakref.WeakSet[RDD[Any]] = weakref.WeakSet()  # the results of groupByKey


class LeftToStock(Exception):
    """Its message says why."""


def join(how: str, auto: bool, rdd: RDD[Any], other: RDD[Any], numPartitions: Any) -> RDD[Any]:
    if auto:
        options = Options(num_partitions=numPartitions)
        executor = open_inputs([rdd, other], options, pairs=Pairs.INDEXED)
        if not all(scan.properties.follows_shuffle for scan in executor.scans):
            call = JoinCall(how, JoinRule.of(how), executor)
            return call.sampled_for_chooser(may_run_shuffles=False).plan(choose).run()
    elif made := current_call():  # the sides that the chooser could sample and broadcast
        rule, inputs = JoinRule.of(how), (rdd, other)
        made.broadcastable = [
            at for at in SIDES if not (rule.tracks_matches(at) or follows_our_shuffle(inputs[at]))
        ]
    kernel = stock.join_unique_left if _is_cached_grouping(rdd) else stock.join
    return _shuffle_union(how, [rdd, other], numPartitions, partial(kernel, how))


def _is_cached_grouping(rdd: RDD[Any]) -> bool:
    """Then its keys are unique, and no function of the user's runs however often it is read."""
    return rdd.is_cached and rdd in _groupings


def cogroup(rdd: RDD[Any], other: RDD[Any], numPartitions: Any) -> RDD[Any]:
    return _shuffle_union("cogroup", [rdd, other], numPartitions, _cogroups)


def group_with(rdd: RDD[Any], other: RDD[Any], others: Sequence[RDD[Any]]) -> RDD[Any]:
    return _shuffle_union("groupWith", [rdd, other, *others], None, _cogroups)


def subtract_by_key(rdd: RDD[Any], other: RDD[Any], numPartitions: Any) -> RDD[Any]:
    kernel, drops = partial(stock.join, "anti"), [None, Batch.distinct_keys]
    return _shuffle_union("subtractByKey", [rdd, other], numPartitions, kernel, drops)


def subtract(rdd: RDD[Any], other: RDD[Any], numPartitions: Any) -> RDD[Any]:
    drops = [Batch.only_keys, Batch.distinct_keys]
    return _shuffle_union("subtract", [rdd, other], numPartitions, _subtracted, drops, False)


def intersection(rdd: RDD[Any], other: RDD[Any]) -> RDD[Any]:
    drops = [Batch.distinct_keys] * 2
    return _shuffle_union("intersection", [rdd, other], None, stock.intersection, drops, False)


def distinct(rdd: RDD[Any], numPartitions: Any) -> RDD[Any]:
    target = _target(rdd, numPartitions, portable_hash)
    return _shuffle_one("distinct", rdd, target, map_side_distinct, _distinct, has_pairs=False)


def group_by_key(rdd: RDD[Any], numPartitions: Any, partitionFunc: Any) -> RDD[Any]:
    combiner = partial(map_side_group, partitionFunc is portable_hash)
    target = _target(rdd, numPartitions, partitionFunc)
    groups = _shuffle_one("groupByKey", rdd, target, combiner, _groups)
    _groupings.add(groups)
    return groups


def reduce_by_key(rdd: RDD[Any], func: Any, numPartitions: Any, partitionFunc: Any) -> RDD[Any]:
    return combine_by_key(rdd, None, func, func, numPartitions, partitionFunc)


def combine_by_key(
    rdd: RDD[Any],
    createCombiner: Any,
    mergeValue: Any,
    mergeCombiners: Any,
    numPartitions: Any,
    partitionFunc: Any,
) -> RDD[Any]:
    if uses_accumulators(rdd.context, mergeCombiners):
        # Our merge is lazy, so after `take` an accumulator would count less than in stock.
        raise LeftToStock("its function adds to an accumulator")
    return _shuffle_one(
        "combineByKey" if createCombiner else "reduceByKey",
        rdd,
        _target(rdd, numPartitions, partitionFunc),
        lambda rows, scratch: map_side_combine(rows, mergeValue, scratch, createCombiner),
        lambda runs, scratch: combine_all(runs[0], mergeCombiners, scratch),
        compact=partial(compact_totals, mergeCombiners),
    )


def partition_by(rdd: RDD[Any], numPartitions: Any, partitionFunc: Any) -> RDD[Any]:
    if is_streaming():  # a DStream reads the result with the context's serializer, and not ours
        raise LeftToStock("a StreamingContext is running")
    return _shuffle_one("partitionBy", rdd, _target(rdd, numPartitions, partitionFunc), None, None)


def sort_by_key(rdd: RDD[Any], ascending: Any, numPartitions: Any, keyfunc: Any) -> RDD[Any]:
    """Stock reads its input three times, so give it one that has been written to a shuffle.

    That keeps each partition's rows in their order, so stock takes the same sample of them.
    """
    count = _target(rdd, numPartitions, None).numPartitions
    if count == 1 or not rdd.getNumPartitions() or not runs_python(rdd):
        raise LeftToStock("only its shuffle can be made faster")
    settings = settings_of(rdd.context, Options())
    reader = Reader("the input", None, Pairs.UNPACKED, must_hash=False)
    scan = Scan(0, "input 1", Properties(rdd.getNumPartitions()))
    source = Source.of(rdd, reader, settings.memory_limit, captures=False)
    operator = _operator("keep", None, 1, has_pairs=False)
    root = ensure_distribution(operator, [scan], settings, Distribution(ends_stage=True))
    executor = Executor([(scan, source)], settings)
    evaluated = executor.build_result(root)
    java_rdd(evaluated).count()  # writing the rows counts them, so that pass needs no Python
    if not (rows := executor.jobs.metrics.rows_shuffled):
        return rdd  # as stock does
    vars(evaluated)["count"] = lambda: rows
    sort: Callable[..., RDD[Any]] = inspect.unwrap(RDD.sortByKey)
    return sort(evaluated, ascending, count, keyfunc)


def _target(rdd: RDD[Any], count: int | None, function: Any) -> Partitioner:
    if count is None:
        sc = rdd.context
        count = sc.defaultParallelism if has_default_parallelism(sc) else rdd.getNumPartitions()
    if not count:
        raise LeftToStock("the input has no partitions")
    return Partitioner(count, function)


def _shuffle_one(
    name: str,
    rdd: RDD[Any],
    target: Partitioner,
    combiner: Combiner | None,
    kernel: ReduceKernel | None,
    has_pairs: bool = True,
    compact: Callable[[Run, Scratch], Run] | None = None,
) -> RDD[Any]:
    """A call on one input, whose files are not listed."""
    if has_pairs and rdd.partitioner == target:
        raise LeftToStock("no row has to move")
    settings = settings_of(rdd.context, Options())
    reader = Reader("the input", None, Pairs.UNPACKED, must_hash=False)
    scan, source = Scan(0, "input 1"), Source.of(rdd, reader, settings.memory_limit, captures=False)
    node = PartialAggregate(scan, combiner) if combiner else scan
    operator = replace(_operator(name, kernel, 1, has_pairs), compact=compact)
    return _run(operator, [node], target, Executor([(scan, source)], settings))


def _shuffle_union(
    name: str,
    rdds: Sequence[RDD[Any]],
    count: int | None,
    kernel: ReduceKernel,
    drops: Sequence[DropValues | None] = (),
    has_pairs: bool = True,
) -> RDD[Any]:
    """A call that stock makes by grouping the union of its inputs."""
    sc = rdds[0].context
    partitions, shared = union_shape(rdds, has_pairs)
    if not partitions:
        raise LeftToStock("the inputs have no partitions")
    usual = sc.defaultParallelism if has_default_parallelism(sc) else partitions
    target, settings = Partitioner(count or usual, portable_hash), settings_of(sc, Options())
    names, phrases = input_names(len(rdds)), input_phrases(len(rdds))
    opened, nodes = [], list[Node]()
    for at, rdd in enumerate(rdds):
        reader = Reader(phrases[at], None if has_pairs else itself, Pairs.INDEXED)
        if shared == target or (
            _is_cached_grouping(rdd) and has_pairs and rdd.partitioner == target
        ):
            scan, source = open_input(at, names[at], rdd, reader, settings)
            scan = replace(scan, properties=replace(scan.properties, may_stray=False))
        else:
            scan = Scan(at, names[at], Properties(rdd.getNumPartitions()))
            source = Source.of(rdd, reader, settings.memory_limit, captures=False)
        node = Project(scan, "copy", _copied) if scan.properties.is_computed else scan
        if drops and (drop := drops[at]):
            node = Project(node, "keep only keys", per_batch(drop), calls_user=False)
        opened.append((scan, source))
        nodes.append(node)
    if ZIP_LENGTH + sum(node.properties.chain.length for node in nodes) > LONGEST_CHAIN:
        raise LeftToStock("it ends a long chain of joins with no shuffle")
    return _run(
        _operator(name, kernel, len(rdds), has_pairs), nodes, target, Executor(opened, settings)
    )


def _operator(name: str, kernel: ReduceKernel | None, inputs: int, has_pairs: bool) -> Operator:
    return Operator(
        name,
        kernel and partial(_without_role, kernel),
        preserved=range(inputs),
        needs_clustering=kernel is not None,
        keeps_keys=has_pairs,
        mimics_stock=True,
        counts_matches=name in (*JOIN_TYPES, "subtractByKey", "subtract"),
    )


def _run(
    operator: Operator, nodes: Sequence[Node], target: Partitioner, executor: Executor
) -> RDD[Any]:
    required = Distribution(partitioning_of(target))
    plan = by_shuffle(ensure_distribution(operator, nodes, executor.settings, required))
    return run(operator.name, lambda scans, settings: plan, executor)


def _without_role(kernel: ReduceKernel, sides: Sequence[Side], role: None, scratch: Scratch) -> Any:
    return kernel(sides, scratch)


def _copied(task: Task, batches: Batches) -> Batches:
    """Stock pickles even the rows that do not move, so a change to one never reaches its source."""

    def copy(batch: Batch) -> Batch:
        is_plain = is_immutable(batch.values) and batch.matchable(True) is None
        return batch if is_plain else decode([task.scratch.encoder.encode(batch)])

    return each(copy, batches)


def _groups(runs: Sequence[Run], scratch: Scratch) -> Iterator[Rows]:
    for lists in stock.merge_groups(runs[0], scratch):
        yield zip(lists, map(ResultIterable, lists.values()))


def _cogroups(sides: Sequence[Side], scratch: Scratch) -> Iterator[Rows]:
    for keys, columns in stock.cogroup(sides, scratch):
        yield zip(keys, zip(*[map(ResultIterable, column) for column in columns]))


def _subtracted(sides: Sequence[Side], scratch: Scratch) -> Iterator[Iterable[Any]]:
    return (map(itemgetter(0), rows) for rows in stock.join("anti", sides, scratch))


def _distinct(runs: Sequence[Run], scratch: Scratch) -> Iterator[Iterable[Any]]:
    return stock.distinct(runs[0], scratch)
