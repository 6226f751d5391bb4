"""Every operator's planning, from statistics alone."""

import pickle
from dataclasses import replace
from functools import partial
from operator import add

import pytest

from sparkjoins.kernels.joins.asof import AsOf
from sparkjoins.kernels.joins.interval_index import Bounds
from sparkjoins.kernels.joins.intervals import IntervalJoin
from sparkjoins.kernels.joins.multiway import Multiway
from sparkjoins.kernels.joins.pairs import PairRule
from sparkjoins.kernels.joins.rules import JoinRule
from sparkjoins.kernels.joins.star import Link, NamedRows
from sparkjoins.kernels.keys.sketch import KeyCount
from sparkjoins.kernels.rows.records import Reader
from sparkjoins.operators import aggregate, cross, diagnosis, grouping, multiway, ordered
from sparkjoins.operators.star import Star
from sparkjoins.planning.explain import as_dict
from sparkjoins.planning.nodes import (
    BroadcastInput,
    LocalInput,
    PartialAggregate,
    PrunePartitions,
    ShuffledInput,
    Validate,
)
from sparkjoins.planning.properties import LONGEST_CHAIN, Chain
from sparkjoins.planning.statistics import Basis
from sparkjoins.strategies import broadcast, chooser, shuffle
from sparkjoins.strategies.join import Join
from tests.planning.support import MB, changed, scans, settings, side

LARGE, SMALL, PLACED = side(4e6), side(1e3), side(4e6, layout="hash")
HOT = side(
    4e6,
    common={7: KeyCount(9999, 3e6, 3e6 / 8)},
    picks=[(ordered.SampledRow(7, n, False), 1.0) for n in range(99)],
)
INNER = JoinRule.of("inner")


def arrivals(plan):
    kinds = {LocalInput: "local", ShuffledInput: "shuffled", BroadcastInput: "broadcast"}
    return [kinds[type(node)] for node in plan.root.inputs]


def join_of(*sides, rule=INNER, **options):
    return Join(scans(*sides), rule, settings(**options))


def test_a_plan_is_plain_data():
    plan = chooser.choose(join_of(HOT, LARGE, partitions=16))
    assert plan.strategy == "skew"
    assert as_dict(pickle.loads(pickle.dumps(plan)), {}) == as_dict(plan, {})


def test_a_long_or_full_chain_ends_in_a_shuffle_that_the_plan_shows():
    for chain, expected in [
        (Chain(3, {"earlier": MB}), "local"),
        (Chain(LONGEST_CHAIN), "shuffled"),
        (Chain(1, {"earlier": 64 * MB}), "shuffled"),
    ]:
        plan = broadcast.plan(join_of(changed(PLACED, chain=chain), SMALL), side=1)
        assert arrivals(plan) == [expected, "broadcast"]
        assert plan.root.properties.partitioning == PLACED.properties.partitioning


def test_the_search_for_strays_is_in_the_plan():
    plan = shuffle.plan(join_of(changed(PLACED, may_stray=True), PLACED))
    assert [node.describe() for node in plan.root.inputs] == [
        "in place, with strays shuffled",
        "in place",
    ]


def test_a_streamed_side_is_validated_by_a_job_of_its_own():
    rule = JoinRule.of("inner", unique=(True, False))
    assert len(broadcast.plan(join_of(LARGE, SMALL, rule=rule)).root.find(Validate)) == 1


def test_a_saved_layout_is_pruned_only_by_a_small_input():
    saved = changed(side(4e7, layout="range"), saved_bytes=700 * MB)
    for other, pruned in ((SMALL, 1), (side(3e7), 0)):
        assert len(chooser.choose(join_of(saved, other)).root.find(PrunePartitions)) == pruned


def test_cogroup_moves_only_what_is_not_in_place():
    plan = grouping.plan_cogroup([None, None], True, scans(PLACED, LARGE), settings())
    assert arrivals(plan) == ["local", "shuffled"]


