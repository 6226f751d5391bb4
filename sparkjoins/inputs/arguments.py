"""Checks of what every public call is given: its RDDs, counts and limits."""

from __future__ import annotations

import re
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from pyspark import RDD, SparkContext

from sparkjoins.errors import ArgumentError, show
from sparkjoins.spark.internals import is_stopped, setting

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?\s*", re.IGNORECASE)


def input_names(count: int) -> list[str]:
    named = {1: ["the input"], 2: ["the left input", "the right input"]}
    return named.get(count) or [f"input {number + 1}" for number in range(count)]


def common_context(inputs: Mapping[str, Any]) -> SparkContext:
    """The context that these named inputs, which must all be RDDs, belong to."""
    for name, rdd in inputs.items():
        if not isinstance(rdd, RDD):
            kind = type(rdd)
            raise ArgumentError(
                f"Expected an RDD as {name}, not a {kind.__name__}. {_advice(kind)}"
            )
    contexts: list[SparkContext] = [rdd.context for rdd in inputs.values()]
    sc, *others = contexts
    if any(other is not sc for other in others):
        raise ArgumentError(
            "The inputs belong to different SparkContexts. Make them all from the one that is "
            "running; sj.save and sj.load carry a layout from one context to the next."
        )
    if is_stopped(sc):
        raise ArgumentError("The inputs' SparkContext has stopped. Make them from a running one.")
    return sc


def _advice(kind: type) -> str:
    if kind.__module__.startswith("pyspark.sql.connect"):
        return "Spark Connect has no RDDs: use DataFrame.join, or a classic SparkSession."
    if kind.__module__.startswith("pyspark.sql"):
        return "Use DataFrame.join, which is faster for DataFrames, or pass df.rdd with on=."
    return "Make one with sc.parallelize(...)."


def partition_count(value: Any) -> int | None:
    if value is None:
        return None
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise ArgumentError(f"num_partitions must be a positive integer, not {show(value)}.")
    return int(value)


def parse_bytes(name: str, value: Any) -> int:
    """
    >>> parse_bytes("memory_limit", "64m")
    67108864
    """
    match = _SIZE.fullmatch(str(value))
    if match is None:
        raise ArgumentError(f"{name} must be bytes or a size such as '64m', not {show(value)}.")
    return int(float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower()))


def memory_limit(sc: SparkContext, given: Any) -> int:
    limit = _limit(sc, "memory_limit", given, "spark.python.worker.memory", "512m")
    if not limit:
        raise ArgumentError("memory_limit must be more than zero.")
    return limit


def broadcast_limit(sc: SparkContext, given: Any) -> int:
    return _limit(sc, "broadcast_limit", given, "spark.sparkjoins.broadcastLimit", "64m")


def _limit(sc: SparkContext, name: str, given: Any, conf: str, default: str) -> int:
    if given is None:
        return parse_bytes(conf, setting(sc, conf, default))
    return parse_bytes(name, given)
