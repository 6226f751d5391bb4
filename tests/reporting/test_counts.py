"""The report's rows, against inputs whose counts are known."""

import gc
import json
import sys
import weakref
from decimal import Decimal
from operator import add

import numpy as np
import pytest
from pyspark import TaskContext

import sparkjoins as sj
from sparkjoins.execution import ledger, timing
from tests import naive
from tests.support import every_strategy, jobs_run

# Three left rows in four have a match, and two right rows in three.
LEFT, RIGHT = [(n % 400, n) for n in range(2000)], [(n, n) for n in range(100, 550)]


def lines():
    return sj.report().to_dict()["lines"]


def next_line():
    return sys._getframe(1).f_lineno + 1


@pytest.fixture
def inputs(sc):
    return sc.parallelize(LEFT, 3), sc.parallelize(RIGHT, 2)


@every_strategy
@pytest.mark.parametrize("how", ["inner", "left", "semi"])
def test_a_join_has_the_known_counts(inputs, join, how):
    result = join(*inputs, how)
    result.count()
    (row,), plan = lines(), sj.explain(result)
    assert row["strategies"] == [plan.strategy]
    assert row["rows_in"] == {"left": 2000, "right": 450}
    assert row["rows_out"] == len(naive.join(LEFT, RIGHT, how))
    is_left_sent = plan.to_dict()["broadcast"] == ["left"]
    assert row["matched"] == (
        {"input": "right", "share": 2 / 3} if is_left_sent else {"input": "left", "share": 0.75}
    )
    assert (row["bytes_shuffled"] > 0) == (plan.metrics.rows_shuffled > 0)
    assert row["task_seconds"] > 0


def test_a_left_row_that_is_copied_to_many_tasks_matches_once(sc):
    left = sc.parallelize([(0, n) for n in range(300)] + [(n, n) for n in range(1, 101)], 4)
    sj.skew_join(left, sc.range(300, numSlices=4).keyBy(lambda n: 0), num_partitions=4).count()
    assert lines()[0]["matched"] == {"input": "left", "share": 0.75}


def test_one_left_row_that_meets_a_hot_key_has_matched(sc):
    hot = sc.range(3000, numSlices=8).keyBy(lambda n: 1)
    sj.skew_join(sc.parallelize([(1, 1)], 1), hot, num_partitions=4).count()
    assert (lines()[0]["matched"]["share"], sj.report().to_dict()["advice"]) == (1, [])


def test_a_table_that_is_filtered_in_its_scan_has_no_share_but_may_match_nothing(spark, sc):
    sj.bloom_join(spark.range(1000), sc.parallelize([("1", 1)]), left_on="id").count()
    assert lines()[0]["matched"] is None
    assert [it["kind"] for it in sj.report().to_dict()["advice"]] == ["no match"]


@pytest.mark.parametrize(
    "keys",
    [[np.int64(1), ("a", "b")], [np.int64(1), Decimal(2)], [10**5000] * 3000],
    ids=["a tuple", "a Decimal", "too long to print"],
)
def test_looking_for_the_hot_key_fails_on_no_key(sc, keys):
    rows = sc.parallelize([(key, 0) for key in keys], 1)
    with sj.install():
        assert rows.groupByKey(1).count() == rows.reduceByKey(max, 1).count() == len(set(keys))


def test_a_call_works_whatever_its_module_holds_and_leaves_its_call_site(sc, inputs):
    sc.setLocalProperty("callSite.short", "mine")
    try:
        eval("sj.join(*inputs, 'full')", {"sj": sj, "inputs": inputs, "get_ipython": None})
        assert sc.getLocalProperty("callSite.short") == "mine"
    finally:
        sc.setLocalProperty("callSite.short", None)


STOCK = {
    "leftOuterJoin": (lambda a, b: a.leftOuterJoin(b), [2000, 450], 2000),
    "subtractByKey": (lambda a, b: a.subtractByKey(b), [2000, 450], 500),
    "cogroup": (lambda a, b: a.cogroup(b), [2000, 450], 550),
    "reduceByKey": (lambda a, b: a.reduceByKey(add), [2000], 400),
    "foldByKey": (lambda a, b: a.foldByKey(0, add), [2000], 400),
    "groupBy": (lambda a, b: a.groupBy(lambda row: row[0] % 7), [2000], 7),
    "distinct": (lambda a, b: a.keys().distinct(), [2000], 400),
    "partitionBy": (lambda a, b: a.partitionBy(2), [2000], 2000),
    "sortBy": (lambda a, b: a.sortBy(sum), [2000], 2000),
}


@pytest.mark.parametrize("name", STOCK)
def test_a_call_that_was_taken_over_has_its_own_name_and_counts(inputs, name):
    call, rows_in, rows_out = STOCK[name]
    with sj.install():
        call(*inputs).count()
    (row,) = lines()
    assert (row["call"], row["calls"], row["line"]) == (name, 1, call.__code__.co_firstlineno)
    assert (list(row["rows_in"].values()), row["rows_out"]) == (rows_in, rows_out)


