import re

import pytest

import sparkjoins as sj
from tests.support import every_strategy, jobs_run


@pytest.fixture(scope="module")
def pairs(sc):
    return sc.parallelize([(1, 1), (2, 2)], 2)


@every_strategy
def test_a_list_is_refused_with_the_way_out(pairs, join):
    with pytest.raises(sj.JoinError, match=r"right input, not a list.*parallelize"):
        join(pairs, [(1, 1)])


def test_rdds_of_two_contexts_are_refused(pairs):
    foreign = object.__new__(type(pairs))
    vars(foreign).update(vars(pairs), ctx=object())
    with pytest.raises(sj.JoinError, match="different SparkContexts"):
        sj.join(pairs, foreign)


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (sj.join, {"how": "sideways"}, "inner, left, right, full, semi, anti"),
        (sj.join, {"how": "cross"}, "sj.cross_join"),
        (sj.join, {"numPartitions": 2}, "Did you mean num_partitions"),
        (sj.join, {"num_partitions": 0}, "positive integer"),
        (sj.join, {"on": 0, "left_on": 1}, "not both"),
        (sj.join, {"on": []}, "a list of names"),
        (sj.join, {"memory_limit": "lots"}, "such as '64m'"),
        (sj.join, {"memory_limit": 0}, "more than zero"),
        (sj.join, {"broadcast_limit": -1}, "such as '64m'"),
        (sj.join, {"where": "v < w"}, "must be a function"),
        (sj.join, {"validate": "1:2"}, "'m:1'"),
        (sj.broadcast_join, {"side": "small"}, "'left' or 'right'"),
        (sj.bloom_join, {"error_rate": 1}, "between 0 and 1"),
        (sj.skew_join, {"hot_keys": "key"}, "a list of hashable keys"),
        (sj.skew_join, {"hot_keys": [[1]]}, "a list of hashable keys"),
        (sj.merge_join, {"partitioner": hash}, "RangePartitioner"),
        (sj.merge_join, {"partitioner": sj.RangePartitioner([1]), "num_partitions": 5}, "2 ranges"),
        (sj.cogroup, {"order_by": [len]}, "1 entries for 2 inputs"),
        (sj.join, {"left_on": ["a", "b"], "right_on": ["a"]}, "2 fields and the right has 1"),
        (sj.shuffle_join, {"broadcast_limit": 0}, "no option broadcast_limit="),
        (sj.cogroup, {"broadcast_limit": 0}, "no option broadcast_limit="),
        (sj.cross_join, {"on": 0}, "no option on="),
        (sj.asof_join, {"left_time": 0, "right_time": 0, "direction": "up"}, "backward"),
        (sj.asof_join, {"left_time": 0, "right_time": 0, "tolerance": -1}, "not negative"),
        (sj.join_aggregate, {"by": 0, "value": len, "combine": len}, "by must be a function"),
    ],
)
def test_a_bad_option_fails_at_the_call_before_any_job(sc, pairs, call, options, message):
    with jobs_run(sc) as jobs, pytest.raises(sj.ArgumentError, match=message):
        call(pairs, pairs, **options)
    assert jobs == []


@pytest.mark.parametrize(
    ("spelling", "how"),
    [("outer", "full"), ("FULL_OUTER", "full"), ("leftouter", "left"), ("left_anti", "anti")],
)
def test_spark_sqls_spellings(pairs, spelling, how):
    assert sj.explain(sj.shuffle_join(pairs, pairs, spelling)).to_dict()["how"] == how


@every_strategy
@pytest.mark.parametrize("count", [1, 5])
def test_the_result_has_the_partitions_asked_for(pairs, join, count):
    result = join(pairs, pairs.mapValues(str), "left", num_partitions=count)
    assert result.getNumPartitions() == count
    assert sorted(result.collect()) == [(1, (1, "1")), (2, (2, "2"))]


def test_explain_wants_the_result_itself(pairs):
    with pytest.raises(sj.JoinError, match="before any map"):
        sj.explain(sj.shuffle_join(pairs, pairs).keys())


def test_a_likely_mistake_gets_its_remedy(sc):
    rows = sc.parallelize([(1, 1)], 1)
    with pytest.raises(sj.ArgumentError, match="pass on='cust'"):
        sj.join(rows, rows, "cust")
    with pytest.raises(sj.ArgumentError, match=r"not 'lefft'\.$"):
        sj.join(rows, rows, "lefft")
    with pytest.raises(sj.ArgumentError, match=r"sj\.broadcast\(rdd\)"):
        sj.join(rows, sc.broadcast({1: 1}))


def test_a_plan_counts_one_of_a_thing_in_the_singular(sc):
    rows = sc.parallelize([(1, 1)], 1)
    joined = sj.join(rows, rows, num_partitions=1)
    joined.count()
    assert "1 partition" in str(sj.explain(joined))
    assert re.findall(r"\b1 (?:hash )?[a-z]+s\b", str(sj.explain(joined))) == []
