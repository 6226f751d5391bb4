"""The joins of two inputs. docs/api.md says what the options that they share mean."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from numbers import Real
from typing import Any, Callable, Literal

from pyspark import RDD

from sparkjoins.api.inputs import Input, open_inputs
from sparkjoins.api.options import Options, join_type, public
from sparkjoins.api.plan import Plan, warn
from sparkjoins.api.shapes import Shape
from sparkjoins.api.typed import How, Size, Validate, Where, with_row_types
from sparkjoins.errors import ArgumentError, show
from sparkjoins.execution.executor import Executor
from sparkjoins.kernels.joins.rules import SIDE_NAMES, SIDES, JoinRule
from sparkjoins.kernels.keys.equality import can_match
from sparkjoins.kernels.rows.records import Selector
from sparkjoins.layouts.ranges import RangePartitioner, adopt, fit_ranges
from sparkjoins.planning.candidates import Candidate
from sparkjoins.planning.distribution import shared_partitioning
from sparkjoins.planning.nodes import Scan
from sparkjoins.planning.resources import Settings, largest_first
from sparkjoins.planning.statistics import KeyLoad, SampleRequest, types_cannot_match
from sparkjoins.spark.closures import Captured
from sparkjoins.strategies import bloom, broadcast, chooser, merge, shuffle, skew
from sparkjoins.strategies.join import Join

# Assumed of a named hot key: enough rows on both sides to fill any grid.
_MANY_ROWS = 1e6
_MOST_ROWS = 1e18  # so that a product of two counts stays finite
_EXPLOSIVE_PAIRS = 10_000_000
_EXPLOSIVE_GROWTH = 100


@with_row_types
@public
def join(
    left: Input[Any],
    right: Input[Any],
    how: How = "inner",
    *,
    on: Selector | None = None,
    left_on: Selector | None = None,
    right_on: Selector | None = None,
    num_partitions: int | None = None,
    missing: Any = None,
    match_nulls: bool = True,
    where: Where | None = None,
    validate: Validate | None = None,
    broadcast_limit: Size | None = None,
    memory_limit: Size | None = None,
) -> RDD[Any]:
    """Join by the strategy that suits the inputs. `sj.explain(result)` says which, and why.

    Runs one job to sample the inputs, unless they are partitioned alike, and more if it then
    broadcasts or filters. Each worker holds at most `memory_limit`, and any broadcast.

    >>> visits = sc.parallelize([("ada", "/"), ("bob", "/docs")])
    >>> cities = sc.parallelize([("ada", "London")])
    >>> sorted(join(visits, cities, "left").collect())
    [('ada', ('/', 'London')), ('bob', ('/docs', None))]
    """
    return JoinCall.open(locals()).sampled_for_chooser().plan(chooser.choose).run()


@public
def plan(
    left: Input[Any],
    right: Input[Any],
    how: How = "inner",
    *,
    on: Selector | None = None,
    left_on: Selector | None = None,
    right_on: Selector | None = None,
    num_partitions: int | None = None,
    missing: Any = None,
    match_nulls: bool = True,
    where: Where | None = None,
    validate: Validate | None = None,
    broadcast_limit: Size | None = None,
    memory_limit: Size | None = None,
) -> Plan[Any]:
    """What `join` would do, without doing it. Runs the sampling job."""
    return JoinCall.open(locals()).sampled_for_chooser().plan(chooser.choose)


@with_row_types
@public
def shuffle_join(
    left: Input[Any],
    right: Input[Any],
    how: How = "inner",
    *,
    on: Selector | None = None,
    left_on: Selector | None = None,
    right_on: Selector | None = None,
    num_partitions: int | None = None,
    missing: Any = None,
    match_nulls: bool = True,
    where: Where | None = None,
    validate: Validate | None = None,
    memory_limit: Size | None = None,
) -> RDD[Any]:
    """The reduce-side join. Holds one table per task, spills past `memory_limit`, and runs no job.

    An input that is already partitioned stays in place. The result has Spark's hash partitioner.
    """
    return JoinCall.open(locals()).plan(shuffle.plan).run()


@with_row_types
@public
def broadcast_join(
    left: Input[Any],
    right: Input[Any],
    how: How = "inner",
    *,
    side: Literal["left", "right"] | None = None,
    on: Selector | None = None,
    left_on: Selector | None = None,
    right_on: Selector | None = None,
    num_partitions: int | None = None,
    missing: Any = None,
    match_nulls: bool = True,
    where: Where | None = None,
    validate: Validate | None = None,
    broadcast_limit: Size | None = None,
    memory_limit: Size | None = None,
) -> RDD[Any]:
    """The map-side join. Every worker holds `side`, by default the smaller, which a job collects.

    Raises BroadcastTooLargeError as soon as that side passes `broadcast_limit`. A side whose
    unmatched rows must come out is shuffled instead.
    """
    call = JoinCall.open(locals())
    if side is not None and side not in SIDE_NAMES:
        raise ArgumentError(f"side must be None, 'left' or 'right', not {show(side)}.")
    if side is None and not any(scan.properties.is_broadcast for scan in call.executor.scans):
        call.find_smaller_side()
    strategy = partial(broadcast.plan, side=None if side is None else SIDE_NAMES.index(side))
    return call.plan(strategy, may_fall_back=False).run()


@with_row_types
@public
def bloom_join(
    left: Input[Any],
    right: Input[Any],
    how: How = "inner",
    *,
    error_rate: float = bloom.DEFAULT_ERROR_RATE,
    hot_keys: Iterable[Any] | None = None,
    on: Selector | None = None,
    left_on: Selector | None = None,
    right_on: Selector | None = None,
    num_partitions: int | None = None,
    missing: Any = None,
    match_nulls: bool = True,
    where: Where | None = None,
    validate: Validate | None = None,
    broadcast_limit: Size | None = None,
    memory_limit: Size | None = None,
) -> RDD[Any]:
    """A shuffle of only the rows that may match. Every worker holds a Bloom filter of each side.

    Runs two jobs for each filter. At most about `error_rate` of the unmatched rows are shuffled
    anyway. `hot_keys` are salted as well, as in `skew_join`.
    """
    call = JoinCall.open(locals())
    if not isinstance(error_rate, Real) or not 0 < float(error_rate) < 1:
        raise ArgumentError(f"error_rate must be between 0 and 1, not {show(error_rate)}.")
    named = _named(hot_keys, call.rule)
    if all(map(call.rule.may_filter, SIDES)):
        call.find_smaller_side()
    return call.plan(partial(bloom.plan, error_rate=float(error_rate), named=named)).run()


@with_row_types
@public
def skew_join(
    left: Input[Any],
    right: Input[Any],
    how: How = "inner",
    *,
    hot_keys: Iterable[Any] | None = None,
    on: Selector | None = None,
    left_on: Selector | None = None,
    right_on: Selector | None = None,
    num_partitions: int | None = None,
    missing: Any = None,
    match_nulls: bool = True,
    where: Where | None = None,
    validate: Validate | None = None,
    memory_limit: Size | None = None,
) -> RDD[Any]:
    """A shuffle that spreads each hot key over many tasks. The result has no partitioner.

    Runs one job to find the hot keys, unless `hot_keys` lists them or maps each to its rough
    (left rows, right rows).
    """
    call = JoinCall.open(locals())
    named = _named(hot_keys, call.rule)
    if named is None:
        call.sample([SampleRequest(side, every_partition=True) for side in SIDES])
    return call.plan(lambda join: skew.plan(join.with_tasks_fixed(), named)).run()


@with_row_types
@public
def merge_join(
    left: Input[Any],
    right: Input[Any],
    how: How = "inner",
    *,
    partitioner: RangePartitioner | None = None,
    on: Selector | None = None,
    left_on: Selector | None = None,
    right_on: Selector | None = None,
    num_partitions: int | None = None,
    missing: Any = None,
    match_nulls: bool = True,
    where: Where | None = None,
    validate: Validate | None = None,
    memory_limit: Size | None = None,
) -> RDD[Any]:
    """A join in key order, in a range layout. An input that is in the layout does not move.

    Runs one job to fit a layout, unless `partitioner` gives one or an input has one, and one to
    find the parts that it needs of a saved layout.
    """
    call = JoinCall.open(locals())
    executor, count = call.executor, call.executor.settings.num_partitions
    if partitioner is not None and not isinstance(partitioner, RangePartitioner):
        raise ArgumentError(f"partitioner must be an sj.RangePartitioner, not {show(partitioner)}.")
    if partitioner is not None and count not in (None, partitioner.num_partitions):
        raise ArgumentError(
            f"num_partitions is {count}, but the partitioner has {partitioner.num_partitions} "
            "ranges. Pass one of the two."
        )
    shared = shared_partitioning(executor.scans, executor.settings)
    if partitioner is None and shared and shared.kind == "custom":
        return call.plan(lambda join: replace(shuffle.plan(join), strategy="merge")).run()
    own = (executor.scans[side].properties.ranges for side in largest_first(executor.scans))
    reusable = (it for it in own if it and count in (None, it.num_partitions))
    ranges = partitioner or next(reusable, None) or fit_ranges(executor)
    adopt(ranges, executor)
    return call.plan(partial(merge.plan, ranges=ranges)).run()


@dataclass(frozen=True)
class JoinCall:
    """A join of two inputs, between its arguments and its plan."""

    how: str
    rule: JoinRule
    executor: Executor
    shape: Shape | None = None

    @classmethod
    def open(cls, arguments: Mapping[str, Any]) -> JoinCall:
        options, how = Options.of(arguments), join_type(arguments["how"])
        executor = open_inputs([arguments["left"], arguments["right"]], options)
        if options.where is not None:  # a plan may be run later
            options = replace(options, where=Captured(executor.jobs.sc, options.where))
        rule = options.rule(how)
        return cls(how, rule, executor, Shape.of_join(executor, rule))

    @property
    def join(self) -> Join:
        return Join(tuple(self.executor.scans), self.rule, self.executor.settings)

    def sample(self, requests: Sequence[SampleRequest]) -> None:
        self.executor.sample(requests, self.rule.match_nulls)

    def sampled_for_chooser(self, may_run_shuffles: bool = True) -> JoinCall:
        while requests := chooser.samples_needed(self.join, may_run_shuffles):
            self.sample(requests)
        return self

    def find_smaller_side(self) -> None:
        if any(scan.properties.cached_bytes is None for scan in self.executor.scans):
            self.sample(list(map(SampleRequest, SIDES)))

    def plan(self, strategy: Callable[[Join], Candidate], may_fall_back: bool = True) -> Plan[Any]:
        rule, first = self.rule, self.join
        notes = list(_warnings(first))
        for note in notes:
            warn(note)

        def planner(scans: Sequence[Scan], settings: Settings) -> Candidate:
            join = first if tuple(scans) == first.inputs else Join(tuple(scans), rule, settings)
            return replace(strategy(join), overlap=first.overlap, warnings=notes)

        return Plan(self.how, planner, self.executor, may_fall_back, self.shape)


def _warnings(join: Join) -> Iterable[str]:
    stats = [node.stats for node in join.inputs]
    if types_cannot_match(*stats):
        left, right = (", ".join(sorted(it.key_types)[:4]) for it in stats)
        yield f"The sampled key types differ, so no rows may match: left {left}, right {right}."
    pairs, rows = join.overlap.pairs or 0, sum(it.rows for it in stats)
    if join.rule.pairs and pairs >= max(_EXPLOSIVE_PAIRS, _EXPLOSIVE_GROWTH * rows):
        outcome = "where= will be called for" if join.rule.where else "The output will be"
        yield (
            f"{outcome} about {pairs:,.0f} pairs, from {rows:,.0f} rows: keys repeat on both "
            "sides. sj.diagnose shows which."
        )


def _named(hot_keys: Any, rule: JoinRule) -> list[KeyLoad] | None:
    if hot_keys is None:
        return None
    try:
        if isinstance(hot_keys, (str, bytes)) or not isinstance(hot_keys, Iterable):
            raise TypeError
        if not isinstance(hot_keys, Mapping):
            hot_keys = dict.fromkeys(hot_keys, (_MANY_ROWS, _MANY_ROWS))
        loads = [
            KeyLoad(key, (_row_count(left), _row_count(right)))
            for key, (left, right) in hot_keys.items()
        ]
    except (TypeError, ValueError, OverflowError):
        raise ArgumentError(
            "hot_keys must be a list of hashable keys, or a dict from key to (left rows, right "
            f"rows) with counts that are finite and not negative, not {show(hot_keys)}."
        ) from None
    return [load for load in loads if can_match(load.key, rule.match_nulls)]


def _row_count(given: Any) -> float:
    """At least one: a count is rough, and rows that it denies still need a cell."""
    count = float(given)
    if not 0 <= count < inf:
        raise ValueError
    return min(max(count, 1.0), _MOST_ROWS)
