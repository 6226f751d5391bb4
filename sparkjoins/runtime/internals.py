"""The one module that touches PySpark's private attributes and the JVM behind them.

A "raw" RDD is one whose elements are the byte strings that the JVM holds, with no pickling added.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from struct import Struct
from typing import TYPE_CHECKING, Any, Callable

from pyspark import RDD, Broadcast, SparkContext
from pyspark.serializers import (
    AutoBatchedSerializer,
    BatchedSerializer,
    FramedSerializer,
    NoOpSerializer,
    SpecialLengths,
    UTF8Deserializer,
)

if TYPE_CHECKING:
    from pyspark.core.rdd import Partitioner, PipelinedRDD, portable_hash
else:  # the one name under which both PySpark 3.5 and 4 have them
    from pyspark.rdd import Partitioner, PipelinedRDD, portable_hash  # noqa: F401

# Marks where one part of a zipped partition ends. No pickle starts with a zero byte.
SEPARATOR = b"\0next"


def java_class(sc: SparkContext, name: str) -> Any:
    return getattr(sc._jvm, name)


def _java_context(sc: SparkContext) -> Any:
    return sc._jsc


def setting(sc: SparkContext, name: str, default: str) -> str:
    return str(sc._conf.get(name, default))


def hadoop_configuration(sc: SparkContext) -> Any:
    return _java_context(sc).hadoopConfiguration()


def temp_directory(sc: SparkContext) -> str:
    """A driver-side folder that Spark removes with the context."""
    return str(sc._temp_dir)


def active_context() -> SparkContext | None:
    return SparkContext._active_spark_context


def is_stopped(sc: SparkContext) -> bool:
    return sc._jsc is None


def stock_join_partitions(left: RDD[Any], right: RDD[Any]) -> int:
    """The partition count of `left.join(right)`."""
    return int(left.mapValues(id).union(right.mapValues(id))._defaultReducePartitions())


def _is_pipelined(rdd: RDD[Any]) -> bool:
    return isinstance(rdd, PipelinedRDD) and rdd._is_pipelinable()


def pipeline(rdd: RDD[Any]) -> Iterator[RDD[Any]]:
    """The RDDs, newest first, whose functions would share a worker with one mapped over `rdd`."""
    step: Any = rdd
    while _is_pipelined(step):
        yield step
        step = step.prev


def frame_loader(rdd: RDD[Any]) -> Callable[[bytes], Any] | None:
    """What turns each of `raw(rdd)`'s elements into a list of records, if the JVM holds such."""
    serializer: Any = rdd._jrdd_deserializer
    is_batched = type(serializer) in (BatchedSerializer, AutoBatchedSerializer)
    if is_batched and isinstance(serializer.serializer, FramedSerializer):
        return None if _is_pipelined(rdd) else serializer.serializer.loads
    return None


class _LineDeserializer(UTF8Deserializer):
    """Reads the lines of `textFile` in half the time, with no Python call for each."""

    def load_stream(self, stream: Any) -> Iterator[str | None]:
        read, unpack = stream.read, Struct("!i").unpack
        while (length := unpack(read(4))[0]) >= 0 or length == SpecialLengths.NULL:
            yield read(length).decode() if length >= 0 else None


def reading_lines_quickly(rdd: RDD[Any]) -> RDD[Any]:
    """Speed up a freshly mapped RDD whose worker is fed text. The user's own RDDs are untouched."""
    pipelined: Any = rdd
    stock = pipelined._prev_jrdd_deserializer
    if type(stock) is UTF8Deserializer and stock.use_unicode:
        pipelined._prev_jrdd_deserializer = _LineDeserializer()
    return rdd


def raw(rdd: RDD[Any]) -> RDD[bytes]:
    return RDD(rdd._jrdd, rdd.ctx, NoOpSerializer())


def raw_output(rdd: RDD[bytes]) -> RDD[bytes]:
    """Hand the bytes that a freshly mapped RDD yields to the JVM as they are."""
    pipelined: Any = rdd
    pipelined._bypass_serializer = True
    return raw(rdd)


