"""Many joins with no action between them."""

from operator import itemgetter

import psutil
import pytest

import sparkjoins as sj
from tests.support import shuffles_since


def workers_in_task(rows):
    """How many of this daemon's workers are there, once the chain behind the rows is running."""
    rows = list(rows)
    return [(len(rows), len(psutil.Process().parent().children()))]


@pytest.mark.parametrize(
    "join",
    [sj.shuffle_join, lambda a, b, **it: sj.broadcast_join(a, b, side="right", **it)],
    ids=["shuffle", "broadcast"],
)
def test_a_hundred_joins_run_in_a_few_workers(sc, join):
    rows = table = sc.range(100, numSlices=1).keyBy(int)
    ((_, before),) = rows.mapPartitions(workers_in_task).collect()
    for _ in range(100):
        rows = join(rows, table, num_partitions=1).mapValues(itemgetter(0))
    ((count, workers),) = rows.mapPartitions(workers_in_task).collect()
    assert count == 100
    assert workers <= before + 2


def test_the_scheduler_meets_one_union_for_each_placed_join(sc):
    first, *others = (sc.parallelize([(1, 1)], 1).partitionBy(2) for _ in range(15))
    for other in others:
        first = sj.shuffle_join(first, other)
    in_one_task = first._jrdd.rdd().getNarrowAncestors().toString()
    assert 1 <= in_one_task.count("PartitionerAwareUnionRDD") <= 6
    assert in_one_task.count("PythonRDD[") == 0
    assert first.count() == 1


@pytest.mark.parametrize(
    "between",
    [lambda rdd: rdd, lambda rdd: rdd.union(rdd.context.emptyRDD())],
    ids=["mapped", "united"],
)
def test_the_chooser_shuffles_once_a_tasks_tables_reach_the_limit(sc, between):
    rows = sc.range(30_000, numSlices=2).map(lambda n: (n % 400, n))
    table = sc.range(400, numSlices=1).map(lambda n: (n, str(n) * 200))
    strategies = []
    for _ in range(3):
        joined = sj.join(rows, table, broadcast_limit="700k")
        strategies.append(sj.explain(joined).strategy)
        rows = between(joined.mapValues(itemgetter(0)))
    assert strategies == ["broadcast", "broadcast", "shuffle"]
    assert rows.count() == 30_000


def test_a_placed_result_is_joined_in_its_own_worker(sc):
    a, b, c = (sc.range(900, numSlices=2).keyBy(int) for _ in range(3))
    first = sj.shuffle_join(a, b)
    second = sj.shuffle_join(first.mapValues(sum), c)
    assert sorted(second.values().collect()) == [(2 * n, n) for n in range(900)]
    assert sj.explain(second).metrics.rows_shuffled == 900
    assert shuffles_since(second, first) == 1
    assert "PythonRDD[" not in second._jrdd.rdd().getNarrowAncestors().toString()


def test_a_function_that_skips_a_row_and_hands_on_the_rest_loses_no_other(sc):
    def without_header(rows):
        next(rows)
        return rows

    a = sc.range(900, numSlices=2).keyBy(int)
    assert (
        sj.shuffle_join(sj.shuffle_join(a, a).mapPartitions(without_header, True), a).count() == 898
    )
