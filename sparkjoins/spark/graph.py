"""Shapes of the JVM's RDD graph that PySpark has no call for: zips, raw shuffles and claims."""

from __future__ import annotations

import json
import uuid
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from pyspark import RDD, SparkContext

from sparkjoins.spark.imports import NoOpSerializer, Partitioner
from sparkjoins.spark.internals import java_class, java_context, taken_apart

_PYTHON, _RDD = "org.apache.spark.api.python", "org.apache.spark.rdd"
_SHUFFLES = ("ShuffledRDD", "ShuffledRowRDD", "CoGroupedRDD", "SubtractedRDD")
_MOST_ANCESTORS = 100  # each takes several calls to the JVM


class Ancestor(NamedTuple):
    id: int
    is_shuffle: bool
    runs_python: bool  # each time that it is read, in a worker of its own


def new_separator() -> bytes:
    """Marks where one part of a zipped partition ends. No pickle starts with a zero byte."""
    return b"\0" + uuid.uuid4().bytes


def shuffle(
    outputs: Sequence[RDD[bytes]], tasks: int, claim: Partitioner | None = None
) -> RDD[bytes]:
    """Shuffle raw RDDs that alternate a task's number, as eight bytes, with a frame for it."""
    sc = outputs[0].ctx
    pairs = java_class(sc, f"{_PYTHON}.PairwiseRDD")(_union(sc, [it._jrdd for it in outputs]).rdd())
    shuffled = pairs.asJavaPairRDD().partitionBy(_java_partitioner(sc, tasks, claim))
    return _wrapped(sc, java_class(sc, f"{_PYTHON}.PythonRDD").valueOfPair(shuffled), claim)


def concatenated(parts: Sequence[RDD[bytes]]) -> RDD[bytes]:
    """The partitions of each part in turn."""
    return _wrapped(parts[0].ctx, _union(parts[0].ctx, [part._jrdd for part in parts]))


def zipped(parts: Sequence[RDD[bytes] | bytes], claim: Partitioner | None = None) -> RDD[bytes]:
    """Partition i is partition i of each part in turn. Bytes stand for themselves."""
    first = next(part for part in parts if isinstance(part, RDD))
    sc, tasks = first.ctx, first.getNumPartitions()
    partitioner = _java_partitioner(sc, tasks, claim)

    def piece(part: RDD[bytes] | bytes) -> Any:
        if isinstance(part, bytes):
            return _claiming(sc, _repeated(sc, part, tasks), partitioner)
        has_it = java_rdd(part).partitioner().contains(partitioner)
        return part._jrdd if has_it else _claiming(sc, part._jrdd, partitioner)

    # Given equal partitioners, Spark's union pairs partitions instead of concatenating them. It
    # must be one union: each level of them, or wrapper around one, multiplies the scheduler's
    # search for a task's place.
    result = _wrapped(sc, _union(sc, list(map(piece, parts))), claim)
    assert result.getNumPartitions() == tasks
    return result


def labelled(rdd: RDD[Any], claim: Partitioner | None) -> RDD[Any]:
    """The same data as a new RDD, claiming a partitioner in both Python and the JVM."""
    sc = rdd.ctx
    partitioner = claim and _java_partitioner(sc, claim.numPartitions, claim)
    claimed: RDD[Any] = RDD(_claiming(sc, rdd._jrdd, partitioner), sc, rdd._jrdd_deserializer)
    claimed.partitioner = claim
    return claimed


def narrow_ancestry(rdd: RDD[Any]) -> Iterator[Ancestor]:
    """The JVM's RDDs that a task of this one computes, back to any shuffle.

    Asking a shuffle for its own dependencies would list the files behind it.
    """
    pending, seen = [(rdd._jrdd.rdd(), False)], set[int]()
    while pending and len(seen) < _MOST_ANCESTORS:
        node, is_behind_cache = pending.pop()
        if (number := node.id()) in seen:
            continue
        seen.add(number)
        kind = node.getClass().getSimpleName()
        is_python = kind == "PythonRDD"
        is_behind_cache = is_behind_cache or (is_python and node.getStorageLevel().isValid())
        yield Ancestor(number, kind in _SHUFFLES, is_python and not is_behind_cache)
        if kind not in _SHUFFLES:
            parents = node.dependencies()
            count = min(parents.size(), _MOST_ANCESTORS)
            pending += [(parents.apply(at).rdd(), is_behind_cache) for at in range(count)]


def runs_python(rdd: RDD[Any]) -> bool:
    """Whether each reading of it runs functions in Python."""
    base, compute = taken_apart(rdd)
    return compute is not None or any(it.runs_python for it in narrow_ancestry(base))


