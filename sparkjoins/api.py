"""The joins of two RDDs. docs/api.md lists the options that they share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pyspark import RDD

from sparkjoins.planning.chooser import DEFAULT_ERROR_RATE
from sparkjoins.planning.plan import Plan
from sparkjoins.planning.request import Options, Request
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.ranges import RangePartitioner
from sparkjoins.strategies import auto, forced


def _open(
    left: RDD[Any], right: RDD[Any], how: str, options: dict[str, Any]
) -> tuple[Request, Ledger]:
    return Request.of(left, right, how, Options.of(options)), Ledger(left.context)


def join(left: RDD[Any], right: RDD[Any], how: str = "inner", **options: Any) -> RDD[Any]:
    """Join by the strategy that suits the inputs. `sj.explain(result)` says which, and why.

    Runs one job to sample the inputs, unless they are partitioned alike, and more if it then
    broadcasts or filters. Each worker holds at most `memory_limit`, and any broadcast.

    >>> visits = sc.parallelize([("ada", "/"), ("bob", "/docs")])
    >>> cities = sc.parallelize([("ada", "London")])
    >>> sorted(join(visits, cities, "left").collect())
    [('ada', ('/', 'London')), ('bob', ('/docs', None))]
    """
    return auto.plan(*_open(left, right, how, options)).run()


def plan(left: RDD[Any], right: RDD[Any], how: str = "inner", **options: Any) -> Plan:
    """What `join` would do, without doing it. Runs the sampling job."""
    return auto.plan(*_open(left, right, how, options))


def shuffle_join(left: RDD[Any], right: RDD[Any], how: str = "inner", **options: Any) -> RDD[Any]:
    """The reduce-side join. Holds one table per task, spills past `memory_limit`, and runs no job.

    An input that is already partitioned stays in place. The result has Spark's hash partitioner.
    """
    return forced.shuffle_plan(*_open(left, right, how, options)).run()


def broadcast_join(
    left: RDD[Any], right: RDD[Any], how: str = "inner", *, side: str | None = None, **options: Any
) -> RDD[Any]:
    """The map-side join. Every worker holds `side`, by default the smaller, which a job collects.

    Raises BroadcastTooLargeError as soon as that side passes `broadcast_limit`.
    """
    return forced.broadcast_plan(*_open(left, right, how, options), side).run()


def bloom_join(
    left: RDD[Any],
    right: RDD[Any],
    how: str = "inner",
    *,
    error_rate: float = DEFAULT_ERROR_RATE,
    hot_keys: Iterable[Any] | None = None,
    **options: Any,
) -> RDD[Any]:
    """A shuffle of only the rows that may match. Every worker holds a Bloom filter of each side.

    Runs two jobs for each filter. About `error_rate` of the unmatched rows are shuffled anyway.
    `hot_keys` are salted as well, as in `skew_join`.
    """
    return forced.bloom_plan(*_open(left, right, how, options), error_rate, hot_keys).run()


def skew_join(
    left: RDD[Any],
    right: RDD[Any],
    how: str = "inner",
    *,
    hot_keys: Iterable[Any] | None = None,
    **options: Any,
) -> RDD[Any]:
    """A shuffle that spreads each hot key over many tasks. The result has no partitioner.

    Runs one job to find the hot keys, unless `hot_keys` lists them or maps each to its rough
    (left rows, right rows).
    """
    return forced.skew_plan(*_open(left, right, how, options), hot_keys).run()


def merge_join(
    left: RDD[Any],
    right: RDD[Any],
    how: str = "inner",
    *,
    partitioner: RangePartitioner | None = None,
    **options: Any,
) -> RDD[Any]:
    """A join in key order, in a range layout. An input that is in the layout does not move.

    Runs one job to fit a layout, unless `partitioner` gives one or an input has one.
    """
    return forced.merge_plan(*_open(left, right, how, options), partitioner).run()