@pytest.mark.parametrize(("rows", "strategy"), [(LARGE, "shuffle"), (HOT, "skew")])
def test_a_hot_key_is_split_by_pairs_and_by_time(rows, strategy):
    many = settings(cores=16)
    asof = AsOf(JoinRule.of("left"), list, "backward", None, True, list, "")
    assert grouping.plan_pairs(PairRule(None, None, True), scans(rows), many).strategy == strategy
    assert ordered.plan_asof(asof, scans(rows, LARGE), many).strategy == strategy


@pytest.mark.parametrize(
    ("how", "right", "expected"),
    [("inner", SMALL, "broadcast"), ("right", SMALL, "shuffled"), ("inner", LARGE, "shuffled")],
)
def test_intervals_are_broadcast_if_they_fit_and_are_not_preserved(how, right, expected):
    bounds = Bounds(list, None, "left", True), Bounds(list, list, "left", True)
    join = IntervalJoin(JoinRule.of(how), bounds, "")
    assert arrivals(ordered.plan_intervals(join, scans(LARGE, right), settings()))[1] == expected


def test_join_all_broadcasts_as_many_as_fit_together():
    inputs = scans(LARGE, side(1.5e5), side(1.4e5), SMALL)
    plan = multiway.plan(Multiway("inner", None, True), inputs, settings())
    assert arrivals(plan) == ["shuffled", "shuffled", "broadcast", "broadcast"]
    assert set(arrivals(multiway.plan(Multiway("full", None, True), inputs, settings()))) == {
        "shuffled"
    }


def test_a_star_shuffles_only_for_the_dimension_that_does_not_fit():
    names = ["fact", "large", "small"]
    links = [Link(name, "fact", Reader("", 0), False, False, False) for name in names[1:]]
    star = Star(links, [], True, NamedRows(tuple, names, [], None))
    assert [
        len(it.other_keys)
        for it in star.samples_needed(scans(LARGE, LARGE, SMALL, names=names), settings())
    ] == [2, 0, 0]
    fact = changed(LARGE, replace(LARGE.stats, by_other_keys=(LARGE.stats,) * 2))
    plan = star.plan(scans(fact, LARGE, SMALL, names=names), settings())
    assert plan.reason.endswith("large (shuffled), small.")
    assert [node.scan.name for node in plan.root.find(BroadcastInput)] == ["small"]


@pytest.mark.parametrize(("limit", "strategy"), [(64 * MB, "broadcast"), (1000, "shuffle")])
def test_a_cross_product_uses_a_grid_if_neither_side_fits(limit, strategy):
    counted = side(5000, basis=Basis.EXACT)
    plan = cross.plan(None, scans(counted, counted), settings(limit=limit, partitions=9))
    assert plan.strategy == strategy
    assert (plan.root.skew and plan.root.skew.splits[0].shape) == (None if limit > MB else (3, 3))


def test_totals_and_counts_shuffle_only_what_has_been_reduced():
    shuffles = partial(map, lambda node: node.child.describe())
    joined = chooser.choose(join_of(LARGE, SMALL))
    totals = aggregate.totalled(joined, max, max, add, settings(partitions=3)).root
    assert [type(node.child) for node in totals.find(ShuffledInput)] == [PartialAggregate]
    assert totals.properties.partitions == 3
    count = aggregate.count_distinct(True, LARGE, settings())
    by_key = aggregate.count_distinct_by_key(None, True, scans(LARGE), settings(partitions=2)).root
    assert list(shuffles(count.find(ShuffledInput))) == ["drop repeats"]
    assert list(shuffles(by_key.find(ShuffledInput))) == ["drop repeats", "count in 2 partitions"]
    census = diagnosis.plan(True, scans(LARGE, SMALL), settings())
    assert list(shuffles(census.find(ShuffledInput)))[:2] == ["count keys"] * 2
