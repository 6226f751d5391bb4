"""Each operator beside the idiom that people write with stock RDDs."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from operator import add, itemgetter
from typing import Any, Callable

from pyspark import RDD

import sparkjoins as sj
from benchmarks import data
from benchmarks.data import Table
from benchmarks.joins import BALANCE, BALANCE_TARGET, UNIFORM
from benchmarks.measure import race, spark_session
from benchmarks.report import Result
from benchmarks.warehouse import in_intervals, intervals, points

_number = itemgetter(0)


@dataclass(frozen=True)
class Operator:
    tables: tuple[Table, ...]
    stock: Callable[..., Any]
    calls: dict[str, Callable[..., Any]]
    target: float = 1
    limit: float | None = None  # of the first call's time over the second's
    is_skewed: bool = False
    row_hash: Callable[[Any], int] = hash


def _stock_aggregate(incomes: RDD[Any], countries: RDD[Any]) -> RDD[Any]:
    joined = incomes.join(countries, 8).values()
    return joined.map(lambda it: ((it[1][2], it[0][0] % 20), it[0][0])).reduceByKey(add, 8)


def _stock_asof(left: RDD[Any], right: RDD[Any]) -> RDD[Any]:
    def match(sides: tuple) -> Iterator[tuple]:
        rights = sorted(sides[1], key=_number)
        times = [w[0] for w in rights]
        for v in sides[0]:
            at = bisect_right(times, v[0])
            yield v, rights[at - 1] if at else None

    return left.cogroup(right, 8).flatMapValues(match)


def _sorted_tuples(sides: tuple) -> tuple:
    return tuple(tuple(sorted(values, key=_number)) for values in sides)


def _stock_intervals(left: RDD[Any], right: RDD[Any]) -> RDD[Any]:
    def match(sides: tuple) -> Iterator[tuple]:
        rights = sorted(sides[1], key=_number)
        starts = [w[0] for w in rights]
        for v in sides[0]:
            at = bisect_right(starts, v[0])
            if at and v[0] < rights[at - 1][1]:
                yield v, rights[at - 1]

    return left.cogroup(right, 8).flatMapValues(match)


def _flat(rows: RDD[Any]) -> RDD[Any]:
    return rows.mapValues(lambda it: (*it[0], it[1]))


_EVENTS = Table(600_000, data.uniform(100_000))
_READINGS = Table(300_000, data.uniform(100_000))
OPERATORS = {
    "aggregate": Operator(
        (Table(3_000_000, data.uniform(500_000)), Table(500_000, data.scattered(500_000))),
        _stock_aggregate,
        {
            "join_aggregate": partial(
                sj.join_aggregate,
                by=lambda key, income, home: (home[2], income[0] % 20),
                value=lambda key, income, home: income[0],
                combine=add,
                num_partitions=8,
            )
        },
        target=6,
    ),
    "pairs": Operator(
        (Table(4000, lambda row, random: row if row % 4 == 0 else -1),),
        lambda rows: rows.join(rows, 16).filter(lambda row: row[1][0][0] < row[1][1][0]),
        {"self_pairs": partial(sj.self_pairs, order_by=_number, num_partitions=16)},
        target=1.5,
        is_skewed=True,
    ),
    "cross": Operator(
        (Table(3000, data.in_sequence), Table(2000, data.in_sequence)),
        RDD.cartesian,
        {"cross_join": sj.cross_join},
    ),
    "secondary-sort": Operator(
        (_EVENTS, _READINGS),
        lambda a, b: a.cogroup(b, 8).mapValues(_sorted_tuples),
        {
            "cogroup": lambda a, b: sj.cogroup(a, b, order_by=_number).mapValues(
                lambda sides: tuple(map(tuple, sides))
            )
        },
    ),
    "three-way": Operator(
        (Table(600_000, data.uniform(300_000)), *[Table(300_000, data.scattered(300_000))] * 2),
        lambda a, b, c: _flat(a.join(b, 8).join(c, 8)),
        {"join_all": lambda *inputs: sj.join_all(inputs, num_partitions=8)},
    ),
    "chain": Operator(
        (UNIFORM.left, UNIFORM.right, UNIFORM.right),
        lambda a, b, c: a.join(b, 8).join(c, 8),
        {
            "join": lambda a, b, c: sj.join(sj.join(a, b, num_partitions=8), c, num_partitions=8),
            "join_all": lambda *inputs: sj.join_all(inputs, num_partitions=8),
        },
        limit=1.15,
        row_hash=lambda row: hash(
            (row[0], *row[1][0], row[1][1]) if len(row[1]) == 2 else (row[0], *row[1])
        ),
    ),
    "as-of": Operator(
        (Table(600_000, data.uniform(20)), Table(300_000, data.uniform(20))),
        _stock_asof,
        {"asof_join": partial(sj.asof_join, left_time=0, right_time=0)},
        target=3,
    ),
    "count-distinct": Operator(
        (_EVENTS,), lambda rows: rows.distinct(8).count(), {"count_distinct": sj.count_distinct}
    ),
    "count-distinct-by-key": Operator(
        (_EVENTS,),
        lambda rows: rows.distinct(8).mapValues(lambda _: 1).reduceByKey(add, 8),
        {"count_distinct_by_key": sj.count_distinct_by_key},
    ),
    "intervals": Operator(
        (points(1_000_000, 20), intervals(200_000, 20)),
        _stock_intervals,
        {"interval_join": in_intervals},
        target=3,
    ),
}


def run(name: str, operator: Operator, repeats: int) -> list[Result]:
    with spark_session() as spark:
        inputs = [table.cached(spark.sparkContext) for table in operator.tables]
        calls = {"stock": operator.stock, **operator.calls}
        contenders = {call: partial(function, *inputs) for call, function in calls.items()}
        timings = race(spark.sparkContext, contenders, repeats, row_hash=operator.row_hash)
    call, *others = operator.calls
    result = Result(name, call, timings[call].seconds, timings["stock"].seconds)
    for other in others:
        ratio = result.seconds / timings[other].seconds
        result.at_most(f"{{:.2f}}x the time of `{other}`", ratio, operator.limit)
    if operator.is_skewed:
        result.at_most(BALANCE, timings[call].fullest, BALANCE_TARGET)
    return [result.reaching(operator.target)]
