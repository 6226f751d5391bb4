"""A DataFrame stands for its `rdd`."""

import json
from operator import attrgetter, itemgetter

import pytest
from pyspark.sql import Row

import sparkjoins as sj
from sparkjoins.api.inputs import open_inputs
from sparkjoins.api.options import Options
from sparkjoins.spark.tables import Table, classic_dataframe
from tests import naive
from tests.dataframes.types import FLAT, OTHERS, RECENT, seeds, with_columns
from tests.support import jobs_run

pytestmark = pytest.mark.usefixtures("arrow")


def reads_arrow(given):
    source = open_inputs([given], Options(), [[]]).sources[0]
    return b"ArrowRows" in source.reading._pickled


def records(frame):
    """In their order, through one of our calls."""
    one = sj.broadcast(frame.sparkSession.sparkContext.parallelize([0]), on=[])
    return sj.join(frame, one, left_on=lambda row: ()).values().keys()


def shown(rdd):
    return rdd.map(repr).glom().collect()


@pytest.mark.parametrize("is_allowed", [True, False])
def test_flat_columns_are_read_as_spark_gives_them(spark, saved, is_allowed):
    frame = saved(with_columns(seeds(spark), FLAT).toDF(*map("c{}".format, range(len(FLAT)))))
    spark.sparkContext._conf.set("spark.sparkjoins.arrow", str(is_allowed))
    try:
        assert reads_arrow(frame) == is_allowed
        assert shown(records(frame)) == shown(frame.rdd)
    finally:
        spark.sparkContext._conf.set("spark.sparkjoins.arrow", "true")


@pytest.mark.parametrize("on", ["c0", ["c1", -1]])
def test_columns_that_go_straight_to_the_shuffle_arrive_as_sparks_rows(spark, saved, on):
    frame = saved(with_columns(seeds(spark), FLAT).toDF(*map("c{}".format, range(len(FLAT)))))
    nothing = spark.sparkContext.parallelize([], 1)

    def rows(given):
        joined = sj.shuffle_join(given, nothing, "left", left_on=on, memory_limit="200k")
        return sorted(joined.map(repr).collect()), sj.explain(joined).metrics.rows_shuffled

    assert rows(frame) == rows(frame.rdd.map(lambda row: row))


def test_a_spark_that_lacks_a_method_is_named(spark, monkeypatch):
    monkeypatch.setattr(Table, "_is_repeatable", lambda table: table.java.gone())
    with pytest.raises(sj.UnsupportedSparkError, match="gone"):
        sj.bloom_join(spark.range(9), spark.sparkContext.parallelize([(1, 1)]), left_on="id")


@pytest.mark.parametrize("name", [*OTHERS, *RECENT])
def test_every_other_type_is_too(spark, name):
    try:
        frame = with_columns(seeds(spark, count=50), {"n": "n", name: {**OTHERS, **RECENT}[name]})
        expected = shown(frame.rdd)
    except Exception:
        if name in RECENT:
            pytest.skip("this Spark gives Python no such type")
        raise
    assert shown(records(frame)) == expected


def test_odd_names_and_empty_tables(spark):
    frame = spark.range(3).selectExpr("id", "id + 1 AS id", "id AS `a.b`", "id AS count")
    assert reads_arrow(frame)
    assert shown(records(frame)) == shown(frame.rdd)
    assert sj.join(frame, frame, on="a.b").count() == 3
    assert sj.join(frame.where("false"), frame, "right", on="count").count() == 3


def test_every_call_takes_a_dataframe(spark, saved):
    frame = saved(spark.range(60, numPartitions=2).selectExpr("id % 20 AS k", "id AS t"))
    small = spark.range(10, numPartitions=1).selectExpr("id AS k", "id * 2 AS t")
    times = {"left_time": "t", "right_time": "t"}
    calls = [
        lambda a, b: sj.join(a, b),
        lambda a, b: sj.merge_join(a, b, "full", on="k"),
        lambda a, b: sj.skew_join(a, b, on=["k"]),
        lambda a, b: sj.join(a, sj.broadcast(b, on="k"), left_on="k"),
        lambda a, b: sj.join_all([a, b, b], on="k"),
        lambda a, b: sj.star_join(a, {"b": sj.Dimension(b, on="k")}),
        lambda a, b: sj.asof_join(a, b, on="k", **times),
        lambda a, b: sj.interval_join(a, b, on=[], left_start="t", right_start="k", right_end="t"),
        lambda a, b: sj.cogroup(a, b, on="k", order_by="t"),
        lambda a, b: sj.cross_join(a, b),
        lambda a, b: sj.self_pairs(a, "t", on="k"),
        lambda a, b: sj.count_distinct_by_key(a, "t", on="k"),
        lambda a, b: sj.RangePartitioner.fit(a, on="k").partition(a, on="k"),
    ]
    plain = [it.rdd.map(lambda row: row) for it in (frame, small)]
    for call in calls:
        assert naive.bag(call(frame, small).collect()) == naive.bag(call(*plain).collect()) != {}
    assert sj.diagnose(frame, small, on="k").pairs == 30
    assert sj.count_distinct(frame, on="k") == 20


