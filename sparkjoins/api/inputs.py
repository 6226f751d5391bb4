"""A call's inputs, checked and opened for an executor; and the input that `sj.broadcast` makes."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from itertools import chain
from typing import Any, Generic, TypeVar, Union

import pyspark
from pyspark import RDD, SparkContext
from pyspark.sql import DataFrame

from sparkjoins.api.options import Options, parse_bytes, require_same_width
from sparkjoins.errors import ArgumentError, show, show_bytes, show_count
from sparkjoins.execution.broadcasts import BroadcastRows, collect, most_result_bytes
from sparkjoins.execution.executor import Executor
from sparkjoins.execution.inputs import open_input
from sparkjoins.execution.jobs import Jobs
from sparkjoins.execution.partitioners import must_pin_none
from sparkjoins.execution.source import Source
from sparkjoins.execution.tables import column_position
from sparkjoins.kernels.rows.batch import Batch
from sparkjoins.kernels.rows.records import Pairs, Reader, Selector, named_fields
from sparkjoins.kernels.task import per_batch
from sparkjoins.planning.nodes import Scan
from sparkjoins.planning.properties import Properties
from sparkjoins.planning.resources import Settings
from sparkjoins.planning.statistics import Basis, Statistics
from sparkjoins.spark import graph, internals
from sparkjoins.spark.cleanup import sweep
from sparkjoins.spark.probe import require_internals
from sparkjoins.spark.tables import noted, schema_of

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")


class Broadcast(Generic[T_co]):
    """A small input that has been collected and sent to the workers. Make one with `broadcast`."""

    def __init__(self, source: Source, on: Selector | None, limit: int):
        self._source, self._on, self._limit = source, on, limit
        self._rows: BroadcastRows | None = None
        self._id = ""
        self._collected()

    def _collected(self) -> BroadcastRows:
        if self._rows is None:
            self._rows = collect(self._source, self._limit, Jobs(self._source.rdd.context))
            self._id = uuid.uuid4().hex
        return self._rows

    def _open(
        self, position: int, name: str, reader: Reader, settings: Settings
    ) -> tuple[Scan, Source]:
        origin, rows = self._source.origin, self._collected()
        nothing = graph.empty(origin.context, 1)
        source = Source(reader.name, origin, nothing, rows.read, settings.memory_limit)
        source = replace(source, key=reader.on if reader.on in ([], ()) else self._on)
        stats = Statistics(Basis.EXACT, rows.rows, rows.size)
        if reader.on in ([], ()) and self._on not in ([], ()):
            without_key = per_batch(partial(_without_key, self._on is None))
            return Scan(position, name, Properties(1), stats), source.through(without_key)
        return Scan(position, name, Properties(1, is_broadcast=True), stats, self._id), source

    def _release(self) -> None:
        sc = self._source.origin.context
        if self._rows is not None and not internals.is_stopped(sc):
            self._rows = None
            sweep(sc)

    def __repr__(self) -> str:
        if self._rows is None:
            return "<Broadcast, released>"
        return f"<Broadcast of {show_count(self._rows.rows, 'row')}, {show_bytes(self._rows.size)}>"


Records = Union[RDD[T], DataFrame]
Input = Union[RDD[T], DataFrame, Broadcast[T]]


def _without_key(has_pairs: bool, batch: Batch) -> Batch:
    return Batch([()] * len(batch), list(batch.rows()) if has_pairs else batch.values, batch.size)


def open_inputs(
    inputs: Sequence[Input[Any]],
    options: Options,
    keys: Sequence[Selector | None] | None = None,
    names: Sequence[str] | None = None,
    pairs: Pairs = Pairs.STRICT,
) -> Executor:
    """`keys` gives each input's key, where the options do not."""
    count = len(inputs)
    phrases = [f"the {it} input" for it in names] if names else input_phrases(count)
    rdds = list(map(_rdd_of, phrases, inputs))
    sc = _common_context(dict(zip(phrases, rdds)))
    require_internals(sc)
    if keys is None:
        own = [options.left_on, options.right_on] if count == 2 else [None] * count
        for phrase, given, key, other in zip(phrases, inputs, own, reversed(own)):
            if isinstance(given, Broadcast):
                require_own_key(phrase, given, key, options.on if other is None else other)
        keys = own if options.on is None else [options.on] * count
    settings, opened, tables = settings_of(sc, options), [], {}
    for position, (name, given) in enumerate(zip(names or input_names(count), inputs)):
        reader = Reader(phrases[position], keys[position], pairs)
        if isinstance(given, Broadcast):
            opened.append(given._open(position, name, reader, settings))
            tables[given._id] = given._collected()
        else:
            scan, source = open_input(position, name, rdds[position], reader, settings)
            if isinstance(given, DataFrame):
                _require_key(source)
            opened.append((scan, source))
    executor = Executor(opened, settings)
    executor.tables.update(tables)
    return executor


