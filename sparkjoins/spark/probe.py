"""Checks, once for each context, that this PySpark has the private parts that we lean on.

The checks call this folder's own helpers on tiny RDDs, and run no job. A helper that starts to use
another private name needs a call here, unless it can do without the name.
"""

from __future__ import annotations

import io
import threading
import weakref
from typing import Any, Callable

import pyspark
from py4j.protocol import Py4JNetworkError  # type: ignore[import-untyped]
from pyspark import RDD, Broadcast, SparkContext

from sparkjoins.errors import UnsupportedSparkError
from sparkjoins.spark import closures, graph, imports, internals

# What cannot be tried without a job or a side effect is looked up, with the JVM's descriptor of its
# parameters if it has any.
_JAVA_METHODS = {
    "java.lang.ref.Reference": ["isEnqueued"],
    "org.apache.commons.io.IOUtils": ["toByteArray Ljava/io/InputStream;"],
    "org.apache.spark.SparkContext": ["getRDDStorageInfo"],
    "org.apache.spark.network.util.JavaUtils": ["byteStringAsBytes Ljava/lang/String;"],
    "org.apache.spark.rdd.RDD": ["getStorageLevel"],
    "org.apache.spark.storage.RDDInfo": [
        "id",
        "numPartitions",
        "numCachedPartitions",
        "memSize",
        "diskSize",
    ],
    "org.apache.spark.storage.StorageLevel": ["isValid"],
}

_lock = threading.Lock()
_findings: weakref.WeakKeyDictionary[SparkContext, str | None] = weakref.WeakKeyDictionary()


def missing_internals(sc: SparkContext) -> str | None:
    """What we need and this PySpark lacks, or None if it has everything."""
    with _lock:
        if sc not in _findings:
            _findings[sc] = _probe(sc)
        return _findings[sc]


def require_internals(sc: SparkContext) -> None:
    if (missing := missing_internals(sc)) is not None:
        raise unsupported(missing)


def unsupported(missing: str) -> UnsupportedSparkError:
    return UnsupportedSparkError(
        f"sparkjoins cannot run on PySpark {pyspark.__version__}, which lacks {missing}. "
        "Upgrade sparkjoins, or use an earlier PySpark."
    )


def _probe(sc: SparkContext) -> str | None:
    if imports.missing_imports:
        return ", ".join(imports.missing_imports)
    subject = "the private parts of SparkContext"
    try:
        if internals.is_stopped(sc):
            return None  # nothing can be tried, and the caller has a better error for this
        for subject, check in _CHECKS.items():  # noqa: B007
            check(sc)
    except Py4JNetworkError:
        raise  # says nothing about the version, so it must not be remembered
    except Exception as error:
        detail = " ".join(line.strip() for line in str(error).splitlines()[:2])
        return f"{subject} ({type(error).__name__}: {detail})"
    return None


def _expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise LookupError(otherwise)


def _check_context(sc: SparkContext) -> None:
    internals.active_context()
    internals.temp_directory(sc)
    internals.setting(sc, "spark.master", "")
    internals.has_default_parallelism(sc)
    internals.has_usual_serializer(sc)
    internals.own_serializer(sc)
    internals.unpersist(sc, -1)
    internals.is_instance(sc, internals.hadoop_configuration(sc), "java.lang.Object")


def _check_pickling(sc: SparkContext) -> None:
    closures.Snapshot(sc, None)
    closures.has_user_accumulators()
    internals.broadcast_parts(Broadcast(path=""))  # as a worker makes one, with no JVM object
    _expect(len(imports.CloudPickler.dispatch_table.maps) == 2, "dispatch_table has changed")


def _check_pipelines(sc: SparkContext) -> None:
    frames = graph.empty(sc, 1)
    records = internals.as_records(frames)
    mapped = records.mapValues(str)
    internals.has_special_tasks(mapped)
    internals.keeps_keys(mapped)
    graph.union_shape([mapped], keeps_keys=True)
    _expect(internals.taken_apart(mapped)[1], "a mapped RDD is not pipelined")
    _expect(internals.frame_loader(records), "batches are not framed")
    _expect(internals.is_raw(internals.raw(records)), "an RDD does not keep its serializer")
    # We only assign to this one, which would succeed even if nothing read it.
    _expect(hasattr(mapped, "_bypass_serializer"), "no PipelinedRDD._bypass_serializer")

    stock: Any = imports.UTF8Deserializer()
    ours = internals.line_deserializer(stock)
    lines = b"\0\0\0\1a" + b"\xff\xff\xff\xfb" + b"\xff" * 4  # "a", a null, the end
    read = [list(it.load_stream(io.BytesIO(lines))) for it in (stock, ours)]
    _expect(read[0] == read[1], "lines of text are framed otherwise")


def _check_graph(sc: SparkContext) -> None:
    claim = imports.Partitioner(1, imports.portable_hash)
    frames: RDD[bytes] = graph.empty(sc, 1)
    shuffled = graph.shuffle([frames], 1, claim)
    _expect(any(it.is_shuffle for it in graph.narrow_ancestry(shuffled)), "no ShuffledRDD")
    _expect(graph.zipped([shuffled, frames], claim).getNumPartitions() == 1, "unions do not zip")
    graph.coalesced(graph.picked(frames, [0]), 1)
    graph.fill(sc, graph.java_rdd(frames), b"")


def _check_java_methods(sc: SparkContext) -> None:
    find = internals.java_class(sc, "java.lang.Class").forName
    parse = internals.java_class(sc, "java.lang.invoke.MethodType").fromMethodDescriptorString
    for owner, methods in _JAVA_METHODS.items():
        look_up = find(owner).getMethod
        for method in methods:
            name, _, descriptor = method.partition(" ")
            look_up(name, parse(f"({descriptor})V", None).parameterArray() if descriptor else None)


_CHECKS: dict[str, Callable[[SparkContext], None]] = {
    "the private parts of SparkContext": _check_context,
    "the private parts of pickling and broadcasts": _check_pickling,
    "the private parts of RDD": _check_pipelines,
    "the JVM's shuffles, unions and partitions as we use them": _check_graph,
    "a JVM method": _check_java_methods,
}
