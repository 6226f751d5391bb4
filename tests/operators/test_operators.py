from collections import Counter
from datetime import datetime
from decimal import Decimal
from itertools import product
from operator import add, itemgetter
from random import Random

import numpy as np
import pandas as pd
import pytest

import sparkjoins as sj
from sparkjoins.spark import graph
from tests import naive
from tests.support import (
    NAN,
    counting,
    fullest,
    jobs_run,
    messy_rows,
    obeys_its_partitioner,
    rows_per_partition,
    shuffles_since,
)

TINY = {"memory_limit": "12k"}
nulls = pytest.mark.parametrize("match_nulls", [True, False])


def whole_keys(rows):
    """Without the float twin of an integer key, since a group shows only one of the two."""
    return [(key, value) for key, value in rows if key is NAN or type(key) is not float]


A, B, C = (
    whole_keys(messy_rows(seed, count, hot))
    for seed, count, hot in ((1, 300, [-1, -2]), (40, 150, [-1, -3, 41]), (70, 45, [-1, -2, -3]))
)


@pytest.fixture(scope="module")
def rdds(sc):
    return [sc.parallelize(rows, 2) for rows in (A, B, C)]


def spilled(result):
    return sj.explain(result).metrics.bytes_spilled > 0


@nulls
def test_self_pairs_are_the_naive_ones(rdds, match_nulls):
    options = {"where": lambda a, b: (a + b) % 3, "match_nulls": match_nulls}
    result = sj.self_pairs(rdds[0], order_by=int, num_partitions=3, **options, **TINY)
    assert naive.bag(result.collect()) == naive.bag(naive.self_pairs(A, **options))
    assert spilled(result)
    assert shuffles_since(result, rdds[0]) == 1


def test_equal_rows_pair_but_a_row_not_with_itself(sc):
    rows = sc.parallelize([{"k": 1}] * 3 + [{"k": 2}], 2)
    assert sj.self_pairs(rows, on="k").collect() == [(1, ({"k": 1}, {"k": 1}))] * 3


def test_a_big_block_of_pairs_is_spread(sc):
    rows = sc.range(3000, numSlices=2).map(lambda n: (max(n, 1999), n))
    counts = rows_per_partition(sj.self_pairs(rows, num_partitions=8))
    assert sum(counts) == 2000 * 1999 // 2
    assert fullest(counts) < 1.4


@pytest.mark.parametrize(("limit", "strategy"), [("1m", "broadcast"), (100, "shuffle")])
@pytest.mark.parametrize("sizes", [(30, 200), (200, 150)])
def test_a_cross_join_evaluates_each_input_once(sc, limit, strategy, sizes):
    (left, lefts), (right, rights) = (counting(sc.range(size, numSlices=4)) for size in sizes)
    result = sj.cross_join(
        left, right, lambda a, b: a != b, broadcast_limit=limit, memory_limit=2000
    )
    assert sorted(result.collect()) == [(a, b) for a, b in product(*map(range, sizes)) if a != b]
    assert (lefts.value, rights.value) == sizes
    assert result.getNumPartitions() == 4
    assert sj.explain(result).strategy == strategy
    assert spilled(result) == (strategy == "shuffle")


def test_a_cross_joins_grid_is_near_square(sc):
    rows = sc.range(900, numSlices=1)
    result = sj.cross_join(rows, rows, broadcast_limit=0, num_partitions=9)
    assert fullest(rows_per_partition(result)) < 1.3
    assert sj.explain(result).metrics.rows_shuffled == 2 * 3 * 900


@nulls
def test_cogroup_sorts_each_input_its_own_way_and_survives_cache(sc, rdds, match_nulls):
    with jobs_run(sc) as jobs:
        result = sj.cogroup(
            *rdds, order_by=[int, lambda v: -v, int], match_nulls=match_nulls, **TINY
        )
    assert jobs == []
    expected = [
        (key, (sorted(a), sorted(b, reverse=True), sorted(c)))
        for key, (a, b, c) in naive.cogroup([A, B, C], match_nulls)
    ]
    twice = result.mapValues(lambda sides: [list(it) for it in sides] == [list(it) for it in sides])
    assert all(twice.values().collect())
    found = [(key, tuple(map(list, sides))) for key, sides in result.cache().collect()]
    assert naive.bag(found) == naive.bag(expected)
    assert spilled(result)
    assert obeys_its_partitioner(result) if match_nulls else result.partitioner is None


