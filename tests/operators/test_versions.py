"""Dimensions whose records are valid for a span of time."""

from datetime import date
from random import Random

import pytest

import sparkjoins as sj
from tests import naive
from tests.support import NAN, counting, fullest, rows_per_partition, shuffles_since

random = Random(5)
VERSIONS = {"at": "at", "valid_from": "since", "valid_to": "until"}


def time():
    return random.choice([*range(40), 7.5, None, NAN])


def history(keys, count):
    """With gaps, overlaps, open ends and empty spans."""
    starts = [time() for _ in range(count)]
    return [
        {
            "id": random.choice(keys),
            "since": start,
            "until": random.choice([None, *[(start or 0) + it for it in (0, 1, 3, 3, 9)]]),
            "maker": random.choice([*range(6), None]),
            "at": time(),
        }
        for start in starts
    ]


SALES = [
    {"n": n, "sku": random.choice([0] * 9 + [*range(20), None, NAN]), "at": time()}
    for n in range(600)
]
PRICES, MAKERS = history([*range(16), None], 150), history([*range(5), None], 25)


def naive_star(hows, match_nulls):
    rows = [{"fact": sale} for sale in SALES]
    steps = [("price", "fact", "sku", PRICES), ("maker", "price", "maker", MAKERS)]
    for (name, via, key, table), how in zip(steps, hows):
        points = [
            (NAN, (None, row)) if row[via] == "?" else (row[via][key], (row[via]["at"], row))
            for row in rows
        ]
        spans = [(it["id"], (it["since"], it["until"], it)) for it in table]
        found = naive.interval_join(
            points, spans, how, (False, True), "left", match_nulls=match_nulls
        )
        rows = [{**v[1], name: w[2] if w else "?"} for _, (v, w) in found]
    return rows


@pytest.mark.parametrize("hows", [("inner",) * 2, ("left",) * 2, ("left", "inner")], ids="-".join)
@pytest.mark.parametrize(("limit", "shuffles"), [("1m", 0), ("20k", 1), (0, 2)])
def test_rows_are_the_naive_ones(sc, hows, limit, shuffles):
    sales, prices, makers = (sc.parallelize(it, 2) for it in (SALES, PRICES, MAKERS))
    dimensions = {
        "price": sj.Dimension(prices, left_on="sku", right_on="id", how=hows[0], **VERSIONS),
        "maker": sj.Dimension(
            makers, via="price", left_on="maker", right_on="id", how=hows[1], **VERSIONS
        ),
    }
    match_nulls = hows[1] == "inner"
    options = {"missing": "?", "match_nulls": match_nulls, "memory_limit": "12k"}
    result = sj.star_join(sales, dimensions, broadcast_limit=limit, **options)
    expected = naive_star(hows, match_nulls)
    assert len(expected) > 250
    assert naive.bag(row.asDict() for row in result.collect()) == naive.bag(expected)
    assert shuffles_since(result) == shuffles
    assert (sj.explain(result).metrics.bytes_spilled > 0) == (shuffles > 0)


@pytest.mark.parametrize("how", ["inner", "left"])
@pytest.mark.parametrize("limit", ["1m", 0])
def test_versions_that_never_overlap_give_the_naive_rows(sc, how, limit):
    spans = [(None, 3), (3, 7.5), (9, 10), (10, 10), (12, 30), (31, NAN)]
    prices = [(key, span) for key in (0, 1, 2, None) for span in spans[(key or 0) * 2 :]]
    price = sj.Dimension(
        sc.parallelize(prices), left_on="sku", at="at", valid_from=0, valid_to=1, how=how
    )
    result = sj.star_join(sc.parallelize(SALES, 2), {"price": price}, broadcast_limit=limit)
    points = [(sale["sku"], (sale["at"], sale)) for sale in SALES]
    expected = naive.interval_join(points, prices, how, (False, True), "left")
    assert naive.bag(map(tuple, result.collect())) == naive.bag((v[1], w) for _, (v, w) in expected)
    assert shuffles_since(result) == (limit == 0)


