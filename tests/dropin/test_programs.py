"""Programs of keyed calls, with and without install()."""

import inspect
import logging
import math
from contextlib import contextmanager, nullcontext
from operator import add
from random import Random

import pandas as pd
import pytest
from pyspark import RDD
from pyspark.resultiterable import ResultIterable

import sparkjoins as sj
from sparkjoins.dropin.install import _parameters, _serving_functions
from tests.support import jobs_run, said, shuffles_since

KEYS = [*range(60), *"abcdef", None, (1, None), (2, "x")]


def spread(key):
    return len(repr(key))


def appended(values, value):
    values.append(value)
    return values


def extended(values, more):
    values.extend(more)
    return values


def total(values):
    return sum(it or 0 for it in values) % 97


def totals(sides):
    assert {type(it) for it in sides} == {ResultIterable}
    return sum((at + 1) * (total(it) + len(it)) for at, it in enumerate(sides))


# Each takes and gives pairs of a key and a number.
STEPS = {
    "join": lambda a, b, n, f: a.join(b, n).mapValues(total),
    "fullOuterJoin": lambda a, b, n, f: a.fullOuterJoin(b, n).mapValues(total),
    "cogroup": lambda a, b, n, f: a.cogroup(b, n).mapValues(totals),
    "groupWith": lambda a, b, n, f: a.groupWith(a, b).mapValues(totals),
    "subtractByKey": lambda a, b, n, f: a.subtractByKey(b.filter(lambda it: it[1] % 5 == 0), n),
    "subtract": lambda a, b, n, f: a.subtract(b, n),
    "intersection": lambda a, b, n, f: a.intersection(a.filter(lambda it: it[1] % 3)),
    "distinct": lambda a, b, n, f: a.distinct(n),
    "groupByKey": lambda a, b, n, f: a.groupByKey(n, *f).mapValues(total),
    "groupBy": lambda a, b, n, f: a.groupBy(lambda it: it[1] % 7, n, *f).mapValues(len),
    "reduceByKey": lambda a, b, n, f: a.reduceByKey(add, n, *f),
    "aggregateByKey": lambda a, b, n, f: a.aggregateByKey([], appended, extended, n, *f).mapValues(
        total
    ),
    "foldByKey": lambda a, b, n, f: a.foldByKey(0, add, n, *f),
    "partitionBy": lambda a, b, n, f: a.partitionBy(n, *f),
}


@contextmanager
def installed(sc, memory="12k"):
    sc._conf.set("spark.python.worker.memory", memory)
    try:
        with sj.install():
            yield
    finally:
        sc._conf.set("spark.python.worker.memory", "512m")


def program(sc, seed):
    """Every step is the first of one program."""
    random = Random(seed)
    made = [
        sc.parallelize([(random.choice(KEYS), random.randrange(9)) for _ in range(count)], parts)
        for count, parts in ((900, 2), (90, 3))
    ]
    for name in [list(STEPS)[seed % len(STEPS)], *random.sample(list(STEPS), 2)]:
        first = made[0] if len(made) == 2 else made[-1]
        options = random.choice([None, 2, 3]), random.choice([(), (), (spread,)])
        made.append(STEPS[name](first, random.choice(made[1:]), *options))
    return made[2:]


def partitions(rdd):
    return rdd.map(repr).glom().map(sorted).collect()


@pytest.mark.parametrize("seed", range(len(STEPS) + 6))
def test_a_random_program_sees_no_difference(sc, seed):
    stock = program(sc, seed)
    with installed(sc), jobs_run(sc) as jobs:
        ours = program(sc, seed)
    assert jobs == []
    assert [(it.getNumPartitions(), it.partitioner) for it in ours] == [
        (it.getNumPartitions(), it.partitioner) for it in stock
    ]
    assert partitions(sc.union(ours)) == partitions(sc.union(stock))


@pytest.mark.parametrize("call", ["groupByKey", "reduceByKey", "distinct", "subtractByKey"])
def test_calls_spill_within_the_workers_memory(sc, call):
    rows = sc.range(3000, numSlices=2).map(lambda n: (n % 1500, n))
    other = rows.filter(lambda row: row[0] % 3)
    arguments = {"reduceByKey": [add], "subtractByKey": [other]}.get(call, [])

    def contents(rdd):
        return sorted((rdd.mapValues(sorted) if call == "groupByKey" else rdd).collect())

    expected = contents(getattr(rows, call)(*arguments))
    with installed(sc):
        result = getattr(rows, call)(*arguments)
    assert len(expected) >= 1000
    assert contents(result) == expected
    assert sj.explain(result).metrics.bytes_spilled > 0