@pytest.mark.parametrize("how", ["inner", "full"])
@pytest.mark.parametrize("limit", ["1m", 0])
def test_join_aggregate_totals_the_naive_join(rdds, how, limit):
    result = sj.join_aggregate(
        *rdds[:2],
        how,
        by=lambda key, v, w: (v or 0) % 200,
        value=lambda key, v, w: w or 1,
        combine=add,
        broadcast_limit=limit,
        num_partitions=3,
        **TINY,
    )
    expected = Counter()
    for _, (v, w) in naive.join(A, B, how):
        expected[(v or 0) % 200] += w or 1
    assert sorted(result.collect()) == sorted(expected.items())
    assert result.getNumPartitions() == 3
    assert spilled(result) or limit


def test_join_aggregate_never_shuffles_joined_rows(sc):
    rows = sc.range(600, numSlices=2).map(lambda n: (n % 2, n))
    result = sj.join_aggregate(
        rows, rows, by=lambda k, v, w: k, value=lambda k, v, w: [1], combine=extended
    )
    assert result.mapValues(len).collectAsMap() == {0: 90_000, 1: 90_000}
    assert sj.explain(result).metrics.rows_shuffled < 100


def extended(first, second):
    first.extend(second)
    return first


@nulls
@pytest.mark.parametrize("how", ["inner", "left", "full"])
@pytest.mark.parametrize("limit", ["1m", "12k", 0])
def test_join_all_gives_the_naive_rows_in_one_shuffle(rdds, how, limit, match_nulls):
    options = {"missing": sj.MISSING, "match_nulls": match_nulls}
    inputs = [rdds[1], rdds[2], rdds[0]]
    result = sj.join_all(inputs, how, broadcast_limit=limit, num_partitions=2, **options, **TINY)
    assert naive.bag(result.collect()) == naive.bag(naive.join_all([B, C, A], how, **options))
    broadcast = sj.explain(result).to_dict()["broadcast"]
    assert len(broadcast) == (0 if how == "full" else {"1m": 2, "12k": 1, 0: 0}[limit])
    assert shuffles_since(result, *rdds) == (len(broadcast) < 2)
    assert spilled(result) == (len(broadcast) < 2)


@pytest.mark.parametrize("how", ["inner", "left", "full"])
def test_join_all_spreads_a_hot_key(sc, how):
    hot = sc.range(12_000, numSlices=2).map(lambda n: (max(n - 10_000, 0), n))
    cold = sc.range(2000, numSlices=2).map(lambda n: (n, n))
    counts = rows_per_partition(
        sj.join_all([cold, hot, cold], how, broadcast_limit=0, num_partitions=4)
    )
    assert sum(counts) == 12_000
    assert fullest(counts) < 1.3


@pytest.mark.parametrize("how", ["inner", "left", "full"])
@pytest.mark.parametrize("limit", ["1m", 0])
def test_join_all_gives_the_first_inputs_key_whatever_the_plan(sc, how, limit):
    few, many = sc.parallelize([(1, "a")], 1), sc.range(12_000, numSlices=2).keyBy(lambda n: 1.0)
    result = sj.join_all([few, many, few], how, broadcast_limit=limit, num_partitions=2)
    assert result.map(lambda row: repr(row[0])).countByValue() == {"1": 12_000}