OPERATORS = {
    "star_join": (lambda a, b: sj.star_join(a, {"b": sj.Dimension(b, left_on=0)}), 1500),
    "asof_join": (lambda a, b: sj.asof_join(a, b, left_time=int, right_time=int), 2000),
    "join_all": (lambda a, b: sj.join_all([a, b]), 1500),
    "join_aggregate": (lambda a, b: sj.join_aggregate(a, b, by=min, value=max, combine=add), 300),
    "cross_join": (sj.cross_join, 900_000),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_has_the_known_counts(inputs, name):
    call, rows_out = OPERATORS[name]
    call(*inputs).count()
    (row,) = lines()
    assert (row["call"], row["rows_out"]) == (f"sj.{name}", rows_out)
    assert list(row["rows_in"].values()) == [2000, 450]


def test_bytes_and_the_fullest_task(sc):
    rows = sc.range(400, numSlices=2).map(lambda n: (n % 4 == 0, f"{n:01000}"))
    result = sj.cogroup(rows, num_partitions=2, memory_limit="100k")
    result.count()
    (row,) = lines()
    assert 400_000 < row["bytes_shuffled"] < 480_000
    assert row["bytes_spilled"] == sj.explain(result).metrics.bytes_spilled > 0
    assert row["fullest_task"] == 301 / 201


def test_a_loop_is_one_row_even_once_its_first_calls_are_folded(inputs, monkeypatch):
    monkeypatch.setattr(ledger, "_MOST_CALLS", 2)
    monkeypatch.setattr(ledger, "_CALLS_BETWEEN_COUNTS", 1)
    for _ in range(4):
        line = next_line()
        sj.shuffle_join(*inputs).count()
    (row,) = lines()
    assert (row["line"], row["calls"], row["rows_out"]) == (line, 4, 6000)
    assert __file__.endswith(row["file"])
    assert len(ledger.ledgers()[0].latest_calls()) == 2
    assert "sj.shuffle_join x4" in str(sj.report())


def test_a_call_that_is_left_to_stock_says_why(inputs):
    placed = inputs[0].partitionBy(2)
    with sj.install():
        placed.groupByKey(2).count()
    (row,) = lines()
    assert (row["left_to_stock"], row["rows_out"]) == (["no row has to move"], None)
    assert "groupByKey, because no row has to move." in str(sj.report())


def test_a_task_that_runs_again_counts_once_and_a_failure_leaves_a_report(inputs):
    joined = sj.shuffle_join(*inputs)
    assert lines()[0]["rows_out"] is None
    with pytest.raises(Exception, match="ZeroDivisionError"):
        joined.map(lambda row: 1 / TaskContext.get().partitionId()).count()
    assert lines()[0]["matched"] is None
    assert joined.count() == joined.count() == lines()[0]["rows_out"] == 1500
    assert lines()[0]["rows_in"] == {"left": 2000, "right": 450}


def test_it_runs_no_job_and_holds_no_rdd(sc):
    rows = sc.range(10).keyBy(int)
    joined = sj.join(rows, rows)
    joined.count()
    references = [weakref.ref(rows), weakref.ref(joined)]
    del rows, joined
    gc.collect()
    with jobs_run(sc) as jobs:
        assert lines()[0]["rows_out"] == 10
    assert (jobs, [it() for it in references]) == ([], [None, None])


def test_the_costliest_line_comes_first(inputs):
    sj.shuffle_join(*inputs)
    sj.cogroup(*inputs).count()
    assert [row["call"] for row in lines()] == ["sj.cogroup", "sj.shuffle_join"]


def test_calls_that_share_a_task_divide_its_time(monkeypatch):
    clock = [0]
    monkeypatch.setattr(timing, "perf_counter", lambda: clock[0])
    inner = []

    def spending(seconds, chunks):
        for chunk in chunks:
            clock[0] += seconds
            yield chunk

    def reading():
        inner.append(timing.TimedChunks(lambda: spending(1, "ab")))
        return spending(10, inner[0])

    outer = timing.TimedChunks(reading)
    assert list(spending(100, outer)) == ["a", "b"]
    assert (inner[0].seconds, outer.seconds) == (2, 220)


def test_sparks_stages_are_named_by_the_users_call_and_line(sc, inputs):
    with jobs_run(sc) as jobs, sj.install():
        line = next_line()
        sj.join(inputs[0].reduceByKey(add), inputs[1], "full").count()
    tracker = sc.statusTracker()
    names = [
        tracker.getStageInfo(it).name for job in jobs for it in tracker.getJobInfo(job).stageIds
    ]
    site = f"{lines()[0]['file']}:{line}"
    assert {it for it in names if not it.startswith("count at")} == {
        f"reduceByKey at {site}",
        f"sj.join at {site}",
    }
    assert sc.getLocalProperty("callSite.short") is None


def test_keys_and_paths_stay_text(sc):
    rows = sc.range(120_000, numSlices=2).map(lambda n: ("<i>\n$x$", n))
    with sj.install():
        exec(compile("rows.groupByKey(2).count()", "<b>\x1b.py", "exec"), {"rows": rows})
    report = sj.report()
    assert "\x1b" not in str(report)
    assert r"'<i>\n$x$'" in str(report)
    html = report._repr_html_()
    assert "&lt;i&gt;" in html
    assert "&lt;b&gt;" in html
    assert "<i>" not in html
    assert json.loads(json.dumps(report.to_dict())) == report.to_dict()


def test_with_no_call_it_says_so():
    assert str(sj.report()).startswith("No keyed call")
    assert "No keyed call" in sj.report()._repr_html_()
