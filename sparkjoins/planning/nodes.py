"""A plan is an immutable tree of nodes.

Each knows its inputs, a profile of its output, the work that it adds, and how to carry itself out.
A `Feed` becomes a source of batches. `ports.py` says how a feed reaches the tasks of a `Join`,
which is in `join.py` and becomes an RDD.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Callable

from sparkjoins.execution import staging
from sparkjoins.execution.context import Execution
from sparkjoins.execution.source import Source, Step
from sparkjoins.planning.costs import Work
from sparkjoins.planning.statistics import Profile


class Node:
    profile: Profile

    @property
    def inputs(self) -> Sequence[Node]:
        return ()

    @property
    def label(self) -> str:
        """The name of the input that its rows come from."""
        return self.inputs[0].label

    def describe(self) -> str:
        raise NotImplementedError

    def work(self, cores: int) -> Work:
        return {}

    def walk(self) -> Iterator[Node]:
        """This node and those below it, each once, inputs first."""
        yield from dict.fromkeys(below for child in self.inputs for below in child.walk())
        yield self

    def total_work(self, cores: int) -> Work:
        total: Counter[str] = Counter()
        for part in self.walk():
            total.update(part.work(cores))
        return total


def pass_over(profile: Profile, cores: int, **amounts: float) -> dict[str, float]:
    """The work of a stage that reads all of an input, and does this much more in all."""
    busy = min(cores, profile.partitions)
    tasks = (
        profile.partitions if profile.stored_bytes is None else max(busy, profile.partitions / 8)
    )
    shared = {"row_read": profile.rows, **amounts}
    return {"stage": 1, "task": ceil(tasks / cores), **per_core(busy, **shared)}


def per_core(cores: int, **amounts: float) -> dict[str, float]:
    return {unit.replace("_", " "): amount / cores for unit, amount in amounts.items()}


class Feed(Node):
    def open(self, execution: Execution) -> Source:
        return execution.once(self, lambda: self._open(execution))

    def _open(self, execution: Execution) -> Source:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Scan(Feed):
    name: str
    source: Source
    profile: Profile

    @property
    def label(self) -> str:
        return self.name

    def describe(self) -> str:
        return f"read {self.name}"

    def _open(self, execution: Execution) -> Source:
        return self.source


@dataclass(frozen=True, eq=False)
class Unary(Node):
    input: Feed

    @property
    def inputs(self) -> Sequence[Node]:
        return (self.input,)

    @property
    def profile(self) -> Profile:  # type: ignore[override]
        return self.input.profile


@dataclass(frozen=True, eq=False)
class Apply(Unary, Feed):
    """A step on each batch. If it changes keys, `rekeyed` is the profile by the new ones."""

    what: str
    step: Step
    rekeyed: Profile | None = None
    calls_user: bool = True

    @property
    def profile(self) -> Profile:  # type: ignore[override]
        own = (
            self.input.profile if self.rekeyed is None else replace(self.rekeyed, partitioner=None)
        )
        return replace(own, is_shared=False)

    def describe(self) -> str:
        return self.what

    def _open(self, execution: Execution) -> Source:
        source = self.input.open(execution).through(self.step, self.calls_user)
        return source if self.rekeyed is None else replace(source, partitioner=None)


@dataclass(frozen=True, eq=False)
class Stage(Unary, Feed):
    """One evaluation for all of its readers, in a job at the call."""

    with_values: bool = False
    gatherer: Callable[[], staging.Gatherer] | None = None

    def describe(self) -> str:
        return "stage"

    def work(self, cores: int) -> Work:
        copied = 0 if self.profile.stored_bytes is not None else self.profile.size
        return pass_over(self.profile, cores, byte_moved=copied)

    def staged(self, execution: Execution) -> staging.Staged:
        def run() -> staging.Staged:
            is_whole = isinstance(self.input, Scan)
            source = self.input.open(execution)
            staged = staging.stage(source, execution, self.with_values, self.gatherer, not is_whole)
            if is_whole:
                execution.counted[self.label] = (staged.rows, staged.size)
            return staged

        return execution.once((self, "staged"), run)

    def _open(self, execution: Execution) -> Source:
        return self.staged(execution).source


def tree_as_dict(root: Node) -> Mapping[str, Any]:
    return {"step": root.describe(), "inputs": list(map(tree_as_dict, root.inputs))}
