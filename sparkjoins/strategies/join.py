"""The logical join of two inputs, which each strategy turns into a plan."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

from sparkjoins.kernels.joins.hashjoin import join_lane
from sparkjoins.kernels.joins.rules import SIDES, JoinRule
from sparkjoins.planning.distribution import Distribution, ensure_distribution, input_to_keep
from sparkjoins.planning.nodes import Filter, KeyedOperator, Node, Operator, PrunePartitions
from sparkjoins.planning.resources import Settings, largest_first
from sparkjoins.planning.skew import Workload
from sparkjoins.planning.statistics import Overlap, overlap_of
from sparkjoins.strategies.grid import Grid


@dataclass(frozen=True)
class Join:
    inputs: tuple[Node, ...]
    rule: JoinRule
    settings: Settings
    known_overlap: Overlap | None = None  # if it is not that of the inputs as they now are

    def planned(self, required: Distribution = Distribution()) -> KeyedOperator:
        """A hash join of the inputs in this distribution."""
        return ensure_distribution(
            self.operator, self.inputs, self.settings, required, self.workload
        )

    @property
    def larger(self) -> int:
        return largest_first(self.inputs)[0]

    @cached_property
    def overlap(self) -> Overlap:
        return self.known_overlap or overlap_of(*(node.stats for node in self.inputs))

    @property
    def operator(self) -> Operator:
        rule = self.rule
        return Operator(
            "hash join",
            partial(join_lane, rule),
            preserved=list(filter(rule.preserves, SIDES)),
            match_nulls=rule.match_nulls,
            keys_only=list(filter(rule.needs_only_keys, SIDES)),
            counts_matches=True,
        )

    @cached_property
    def workload(self) -> Workload:
        rule, overlap, rows = self.rule, self.overlap, [it.stats.rows for it in self.inputs]
        pairs = (max(rows) if overlap.pairs is None else overlap.pairs) * rule.pairs
        unpaired = 0.0
        for side in filter(rule.tracks_matches, SIDES):
            share = 0.5 if (matching := overlap.matching[side]) is None else matching
            unpaired += rows[side] * (1 - share if rule.preserves(side) else share)
        return Workload(pairs + unpaired, sum(rows) + pairs, overlap.common, Grid(rule))

    @cached_property
    def laid_out(self) -> int | None:
        """The input whose range layout the result has to keep, if any."""
        if all(map(self.rule.preserves, SIDES)):  # how a layout is updated, however much is added
            for side in largest_first(self.inputs):
                own = self.inputs[side].properties
                if own.ranges and self.settings.num_partitions in (None, own.partitions):
                    return side
            return None
        kept = input_to_keep(self.inputs, self.settings, "range")
        return kept if kept == self.larger else None

    def with_tasks_fixed(self) -> Join:
        """With as many tasks as the inputs have, whatever a sample may show."""
        usual = max(self.settings.cores, *(it.properties.partitions for it in self.inputs))
        tasks = self.settings.num_partitions or usual
        return replace(self, settings=replace(self.settings, num_partitions=tasks))

    def with_narrowed(self, side: int, node: Filter | PrunePartitions) -> Join:
        """With that side as `node`, and the other staged. Only rows that match nothing are lost."""
        both = self.with_input(1 - side, node.other).with_input(side, node)
        return replace(both, known_overlap=self.overlap)

    def with_input(self, side: int, node: Node) -> Join:
        return replace(self, inputs=(*self.inputs[:side], node, *self.inputs[side + 1 :]))
