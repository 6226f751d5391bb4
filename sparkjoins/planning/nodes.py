"""A plan is an immutable tree of these nodes.

A node says what to do, and what is expected of its output. It holds no RDD and runs nothing: a
`Scan` names its input by position, and `execution/executor.py` carries the tree out.
"""

from __future__ import annotations

import uuid
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Callable, Protocol, TypeVar

from sparkjoins.errors import show_count
from sparkjoins.kernels.keys.bloom import BitmapShape
from sparkjoins.kernels.routing.placement import HashPlacement, Placement
from sparkjoins.kernels.routing.router import Router
from sparkjoins.kernels.rows.batch import Batch
from sparkjoins.kernels.rows.spill import Run, Scratch
from sparkjoins.kernels.task import Combiner, Kernel, Step
from sparkjoins.planning.properties import Properties
from sparkjoins.planning.skew import SkewPlan
from sparkjoins.planning.statistics import Statistics

N = TypeVar("N", bound="Node")


class Node:
    @property
    def children(self) -> Sequence[Node]:
        raise NotImplementedError

    @cached_property
    def properties(self) -> Properties:
        return self.children[0].properties

    @cached_property
    def stats(self) -> Statistics:
        return self.children[0].stats

    @property
    def scan(self) -> Scan:
        """The input that its rows come from, or the first of them."""
        return self if isinstance(self, Scan) else self.children[0].scan

    def describe(self) -> str:
        raise NotImplementedError

    def find(self, kind: type[N]) -> list[N]:
        """The nodes of this kind in the tree, each once, children first."""
        return [node for node in dict.fromkeys(self._walk()) if isinstance(node, kind)]

    def _walk(self) -> Iterator[Node]:
        for child in self.children:
            yield from child._walk()
        yield self


@dataclass(frozen=True, eq=False)
class Scan(Node):
    position: int  # among the call's inputs
    name: str
    properties: Properties = field(default_factory=lambda: Properties(0))
    stats: Statistics = field(default_factory=Statistics)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # the same for one `sj.broadcast`

    children = ()

    def describe(self) -> str:
        return f"read {self.name}"


@dataclass(frozen=True, eq=False)
class _Unary(Node):
    child: Node

    @property
    def children(self) -> Sequence[Node]:
        return (self.child,)


