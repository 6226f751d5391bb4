import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkjoins import DuplicateKeyError, KeyOrderError
from sparkjoins.kernels.joins.hashjoin import hash_join, join_lane, validate
from sparkjoins.kernels.joins.mergejoin import merge_join, merge_lane
from sparkjoins.kernels.joins.rules import JoinRule
from sparkjoins.kernels.keys.ordering import is_sorted, rank
from sparkjoins.kernels.rows.spill import Scratch
from tests import naive
from tests.kernels.support import any_keys, flat, ordered_keys, rows_of, run_of, scratches

wheres = st.sampled_from([None, lambda v, w: v < w])
every_how = pytest.mark.parametrize("how", naive.HOWS)


def joined(kernel, left, right, how, scratch, **options):
    rule = JoinRule.of(how, missing=("?", "?"), **options)
    rows = flat(kernel([run_of(left, scratch), run_of(right, scratch)], rule, scratch))
    assert naive.bag(rows) == naive.bag(naive.join(left, right, how, "?", **options))
    return rows


@every_how
@given(rows_of(any_keys), rows_of(any_keys), scratches, st.booleans(), wheres)
def test_hash_join_gives_the_naive_rows(how, left, right, scratch, match_nulls, where):
    rows = joined(hash_join, left, right, how, scratch, match_nulls=match_nulls, where=where)
    assert how not in ("left", "full") or len(rows) >= len(left)


@every_how
@given(rows_of(ordered_keys), rows_of(ordered_keys), scratches, st.booleans(), wheres)
def test_merge_join_gives_the_naive_rows_in_order(how, left, right, scratch, match_nulls, where):
    rows = joined(merge_join, left, right, how, scratch, match_nulls=match_nulls, where=where)
    assert is_sorted([rank(key) for key, _ in rows])


def lenient_merge(runs, rule, scratch):
    return merge_join(runs, rule, scratch, rejects_unordered=False)


@every_how
def test_a_lenient_merge_finishes_by_hash_where_order_ends(how):
    left = [((n, "a"), n) for n in range(20)] + [((20, "x"), 0), ((21, "a"), 1)]
    right = [((n, "a"), n) for n in range(0, 20, 2)] + [((20, 5), 0), ((21, "a"), 2)]
    assert joined(lenient_merge, left, right, how, Scratch(4_000))


@pytest.mark.parametrize("keys", [("a", 2), (frozenset({1}), frozenset({2}))])
def test_a_merge_names_two_keys_that_have_no_order(keys):
    with pytest.raises(KeyOrderError) as refusal:
        joined(merge_join, [(key, 0) for key in keys], [(keys[0], 0)], "inner", Scratch(1 << 20))
    assert all(repr(key) in str(refusal.value) for key in keys)


@every_how
def test_one_key_too_large_on_both_sides_spills(how):
    scratch = Scratch(6_000)
    rows = [(7, n) for n in range(150)]
    joined(hash_join, rows, rows, how, scratch, where=lambda v, w: v == w + 100)
    assert scratch.bytes_spilled > 0


def test_keys_that_equal_nothing_do_not_split_forever():
    scratch = Scratch(1)
    runs = [run_of([(object(), n) for n in range(30)], scratch) for _ in range(2)]
    assert len(flat(hash_join(runs, JoinRule.of("full"), scratch))) == 60


def test_stop_iteration_in_where_is_an_error_and_not_the_end():
    with pytest.raises(RuntimeError):
        joined(
            hash_join, [(1, 1)], [(1, 1)], "inner", Scratch(9999), where=lambda *_: next(iter(()))
        )


@given(rows_of(any_keys), scratches, st.booleans())
def test_validate_refuses_exactly_the_inputs_with_a_repeat(rows, scratch, match_nulls):
    rows = rows[:6]
    runs = [scratch.run(), run_of(rows, scratch, per_block=1)]
    rule = JoinRule.of("inner", match_nulls=match_nulls, unique=(False, True))
    try:
        validate(runs, rule, scratch)
        refused = False
    except DuplicateKeyError:
        refused = True
    assert refused == any(len(it) > 1 for it in naive.by_key(rows, match_nulls).values())


@pytest.mark.parametrize("how", naive.HOWS)
@pytest.mark.parametrize(
    "kernel", [join_lane, lambda rule, *rest: merge_lane(rule, True, *rest)], ids=["hash", "merge"]
)
@given(
    rows_of(ordered_keys, st.sampled_from([0, 1, None])),
    rows_of(ordered_keys, st.sampled_from([0, 1, None])),
    scratches,
    st.booleans(),
)
def test_the_left_rows_that_match_are_counted(kernel, how, left, right, scratch, match_nulls):
    rule = JoinRule.of(how, match_nulls=match_nulls)
    flat(kernel(rule, [run_of(left, scratch), run_of(right, scratch)], None, scratch))
    expected = naive.join(left, right, "semi", match_nulls=match_nulls)
    assert scratch.counts["rows_matched"] == len(expected)
