"""PySpark's private attributes. Only the modules of this folder touch them.

A "raw" RDD is one whose elements are the byte strings that the JVM holds, with no pickling added.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import takewhile
from struct import Struct
from typing import Any, Callable

from py4j.java_gateway import JavaClass, is_instance_of  # type: ignore[import-untyped]
from py4j.protocol import Py4JError  # type: ignore[import-untyped]
from pyspark import RDD, Broadcast, SparkContext

from sparkjoins.spark.imports import (
    AutoBatchedSerializer,
    BatchedSerializer,
    CPickleSerializer,
    FramedSerializer,
    NoOpSerializer,
    Partitioner,  # noqa: F401
    PipelinedRDD,
    SCCallSiteSync,
    SpecialLengths,
    UTF8Deserializer,
    portable_hash,  # noqa: F401
)

Compute = Callable[[int, Iterable[Any]], Iterable[Any]]

_MOST_LAG_MILLISECONDS = 500
_CALL_SITE = "callSite.short"
_KEY_KEEPERS = ("RDD.mapValues.", "RDD.flatMapValues.", "RDD.filter.")


def java_class(sc: SparkContext, name: str) -> Any:
    return _java_class(sc._jvm, name)


@lru_cache(maxsize=64)
def _java_class(jvm: Any, name: str) -> Any:
    found = getattr(jvm, name)
    if not isinstance(found, JavaClass):  # Py4J takes any name that it cannot find for a package
        raise LookupError(f"no JVM class {name}")
    return found


def is_instance(sc: SparkContext, java_object: Any, name: str) -> bool:
    return bool(is_instance_of(sc._gateway, java_object, name))


def release_dead_proxies(sc: SparkContext) -> None:
    """Tell the JVM now of the proxies that have gone. Py4J's own thread may take a second."""
    gateway: Any = sc._gateway
    # The queue is empty, or this Py4J keeps it otherwise and its own thread must do.
    with suppress(IndexError, AttributeError, TypeError, ValueError):
        while True:
            client, target = gateway._gateway_client.finalizer_deque.pop()
            client.garbage_collect_object(target, False)


def java_context(sc: SparkContext) -> Any:
    return sc._jsc


def setting(sc: SparkContext, name: str, default: str) -> str:
    return str(sc._conf.get(name, default))


def hadoop_configuration(sc: SparkContext) -> Any:
    return java_context(sc).hadoopConfiguration()


def temp_directory(sc: SparkContext) -> str:
    """A driver-side folder that Spark removes with the context."""
    return str(sc._temp_dir)


def active_context() -> SparkContext | None:
    return SparkContext._active_spark_context


def is_streaming() -> bool:
    module = sys.modules.get("pyspark.streaming.context")
    return module is not None and module.StreamingContext.getActive() is not None


def is_stopped(sc: SparkContext) -> bool:
    return sc._jsc is None


def is_local(sc: SparkContext) -> bool:
    return str(sc.master).partition("[")[0] == "local"


def has_default_parallelism(sc: SparkContext) -> bool:
    return bool(sc._conf.contains("spark.default.parallelism"))


def has_special_tasks(rdd: RDD[Any]) -> bool:
    """Whether it runs in a barrier stage, or under a resource profile of its own."""
    return any(getattr(it, "is_barrier", False) or it.has_resource_profile for it in ancestors(rdd))


def ancestors(rdd: RDD[Any]) -> Iterator[RDD[Any]]:
    """The RDD and those that it was mapped from, newest first."""
    step: Any = rdd
    while step is not None:
        yield step
        step = step.prev if isinstance(step, PipelinedRDD) else None


def uncached_ancestors(rdd: RDD[Any]) -> list[RDD[Any]]:
    """Those of `ancestors` that each reading of it computes again."""
    return list(takewhile(lambda it: not (it.is_cached or it.is_checkpointed), ancestors(rdd)))


def keeps_keys(rdd: RDD[Any]) -> bool:
    """Whether it was made by a stock call that cannot change a key, such as `mapValues`."""
    return _is_made_by(rdd, _KEY_KEEPERS)


def keeps_records(rdd: RDD[Any]) -> bool:
    return _is_made_by(rdd, ("RDD.filter.",))


def _is_made_by(rdd: RDD[Any], stock_calls: tuple[str, ...]) -> bool:
    function = getattr(rdd, "func", None)
    for name in ("func", "f"):  # past the pipeline's wrapper, then past that of `map`
        cells = dict(zip(_free_names(function), getattr(function, "__closure__", None) or ()))
        function = cells[name].cell_contents if name in cells else function
    is_stock = str(getattr(function, "__module__", "")).startswith("pyspark.")
    return is_stock and getattr(function, "__qualname__", "").startswith(stock_calls)


def _free_names(function: Any) -> tuple[str, ...]:
    is_stock = str(getattr(function, "__module__", "")).startswith("pyspark.")
    return getattr(getattr(function, "__code__", None), "co_freevars", ()) if is_stock else ()