@pytest.mark.parametrize("name", _serving_functions(auto=False))
def test_we_accept_exactly_stocks_parameters(name):
    stock = inspect.signature(getattr(RDD, name))
    accepted = _parameters(_serving_functions(auto=False)[name])
    assert accepted == ["rdd", *list(stock.parameters)[1:]]
    with sj.install():
        assert inspect.signature(getattr(RDD, name)) == stock


@pytest.mark.parametrize(
    "call",
    [
        lambda rows: rows.groupByKey(2).mapValues(sorted),
        lambda rows: rows.reduceByKey(add, 2),
        lambda rows: rows.keys().distinct(2),
        lambda rows: rows.subtractByKey(rows, 2),
        lambda rows: rows.cogroup(rows, 2).mapValues(lambda sides: list(map(len, sides))),
    ],
    ids=["groupByKey", "reduceByKey", "distinct", "subtractByKey", "cogroup"],
)
def test_none_and_nan_keys_are_grouped_as_in_stock(sc, call):
    def key(n):
        return [None, math.nan, float("nan"), (1, math.nan), pd.NaT, pd.NA][n % 6]

    rows = sc.range(36, numSlices=2).keyBy(key)
    expected = sorted(call(rows).map(repr).collect())
    with sj.install():
        assert sorted(call(rows).map(repr).collect()) == expected


def test_values_are_combined_before_the_shuffle_and_as_they_come(sc):
    def refilled(numbers):
        buffer = [0]
        for buffer[0] in numbers:
            yield buffer[0] % 3, buffer

    rows = sc.range(9000, numSlices=2).mapPartitions(refilled)
    with sj.install():
        sums = rows.aggregateByKey(0, lambda so_far, buffer: so_far + buffer[0], add)
    assert sums.collectAsMap() == {n: sum(range(n, 9000, 3)) for n in range(3)}
    assert sj.explain(sums).metrics.rows_shuffled == 6


def test_a_groups_values_come_in_stocks_order(sc):
    rows = sc.range(4000, numSlices=4).keyBy(lambda n: n % 3).cache()
    rows.count()
    with sj.install():
        assert rows.groupByKey().mapValues(list).collectAsMap()[1] == list(range(1, 4000, 3))
    rows.unpersist()


def test_a_partitioner_is_trusted_only_where_stock_trusts_it(sc):
    pairs = sc.range(30, numSlices=2).map(lambda n: (n, n + 1)).partitionBy(3)
    swapped = pairs.map(lambda pair: pair[::-1], preservesPartitioning=True)
    with sj.install():
        assert swapped.join(sc.range(31, numSlices=2).keyBy(int), 3).count() == 30
        assert shuffles_since(pairs.join(pairs.mapValues(str), 3), pairs) == 0
        assert shuffles_since(pairs.reduceByKey(add, 3), pairs) == 0
        assert pairs.partitionBy(3) is pairs


def test_what_is_built_on_these_calls_keeps_working(sc):
    from pyspark.mllib.recommendation import ALS
    from pyspark.mllib.tree import DecisionTree, LabeledPoint

    rows = sc.parallelize([([n * 7 % 50], n) for n in range(50)], 2)
    with sj.install():
        assert rows.sortByKey(numPartitions=3).keys().collect() == [[n] for n in range(50)]
        pairs = rows.map(lambda row: (row[0][0] % 5, row[1]))
        assert sj.count_distinct_by_key(pairs.distinct()).values().collect() == [10] * 5
        points = pairs.groupByKey().map(lambda row: LabeledPoint(row[0] > 2, [row[0]]))
        assert DecisionTree.trainClassifier(points, 2, {}).predict([4]) == 1
        ratings = pairs.reduceByKey(add).map(lambda row: (row[0], 1, 1.0))
        assert ALS.train(ratings, 1, 1, blocks=1, seed=1).userFeatures().count() == 5


def test_the_log_says_what_was_left_to_stock_and_why(sc, caplog, tmp_path):
    rows = sc.parallelize([(1, 1)], 1)
    with sj.install(), caplog.at_level(logging.INFO, "sparkjoins"):
        rows.groupByKey()
        assert rows.barrier().mapPartitions(list).reduceByKey(add, 1).collect() == [(1, 1)]
        later = sc.textFile(str(tmp_path / "later.txt")).distinct(1)
    (tmp_path / "later.txt").write_text("a\na\n")
    assert later.collect() == ["a"]
    assert "groupByKey is taken over." in said(caplog)
    assert (
        "reduceByKey is left to stock: an input has barrier tasks or a resource profile."
        in said(caplog)
    )
    assert "distinct is taken over." in said(caplog)


@pytest.mark.parametrize("install", [nullcontext, sj.install], ids=["stock", "installed"])
def test_stop_iteration_in_a_combiner_is_an_error(sc, install):
    with install(), pytest.raises(Exception, match="StopIteration"):
        sc.parallelize([(1, 1)] * 3, 1).reduceByKey(lambda a, b: next(iter(()))).count()
