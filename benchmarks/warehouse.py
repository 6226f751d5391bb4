"""Interval joins, star joins, a broadcast that is used again, and a saved table."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark import RDD

import sparkjoins as sj
from benchmarks import data, peers
from benchmarks.data import Table
from benchmarks.joins import BALANCE, BALANCE_TARGET
from benchmarks.measure import race, spark_session
from benchmarks.report import Result


def points(count: int, keys: int) -> Table:
    """A value's first field is a time below ten million, in no order."""
    return Table(
        count, data.uniform(keys), lambda key, v: (key, (v[0] * 7_368_787 % 10**7, *v[1:]))
    )


def intervals(count: int, keys: int) -> Table:
    """Each key's intervals cover all times, once, and come in no order."""
    width = 10**7 * keys // count

    def interval(number: int, value: tuple) -> tuple:
        return number % keys, (number // keys * width, (number // keys + 1) * width, value[2])

    return Table(count, data.scattered(count), interval)


in_intervals = partial(sj.interval_join, left_start=0, right_start=0, right_end=1)


def interval_scaling(name: str, repeats: int) -> list[Result]:
    with spark_session() as spark:
        contenders = {}
        for count in (100_000, 1_000_000):
            inputs = [
                it.cached(spark.sparkContext) for it in (points(count, 1), intervals(count // 5, 1))
            ]
            options: dict[str, Any] = {"num_partitions": 8, "broadcast_limit": 0}
            if name == "intervals-no-key":
                inputs, options["on"] = [rdd.values() for rdd in inputs], []
            contenders[count] = partial(in_intervals, *inputs, **options)
        small, large = (
            race(spark.sparkContext, {name: it}, repeats)[name] for it in contenders.values()
        )
    result = Result(name, "interval_join", large.seconds)
    result.at_most("{:.1f}x the time of a tenth of the rows", large.seconds / small.seconds, 12)
    return [result.at_most(BALANCE, large.fullest, BALANCE_TARGET)]


def small_history(name: str, repeats: int) -> list[Result]:
    """2M facts, each with its version among 50,000 of 5,000 keys."""

    def versioned() -> RDD[Any]:
        dimension = sj.Dimension(history, left_on=0, at=1, valid_from=0, valid_to=1)
        return sj.star_join(facts, {"version": dimension})

    with spark_session() as spark:
        sc, is_asof = spark.sparkContext, name == "as-of-small"
        shape = points(2_000_000, 5000)
        if not is_asof:
            shape = replace(shape, shape=lambda *row, pair=shape.shape: (row[0], *pair(*row)[1]))
        facts, history = shape.cached(sc), intervals(50_000, 5000).cached(sc)
        contenders = {
            "ours": partial(sj.asof_join, facts, history, left_time=0, right_time=0)
            if is_asof
            else versioned,
            "dict": partial(peers.hand_asof if is_asof else peers.hand_versions, facts, history),
        }
        timings = race(sc, contenders, repeats)
        shuffled = sj.explain(timings["ours"].result).metrics.rows_shuffled
    result = Result(name, "asof_join" if is_asof else "star_join", timings["ours"].seconds)
    ratio = result.seconds / timings["dict"].seconds
    result.at_most("{:.2f}x the time of a hand-broadcast dict", ratio, 1 if is_asof else 1.15)
    return [result.at_most("{:,} rows shuffled", shuffled, None)]


def ten_lookups(repeats: int) -> list[Result]:
    with spark_session() as spark:
        sc = spark.sparkContext
        large = Table(500_000, data.uniform(100_000)).cached(sc)
        small = Table(100_000, data.scattered(100_000)).cached(sc)

        def ten(prepare: Any) -> int:
            join = prepare(small)
            return sum(join(large).count() for _ in range(10))

        contenders = {
            "ours": partial(ten, lambda it: partial(sj.join, right=sj.broadcast(it))),
            "dict": partial(ten, peers.hand_broadcast),
        }
        timings = race(sc, contenders, repeats)
    result = Result("ten-lookups", "broadcast", timings["ours"].seconds)
    return [
        result.at_most(
            "{:.2f}x the time of a hand-broadcast dict",
            result.seconds / timings["dict"].seconds,
            1.1,
        )
    ]


_DIMENSIONS = {"order": 500_000, "part": 20_000, "supplier": 1000, "day": 365}


def star(repeats: int) -> list[Result]:
    def fact(order: int, value: tuple) -> tuple:
        return (
            order,
            *(value[0] * 7919 % _DIMENSIONS[it] for it in list(_DIMENSIONS)[1:]),
            value[1],
        )

    def chained(join: Any) -> RDD[Any]:
        rows = facts.map(lambda it: (it,))
        for at, table in enumerate(tables):
            keyed = rows.keyBy(lambda row, at=at: row[0][at])
            rows = join(keyed, table).map(lambda row: (*row[1][0], row[1][1]))
        return rows

    with spark_session() as spark:
        sc = spark.sparkContext
        facts = Table(2_000_000, data.uniform(_DIMENSIONS["order"]), fact).cached(sc)
        tables = [Table(count, data.scattered(count)).cached(sc) for count in _DIMENSIONS.values()]
        dimensions = {
            name: sj.Dimension(it, left_on=at)
            for at, (name, it) in enumerate(zip(_DIMENSIONS, tables))
        }
        contenders = {
            "stock": partial(chained, lambda left, right: left.join(right, 8)),
            "star": partial(sj.star_join, facts, dimensions),
            "chained": partial(chained, sj.join),
        }
        timings = race(sc, contenders, repeats)
    result = Result("star", "star_join", timings["star"].seconds, timings["stock"].seconds)
    ratio = result.seconds / timings["chained"].seconds
    return [result.reaching(8).at_most("{:.2f}x the time of chained `join`s", ratio, 1)]


def daily(repeats: int) -> list[Result]:
    rows, parts = 16_000_000, 64
    with spark_session() as spark, tempfile.TemporaryDirectory() as folder:
        sc = spark.sparkContext
        table = sc.range(rows, numSlices=parts).map(lambda n: (n, (n, n / 4, f"v{n % 1000}")))
        sj.save(sj.RangePartitioner.from_sorted(table).partition(table), folder)
        saved = sj.load(sc, folder)
        # A step that might change keys hides the saved parts, so that all of them are read.
        hidden = saved.mapPartitions(iter, preservesPartitioning=True)
        changes = sc.parallelize([(5_000_000 + 7 * n, n) for n in range(100)], 1)
        contenders = {
            name: partial(sj.join, it, changes) for name, it in (("needed", saved), ("all", hidden))
        }
        timings = race(sc, contenders, repeats)
    result = Result("daily", "join", timings["needed"].seconds)
    return [
        result.at_least(
            "{:.1f}x faster than reading every part", timings["all"].seconds / result.seconds, 10
        )
    ]
