import warnings
from datetime import datetime
from random import Random

import pandas as pd
import pytest

import sparkjoins as sj
from tests import naive
from tests.support import NAN, fullest, jobs_run, rows_per_partition

SHAPES = {"points left": (False, True), "points right": (True, False), "overlap": (True, True)}


def spans(seed, count):
    """Mostly one key. Short, long, empty and unbounded intervals."""
    random = Random(seed)

    def span(n):
        start = random.randrange(3000)
        end = start + random.choice([-1, 0, *range(1, 20), 900])
        odd = random.choice([(None, end), (start, None), (NAN, end), (start, NAN)])
        return (*(odd if n % 67 == 9 else (start, end)), n)

    return [(random.choice([0] * 12 + [1, None, NAN]), span(n)) for n in range(count)]


LEFT, RIGHT = spans(1, 500), spans(2, 300)


def bounds(ends):
    return {
        "left_start": 0,
        "right_start": 0,
        "left_end": 1 if ends[0] else None,
        "right_end": 1 if ends[1] else None,
    }


@pytest.mark.parametrize("how", naive.HOWS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "where", [None, lambda v, w: (v[2] + w[2]) % 5 == 0], ids=["plain", "where"]
)
def test_slices_give_the_naive_rows(sc, monkeypatch, how, shape, where):
    monkeypatch.setattr("sparkjoins.planning.costs.ASSUMED", {"row waited for": 1.0})
    closed = Random(how + shape).choice(["left", "right", "both", "neither"])
    options = {"closed": closed, "where": where, "missing": "?", "match_nulls": where is None}
    inputs = sc.parallelize(LEFT, 2), sc.parallelize(RIGHT, 1)
    limits = {"num_partitions": 4, "memory_limit": "12k", "broadcast_limit": 0}
    result = sj.interval_join(*inputs, how, **bounds(SHAPES[shape]), **options, **limits)
    expected = naive.interval_join(LEFT, RIGHT, how, SHAPES[shape], **options)
    assert naive.bag(result.collect()) == naive.bag(expected)
    plan = sj.explain(result)
    assert plan.hot_keys[0] == 0
    assert plan.metrics.bytes_spilled > 0


@pytest.mark.parametrize("how", ["inner", "left", "right", "anti"])
def test_a_small_side_is_broadcast(sc, how):
    inputs = sc.parallelize(LEFT, 2), sc.parallelize(RIGHT, 2)
    result = sj.interval_join(*inputs, how, **bounds((True, True)))
    assert naive.bag(result.collect()) == naive.bag(
        naive.interval_join(LEFT, RIGHT, how, (True, True), "left")
    )
    assert sj.explain(result).strategy == "broadcast"
    assert sj.explain(result).metrics.rows_shuffled == 0


def test_with_no_key_the_work_is_still_spread(sc):
    addresses = sc.range(40_000, numSlices=2).map(lambda n: {"ip": f"{n:06}"})
    blocks = sc.range(0, 40_000, 10, numSlices=2).map(lambda n: (f"{n:06}", f"{n + 9:06}"))
    result = sj.interval_join(
        addresses,
        blocks,
        on=[],
        left_start="ip",
        right_start=0,
        right_end=1,
        closed="both",
        broadcast_limit=0,
        num_partitions=6,
    )
    counts = rows_per_partition(result)
    assert sum(counts) == 40_000
    assert fullest(counts) < 1.3
    assert sj.explain(result).metrics.rows_shuffled < 44_000 + 50
    assert result.first()[0] == ()


def test_an_end_that_pandas_left_missing_is_unbounded(sc):
    spring = datetime(2025, 4, 1)
    history = pd.DataFrame([(None, spring), (spring, None)])
    versions = sc.parallelize(list(history.itertuples(name=None)), 1)
    days = sc.parallelize([*(datetime(2025, month, 1) for month in range(1, 13)), pd.NaT], 1)
    result = sj.interval_join(
        days, versions, on=[], left_start=lambda day: day, right_start=1, right_end=2
    )
    found = sorted((day.month, version[0]) for day, version in result.values().collect())
    assert found == [(month, int(month >= 4)) for month in range(1, 13)]


def test_asof_needs_no_key_either(sc):
    result = sj.asof_join(
        sc.parallelize([5, 9]), sc.parallelize([4, 8]), on=[], left_time=int, right_time=int
    )
    assert sorted(result.collect()) == [((), (5, 4)), ((), (9, 8))]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "left_end, right_end or both"),
        ({"left_end": 1, "closed": "open"}, "closed must be one of"),
    ],
)
def test_bad_bounds_fail_at_the_call(sc, options, message):
    rows = sc.parallelize(LEFT)
    with jobs_run(sc) as jobs, pytest.raises(sj.ArgumentError, match=message):
        sj.interval_join(rows, rows, left_start=0, right_start=0, **options)
    assert jobs == []


def test_bounds_with_no_order_are_named(sc):
    points, ranges = sc.parallelize([(0, "a")]), sc.parallelize([(0, (1, 2))])
    with pytest.raises(Exception, match=r"'a' \(str\)") as raised:
        sj.interval_join(points, ranges, left_start=str, right_start=0, right_end=1).count()
    assert "shuffle_join" not in str(raised.value)
    with pytest.raises(sj.KeyOrderError, match="shuffle_join"):
        sj.merge_join(sc.parallelize([("a", 0)]), ranges)


@pytest.mark.parametrize("prepare", [lambda rdd: rdd, sj.broadcast], ids=["rdd", "broadcast"])
def test_swapped_bounds_are_a_warning_at_the_users_line(sc, prepare):
    points, ranges = sc.parallelize([(0, 5)]), prepare(sc.parallelize([(0, (1, 9)), (0, (2, 7))]))
    with pytest.warns(UserWarning, match="right_start and right_end swapped") as caught:
        sj.interval_join(points, ranges, left_start=int, right_start=1, right_end=0)
    assert caught.pop(UserWarning).filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        sj.interval_join(points, ranges, left_start=int, right_start=0, right_end=1)


@pytest.mark.parametrize("how", ["inner", "semi", "full"])
@pytest.mark.parametrize("limit", [0, "1m"])
def test_validate_refuses_just_the_overlap_that_doubles_a_row(sc, monkeypatch, how, limit):
    monkeypatch.setattr("sparkjoins.planning.costs.ASSUMED", {"row waited for": 1.0})
    versions = [(0, (n, n + 10)) for n in range(0, 3000, 10)] + [(0, (2001, 2003))]
    points = [(0, (n,)) for n in range(0, 3000, 5)]

    def joined(points):
        inputs = sc.parallelize(points, 4), sc.parallelize(versions, 1)
        options = {"validate": "m:1", "broadcast_limit": limit, "num_partitions": 4}
        return sj.interval_join(*inputs, how, **bounds((False, True)), **options)

    result = joined(points)
    expected = naive.interval_join(points, versions, how, (False, True), "left")
    assert naive.bag(result.collect()) == naive.bag(expected)
    assert sj.explain(result).strategy == ("broadcast" if limit and how != "full" else "skew")
    with pytest.raises(Exception, match=r"DuplicateKeyError: \(2002,\) in the left input"):
        joined([*points, (0, (2002,))]).count()
