"""Stock's keyed calls on the exchange, with stock's partitions, partitioners and laziness."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations
from operator import itemgetter
from typing import Any, Callable

from pyspark import RDD
from pyspark.resultiterable import ResultIterable

from sparkjoins.api.joins import planned
from sparkjoins.execution.reading import Digest
from sparkjoins.execution.receiving import Kernel
from sparkjoins.execution.source import Source
from sparkjoins.execution.task import Task
from sparkjoins.inputs.opening import Opened, open_inputs, scan_of, without_partitioner
from sparkjoins.inputs.options import Options
from sparkjoins.kernels.joins.groups import groups
from sparkjoins.kernels.joins.hashjoin import hash_join
from sparkjoins.kernels.joins.identity import by_identity, tagged
from sparkjoins.kernels.joins.reduce import all_distinct_keys, combine_all, combine_early
from sparkjoins.kernels.joins.rules import JoinRule
from sparkjoins.kernels.rows.batch import Batch, Batches, Rows
from sparkjoins.kernels.rows.columns import each
from sparkjoins.kernels.rows.records import Pairs, Reader, itself
from sparkjoins.kernels.rows.sides import Side
from sparkjoins.kernels.rows.spill import Run, Scratch
from sparkjoins.planning.colocation import Operator, colocate
from sparkjoins.planning.nodes import Apply, Feed
from sparkjoins.planning.plan import Choice, Plan
from sparkjoins.planning.ports import Exchange
from sparkjoins.spark.internals import Partitioner, has_default_parallelism, portable_hash
from sparkjoins.strategies import shuffle
from sparkjoins.strategies.chooser import survey_and_choose
from sparkjoins.strategies.request import Request

Grouping = Callable[[Sequence[Run], Scratch], Iterable[Rows]]
Slimming = Callable[[Batch], Batch]


def join(how: str, auto: bool, rdd: RDD[Any], other: RDD[Any], numPartitions: Any) -> RDD[Any]:
    (scans, setting, execution), target = _open([rdd, other], numPartitions, Pairs.INDEXED)
    request = Request(
        tuple(scans), JoinRule.of(how), replace(setting, num_partitions=numPartitions)
    )
    if auto and not all(scan.profile.lineage.follows_shuffle for scan in scans):
        return planned(how, *survey_and_choose(request, execution, is_frugal=True), execution).run()
    return planned(how, request, shuffle.build(request, target), execution).run()


def cogroup(rdd: RDD[Any], other: RDD[Any], numPartitions: Any) -> RDD[Any]:
    return _grouped("cogroup", *_open([rdd, other], numPartitions, Pairs.INDEXED), _cogroups)


def group_with(rdd: RDD[Any], other: RDD[Any], others: Sequence[RDD[Any]]) -> RDD[Any]:
    return _grouped("groupWith", *_open([rdd, other, *others], None, Pairs.INDEXED), _cogroups)


def subtract_by_key(rdd: RDD[Any], other: RDD[Any], numPartitions: Any) -> RDD[Any]:
    opened, target = _open([rdd, other], numPartitions, Pairs.INDEXED)
    return _grouped("subtractByKey", opened, target, _unmatched, [None, Batch.distinct_keys])


def subtract(rdd: RDD[Any], other: RDD[Any], numPartitions: Any) -> RDD[Any]:
    slimming = [Batch.only_keys, Batch.distinct_keys]
    return _grouped("subtract", *_open([rdd, other], numPartitions), _unmatched, slimming)


def intersection(rdd: RDD[Any], other: RDD[Any]) -> RDD[Any]:
    return _grouped("intersection", *_open([rdd, other], None), _shared, [Batch.distinct_keys] * 2)


def distinct(rdd: RDD[Any], numPartitions: Any) -> RDD[Any]:
    return _grouped("distinct", *_open([rdd], numPartitions), _distinct, [Batch.distinct_keys])


def group_by_key(rdd: RDD[Any], numPartitions: Any, partitionFunc: Any) -> RDD[Any]:
    return _grouped(
        "groupByKey", *_open([rdd], numPartitions, Pairs.UNPACKED, partitionFunc), _groups
    )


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
    def digest(rows: Iterable[Any], scratch: Scratch) -> Batches:
        return combine_early(rows, mergeValue, scratch, createCombiner)

    opened, target = _open([rdd], numPartitions, Pairs.UNPACKED, partitionFunc, digest)
    name = "combineByKey" if createCombiner else "reduceByKey"
    return _grouped(name, opened, target, lambda runs, it: combine_all(runs[0], mergeCombiners, it))


def partition_by(rdd: RDD[Any], numPartitions: Any, partitionFunc: Any) -> RDD[Any]:
    opened, target = _open([rdd], numPartitions, Pairs.UNPACKED, partitionFunc, must_hash=False)
    if rdd.partitioner == target:
        return rdd
    operator = Operator("pass on", _rows, [0], keeps_order=True, regroups=False)
    return _run("partitionBy", operator, opened.scans, opened, target)


def _open(
    rdds: Sequence[RDD[Any]],
    count: int | None,
    pairs: Pairs | None = None,
    function: Any = portable_hash,
    digest: Digest | None = None,
    must_hash: bool = True,
) -> tuple[Opened, Partitioner]:
    """With no `pairs`, each record is its own key. Only a partitioner that stock trusts is kept."""
    keys = [itself if pairs is None else None] * len(rdds)
    scans, setting, execution = open_inputs(rdds, Options(), keys, pairs=pairs or Pairs.STRICT)
    if digest or not must_hash:
        reader = Reader(scans[0].source.name, None, Pairs.UNPACKED, must_hash)
        scans = [
            scan_of(
                scans[0].name, Source.of(rdds[0], reader, setting.memory_limit, digest), setting
            )
        ]
    partitions, trusted = sum(rdd.getNumPartitions() for rdd in rdds), None
    if pairs and len(rdds) == 1:
        trusted = rdds[0].partitioner
    elif pairs and any(
        a.partitioner and a.partitioner == b.partitioner for a, b in combinations(rdds, 2)
    ):
        union = reduce(RDD.union, [rdd.mapValues(id) for rdd in rdds])
        partitions, trusted = union.getNumPartitions(), union.partitioner
    if count is None:
        count = setting.cores if has_default_parallelism(execution.sc) else partitions
    target = Partitioner(max(1, count), function)
    if trusted != target:
        scans = [it if it.profile.lineage.is_placed else without_partitioner(it) for it in scans]
    return Opened(scans, setting, execution), target


def _grouped(
    name: str,
    opened: Opened,
    target: Partitioner,
    grouping: Grouping,
    slimming: Sequence[Slimming | None] = (),
) -> RDD[Any]:
    inputs: list[Feed] = []
    for side, scan in enumerate(opened.scans):
        if len(opened.scans) == 1:  # stock groups each partition as it is, and so do we
            scan = replace(scan, profile=replace(scan.profile, may_stray=False))
        step = partial(
            _prepared, side if len(opened.scans) > 1 else None, slimming[side] if slimming else None
        )
        inputs.append(
            Apply(
                scan,
                "keep what is needed" if slimming else "take the pairs",
                step,
                calls_user=False,
            )
        )
    holds_pairs = opened.scans[0].source.holds_pairs
    kernel: Kernel = partial(by_identity, grouping)
    operator = Operator(
        name,
        kernel if holds_pairs else partial(_keys_of, kernel),
        range(len(inputs)),
        keeps_keys=holds_pairs,
        keeps_order=grouping not in (_unmatched, _shared, _distinct),
        regroups=len(inputs) > 1 or inputs[0].profile.partitioner != target,
    )
    return _run(name, operator, inputs, opened, target)


def _run(
    name: str, operator: Operator, inputs: Sequence[Feed], opened: Opened, target: Partitioner
) -> RDD[Any]:
    tree = colocate(operator, inputs, opened.setting, target)
    reason = "Rows meet by key, in one shuffle." if tree.labels(Exchange) else "No row has to move."
    return Plan[Any](name, Choice("shuffle", reason, tree), opened.execution).run()


def _prepared(side: int | None, slimming: Slimming | None, task: Task, batches: Batches) -> Batches:
    return tagged(
        side, task.partition, task.scratch, each(slimming, batches) if slimming else batches
    )


def _rows(sides: Sequence[Side], role: None, scratch: Scratch) -> Iterator[Rows]:
    return map(Batch.rows, sides[0])


def _keys_of(kernel: Kernel, *lane: Any) -> Iterator[Iterable[Any]]:
    return (map(itemgetter(0), rows) for rows in kernel(*lane))


def _groups(runs: Sequence[Run], scratch: Scratch) -> Iterator[Rows]:
    for some in groups(runs, [None], True, scratch):
        yield ((key, ResultIterable(values)) for key, (values,) in some)


def _cogroups(runs: Sequence[Run], scratch: Scratch) -> Iterator[Rows]:
    for some in groups(runs, [None] * len(runs), True, scratch):
        yield ((key, tuple(map(ResultIterable, sides))) for key, sides in some)


def _unmatched(runs: Sequence[Run], scratch: Scratch) -> Iterator[Rows]:
    return hash_join(runs, JoinRule.of("anti"), scratch)


def _distinct(runs: Sequence[Run], scratch: Scratch) -> Iterator[Rows]:
    return map(Batch.rows, all_distinct_keys(runs[0], scratch))


def _shared(runs: Sequence[Run], scratch: Scratch) -> Iterator[Rows]:
    return hash_join(
        [scratch.run(all_distinct_keys(runs[0], scratch)), runs[1]], JoinRule.of("semi"), scratch
    )