def shuffle(outputs: Sequence[RDD[bytes]], tasks: int) -> RDD[bytes]:
    """Shuffle raw RDDs that alternate a task's number, as eight bytes, with a frame for it."""
    sc = outputs[0].ctx
    python = java_class(sc, "org.apache.spark.api.python.PythonRDD")
    pairwise = java_class(sc, "org.apache.spark.api.python.PairwiseRDD")
    pairs = pairwise(_union([output._jrdd for output in outputs]).rdd()).asJavaPairRDD()
    shuffled = pairs.partitionBy(_java_partitioner(sc, tasks, shuffle))
    return RDD(python.valueOfPair(shuffled), sc, NoOpSerializer())


def zip_partitions(parts: Sequence[RDD[bytes]]) -> RDD[bytes]:
    """Partition i is partition i of each part in turn, with a SEPARATOR between. Nothing moves."""
    return (
        parts[0] if len(parts) == 1 else _zipped([it for part in parts for it in (None, part)][1:])
    )


def terminated(rdd: RDD[bytes]) -> RDD[bytes]:
    """Each partition with a SEPARATOR at its end."""
    return _zipped([rdd, None])


def _zipped(parts: Sequence[Any]) -> RDD[bytes]:
    """A part that is None stands for a SEPARATOR."""
    sc, tasks = parts[0].ctx, parts[0].getNumPartitions()
    copies = java_class(sc, "java.util.Collections").nCopies(tasks, SEPARATOR)
    partitioner = _java_partitioner(sc, tasks, zip_partitions)
    separators = _claiming(sc, _java_context(sc).parallelize(copies, tasks), partitioner)
    pieces = [_claiming(sc, part._jrdd, partitioner) if part else separators for part in parts]
    # Given equal partitioners, Spark's union pairs partitions instead of concatenating them.
    zipped: RDD[bytes] = RDD(_union(pieces), sc, NoOpSerializer())
    assert zipped.getNumPartitions() == tasks
    return zipped


def with_partitioner(rdd: RDD[Any], partitioner: Partitioner) -> RDD[Any]:
    """The same data, claiming `partitioner` in both Python and the JVM."""
    sc = rdd.ctx
    java = _java_partitioner(sc, partitioner.numPartitions, partitioner.partitionFunc)
    claimed: RDD[Any] = RDD(_claiming(sc, rdd._jrdd, java), sc, rdd._jrdd_deserializer)
    claimed.partitioner = partitioner
    return claimed


def _union(java_rdds: Sequence[Any]) -> Any:
    return reduce(lambda first, second: first.union(second), java_rdds)


def _java_partitioner(sc: SparkContext, tasks: int, function: object) -> Any:
    return java_class(sc, "org.apache.spark.api.python.PythonPartitioner")(tasks, id(function))


def _claiming(sc: SparkContext, java_rdd: Any, partitioner: Any) -> Any:
    """Spark has no call that declares a partitioner, so set the field on a pass-through RDD."""
    parents = java_class(sc, "org.apache.spark.api.python.PythonUtils").toSeq([java_rdd.rdd()])
    union = java_class(sc, "org.apache.spark.rdd.UnionRDD")
    wrapper = union(_java_context(sc).sc(), parents, java_rdd.classTag())
    field = wrapper.getClass().getSuperclass().getDeclaredField("partitioner")
    field.setAccessible(True)
    field.set(wrapper, java_class(sc, "scala.Some")(partitioner))
    return wrapper.toJavaRDD()


def cached_bytes(rdd: RDD[Any]) -> int | None:
    """The stored size of an RDD that is wholly in the cache, or else None. Runs no job."""
    if rdd.is_cached:
        for stored in _java_context(rdd.ctx).sc().getRDDStorageInfo():
            if stored.id() == rdd.id() and stored.numCachedPartitions() == stored.numPartitions():
                return int(stored.memSize() + stored.diskSize())
    return None


def watch_broadcast(sc: SparkContext, broadcast: Broadcast[Any]) -> tuple[Callable[[], bool], str]:
    """A test of whether any lineage still uses the broadcast, and the path of its temp file."""
    queue = java_class(sc, "java.lang.ref.ReferenceQueue")()
    reference = java_class(sc, "java.lang.ref.WeakReference")(broadcast._jbroadcast, queue)
    return (lambda: not reference.isEnqueued()), broadcast._path