@pytest.mark.parametrize(
    ("call", "rows"),
    [
        (lambda a: sj.join_all([a, a, a]), 8 * 2000),
        (lambda a: sj.asof_join(a, a, left_time=int, right_time=int), 4000),
        (sj.self_pairs, 2000),
        (lambda a: sj.cogroup(a, a), 2000),
    ],
    ids=["join_all", "asof_join", "self_pairs", "cogroup"],
)
def test_inputs_that_are_partitioned_alike_do_not_move(sc, call, rows):
    placed = sc.range(4000, numSlices=2).keyBy(lambda n: n // 2).partitionBy(3)
    result = call(placed)
    assert result.count() == rows
    assert shuffles_since(result, placed) == sj.explain(result).metrics.rows_shuffled == 0
    assert result.partitioner == placed.partitioner
    assert "> in place" in str(sj.explain(result))


def test_a_list_of_fields_is_one_order_for_every_input(sc):
    rows = sc.parallelize([(0, {"ts": ts, "id": n}) for ts, n in ((2, 1), (1, 3), (1, 2))], 1)

    def ids(order_by):
        ((_, sides),) = sj.cogroup(rows, rows, order_by=order_by).collect()
        return [[it["id"] for it in values] for values in sides]

    assert ids(["ts", "id"]) == [[2, 3, 1], [2, 3, 1]]
    assert ids([["ts"], ["id"]]) == [[3, 2, 1], [1, 2, 3]]


def timed_rows(seed, count):
    random = Random(seed)
    return [(random.choice("aaaabc"), (random.randrange(400), n)) for n in range(count)]


@pytest.mark.parametrize("direction", ["backward", "forward", "nearest"])
@pytest.mark.parametrize(("tolerance", "allow_exact"), [(None, True), (3, False)])
@pytest.mark.parametrize("limit", [0, "1m"])
def test_asof_agrees_with_pandas_and_the_naive_join(sc, direction, tolerance, allow_exact, limit):
    left, right = timed_rows(1, 600), timed_rows(2, 500)
    options = {"direction": direction, "tolerance": tolerance, "allow_exact": allow_exact}
    inputs = sc.parallelize(left, 2), sc.parallelize(right, 3)
    result = sj.asof_join(
        *inputs,
        left_time=0,
        right_time=0,
        num_partitions=2 if limit else 3,
        broadcast_limit=limit,
        **options,
        **TINY,
    )
    rows = result.collect()
    assert naive.bag(rows) == naive.bag(naive.asof(left, right, **options))
    assert spilled(result) == (sj.explain(result).metrics.rows_shuffled > 0) == (limit == 0)
    frames = [
        pd.DataFrame([(k, *v) for k, v in it], columns=["k", "t", name]).sort_values(
            "t", kind="stable"
        )
        for it, name in ((left, "v"), (right, "w"))
    ]
    options["allow_exact_matches"] = options.pop("allow_exact")
    expected = pd.merge_asof(*frames, on="t", by="k", **options).fillna(-1)
    assert {v[1]: w[1] if w else -1 for _, (v, w) in rows} == dict(zip(expected.v, expected.w))


def test_asof_uses_a_broadcast_as_it_is_and_breaks_ties_by_the_inputs_order(sc, monkeypatch):
    def by_locality(rdd, tasks):
        """As on a cluster, where a task reads the partitions that lie near it."""
        fewer = graph.concatenated([graph.picked(rdd, [at]) for at in (2, 0, 1)]).coalesce(1)
        return fewer, [[2, 0, 1]]

    quotes = sc.parallelize([("X", (5, n)) for n in range(3)], 3).cache()
    quotes.count()
    with monkeypatch.context() as patch:
        patch.setattr(graph, "coalesced", by_locality)
        sent = sj.broadcast(quotes)
    trades = sc.parallelize([("X", 5)], 2)
    for direction, expected in (("backward", 2), ("forward", 0)):
        with jobs_run(sc) as jobs:
            result = sj.asof_join(trades, sent, left_time=int, right_time=0, direction=direction)
        assert (jobs, shuffles_since(result)) == ([], 0)
        assert result.collect() == [("X", (5, (5, expected)))]


@pytest.mark.parametrize("tolerance", [float("inf"), Decimal("inf"), np.float32("inf")])
def test_an_infinite_tolerance_is_none(sc, tolerance):
    day, earlier = (sc.parallelize([(0, datetime(year, 1, 1))]) for year in (2020, 1900))
    times = dict.fromkeys(["left_time", "right_time"], lambda it: it)
    assert sj.asof_join(day, earlier, "inner", tolerance=tolerance, **times).count() == 1


def test_asof_uses_many_tasks_for_one_key_and_looks_far_back(sc):
    left = sc.range(20_000, numSlices=2).map(lambda n: ("x", {"at": n if n else None}))
    right = sc.parallelize([("x", -5), ("x", None), ("x", 10**6)], 2)
    result = sj.asof_join(left, right, left_time="at", right_time=lambda t: t, num_partitions=6)
    assert fullest(rows_per_partition(result)) < 1.3
    assert result.map(lambda row: row[1][1]).countByValue() == {-5: 19_999, None: 1}


def test_distinct_counts_are_exact(rdds):
    assert sj.count_distinct(rdds[0], **TINY) == len(naive.cogroup([[(row, 0) for row in A]]))
    assert sj.count_distinct(rdds[0], on=0, match_nulls=False) == len(naive.by_key(A, False))
    result = sj.count_distinct_by_key(rdds[0], **TINY)
    expected = [(key, len(set(values))) for key, (values,) in naive.cogroup([A])]
    assert naive.bag(result.collect()) == naive.bag(expected)
    assert spilled(result)


def test_one_hot_key_is_counted_by_every_task(sc):
    rows = sc.range(20_000, numSlices=2).map(lambda n: {"page": "/", "user": n // 2})
    result = sj.count_distinct_by_key(rows, on="page", value=itemgetter("user"), num_partitions=4)
    assert result.collect() == [("/", 10_000)]
    assert max(sj.explain(result).metrics.rows_per_task) < 3000
