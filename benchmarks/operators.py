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
from benchmarks.joins import BALANCE_TARGET
from benchmarks.measure import race, spark_session
from benchmarks.report import Result, at_least, at_most

_number = itemgetter(0)


@dataclass(frozen=True)
class Operator:
    tables: tuple[Table, ...]
    stock: Callable[..., Any]
    calls: dict[str, Callable[..., Any]]
    target: float = 1
    is_skewed: bool = False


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


def page_rank(edges: RDD[Any], rounds: int = 5) -> RDD[Any]:
    """Written for the stock API, as in Spark's own examples."""
    links = edges.mapValues(lambda value: value[0] * 31 % 200_000).groupByKey(8).mapValues(tuple)
    ranks = links.mapValues(lambda _: 1.0).map(tuple)
    for _ in range(rounds):
        joined = links.join(ranks, 8).values()
        shares = joined.flatMap(lambda it: [(page, it[1] / len(it[0])) for page in it[0]])
        ranks = shares.reduceByKey(add, 4).mapValues(lambda rank: 0.15 + 0.85 * rank)
    return ranks.mapValues(lambda rank: round(rank * 1000 + 0.123456789))  # sums differ by order


def _installed(auto: bool, edges: RDD[Any]) -> RDD[Any]:
    with sj.install(auto=auto):
        return page_rank(edges)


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
        lambda a, b, c: a.join(b, 8).join(c, 8).mapValues(lambda it: (*it[0], it[1])),
        {"join_all": lambda *inputs: sj.join_all(inputs, num_partitions=8)},
    ),
    "as-of": Operator(
        (Table(600_000, data.uniform(20)), Table(300_000, data.uniform(20))),
        _stock_asof,
        {"asof_join": partial(sj.asof_join, left_time=0, right_time=0)},
    ),
    "distinct": Operator(
        (_EVENTS,), lambda rows: rows.distinct(8).count(), {"count_distinct": sj.count_distinct}
    ),
    "distinct-by-key": Operator(
        (_EVENTS,),
        lambda rows: rows.distinct(8).mapValues(lambda _: 1).reduceByKey(add, 8),
        {"count_distinct_by_key": sj.count_distinct_by_key},
    ),
    "pagerank": Operator(
        (Table(400_000, data.uniform(200_000)),),
        page_rank,
        {"install()": partial(_installed, False), "install(auto=True)": partial(_installed, True)},
    ),
}


def run(name: str, operator: Operator, repeats: int) -> list[Result]:
    with spark_session() as spark:
        inputs = [table.cached(spark.sparkContext) for table in operator.tables]
        calls = {"stock": operator.stock, **operator.calls}
        contenders = {call: partial(function, *inputs) for call, function in calls.items()}
        timings = race(spark.sparkContext, contenders, repeats)
    results = []
    for call in operator.calls:
        result = Result(name, call, timings[call].seconds, timings["stock"].seconds)
        result.notes.append(at_least("speed-up", result.speedup, operator.target))
        if operator.is_skewed:
            fullest = timings[call].fullest
            note = at_most(f"fullest task {fullest:.2f}x the mean", fullest, BALANCE_TARGET)
            result.notes.append(note)
        results.append(result)
    return results