def test_the_chooser_thins_a_table_in_the_jvm(spark, saved):
    frame = saved(spark.range(400_000, numPartitions=1).selectExpr("id % 50000 AS k", "rand(1) x"))
    plan = sj.plan(frame, frame, "full", on="k").to_dict()
    assert 360_000 < plan["inputs"]["left"]["rows"] < 440_000
    assert not plan["inputs"]["left"]["exact"]
    json.dumps(plan)


def test_install_reads_a_dataframes_rdd_through_arrow(spark, saved):
    path = saved(with_columns(seeds(spark), {"k": "small % 7", "at": FLAT["date"], "text": "text"}))
    before = vars(classic_dataframe())["rdd"]

    def program():
        rows = path.select("*").rdd.keyBy(attrgetter("k"))
        return rows, sorted(map(repr, rows.groupByKey(2).mapValues(list).collect()))

    plain, expected = program()
    with sj.install():
        rows, found = program()
        with jobs_run(spark.sparkContext) as jobs:
            rows.join(rows)
        assert reads_arrow(rows)
    assert (found, jobs) == (expected, [])
    assert not reads_arrow(plain)
    assert vars(classic_dataframe())["rdd"] is before


def test_rows_that_spark_has_cached_are_read_from_there(spark):
    frame = spark.range(10)
    assert reads_arrow(frame)
    frame.rdd.cache().count()
    assert not reads_arrow(frame)
    frame.rdd.unpersist()


def test_a_tables_shuffle_runs_once(spark):
    calls = spark.sparkContext.accumulator(0)
    rows = spark.sparkContext.range(500, numSlices=2).map(lambda n: calls.add(1) or (n % 50,))
    totals = spark.createDataFrame(rows, "k long").groupBy("k").count()
    few = spark.sparkContext.parallelize([Row(k=1)], 1)
    joined = sj.bloom_join(totals, few, on="k")
    assert joined.values().map(itemgetter(0)).collect() == [(1, 10)]
    assert (calls.value, sj.explain(joined).metrics.rows_shuffled) == (500, 2)


def test_what_cannot_be_read_is_refused_at_the_call(spark):
    frame = spark.range(3).selectExpr("id", "id AS sum", "id AS at")
    stream = spark.readStream.format("rate").load()
    remote = type("DataFrame", (), {"__module__": "pyspark.sql.connect.dataframe"})()
    for words, call in {
        "streaming DataFrame": lambda: sj.join(stream, frame, on="id"),
        "Spark Connect": lambda: sj.join(frame, remote, on="id"),
        "no column 'ID' in the left input": lambda: sj.join(frame, frame, on="ID"),
        "Did you mean 'sum'": lambda: sj.broadcast(frame, on=["id", "summ"]),
        "no column 3": lambda: sj.diagnose(frame, frame, on=3),
        "not .key, value. pairs": lambda: sj.join(frame, frame),
        "'t' in the right": lambda: sj.asof_join(frame, frame, on=0, left_time=1, right_time="t"),
        "'x' in the fact": lambda: sj.star_join(
            frame, {"a": sj.Dimension(frame, left_on="x", right_on="id")}
        ),
        "'y' in the input": lambda: sj.self_pairs(frame, "y", on="id"),
    }.items():
        with pytest.raises(sj.ArgumentError, match=words):
            call()


def test_functions_between_a_table_and_a_call_always_run(spark):
    def programs():
        rows = spark.range(3, numPartitions=1).selectExpr("id", "id").rdd
        negated = rows.map(lambda row: (row[0], -row[1])).cache()
        after = negated.mapValues(str)
        negated.unpersist()
        barred = rows.barrier().mapPartitions(lambda some: [(key, "b") for key, _ in some])
        return [sorted(sj.cogroup(it).collect()) for it in (after, barred)]

    expected = programs()
    with sj.install():
        assert programs() == expected


def test_a_change_to_a_dataframes_schema_object_changes_no_row(spark):
    frame = spark.range(2).selectExpr("id", "id * 10")
    frame.schema.add("extra", "long")
    assert sorted(sj.join(frame, frame).collect()) == [(0, (0, 0)), (1, (10, 10))]