def test_a_lone_dimension_that_proves_too_large_is_shuffled(sc):
    hidden = sc.range(900, numSlices=1).map(lambda n: (n, str(n) * 200)) + sc.parallelize([], 15)
    facts, evaluated = counting(sc.range(900, numSlices=2))
    result = sj.star_join(facts, {"a": sj.Dimension(hidden, left_on=int)}, broadcast_limit="300k")
    assert (result.count(), evaluated.value, sj.explain(result).strategy) == (900, 900, "shuffle")


def test_a_hot_key_is_spread_with_all_its_versions(sc):
    sales = sc.range(120_000, numSlices=8).map(lambda n: (n if n % 10 == 0 else -1, n % 100))
    prices = sc.parallelize([(-1, (n, n + 10)) for n in range(0, 100, 10)], 1)
    price = sj.Dimension(prices, left_on=0, at=1, valid_from=0, valid_to=1, how="left")
    result = sj.star_join(sales, {"price": price}, broadcast_limit=0, num_partitions=4)
    assert sj.explain(result).hot_keys == [-1]
    assert fullest(rows_per_partition(result)) < 1.3
    is_right = result.map(lambda row: row.price and row.price[0] == row.fact[1] // 10 * 10)
    assert is_right.countByValue() == {True: 108_000, None: 12_000}


@pytest.mark.parametrize("limit", ["1m", 0])
def test_validate_refuses_just_the_overlap_that_doubles_a_row(sc, limit):
    prices = sc.parallelize([("a", (0, 10)), ("a", (10, 20)), ("a", (15, None))])
    price = sj.Dimension(prices, left_on=0, at=1, valid_from=0, valid_to=1, validate="m:1")

    def count(*times):
        sales = sc.parallelize([("a", it) for it in times])
        return sj.star_join(sales, {"price": price}, broadcast_limit=limit).count()

    assert count(0, 10, 10, 20) == 4
    with pytest.raises(Exception, match=r"DuplicateKeyError: \('a', 15\) .* matches several rows"):
        count(0, 15)


def test_tables_a_broadcast_no_key_and_one_bound(spark):
    spring, summer = date(2025, 4, 1), date(2025, 7, 1)
    sales = spark.createDataFrame([(1, spring), (1, summer)], "sku long, at date")
    prices = spark.createDataFrame(
        [(1, None, summer, 5), (1, summer, None, 6)], "sku long, since date, until date, price long"
    )

    def found(table, **options):
        result = sj.star_join(sales, {"p": sj.Dimension(table, at="at", **options)})
        return sorted(sj.to_dataframe(result).select("at", "price").collect())

    both = {"valid_from": "since", "valid_to": "until"}
    assert found(prices, on="sku", **both) == [(spring, 5), (summer, 6)]
    assert found(sj.broadcast(prices, on="sku"), left_on="sku", **both) == [
        (spring, 5),
        (summer, 6),
    ]
    assert found(prices, on=[], valid_to="until") == [(spring, 5), (spring, 6), (summer, 6)]
    with pytest.raises(sj.ArgumentError, match="Did you mean 'since'"):
        found(prices, on="sku", valid_from="sinc")


def test_swapped_bounds_are_a_warning(sc):
    price = sj.Dimension(sc.parallelize([(0, (1, 9))]), left_on=0, at=1, valid_from=1, valid_to=0)
    with pytest.warns(UserWarning, match="price input .* valid_from and valid_to swapped"):
        sj.star_join(sc.parallelize([(0, 5)]), {"price": price})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"at": "at"}, "needs at="),
        ({"valid_from": "since", "valid_to": "until"}, "needs at="),
        ({**VERSIONS, "validate": "1:1"}, "must be 'm:1'"),
        ({**VERSIONS, "at": 1.5}, "at must be a function"),
        ({"where": max}, "^Dimension has no option where="),
    ],
)
def test_bad_options_are_refused(sc, options, words):
    with pytest.raises(sj.ArgumentError, match=words):
        sj.Dimension(sc.parallelize([]), on="id", **options)
