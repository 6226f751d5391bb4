"""Small inputs that have broken other joins, for every strategy that they can reach."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from pyspark import RDD, Row
from pyspark.serializers import UTF8Deserializer

import sparkjoins as sj
from tests import naive
from tests.support import NAN, every_hash_strategy, every_strategy

Pair = namedtuple("Pair", "a b")


@dataclass(frozen=True)
class Record:
    a: int
    b: int


@pytest.fixture
def collect(sc):
    def collect(join, left, right, *how, **options):
        return join(sc.parallelize(left, 1), sc.parallelize(right, 1), *how, **options).collect()

    return collect


@every_strategy
def test_repeats_on_both_sides_multiply(collect, join):
    rows = collect(join, [(1, "a"), [1, "b"]], [(1, "x"), (1, "y")])
    assert sorted(rows) == [(1, (v, w)) for v in "ab" for w in "xy"]


@every_strategy
def test_equal_keys_of_other_types_match_and_keep_the_left_key(collect, join):
    left = [((1, "a"), 0), (Pair(2, "ab"), 1), ((np.int64(3), ""), 2)]
    right = [((1.0, "a"), 0), (Row(x=2, y="".join("ab")), 1), ((3, ""), 2), ((True, "a"), 3)]
    assert naive.bag(collect(join, left, right)) == naive.bag(naive.join(left, right))


@every_strategy
@pytest.mark.parametrize("record", [(1, "a", "b"), "cat", "ox", {"id": 1, "x": 2}], ids=repr)
def test_a_record_that_is_not_a_pair_is_shown(collect, join, record):
    with pytest.raises(Exception, match=r"the right input is not a .* pair.*on=") as error:
        collect(join, [(1, 1)], [(1, 1), record])
    assert repr(record) in str(error.value)


@every_strategy
@pytest.mark.parametrize("key", [[1], {"a": 1}], ids=repr)
def test_an_unhashable_key_names_side_and_type(collect, join, key):
    with pytest.raises(Exception, match=f"left input is an unhashable {type(key).__name__}.*tuple"):
        collect(join, [(key, 1)], [(1, 1)])


@every_strategy
def test_arrays_as_values_are_never_compared(collect, join):
    arrays = [(1, np.arange(3) + n) for n in range(3)]
    rows = collect(join, [*arrays, (2, np.zeros(2))], arrays, "full", memory_limit=500)
    assert len(rows) == 10
    assert sum((v * w).sum() for _, (v, w) in rows if w is not None) == 126


@every_strategy
@pytest.mark.parametrize("how", naive.HOWS)
def test_an_empty_side_leaves_the_preserved_rows(sc, join, how):
    rows = [(1, "a"), (None, "b")]
    some = sc.parallelize(rows, 1)
    assert naive.bag(join(some, sc.emptyRDD(), how).collect()) == naive.bag(
        naive.join(rows, [], how)
    )
    none = some.filter(lambda row: False)
    assert naive.bag(join(none, some, how).collect()) == naive.bag(naive.join([], rows, how))


@every_hash_strategy
def test_keys_of_many_types_join_by_hash(collect, join):
    keys = [1.0, NAN, None, "a", 2, "\ud800", pd.NaT, pd.NA, (1, pd.NA), Record(1, pd.NaT)]
    rows = [(key, n) for n, key in enumerate(keys)]
    found = collect(join, rows, rows, "full")
    assert naive.bag(found) == naive.bag(naive.join(rows, rows, "full"))
    assert sum(v == w for _, (v, w) in found) == 5


@every_strategy
def test_a_matched_none_value_is_still_a_match(collect, join):
    assert collect(join, [(1, "a"), (2, "b")], [(1, None)], "anti") == [(2, "b")]


@every_strategy
def test_a_pairing_names_its_fields_on_any_kind_of_record(collect, join):
    left = [{"a": 1, "b": 2}, Row(a=1, b=2), Pair(1, 2), Record(1, 2), {"a": 9, "b": 9}]
    rows = collect(join, left, [[2, 1], (2, 1)], left_on=["a", "b"], right_on=[1, 0])
    assert naive.bag(rows) == naive.bag(
        ((1, 2), (v, w)) for v in left[:4] for w in ([2, 1], (2, 1))
    )


def test_a_key_can_be_a_function_and_the_other_side_pairs(collect):
    rows = collect(sj.shuffle_join, ["cat"], [(3, "three")], left_on=len)
    assert rows == [(3, ("cat", "three"))]


def test_a_field_named_like_a_tuple_method_is_the_field(collect):
    assert collect(sj.join, [Row(count=1)], [Row(count=1)], on="count")[0][0] == 1


@pytest.mark.parametrize(("record", "on"), [({"id": 1}, "ID"), ("1,a", 0), ((1, 2), "id"), ([], 0)])
def test_a_missing_field_shows_the_record(collect, record, on):
    with pytest.raises(sj.RecordError, match=f"left input has no field {on!r}") as error:
        collect(sj.join, [record], [(1, 1)], left_on=on)
    assert repr(record) in str(error.value)


def test_text_against_integers_warns_and_gives_nothing(collect):
    with pytest.warns(UserWarning, match="key types differ.*left str, right number") as caught:
        assert collect(sj.join, [("1", "a")], [(1, "x")]) == []
    assert caught.pop(UserWarning).filename == __file__


def test_classes_that_only_cloudpickle_can_carry(collect):
    @dataclass(frozen=True)
    class Local:
        n: int

    rows = [(Local(n), lambda n=n: n) for n in range(50)]
    found = collect(sj.shuffle_join, rows, rows, memory_limit=2000)
    assert sorted((key.n, v(), w()) for key, (v, w) in found) == [(n, n, n) for n in range(50)]


def test_inputs_with_unusual_serializers(sc, spark):
    numbers = sc.parallelize(range(4), 2)
    lookup = spark.range(3).selectExpr("id", "id * 2").rdd
    for pairs in (
        numbers.zip(numbers),
        numbers.cartesian(numbers),
        numbers.keyBy(int).repartition(2),
    ):
        expected = naive.join(pairs.collect(), [(n, 2 * n) for n in range(3)])
        assert sorted(sj.shuffle_join(pairs, lookup).collect()) == sorted(expected)


@every_strategy
@pytest.mark.parametrize("use_unicode", [True, False], ids=["str", "bytes"])
def test_lines_of_a_text_file_arrive_as_stock_reads_them(sc, tmp_path, join, use_unicode):
    path = tmp_path / "lines.txt"
    path.write_bytes(f"\ufeffa\r\n\n\nzürich 🛫\n{'long' * 50_000}\na\0b\nend".encode())
    lines = sc.textFile(str(path), 2, use_unicode)
    keyed = lines.keyBy(len).collect()
    assert len(keyed) == 7
    rows = join(lines, lines.map(lambda line: line), on=len).collect()
    assert naive.bag(rows) == naive.bag(naive.join(keyed, keyed))


def test_a_null_string_from_the_jvm_does_not_end_the_input(sc):
    strings = sc._jsc.parallelize(["a", None, "b"], 1)
    lines = RDD(strings, sc, UTF8Deserializer())
    assert sorted(sj.shuffle_join(lines, lines, on=str).keys().collect()) == ["None", "a", "b"]
