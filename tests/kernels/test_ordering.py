from datetime import datetime, timedelta, timezone
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkjoins.errors import KeyOrderError
from sparkjoins.kernels.joins.asof import AsOf, positions_in, with_times
from sparkjoins.kernels.joins.mergejoin import merge_join
from sparkjoins.kernels.joins.rules import JoinRule
from sparkjoins.kernels.keys.ordering import rank, ranks_of
from sparkjoins.kernels.routing.placement import RangePlacement
from sparkjoins.kernels.rows.batch import Batch
from sparkjoins.kernels.rows.records import itself, picker
from sparkjoins.kernels.rows.spill import Scratch
from tests import naive
from tests.kernels.support import flat, rows_of, run_of, scratches

ZONES = st.sampled_from([timezone.utc, ZoneInfo("Europe/Oslo"), ZoneInfo("Europe/London")])
CHANGE = datetime(2024, 10, 27, 1, tzinfo=timezone.utc)
moments = st.builds(
    lambda n, zone: (CHANGE + timedelta(minutes=20 * n)).astimezone(zone), st.integers(-5, 5), ZONES
)
numbers = st.builds(
    lambda kind, base, n: kind(base + n),
    st.sampled_from([int, float, np.float32, np.float64, np.int64, np.uint64, np.longdouble]),
    st.sampled_from([2**24, 2**53]),
    st.integers(0, 3),
)


def nearest(asked, known, direction="backward", tolerance=None):
    scratch, times = Scratch(1 << 20), picker(itself, "a test")
    right = with_times(times, positions_in(0), Batch.of([0] * len(known), known))
    asof = AsOf(
        JoinRule.of("left"), times, direction, tolerance and rank(tolerance), True, times, ""
    )
    ((_, (_, found)),) = flat(
        asof([run_of([(0, asked)], scratch), scratch.run([right])], None, scratch)
    )
    return found


@given(moments, st.lists(moments, min_size=1), st.sampled_from(["backward", "nearest"]))
def test_asof_goes_by_instants_across_a_clock_change(asked, known, direction):
    found = nearest(asked, known, direction, timedelta(minutes=50))
    gaps = [asked.timestamp() - it.timestamp() for it in known]
    usable = [abs(gap) for gap in gaps if abs(gap) <= 3000 and (gap >= 0 or direction == "nearest")]
    assert (found and abs(asked.timestamp() - found.timestamp())) == min(usable, default=None)


@pytest.mark.parametrize("keys", [moments, numbers], ids=["zones", "numpy"])
@given(st.data(), scratches)
def test_a_merge_finds_every_match(keys, data, scratch):
    left, right = data.draw(rows_of(keys)), data.draw(rows_of(keys))
    rows = flat(
        merge_join([run_of(left, scratch), run_of(right, scratch)], JoinRule.of("full"), scratch)
    )
    assert naive.bag(rows) == naive.bag(naive.join(left, right, "full"))


@given(numbers, numbers)
def test_numpy_numbers_rank_exactly(first, second):
    assert (rank(first) < rank(second)) == (Fraction(int(first)) < Fraction(int(second)))


def test_numpy_times_of_any_unit_compare_with_the_standard_librarys():
    times = [
        np.datetime64("1500-01", "M"),
        datetime(2024, 1, 1),
        np.datetime64("2024-01-01T00:00:00.000000001"),
        pd.Timestamp("2024-01-01T00:00:00.000000002"),
        np.datetime64("3000-01-01"),
    ]
    assert sorted(times[2:] + times[:2], key=rank) == times


@pytest.mark.parametrize(
    ("asked", "known", "tolerance", "matches"),
    [
        (np.int8(100), np.int8(-100), 150, False),
        (np.uint8(1), np.uint8(3), 2, True),
        (np.datetime64("2024-01-03", "ns"), np.datetime64("2024-01-01"), timedelta(days=2), True),
        (np.datetime64("2024-01-03", "ns") + 1, datetime(2024, 1, 1), timedelta(days=2), False),
        (datetime(2024, 1, 3), datetime(2024, 1, 1), np.timedelta64(48, "h"), True),
    ],
)
def test_numpy_distances_are_exact(asked, known, tolerance, matches):
    assert (nearest(asked, [known], "nearest", tolerance) is not None) == matches


def test_a_class_that_compares_only_with_its_own_kind_sorts_beside_none():
    class Sku:
        def __init__(self, n):
            self.n = n

        def __eq__(self, other):
            return self.n == other.n

        def __lt__(self, other):
            return self.n < other.n

    keys = [(Sku(2), 0), (None, 0), (Sku(1), None), (Sku(1), 0)]
    assert sorted(range(4), key=ranks_of(keys).__getitem__) == [1, 2, 3, 0]


class Alias:
    def __init__(self, n):
        self.n = n

    def __eq__(self, other):
        return self.n == other

    def __hash__(self):
        return hash(self.n)


def test_a_key_with_no_order_is_placed_only_where_it_can_miss_no_equal():
    def slots(bounds, *keys):
        placement = RangePlacement(ranks_of(bounds, is_key=True), rejects_unordered=False)
        return placement.slots(Batch.of(list(keys), [None] * len(keys)))

    assert slots([5], 9 + 0j, np.complex64(9), 9) == [1, 1, 1]
    assert slots([(1, 5)], (1, 9 + 0j), (1, "9")) == [1, 0]
    assert slots([5], "9", 9 + 1j, (9, None), pd.Timestamp(9), object(), frozenset()) == [0] * 6
    for bounds, key in ([5], Alias(9)), ([(1, 5)], (1, Alias(9))), ([Alias(5)], 9):
        with pytest.raises(KeyOrderError, match="Alias"):
            slots(bounds, key)