def union_shape(rdds: Sequence[RDD[Any]], keeps_keys: bool) -> tuple[int, Partitioner | None]:
    """The partitions and the partitioner that stock's `union` gives after a map of each RDD."""

    def shape(rdd: RDD[Any]) -> tuple[int, Any, Partitioner | None]:
        base, compute = taken_apart(rdd)
        is_kept = keeps_keys and (compute is None or vars(rdd)["preservesPartitioning"])
        java = java_rdd(base).partitioner() if is_kept else None
        claim = rdd.partitioner if keeps_keys else None
        return rdd.getNumPartitions(), java if java and java.isDefined() else None, claim

    (count, java, claim), *others = map(shape, rdds)
    for other_count, other_java, other_claim in others:
        is_paired = java is not None and java.equals(other_java)
        claim = claim if claim == other_claim and (is_paired or not other_count) else None
        if other_count and not is_paired:
            count, java = count + other_count, None if count else other_java
    return count, claim


def picked(rdd: RDD[Any], partitions: Collection[int]) -> RDD[Any]:
    """Only these partitions, in their order."""
    sc = rdd.ctx
    # A Scala set is a function from its items to booleans, which is what the class wants.
    wanted = _sequence(sc, list(partitions)).toSet()
    pruned = java_class(sc, f"{_RDD}.PartitionPruningRDD")(
        rdd._jrdd.rdd(), wanted, rdd._jrdd.classTag()
    )
    return RDD(pruned.toJavaRDD(), sc, rdd._jrdd_deserializer)


def emptied(rdd: RDD[Any], but: Collection[int]) -> RDD[Any]:
    """As many partitions, all empty but these. The others are never computed."""
    sc, runs = rdd.ctx, []
    for is_kept, run in groupby(range(rdd.getNumPartitions()), but.__contains__):
        numbers = list(run)
        runs.append(picked(rdd, numbers)._jrdd if is_kept else _repeated(sc, None, len(numbers)))
    return RDD(_union(sc, runs), sc, rdd._jrdd_deserializer)


def coalesced(rdd: RDD[Any], tasks: int) -> tuple[RDD[Any], list[list[int]]]:
    """At most so many partitions, and those of `rdd` that each reads in turn."""
    fewer = rdd.coalesce(tasks)
    arrays = java_class(rdd.ctx, "java.util.Arrays")
    groups = (arrays.toString(it.parentsIndices()) for it in fewer._jrdd.rdd().partitions())
    return fewer, list(map(json.loads, groups))


def empty(sc: SparkContext, partitions: int) -> RDD[bytes]:
    return _wrapped(sc, _repeated(sc, None, partitions))


def one_each(sc: SparkContext, elements: list[bytes]) -> RDD[bytes]:
    """A partition for each element."""
    return _wrapped(sc, java_context(sc).parallelize(elements, len(elements)))


def java_rdd(rdd: RDD[Any]) -> Any:
    return rdd._jrdd.rdd()


def fill(sc: SparkContext, java_empty: Any, element: bytes) -> None:
    """Give each partition of what `empty` made an element. Tasks sent from now on will read it."""
    values = _sequence(sc, [element])
    for partition in java_empty.partitions():
        getattr(partition, "values_$eq")(values)


def reading_missing_files_as_empty(hadoop_rdd: RDD[Any]) -> None:
    """Spark takes this from a setting of the whole application, so set it on the one RDD."""
    node = java_rdd(hadoop_rdd)
    while node.getClass().getSimpleName() != "NewHadoopRDD":
        node = node.dependencies().head().rdd()
    for field in node.getClass().getDeclaredFields():
        if field.getName().endswith("ignoreMissingFiles"):
            field.setAccessible(True)
            field.setBoolean(node, True)


def _wrapped(sc: SparkContext, java: Any, claim: Partitioner | None = None) -> RDD[bytes]:
    rdd: RDD[bytes] = RDD(java, sc, NoOpSerializer())
    rdd.partitioner = claim
    return rdd


def _repeated(sc: SparkContext, element: bytes | None, partitions: int) -> Any:
    copies = java_class(sc, "java.util.Collections").nCopies(partitions if element else 0, element)
    return java_context(sc).parallelize(copies, partitions)


def _sequence(sc: SparkContext, items: list[Any]) -> Any:
    return java_class(sc, f"{_PYTHON}.PythonUtils").toSeq(items)


def _union(sc: SparkContext, java_rdds: Sequence[Any]) -> Any:
    if len(java_rdds) == 1:
        return java_rdds[0]
    parents = _sequence(sc, [it.rdd() for it in java_rdds])
    return java_context(sc).sc().union(parents, java_rdds[0].classTag()).toJavaRDD()


def _java_partitioner(sc: SparkContext, tasks: int, claim: Partitioner | None) -> Any:
    function = _java_partitioner if claim is None else claim.partitionFunc
    return java_class(sc, f"{_PYTHON}.PythonPartitioner")(tasks, id(function))


def _claiming(sc: SparkContext, java: Any, partitioner: Any) -> Any:
    """Spark has no call that declares a partitioner, so set the field on a pass-through RDD."""
    parents = _sequence(sc, [java.rdd()])
    wrapper = java_class(sc, f"{_RDD}.UnionRDD")(java_context(sc).sc(), parents, java.classTag())
    if partitioner is not None:
        field = wrapper.getClass().getSuperclass().getDeclaredField("partitioner")
        field.setAccessible(True)
        field.set(wrapper, java_class(sc, "scala.Some")(partitioner))
    return wrapper.toJavaRDD()
