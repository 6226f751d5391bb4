"""Other ways to do a join, beside which ours is timed."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Callable

from pyspark import RDD
from pyspark.sql import SparkSession

from benchmarks.data import Table


def spark_sql(spark: SparkSession, left: Table, right: Table, folder: Path) -> Callable[[], None]:
    frames = left.as_parquet(spark, folder, "l"), right.as_parquet(spark, folder, "r")

    def join() -> None:
        # count() would let Spark SQL leave the values unread.
        frames[0].join(frames[1], "k").write.format("noop").mode("overwrite").save()

    join()
    return join


def hand_broadcast(small: RDD[Any]) -> Callable[[RDD[Any]], RDD[Any]]:
    shared = small.context.broadcast(small.collectAsMap())

    def probe(rows: Any) -> Any:
        table = shared.value
        return ((key, (value, table[key])) for key, value in rows if key in table)

    return lambda large: large.mapPartitions(probe)


def _broadcast_history(history: RDD[Any]) -> Any:
    """Each key's starts, and its versions in that order."""
    by_key = defaultdict(list)
    for key, version in sorted(history.collect(), key=lambda row: row[1][0]):
        by_key[key].append(version)
    return history.context.broadcast(
        {key: ([it[0] for it in own], own) for key, own in by_key.items()}
    )


def hand_asof(pairs: RDD[Any], history: RDD[Any]) -> RDD[Any]:
    shared = _broadcast_history(history)

    def probe(rows: Any) -> Iterator[tuple]:
        table = shared.value
        for key, value in rows:
            starts, versions = table.get(key, ((), ()))
            at = bisect_right(starts, value[0])
            yield key, (value, versions[at - 1] if at else None)

    return pairs.mapPartitions(probe)


def hand_versions(facts: RDD[Any], history: RDD[Any]) -> RDD[Any]:
    shared = _broadcast_history(history)

    def probe(rows: Any) -> Iterator[tuple]:
        table = shared.value
        for fact in rows:
            starts, versions = table.get(fact[0], ((), ()))
            at = bisect_right(starts, fact[1])
            if at and fact[1] < versions[at - 1][1]:
                yield fact, versions[at - 1]

    return facts.mapPartitions(probe)


@contextmanager
def dask_merge(left: RDD[Any], right: RDD[Any]) -> Iterator[dict[str, Callable[[], None]]]:
    """The same values in an object column, on two worker processes; nothing without the extra."""
    if find_spec("distributed") is None:
        yield {}
        return
    import dask
    import pandas as pd
    from dask import dataframe
    from distributed import Client, wait

    dask.config.set({"dataframe.convert-string": False, "logging.distributed": "error"})
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with Client(n_workers=2, threads_per_worker=1, **options):
        tables = [
            pd.DataFrame(it.collect(), columns=["k", name]) for it, name in zip((left, right), "vw")
        ]
        first, second = (dataframe.from_pandas(it, npartitions=8).persist() for it in tables)
        del tables
        wait([first, second])

        def join() -> None:
            # The default, peer-to-peer shuffle fails on these values.
            first.merge(second, on="k", shuffle_method="tasks").map_partitions(len).compute()

        join()
        yield {"Dask": join}