@dataclass(frozen=True, eq=False)
class Project(_Unary):
    """A step on each batch. If it changes the keys, `rekeyed` describes the new ones."""

    name: str
    step: Step
    rekeyed: Statistics | None = None
    calls_user: bool = True
    is_extra_pass: bool = False  # whether the input is also read for the result

    @cached_property
    def properties(self) -> Properties:
        own = self.child.properties
        kept = own.partitioning if self.rekeyed is None else None
        return replace(own, partitioning=kept, is_broadcast=False)

    @cached_property
    def stats(self) -> Statistics:
        return self.rekeyed or self.child.stats

    def describe(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class PartialAggregate(_Unary):
    """Combines the records of a scan or of a keyed operator, in the task that makes them."""

    combiner: Combiner

    @cached_property
    def properties(self) -> Properties:
        return Properties(self.child.properties.partitions)

    @cached_property
    def stats(self) -> Statistics:
        return Statistics()

    def describe(self) -> str:
        return "combine before the shuffle"


class Collector(Protocol):
    """Learns something of a task's rows, in the job that stages them."""

    def add(self, batch: Batch) -> None: ...

    def result(self) -> Any: ...


@dataclass(frozen=True, eq=False)
class Stage(_Unary):
    """Evaluates its child once for all of its readers, in a job at the call."""

    collector: Callable[[], Collector] | None = None

    def describe(self) -> str:
        return "stage"


@dataclass(frozen=True, eq=False)
class _ByOtherSide(_Unary):
    other: Stage

    @property
    def children(self) -> Sequence[Node]:
        return self.child, self.other


@dataclass(frozen=True, eq=False)
class Filter(_ByOtherSide):
    """A runtime filter, which drops most rows whose keys the other side lacks.

    It is `bitmap` alone, or else a Bloom filter fitted to `error_rate` once the keys are counted.
    """

    most_bytes: int
    error_rate: float = 0.0
    bitmap: BitmapShape | None = None
    selectivity: float = 1.0

    @cached_property
    def properties(self) -> Properties:
        return replace(self.child.properties, partitioning=None, is_broadcast=False)

    @cached_property
    def stats(self) -> Statistics:
        own = self.child.stats
        return replace(own, rows=own.rows * self.selectivity, size=own.size * self.selectivity)

    def describe(self) -> str:
        return f"filter {self.scan.name} by the keys of {self.other.scan.name}"


@dataclass(frozen=True, eq=False)
class PushedFilter(Filter):
    """A filter in a table's scan, by the keys that the other side's collector found."""

    def describe(self) -> str:
        return f"filter {self.scan.name} in the JVM by the keys of {self.other.scan.name}"


@dataclass(frozen=True, eq=False)
class PrunePartitions(_ByOtherSide):
    """Opens only the partitions whose numbers the other side's collector found."""

    def describe(self) -> str:
        return f"open only the parts of {self.scan.name} that {self.other.scan.name} has keys in"


@dataclass(frozen=True, eq=False)
class Validate(_Unary):
    """Its child, once a job has run `check` with no error."""

    check: KeyedOperator

    @property
    def children(self) -> Sequence[Node]:
        return self.child, self.check

    def describe(self) -> str:
        return f"validate {self.check.scan.name}"


# The three ways in which an input reaches the tasks of a keyed operator.


@dataclass(frozen=True, eq=False)
class LocalInput(_Unary):
    """Each task reads its own partition, or several if there are fewer tasks."""

    placement: Placement | None = None  # that its rows are checked against
    strays: Router | None = None  # shuffles the rows that fail the check, which is else an error

    def describe(self) -> str:
        return "in place, with strays shuffled" if self.strays else "in place"


@dataclass(frozen=True, eq=False)
class ShuffledInput(_Unary):
    how: str
    router: Router
    keys_only: bool = False
    is_salted: bool = False
    rows_salted_by_value: float = 0.0

    def describe(self) -> str:
        return f"shuffle {'keys ' * self.keys_only}{self.how}"


@dataclass(frozen=True, eq=False)
class BroadcastInput(_Unary):
    keys_only: bool = False

    def describe(self) -> str:
        is_sent = self.properties.is_broadcast
        return "use the broadcast" if is_sent else f"broadcast{' keys' * self.keys_only}"


@dataclass(frozen=True)
class Operator:
    """A kernel, and what it needs of its inputs."""

    name: str
    kernel: Kernel | None  # with none, the shuffled rows are the result
    preserved: Collection[int] = ()  # the inputs whose rows come out even if they match nothing
    match_nulls: bool = True
    keys_only: Collection[int] = ()  # the inputs of which each key, once, would do
    sides: int | None = None  # of a lane, if more than the inputs
    compact: Callable[[Run, Scratch], Run] | None = None  # shrinks a lane's rows as they arrive
    needs_clustering: bool = True  # whether equal keys must be in one lane
    keeps_keys: bool = True  # whether the rows that come out have the keys that went in
    sorts: bool = False  # whether it needs all of a task's keys in one lane, in key order
    rejects_unordered: bool = True  # whether a key that fits no range is an error
    mimics_stock: bool = False  # keeps stock's order and laziness; skips our checks of keys
    is_counted: bool = True  # in the plan's metrics
    counts_matches: bool = False  # whether its kernel has a `MatchCounter`


@dataclass(frozen=True, eq=False)
class KeyedOperator(Node):
    """Where inputs meet, and a kernel makes rows of them. Only `ensure_distribution` makes one."""

    operator: Operator
    inputs: tuple[Node, ...]
    properties: Properties = field(default_factory=lambda: Properties(0))
    stats: Statistics = field(default_factory=Statistics)
    audited: HashPlacement | None = None  # by which opaque keys are checked as they arrive
    skew: SkewPlan | None = None
    loads: Sequence[float] = ()  # predicted for each task

    @property
    def children(self) -> Sequence[Node]:
        return self.inputs

    def names(self, kind: type[Node]) -> list[str]:
        """Of the inputs that arrive in this way."""
        return [node.scan.name for node in self.inputs if isinstance(node, kind)]

    def describe(self) -> str:
        return f"{self.operator.name} in {show_count(self.properties.partitions, 'partition')}"