def taken_apart(rdd: RDD[Any]) -> tuple[RDD[Any], Compute | None]:
    """What the JVM feeds a worker for this RDD, and the functions that the worker then applies."""
    if not isinstance(rdd, PipelinedRDD) or not rdd._is_pipelinable() or rdd.is_barrier:
        return rdd, None
    return RDD(rdd._prev_jrdd, rdd.ctx, rdd._prev_jrdd_deserializer), rdd.func


def frame_loader(rdd: RDD[Any]) -> Callable[[bytes], Any] | None:
    """What turns each of `raw(rdd)`'s elements into a list of records, if the JVM holds such."""
    serializer: Any = rdd._jrdd_deserializer
    if isinstance(rdd, PipelinedRDD) and rdd._is_pipelinable():
        return None
    is_batched = type(serializer) in (BatchedSerializer, AutoBatchedSerializer)
    if is_batched and isinstance(serializer.serializer, FramedSerializer):
        return serializer.serializer.loads
    return None


def is_raw(rdd: RDD[Any]) -> bool:
    return type(rdd._jrdd_deserializer) is NoOpSerializer


def is_text(rdd: RDD[Any]) -> bool:
    return isinstance(rdd._jrdd_deserializer, UTF8Deserializer)


class _LineDeserializer(UTF8Deserializer):
    """Reads the lines of `textFile` in half the time, with no Python call for each."""

    def load_stream(self, stream: Any) -> Iterator[str | None]:
        read, unpack = stream.read, Struct("!i").unpack
        while (length := unpack(read(4))[0]) >= 0 or length == SpecialLengths.NULL:
            yield read(length).decode() if length >= 0 else None


def line_deserializer(stock: Any) -> Any:
    """Our quicker reader if it can stand in for `stock`, or else None."""
    return _LineDeserializer() if type(stock) is UTF8Deserializer and stock.use_unicode else None


def reading_lines_quickly(rdd: RDD[Any]) -> RDD[Any]:
    ours = line_deserializer(rdd._jrdd_deserializer)
    return rdd if ours is None else RDD(rdd._jrdd, rdd.ctx, ours)


def raw(rdd: RDD[Any]) -> RDD[bytes]:
    return RDD(rdd._jrdd, rdd.ctx, NoOpSerializer())


def raw_output(rdd: RDD[bytes]) -> RDD[bytes]:
    """Hand the bytes that a freshly mapped RDD yields to the JVM as they are."""
    pipelined: Any = rdd
    pipelined._bypass_serializer = True
    return raw(rdd)


def as_records(frames: RDD[bytes]) -> RDD[Any]:
    """A plain RDD of raw frames that each unpickle to a list of records."""
    # It must equal no serializer of stock's, or the JVM might be given the frames to unpickle.
    serializer = AutoBatchedSerializer(CPickleSerializer(), bestSize=1 << 20)
    rdd: RDD[Any] = RDD(frames._jrdd, frames.ctx, serializer)
    rdd.partitioner = frames.partitioner
    return rdd


def as_pickles(frames: RDD[bytes]) -> RDD[Any]:
    """A plain RDD of raw frames that the JVM may unpickle itself, each to a list of records."""
    return RDD(frames._jrdd, frames.ctx, AutoBatchedSerializer(CPickleSerializer()))


@contextmanager
def naming_stages(sc: SparkContext, name: str | None) -> Iterator[None]:
    """Spark's UI gives this name to the jobs that the block runs, and to the shuffles it makes."""
    if name is None:
        yield
        return
    previous: Any = sc.getLocalProperty(_CALL_SITE)
    site = SCCallSiteSync(sc)  # or else an action in the block would name the job after us
    site._call_site = name
    try:
        with site:
            yield
    finally:
        sc.setLocalProperty(_CALL_SITE, previous)


def own_serializer(sc: SparkContext) -> Any:
    """The serializer that the context was given, or None for the usual one."""
    return None if sc._unbatched_serializer == CPickleSerializer() else sc._unbatched_serializer


def has_usual_serializer(sc: SparkContext) -> bool:
    return bool(sc.serializer == AutoBatchedSerializer(CPickleSerializer()))


def cached_bytes(rdd: RDD[Any]) -> int | None:
    """The stored size of an RDD that is wholly in the cache, or else None. Runs no job."""
    if not rdd.is_cached:
        return None
    context, wanted = java_context(rdd.ctx).sc(), rdd.id()
    # The figures lag behind the job that filled the cache. If we cannot wait, they may be missing.
    with suppress(Py4JError):
        context.listenerBus().waitUntilEmpty(_MOST_LAG_MILLISECONDS)
    for stored in context.getRDDStorageInfo():
        if stored.id() == wanted and stored.numCachedPartitions() == stored.numPartitions():
            return int(stored.memSize() + stored.diskSize())
    return None


def unpersist(sc: SparkContext, rdd_id: int) -> None:
    persisted = java_context(sc).getPersistentRDDs().get(rdd_id)
    if persisted is not None:
        persisted.unpersist(True)


def broadcast_parts(broadcast: Broadcast[Any]) -> tuple[Any, str]:
    """A broadcast's JVM object, and the path of its temp file."""
    return broadcast._jbroadcast, broadcast._path