def _rdd_of(phrase: str, given: Any) -> Any:
    if isinstance(given, Broadcast):
        return given._source.origin
    if type(given).__module__.startswith("pyspark.sql.connect"):
        raise ArgumentError(
            f"Spark Connect has no RDDs, so {phrase} cannot be read. Use DataFrame.join, or a "
            "classic SparkSession."
        )
    if not isinstance(given, DataFrame):
        return given
    if internals.is_stopped(given.sparkSession.sparkContext):
        raise ArgumentError(f"The SparkContext of {phrase} has stopped. Use a running one.")
    if given.isStreaming:
        raise ArgumentError(
            f"A streaming DataFrame has no end, so {phrase} cannot be read. Join each of its "
            "batches, inside foreachBatch."
        )
    return noted(given.rdd, given)


def _require_key(source: Source) -> None:
    require_columns(source, source.key)
    if source.key is None and (schema := schema_of(source.origin)) and len(schema) != 2:
        raise ArgumentError(
            f"The rows of {source.name} are not (key, value) pairs: its columns are "
            f"{show(schema.names)}. Name the key with on= (left_on= and right_on= for one side)."
        )


def require_columns(source: Source, *selectors: Selector | None) -> None:
    """If the source's values are a table's rows, they must have the fields that are picked."""
    schema = None if source.key is None else schema_of(source.origin)
    if schema is None:
        return
    for field in chain.from_iterable(map(named_fields, selectors)):
        if column_position(schema, field) is None:
            close = get_close_matches(str(field), schema.names, n=1)
            hint = f"Did you mean {show(close[0])}?" if close else f"It has {show(schema.names)}."
            raise ArgumentError(f"There is no column {show(field)} in {source.name}. {hint}")


def input_names(count: int) -> list[str]:
    """What a plan calls them."""
    return ["left", "right"] if count == 2 else [f"input {n + 1}" for n in range(count)]


def input_phrases(count: int) -> list[str]:
    """What an error calls them."""
    phrases = {1: ["the input"], 2: ["the left input", "the right input"]}
    return phrases.get(count) or input_names(count)


def settings_of(sc: SparkContext, options: Options) -> Settings:
    def limit(name: str, setting: str, default: str) -> int:
        if (given := getattr(options, name)) is not None:
            return parse_bytes(name, given)
        return parse_bytes(setting, internals.setting(sc, setting, default))

    memory_limit = limit("memory_limit", "spark.python.worker.memory", "512m")
    if not memory_limit:
        raise ArgumentError("memory_limit must be more than zero.")
    return Settings(
        sc.defaultParallelism,
        memory_limit,
        limit("broadcast_limit", "spark.sparkjoins.broadcastLimit", "64m"),
        options.num_partitions,
        must_pin_none(sc),
        most_result_bytes(sc),
    )


def require_own_key(name: str, given: Broadcast[Any], key: Any, other_key: Any) -> None:
    if key is not None and key != given._on:
        raise ArgumentError(
            f"The key of {name} was fixed by sj.broadcast, so it cannot be {show(key)} here. "
            "Pass it there, as on=."
        )
    require_same_width(other_key or None, given._on)


def _common_context(inputs: Mapping[str, Any]) -> SparkContext:
    """The context that these named inputs, which must all be RDDs, belong to."""
    for name, rdd in inputs.items():
        if isinstance(rdd, pyspark.Broadcast):
            raise ArgumentError(
                f"A variable from sc.broadcast cannot be {name}. Pass the RDD that its rows came "
                "from, or sj.broadcast(rdd) to send that once for several joins."
            )
        if not isinstance(rdd, RDD):
            raise ArgumentError(
                f"Expected an RDD or a Spark DataFrame as {name}, not a {type(rdd).__name__}. "
                "Make one with sc.parallelize(...)."
            )
    contexts: list[SparkContext] = [rdd.context for rdd in inputs.values()]
    sc, *others = contexts
    if any(other is not sc for other in others):
        raise ArgumentError(
            "The inputs belong to different SparkContexts. Make them all from the one that is "
            "running; sj.save and sj.load carry a layout from one context to the next."
        )
    if internals.is_stopped(sc):
        raise ArgumentError("The inputs' SparkContext has stopped. Make them from a running one.")
    return sc
