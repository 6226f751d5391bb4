"""Every strategy and join type against the naive join, and against Spark SQL."""

import pytest
from chispa import assert_df_equality

import sparkjoins as sj
from tests import naive
from tests.support import STRATEGIES, every_strategy, messy_rows, obeys_its_partitioner

# -1 is hot on both sides, -2 and -3 on one side only.
LEFT, RIGHT = messy_rows(1, 500, hot=[-1, -1, -2]), messy_rows(90, 400, hot=[-1, -3])
TINY_BUDGET = "12k"
every_how = pytest.mark.parametrize("how", naive.HOWS)


@pytest.fixture(scope="module")
def inputs(sc):
    """One input that the JVM holds as frames, and one that Python has to compute."""
    return sc.parallelize(LEFT, 2), sc.parallelize(RIGHT, 2).map(tuple)


@every_how
@every_strategy
def test_rows_are_the_naive_joins(inputs, join, how):
    result = join(*inputs, how, missing=sj.MISSING, memory_limit=TINY_BUDGET)
    assert naive.bag(result.collect()) == naive.bag(naive.join(LEFT, RIGHT, how, sj.MISSING))
    plan = sj.explain(result)
    if plan.strategy == "broadcast":
        assert plan.metrics.rows_shuffled == 0 < plan.metrics.bytes_broadcast
    else:
        assert plan.metrics.bytes_spilled > 0
    assert result.partitioner is None or obeys_its_partitioner(result)


@every_how
@every_strategy
def test_sql_nulls_and_where_give_spark_sqls_rows(spark, sc, join, how):
    left, right = ([(k, v) for k, v in it if type(k) is not float] for it in (LEFT, RIGHT))
    result = join(
        sc.parallelize(left, 2),
        sc.parallelize(right, 1),
        how,
        match_nulls=False,
        where=lambda v, w: v + 600 < w,
        memory_limit=TINY_BUDGET,
    )
    rows = result.collect()
    for name, table in (("l", left), ("r", right)):
        literals = ", ".join(f"({'null' if k is None else k}, {v})" for k, v in table)
        spark.sql(f"create or replace temp view {name}(k, v) as values {literals}")
    bare = how in ("semi", "anti")
    columns = "l.k, l.v" if bare else "coalesce(l.k, r.k) k, l.v, r.v w"
    expected = spark.sql(f"select {columns} from l {how} join r on l.k = r.k and l.v + 600 < r.v")
    flat = rows if bare else [(key, *pair) for key, pair in rows]
    schema = ", ".join(f"{name} int" for name in expected.columns)
    found = spark.createDataFrame(sc.parallelize(flat, 1), schema)
    assert_df_equality(found, expected, ignore_row_order=True, ignore_nullable=True)


@every_how
@pytest.mark.parametrize("where", [None, lambda v, w: v + 900 < w], ids=["plain", "where"])
@pytest.mark.parametrize("shape", [(9e5, 9e5), (1, 9e5)], ids=["both", "right"])
def test_any_grid_gives_the_naive_rows(inputs, how, where, shape):
    hot_keys = dict.fromkeys([-1, -2, -3, None, 5, "absent"], shape)
    result = sj.skew_join(*inputs, how, hot_keys=hot_keys, where=where, num_partitions=4)
    assert naive.bag(result.collect()) == naive.bag(naive.join(LEFT, RIGHT, how, where=where))


@pytest.mark.parametrize("name", STRATEGIES)
def test_validate_names_a_repeat_even_if_it_matches_nothing(sc, name):
    join = STRATEGIES[name]
    many = sc.parallelize([(1, "a"), (77, "b"), (2, "c"), (77, "d")], 2)
    one = sc.parallelize([(1, "x"), (2, "y"), (None, 0), (None, 0)], 1)
    assert join(many, one, validate="m:1", match_nulls=False).count() == 2
    with pytest.raises(Exception, match="key 77 repeats in the left input"):
        join(many, one, validate="1:m").count()
    with pytest.raises(Exception, match="key 77 repeats in the right input"):
        join(one, many, "semi", validate="1:1", match_nulls=False).count()


def test_validate_sees_repeats_of_a_salted_key(sc):
    rows = sc.parallelize([(1, n) for n in range(2)], 2)
    with pytest.raises(Exception, match="key 1 repeats"):
        sj.skew_join(rows, rows, hot_keys=[1], validate="m:1", num_partitions=4).count()
