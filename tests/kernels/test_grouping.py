import pickle
from collections import Counter
from operator import add

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkjoins.kernels.joins.asof import DIRECTIONS, AsOf
from sparkjoins.kernels.joins.combine import all_distinct_keys, combine_all, map_side_combine
from sparkjoins.kernels.joins.groups import SpilledValues, groups
from sparkjoins.kernels.joins.multiway import Multiway
from sparkjoins.kernels.joins.pairs import PairRule, self_pairs
from sparkjoins.kernels.joins.rules import JoinRule
from sparkjoins.kernels.rows.records import picker
from sparkjoins.kernels.rows.spill import Scratch
from tests import naive
from tests.kernels.support import NAN, flat, rows_of, run_of, scratches

keys = st.sampled_from([0, 0, 0, 1, 2, "a", None, NAN, (1, None)])
three_inputs = st.lists(rows_of(keys).map(lambda rows: rows[:15]), min_size=3, max_size=3)


@given(three_inputs, scratches, st.booleans())
def test_groups_are_whole_and_ordered(inputs, scratch, match_nulls):
    runs = [run_of(rows, scratch) for rows in inputs]
    found = pickle.loads(pickle.dumps(flat(groups(runs, [list] * 3, match_nulls, scratch))))
    expected = naive.cogroup(inputs, match_nulls)
    assert naive.bag((key, tuple(map(list, sides))) for key, sides in found) == naive.bag(
        (key, tuple(map(sorted, sides))) for key, sides in expected
    )


def test_a_large_group_is_read_from_disk_twice():
    scratch = Scratch(5_000)
    run = run_of([(1, -n) for n in range(500)], scratch)
    ((_, (values,)),) = flat(groups([run], [list], True, scratch))
    assert isinstance(values, SpilledValues)
    assert list(values) == list(values) == list(range(-499, 1))
    assert len(values) == 500


def test_values_need_an_order_only_within_their_key():
    scratch = Scratch(1 << 20)
    run = run_of([(1, "b"), (2, 2), (1, "a"), (2, 1)], scratch)
    assert flat(groups([run], [list], True, scratch)) == [(1, (["a", "b"],)), (2, ([1, 2],))]


@given(
    rows_of(keys), st.integers(0, 40), scratches, st.sampled_from([None, lambda a, b: a + 2 < b])
)
def test_a_triangle_makes_each_pair_once(rows, cut, scratch, where):
    rule, first, second = PairRule(list, where, True), rows[:cut], rows[cut:]
    pairs = []
    for cell in ([first, [], []], [second, [], []], [[], first, second]):
        pairs += flat(self_pairs([run_of(part, scratch) for part in cell], rule, scratch))
    assert naive.bag(pairs) == naive.bag(naive.self_pairs(rows, where))


@pytest.mark.parametrize("how", ["inner", "left", "full"])
@given(three_inputs, scratches, st.booleans())
def test_a_multiway_join_is_flat(how, inputs, scratch, match_nulls):
    rows = Multiway(how, "?", match_nulls)([run_of(it, scratch) for it in inputs], None, scratch)
    assert naive.bag(flat(rows)) == naive.bag(naive.join_all(inputs, how, "?", match_nulls))


@pytest.mark.parametrize("direction", DIRECTIONS)
@given(
    rows_of(keys, st.tuples(st.none() | st.integers(0, 12))),
    rows_of(keys, st.integers(0, 12)),
    scratches,
    st.sampled_from([None, 0, 2]),
    st.booleans(),
    st.sampled_from(["left", "inner"]),
)
def test_asof_finds_the_nearest_row(direction, left, right, scratch, tolerance, exact, how):
    right = [(key, (time, place)) for place, (key, time) in enumerate(right)]
    runs = [
        run_of(left, scratch),
        run_of([(key, (*w, w)) for key, w in reversed(right)], scratch),
    ]
    asof = AsOf(JoinRule.of(how), picker(0, "a test"), direction, tolerance, exact, list, "")
    rows = flat(asof(runs, None, scratch))
    assert naive.bag(rows) == naive.bag(naive.asof(left, right, how, direction, tolerance, exact))


@given(rows_of(st.integers(0, 9)), scratches)
def test_combining_in_two_steps_gives_the_totals(rows, scratch):
    early = flat(batch.rows() for batch in map_side_combine(rows, add, scratch))
    expected = {key: sum(values) for key, values in naive.by_key(rows).items()}
    assert sorted(flat(combine_all(run_of(early, scratch), add, scratch))) == sorted(
        expected.items()
    )


@given(rows_of(keys), scratches)
def test_distinct_keys_come_once(rows, scratch):
    found = flat(batch.keys for batch in all_distinct_keys(run_of(rows, scratch), scratch))
    assert naive.bag(found) == Counter(repr(key) for key, _ in naive.cogroup([rows]))
