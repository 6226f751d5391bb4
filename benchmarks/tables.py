"""Joins of objects with a Parquet table, and the way back to a DataFrame."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

from pyspark import RDD, SparkContext
from pyspark.sql import DataFrame, SparkSession

import sparkjoins as sj
from benchmarks.data import from_main
from benchmarks.measure import Timing, race, spark_session
from benchmarks.programs import installed
from benchmarks.report import Result
from sparkjoins.api.inputs import open_inputs
from sparkjoins.api.options import Options

ROWS, KEYS = 3_000_000, 1_500_000
COLUMNS = [
    f"id * 7919 % {KEYS} AS id",
    "id % 100000 AS customer",
    "id / 8 AS sum",
    "concat('status ', id % 7) AS status",
    "concat('note ', id) AS note",
    "date_add(DATE '2020-01-01', CAST(id % 1500 AS int)) AS day",
]


@contextmanager
def _orders(is_sorted: bool = False) -> Iterator[tuple[SparkSession, DataFrame]]:
    with spark_session() as spark, tempfile.TemporaryDirectory() as folder:
        rows = spark.range(ROWS, numPartitions=8).selectExpr(*COLUMNS)
        rows = rows.repartitionByRange(32, "id") if is_sorted else rows
        rows.write.parquet(f"{folder}/orders")
        yield spark, spark.read.parquet(f"{folder}/orders")


def _scores(sc: SparkContext, keys: range) -> RDD[Any]:
    @from_main
    @dataclass(frozen=True)
    class Score:
        order: int
        points: float
        model: str

    numbers = sc.range(keys.start, keys.stop, keys.step, 8)
    scores = numbers.map(lambda n: Score(n, n / 4, f"m{n % 10}")).cache()
    scores.count()
    return scores


def _rdd_of(table: DataFrame) -> RDD[Any]:
    """A new one each time, since an RDD that has been read as a table stays known as one."""
    return table.select("*").rdd


def _stock_join(scores: RDD[Any], table: DataFrame) -> RDD[Any]:
    return scores.keyBy(attrgetter("order")).join(_rdd_of(table).keyBy(itemgetter("id")), 8)


def _without_arrow(sc: SparkContext, call: Any) -> Any:
    sc._conf.set("spark.sparkjoins.arrow", "false")
    try:
        return call()
    finally:
        sc._conf.set("spark.sparkjoins.arrow", "true")


def _gain(timings: dict[str, Timing], name: str, over: str = "by rdd") -> float:
    return timings[over].seconds / timings[name].seconds


def making_rows(repeats: int) -> list[Result]:
    def counted(table: DataFrame) -> int:
        source = open_inputs([table], Options(on="id")).sources[0]
        return source.map(lambda task, batches: [(len(it.values) for it in batches)]).sum()

    with _orders() as (spark, orders):
        contenders = {"rdd": _rdd_of(orders).count, "ours": partial(counted, orders)}
        timings = race(spark.sparkContext, contenders, repeats)
    seconds = timings["ours"].seconds, timings["rdd"].seconds
    return [Result("table-rows", "df", *seconds).reaching(4)]


def join(name: str, repeats: int) -> list[Result]:
    is_selective = name == "table-selective"
    keys = {"left_on": "order", "right_on": "id"}
    with _orders() as (spark, orders):
        sc = spark.sparkContext
        scores = _scores(sc, range(0, KEYS, 50 if is_selective else 1))
        stock, ours = partial(_stock_join, scores, orders), partial(sj.join, scores, orders, **keys)
        contenders = {
            "by rdd": lambda: sj.join(scores, _rdd_of(orders), **keys),
            "join": ours,
        }
        if is_selective:  # stock takes minutes over the other
            contenders["stock"] = stock
            contenders["no arrow"] = partial(_without_arrow, sc, ours)
        else:
            contenders["install"] = partial(installed, stock)
            contenders["no arrow"] = partial(_without_arrow, sc, contenders["install"])
        timings = race(sc, contenders, repeats)
    stock_seconds = timings["stock"].seconds if is_selective else None
    result = Result(name, "join", timings["join"].seconds, stock_seconds)
    result.at_least(
        "{:.1f}x as fast as by `df.rdd`", _gain(timings, "join"), 8 if is_selective else 2
    )
    if is_selective:
        return [result.at_least("{:.1f}x with no pyarrow", _gain(timings, "no arrow"), 5)]
    unchanged = Result(name, "install()", timings["install"].seconds)
    gain = _gain(timings, "install", over="no arrow")
    return [result, unchanged.at_least("{:.1f}x as fast as with no pyarrow", gain, 2)]


def skipping(repeats: int) -> list[Result]:
    with _orders(is_sorted=True) as (spark, orders):
        sc = spark.sparkContext
        scores = _scores(sc, range(700_000, 700_100))
        call = partial(sj.join, scores, orders, left_on="order", right_on="id")
        timing = race(sc, {"join": call}, repeats)["join"]
        tracker, store = sc.statusTracker(), sc._jsc.sc().statusStore()
        jobs = map(tracker.getJobInfo, tracker.getJobIdsForGroup(timing.job_group))
        stages = {stage for job in jobs for stage in job.stageIds}
        read = sum(store.lastStageAttempt(stage).inputRecords() for stage in stages)
    result = Result("table-range", "join", timing.seconds)
    return [result.at_most("the scan reads {:.1%} of the rows", read / ROWS, 0.1)]


def to_dataframe(repeats: int) -> list[Result]:
    def written(frame: DataFrame) -> int:
        return frame.selectExpr("bit_xor(xxhash64(*))").first()[0]

    def record(n: int) -> tuple:
        day = date(2020, 1, 1) + timedelta(n % 1500)
        return n, n % 100_000, n / 8, f"status {n % 7}", f"note {n}", day

    schema = "id long, customer long, sum double, status string, note string, day date"
    with spark_session() as spark:
        records = spark.sparkContext.range(KEYS, numSlices=8).map(record).cache()
        records.count()
        contenders = {
            "createDataFrame": lambda: written(spark.createDataFrame(records, schema)),
            "ours": lambda: written(sj.to_dataframe(records, schema=schema)),
        }
        timings = race(spark.sparkContext, contenders, repeats)
    seconds = timings["ours"].seconds, timings["createDataFrame"].seconds
    return [Result("to-dataframe", "to_dataframe", *seconds).reaching(1.8)]
