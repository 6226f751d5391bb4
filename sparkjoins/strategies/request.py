"""A join of two inputs, as the strategies see it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

from sparkjoins.kernels.joins.hashjoin import join_lane
from sparkjoins.kernels.joins.rules import SIDES, JoinRule
from sparkjoins.planning.colocation import Operator
from sparkjoins.planning.hotkeys import Demand
from sparkjoins.planning.nodes import Feed
from sparkjoins.planning.statistics import Overlap, Profile, overlap_of
from sparkjoins.planning.targets import Setting, by_size, input_to_keep, task_count
from sparkjoins.strategies.grid import Grid


@dataclass(frozen=True)
class Request:
    inputs: tuple[Feed, ...]
    rule: JoinRule
    setting: Setting
    known_overlap: Overlap | None = None  # if it is not that of the inputs as they now are

    @property
    def profiles(self) -> list[Profile]:
        return [feed.profile for feed in self.inputs]

    @property
    def larger(self) -> int:
        return by_size(self.profiles)[0]

    @cached_property
    def overlap(self) -> Overlap:
        return self.known_overlap or overlap_of(*self.profiles)

    @property
    def operator(self) -> Operator:
        rule = self.rule
        return Operator(
            "hash join",
            partial(join_lane, rule),
            preserved=[side for side in SIDES if rule.preserves(side)],
            match_nulls=rule.match_nulls,
            only_keys=[side for side in SIDES if rule.needs_only_keys(side)],
        )

    @cached_property
    def demand(self) -> Demand:
        rule, overlap, rows = self.rule, self.overlap, [it.rows for it in self.profiles]
        pairs = (max(rows) if overlap.pairs is None else overlap.pairs) * rule.pairs
        alone = 0.0
        for side in filter(rule.judges, SIDES):
            share = overlap.matching[side]
            alone += rows[side] * (
                0.5 if share is None else 1 - share if rule.preserves(side) else share
            )
        return Demand(pairs + alone, sum(rows) + pairs, overlap.common, Grid(rule))

    @cached_property
    def laid_out(self) -> int | None:
        """The input whose range layout the result has to keep, if any."""
        is_full = all(map(self.rule.preserves, SIDES))
        if is_full:  # this is how a layout is updated, however much is added to it
            count = self.setting.num_partitions
            sides = (at for at in by_size(self.profiles) if self.profiles[at].layout == "range")
            return next((at for at in sides if count in (None, self.profiles[at].partitions)), None)
        side = input_to_keep(self.profiles, self.setting, "range")
        return side if side == self.larger else None

    def with_tasks_fixed(self) -> Request:
        """With as many tasks as the inputs have, whatever a sample may show."""
        tasks = task_count([Profile(it.partitions) for it in self.profiles], self.setting)
        return replace(self, setting=replace(self.setting, num_partitions=tasks))

    def with_input(self, side: int, feed: Feed) -> Request:
        return replace(self, inputs=(*self.inputs[:side], feed, *self.inputs[side + 1 :]))
