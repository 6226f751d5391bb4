from contextlib import nullcontext
from functools import total_ordering

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkjoins.errors import DuplicateKeyError
from sparkjoins.kernels.joins.interval_index import CLOSED, Bounds
from sparkjoins.kernels.joins.intervals import IntervalJoin
from sparkjoins.kernels.joins.rules import JoinRule
from sparkjoins.kernels.rows.records import picker
from sparkjoins.kernels.rows.spill import Scratch
from tests import naive
from tests.kernels.support import NAN, flat, rows_of, run_of, scratches

bounds = st.one_of(st.integers(0, 9), st.integers(0, 9), st.sampled_from([None, NAN, 4.5]))
rows = rows_of(
    st.sampled_from([0, 0, 0, 1, None, NAN]), st.tuples(bounds, bounds, st.integers(0, 2))
)
has_ends = st.sampled_from([(False, True), (True, False), (True, True)])


def joined(left, right, how, ends, closed, scratch, **options):
    both = [
        Bounds(
            picker(0, "a test"),
            picker(1, "a test") if has_end else None,
            closed,
            options.get("match_nulls", True),
        )
        for has_end in ends
    ]
    kernel = IntervalJoin(JoinRule.of(how, missing=("?", "?"), **options), both, "a token")
    return flat(kernel([run_of(left, scratch), run_of(right, scratch)], None, scratch))


@pytest.mark.parametrize("how", naive.HOWS)
@given(
    rows,
    rows,
    has_ends,
    st.sampled_from(CLOSED),
    scratches,
    st.booleans(),
    st.sampled_from([None, lambda v, w: v[2] < w[2]]),
)
def test_rows_are_the_naive_ones(how, left, right, ends, closed, scratch, match_nulls, where):
    options = {"match_nulls": match_nulls, "where": where}
    expected = naive.interval_join(left, right, how, ends, closed, missing="?", **options)
    assert naive.bag(joined(left, right, how, ends, closed, scratch, **options)) == naive.bag(
        expected
    )


@pytest.mark.parametrize("how", naive.HOWS)
@given(
    rows.map(lambda some: some[:6]),
    rows.map(lambda some: some[:6]),
    has_ends,
    st.sampled_from(CLOSED),
    scratches,
    st.tuples(st.booleans(), st.booleans()),
    st.sampled_from([None, lambda v, w: v[2] < w[2]]),
)
def test_validate_raises_just_if_a_row_has_two_matches(
    how, left, right, ends, closed, scratch, unique, where
):
    def pairs(left, right):
        return len(naive.interval_join(left, right, "inner", ends, closed, where))

    is_refused = (unique[1] and any(pairs([row], right) > 1 for row in left)) or (
        unique[0] and any(pairs(left, [row]) > 1 for row in right)
    )
    with pytest.raises(DuplicateKeyError) if is_refused else nullcontext():
        found = joined(left, right, how, ends, closed, scratch, unique=unique, where=where)
        expected = naive.interval_join(left, right, how, ends, closed, where, missing="?")
        assert naive.bag(found) == naive.bag(expected)


@total_ordering
class Counted:
    comparisons = 0

    def __init__(self, n):
        self.n = n

    def __eq__(self, other):
        return self.n == other.n

    def __lt__(self, other):
        Counted.comparisons += 1
        return self.n < other.n


SHAPES = {
    "nested, and missed": lambda n, count: (-count - n, -count + n + 1),
    "one very long": lambda n, count: (n, n + 1) if n else (0, count),
    "a few unbounded": lambda n, count: (n, n + 1) if n > 2 else (None, None),
}


@pytest.mark.parametrize("budget", [1 << 30, 300_000], ids=["in memory", "spilled"])
@pytest.mark.parametrize(
    ("shape", "how"),
    [*((shape, "full") for shape in SHAPES.values()), (lambda n, count: (-n, count + n), "semi")],
    ids=[*SHAPES, "nested, and all met"],
)
def test_comparisons_follow_input_plus_output(shape, how, budget):
    def comparisons(count):
        points = [(0, (Counted(n * 7 % count),)) for n in range(count)]
        spans = [
            (0, tuple(it if it is None else Counted(it) for it in shape(n, count)))
            for n in range(count)
        ]
        Counted.comparisons = 0
        assert len(joined(points, spans, how, (False, True), "left", Scratch(budget))) >= count
        return Counted.comparisons

    assert comparisons(4000) < 8 * comparisons(1000)


@pytest.mark.parametrize("budget", [1 << 30, 300_000], ids=["in memory", "spilled"])
@pytest.mark.parametrize(
    ("closed", "shape"),
    [
        ("left", lambda n: (-1 - n, 0)),
        ("left", lambda n: (None, 0)),
        ("right", lambda n: (0, n + 1)),
        ("right", lambda n: (0, None)),
        ("neither", lambda n: (0, n) if n % 2 else (-1 - n, 0)),
    ],
)
@pytest.mark.parametrize("probe", [(0,), (0, 0)], ids=["points", "touching intervals"])
def test_rows_on_an_end_that_is_left_out_are_not_quadratic(probe, closed, shape, budget):
    if len(probe) == 2:
        probe = (0, 1) if closed == "left" else (-1, 0)
        shape = (lambda n: (0, n + 1)) if closed == "neither" else shape

    def row(bounds):
        return 0, tuple(it if it is None else Counted(it) for it in bounds)

    def comparisons(count):
        probes, spans = [row(probe) for _ in range(count)], [row(shape(n)) for n in range(count)]
        Counted.comparisons = 0
        found = joined(probes, spans, "full", (len(probe) == 2, True), closed, Scratch(budget))
        assert len(found) == 2 * count
        return Counted.comparisons

    assert comparisons(4000) < 7 * comparisons(1000)


@pytest.mark.parametrize("budget", [1 << 30, 3000], ids=["in memory", "spilled"])
@pytest.mark.parametrize("closed", CLOSED)
@pytest.mark.parametrize("gap", [None, NAN, pd.NaT, pd.NA, np.datetime64("NaT", "s")], ids=repr)
def test_a_missing_bound_is_unbounded_and_a_missing_point_matches_nothing(gap, closed, budget):
    points = [(0, (at, name)) for name, at in {"low": -9, "high": 999, "none": gap}.items()] * 20
    spans = [(0, (n, n + 1, "short")) for n in range(60)]
    spans += [(0, (gap, 0, "before")), (0, (0, gap, "after")), (0, (gap, gap, "always"))]
    found = joined(points, spans, "inner", (False, True), closed, Scratch(budget))
    expected = [("low", "before"), ("low", "always"), ("high", "after"), ("high", "always")]
    assert sorted((v[1], w[2]) for _, (v, w) in found) == sorted(expected * 20)
