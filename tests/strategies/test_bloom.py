import os
from ast import literal_eval

import pytest

import sparkjoins as sj
from tests import naive
from tests.support import counting, fullest, rows_per_partition, stored_rdds

LEFT = [(n, n) for n in range(60_000)]
RIGHT = [(n, n) for n in range(59_000, 79_000)]


@pytest.fixture(scope="module")
def inputs(sc):
    return sc.parallelize(LEFT, 4), sc.parallelize(RIGHT, 2)


@pytest.mark.parametrize("error_rate", [0.1, 0.01])
def test_unmatched_rows_pass_at_about_the_error_rate(inputs, error_rate):
    result = sj.bloom_join(*inputs, error_rate=error_rate)
    assert result.count() == 1000
    metrics = sj.explain(result).metrics
    assert metrics.rows_shuffled + metrics.rows_filtered == 80_000
    assert 0.3 * error_rate < (metrics.rows_shuffled - 2000) / 78_000 < error_rate
    assert 0 < metrics.bytes_broadcast < 40_000


@pytest.mark.parametrize(
    ("how", "filtered", "droppable"),
    [
        ("semi", ["left", "right"], 78_000),
        ("left", ["right"], 19_000),
        ("anti", ["right"], 19_000),
        ("right", ["left"], 59_000),
        ("full", [], 0),
    ],
)
def test_each_join_type_filters_what_it_may(inputs, how, filtered, droppable):
    result = sj.bloom_join(*inputs, how)
    assert result.count() == len(naive.join(LEFT, RIGHT, how))
    plan = sj.explain(result)
    assert plan.to_dict()["filtered"] == filtered
    assert 0.98 * droppable <= plan.metrics.rows_filtered <= droppable


def test_filters_keep_within_the_broadcast_limit(inputs):
    result = sj.bloom_join(*inputs, broadcast_limit="8k")
    assert result.count() == 1000
    assert sj.explain(result).metrics.bytes_broadcast <= 8192


def test_a_filter_merged_from_several_tasks_has_no_false_negative(sc):
    keys = sc.range(150_000, numSlices=4).map(lambda n: (str(n), None))
    result = sj.bloom_join(keys, keys, "left", error_rate=1e-6)
    assert result.count() == 150_000
    assert sj.explain(result).metrics.rows_filtered == 0


def test_random_keys_give_the_join_of_one_evaluation(sc, tmp_path):
    def logged(name):
        def keys(index, _):
            rows = [(int.from_bytes(os.urandom(2), "big") % 999, (index, n)) for n in range(300)]
            (tmp_path / f"{name}{index}").write_text(repr(rows))
            return rows

        return sc.parallelize([], 2).mapPartitionsWithIndex(keys)

    result = sj.bloom_join(logged("left"), logged("right"))
    rows = result.collect()
    left, right = (
        [row for path in tmp_path.glob(f"{name}*") for row in literal_eval(path.read_text())]
        for name in ("left", "right")
    )
    assert naive.bag(rows) == naive.bag(result.collect()) == naive.bag(naive.join(left, right))

    lost = sj.bloom_join(logged("left"), logged("right"))
    sj.release(lost)
    with pytest.raises(Exception, match="gave other rows"):
        lost.count()


def test_release_frees_the_staged_blocks_and_the_result_recomputes(sc, inputs):
    before = stored_rdds(sc)
    left, evaluated = counting(sc.parallelize(LEFT, 16))
    result = sj.bloom_join(left, inputs[1])
    assert len(stored_rdds(sc) - before) == 2
    assert evaluated.value <= 1.25 * len(LEFT)
    sj.release(result)
    assert stored_rdds(sc) <= before
    assert result.count() == 1000


def test_staged_blocks_of_dropped_results_do_not_pile_up(sc):
    rows = sc.parallelize([(1, 1)], 1)
    before = stored_rdds(sc)
    for _ in range(36):
        sj.bloom_join(rows, rows, "left")
    assert len(stored_rdds(sc) - before) < 24


def test_filtering_and_salting_in_one_join(sc, inputs):
    left = inputs[0] + sc.range(20_000, numSlices=1).map(lambda n: (60_000, n))
    result = sj.bloom_join(left, inputs[1], hot_keys={60_000: (20_000, 1)}, num_partitions=4)
    counts = rows_per_partition(result)
    assert sum(counts) == 21_000
    assert fullest(counts) < 1.2
    assert sj.explain(result).metrics.rows_filtered > 75_000
