"""Opening an input: the source that reads it, and what its lineage says of it with no job."""

from __future__ import annotations

import weakref
from dataclasses import replace
from typing import Any

from pyspark import RDD, SparkContext

from sparkjoins.execution.local import may_have_strayed
from sparkjoins.execution.partitioners import partitioning_of
from sparkjoins.execution.source import Source
from sparkjoins.execution.tables import table_key
from sparkjoins.kernels.rows.records import Reader
from sparkjoins.planning.nodes import Scan
from sparkjoins.planning.properties import Chain, Properties
from sparkjoins.planning.resources import Settings
from sparkjoins.planning.statistics import Basis, Statistics
from sparkjoins.spark import graph, internals
from sparkjoins.spark.closures import has_user_accumulators

_MOST_CHAINS_REMEMBERED = 10_000

# What we know of the RDDs that we made.
_known: weakref.WeakKeyDictionary[RDD[Any], tuple[Properties, Statistics]] = (
    weakref.WeakKeyDictionary()
)
# By the id of the JVM's RDD that a join reads, so that it is found behind a union or the like.
_chains: weakref.WeakKeyDictionary[SparkContext, dict[int, Chain]] = weakref.WeakKeyDictionary()


def remember(rdd: RDD[Any], properties: Properties, stats: Statistics) -> RDD[Any]:
    """Note what a later call will find when it opens `rdd`, or something mapped from it."""
    is_known = stats.basis is not Basis.UNKNOWN
    _known[rdd] = properties, replace(stats, basis=Basis.INHERITED) if is_known else Statistics()
    chains = _chains.setdefault(rdd.context, {})
    if len(chains) >= _MOST_CHAINS_REMEMBERED:
        chains.clear()
    chains[internals.taken_apart(rdd)[0].id()] = properties.chain
    return rdd


def follows_our_shuffle(rdd: RDD[Any]) -> bool:
    """Whether it is mapped from the result of a keyed call, with no cache between."""
    return any(step in _known for step in internals.uncached_ancestors(rdd))


def open_input(
    position: int, name: str, rdd: RDD[Any], reader: Reader, settings: Settings
) -> tuple[Scan, Source]:
    """A scan for the planner and a source for the executor. Lists files, but runs no job."""
    partitions = rdd.getNumPartitions()
    if not partitions:
        rdd, partitions = rdd.context.parallelize([], 1), 1
    source = Source.of(rdd, reader, settings.memory_limit, captures=True)
    base, compute = internals.taken_apart(rdd)
    is_stored = compute is None and internals.is_raw(source.rdd)
    cached_bytes = internals.cached_bytes(base) if is_stored else None
    partitioning = None
    if reader.on is None and rdd.partitioner and rdd.partitioner.numPartitions == partitions:
        partitioning = partitioning_of(rdd.partitioner)

    steps = []
    for step in internals.ancestors(rdd):
        steps.append(step)
        if step in _known:
            break
    earlier, stats = _known.get(steps[-1], (Properties(0), Statistics()))
    if not all(map(internals.keeps_keys, steps[:-1])):
        earlier = replace(earlier, obeys_partitioning=False, former_ranges=None, saved_bytes=None)
    properties = Properties(
        partitions,
        partitioning,
        earlier.obeys_partitioning,
        may_have_strayed(rdd, partitioning, settings.pins_none),
        earlier.former_ranges,
        cached_bytes=cached_bytes,
        is_computed=compute is not None,
    )
    if cached_bytes is not None or any(internals.cached_bytes(it) is not None for it in steps[1:]):
        # Cached rows do not run their lineage again, so no chain or estimate carries over.
        return Scan(position, name, properties), replace(source, cached_bytes=cached_bytes)

    ancestry, chains = list(graph.narrow_ancestry(base)), _chains.get(rdd.context, {})
    behind = [earlier.chain, *(chains.get(it.id, Chain()) for it in ancestry)]
    properties = replace(
        properties,
        lanes=earlier.lanes,
        chain=Chain(
            max(it.length for it in behind), max(behind, key=lambda it: it.table_bytes).tables
        ),
        saved_bytes=None if any(step.is_cached for step in steps) else earlier.saved_bytes,
        follows_shuffle=any(it.is_shuffle for it in ancestry),
    )
    if any(it.runs_python for it in ancestry) and has_user_accumulators():
        buffer = graph.labelled(source.rdd, None)
        source = replace(source, rdd=buffer, buffer=buffer, table=None)
    if source.table:
        properties = replace(properties, table_key=table_key(source.table.schema, reader.on))
        if source.table.stored_bytes is not None and not properties.follows_shuffle:
            stats = Statistics.of_stored(source.table.stored_bytes)
    return Scan(position, name, properties, stats), source
