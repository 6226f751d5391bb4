"""The decision, from statistics alone."""

from dataclasses import replace

import pytest

from sparkjoins.kernels.rules import JoinRule
from sparkjoins.planning.chooser import STRATEGIES, Setting, choose
from sparkjoins.planning.hotkeys import imbalance
from sparkjoins.planning.statistics import KeyLoad, Side, Statistics

MB = 1 << 20


def side(rows, row_bytes=280, partitions=8, **more):
    return Side(partitions, rows=rows, size=rows * row_bytes, **{"distinct": rows, **more})


def stats(left, right, matching=1.0, **more):
    return Statistics(
        (left, right), matching={0: matching}, **{"pairs": left.rows * matching, **more}
    )


def decide(statistics, how="inner", cores=2, limit=64 * MB, partitions=None, **rule):
    return choose(statistics, Setting(JoinRule.of(how, **rule), cores, limit, partitions))


UNIFORM = stats(side(2e6, distinct=1e6), side(1e6))
LOOKUP = stats(side(4e6), side(1e4))
SELECTIVE = stats(side(2e7), side(5e5), matching=0.02)
HOT = stats(side(3e6), side(5e5), common=(KeyLoad(0, (1.8e6, 1)),))
ZIPF = stats(
    side(1e6),
    side(2e5),
    pairs=1e7,
    common=tuple(KeyLoad(n, (7e4 / n, 90 / n), n) for n in range(1, 200)),
)
REUSE = stats(side(2e6, layout="range"), side(1e6, layout="range"), alike=True)
TINY = stats(side(1e3, partitions=2), side(1e3, partitions=2))


@pytest.mark.parametrize(
    ("statistics", "partitions", "strategy"),
    [
        (UNIFORM, 8, "shuffle"),
        (LOOKUP, 8, "broadcast"),
        (SELECTIVE, 8, "bloom"),
        (HOT, 16, "skew"),
        (ZIPF, 32, "skew"),
        (REUSE, 8, "merge"),
        (TINY, 2, "broadcast"),
    ],
)
def test_each_shape_gets_its_strategy_and_every_loser_a_reason(statistics, partitions, strategy):
    decision = decide(statistics, partitions=partitions)
    assert decision.strategy == strategy
    assert decision.num_partitions == partitions
    assert {strategy, *decision.rejected} == set(STRATEGIES)
    assert strategy not in decision.rejected


@pytest.mark.parametrize(("statistics", "partitions"), [(HOT, 16), (ZIPF, 32), (HOT, 1000)])
@pytest.mark.parametrize("how", ["inner", "left", "full"])
def test_salting_levels_the_predicted_load(statistics, partitions, how):
    salting = decide(statistics, how, partitions=partitions).salting
    assert imbalance(salting.before) > 5
    assert imbalance(salting.after) < 1.3
    assert all(len(set(grid.tasks)) == len(grid.tasks) for grid in salting.grids)


@pytest.mark.parametrize("how", ["right", "full"])
def test_a_preserved_side_is_not_broadcast(how):
    assert decide(LOOKUP, how).strategy == "shuffle"


def test_a_semi_join_needs_room_for_keys_only():
    wide = stats(side(4e6), side(1e5, row_bytes=5000))
    assert decide(wide).strategy == "shuffle"
    assert decide(wide, "semi").strategy == "broadcast"


def test_every_tasks_copy_of_a_broadcast_counts():
    small = side(2e5)
    assert decide(stats(side(2e7), small)).strategy == "broadcast"
    assert decide(stats(side(2e7, partitions=2000), small), cores=500).strategy == "shuffle"


def test_a_filter_is_not_used_blind_or_on_a_preserved_side():
    assert decide(replace(SELECTIVE, matching={})).strategy == "shuffle"
    assert decide(SELECTIVE, "left").strategy == "shuffle"
    assert decide(SELECTIVE, limit=1000).strategy == "shuffle"


def test_a_filter_goes_with_salting_where_both_pay():
    both = replace(SELECTIVE, pairs=5e7, common=(KeyLoad(0, (1e4, 5e3)),))
    decision = decide(both, partitions=16)
    assert (decision.strategy, decision.filtered) == ("skew", (0,))


def test_a_flood_of_nan_keys_is_spread():
    flood = stats(side(3e6, unmatchable=2e6), side(5e5), matching=0.3)
    assert decide(flood, "left", partitions=16).strategy == "skew"


def test_a_large_side_that_is_in_place_stays():
    for layout, strategy in (("hash", "shuffle"), ("range", "merge")):
        decision = decide(stats(side(2e6, layout=layout, partitions=5), side(1e6)))
        assert (decision.strategy, decision.in_place, decision.num_partitions) == (
            strategy,
            (0,),
            5,
        )


def test_only_patterned_keys_are_mixed():
    for step, mixing in ((8, True), (1, False)):
        patterned = side(2e6, keys={n: n * step for n in range(2000)})
        assert decide(stats(patterned, side(1e6)), partitions=8).mixing == mixing


def test_default_partitions_follow_size_and_cores():
    assert decide(UNIFORM, cores=64).num_partitions == 64
    huge = stats(side(2e9, partitions=100), side(1e9, partitions=100))
    assert 2000 < decide(huge, cores=64).num_partitions < 8000
