import inspect

import pytest
from pyspark import RDD

import sparkjoins as sj
from tests.support import jobs_run, obeys_its_partitioner

METHODS = ["join", "leftOuterJoin", "rightOuterJoin", "fullOuterJoin"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [None, 3])
def test_a_program_sees_no_difference(sc, method, count):
    left = sc.parallelize([(1, "a", "extra"), (2, "b"), (None, "c"), "ox"], 2)
    right = sc.parallelize([(1, "x"), (1, "y"), (3, "z"), (None, None)], 3)
    stock, signature = getattr(left, method)(right, count), inspect.signature(getattr(RDD, method))
    with sj.install(), jobs_run(sc) as jobs:
        assert inspect.signature(getattr(RDD, method)) == signature
        result = getattr(left, method)(other=right, numPartitions=count)
    assert jobs == []
    assert sj.explain(result).strategy == "shuffle"
    assert result.partitioner == stock.partitioner
    as_text = [it.map(repr).glom().map(sorted).collect() for it in (result, stock)]
    assert as_text[0] == as_text[1]


def test_a_custom_partitioner_becomes_the_hash_as_in_stock(sc):
    rows = sc.parallelize([(n, n) for n in range(9)], 2).partitionBy(2, lambda key: key // 3)
    with sj.install():
        result = rows.join(rows)
    assert result.partitioner == rows.join(rows).partitioner
    assert obeys_its_partitioner(result)


def test_auto_uses_the_chooser(sc):
    rows = sc.parallelize([(1, "a", "extra")], 2)
    with sj.install(auto=True):
        result = rows.leftOuterJoin(rows)
    assert sj.explain(result).strategy == "broadcast"
    assert result.collect() == [(1, ("a", "a"))]


def test_installing_is_idempotent_and_nests():
    originals = [getattr(RDD, name) for name in METHODS]
    sj.install()
    sj.install()
    outer = RDD.join
    with sj.install(auto=True):
        assert RDD.join is not outer
    assert RDD.join is outer is not originals[0]
    sj.uninstall()
    sj.uninstall()
    assert [getattr(RDD, name) for name in METHODS] == originals
