"""A plan is an immutable tree of these nodes.

Each knows its inputs, a profile of its output, the work that it adds, and how to carry itself out.
A `Feed` becomes a source of batches. A `Port` says how a feed reaches the tasks of a `Join`, which
becomes an RDD. Only `colocation` makes ports and joins.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Callable

from pyspark import RDD

from sparkjoins.execution import inplace, sharing, staging
from sparkjoins.execution.context import Execution
from sparkjoins.execution.exchange import Leg, Move, Receiver, Share, Stay, chain_after, exchange
from sparkjoins.execution.lineage import LONGEST_CHAIN, Lineage, note
from sparkjoins.execution.reading import Digest
from sparkjoins.execution.source import Source, Step
from sparkjoins.kernels.routing.placement import Placement
from sparkjoins.kernels.routing.router import Dealer, Routing
from sparkjoins.kernels.rows.batch import Batch
from sparkjoins.kernels.rows.records import Reader
from sparkjoins.planning.costs import Work
from sparkjoins.planning.hotkeys import Spread
from sparkjoins.planning.statistics import Basis, Profile

_CACHE_BYTES = 8 << 20  # a larger table no longer stays in the processor's cache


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


class Port(Unary):
    def legs(self, side: int, execution: Execution) -> list[Leg]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class InPlace(Port):
    tasks: int
    detour: Routing  # for rows that turn out to have to move after all
    placement: Placement | None = None  # that its rows must obey

    def describe(self) -> str:
        return "in place"

    def legs(self, side: int, execution: Execution) -> list[Leg]:
        source = self.input.open(execution)
        if self.placement is not None:
            detour = self.detour if self.profile.may_stray else None
            return inplace.stay(source, side, self.placement, detour, execution)
        fewer = source.coalesced(self.tasks)
        if fewer.partitions != self.tasks:  # Spark left a group empty
            return [Move(source, self.detour)]
        return [Stay(fewer, side)]


@dataclass(frozen=True, eq=False)
class Exchange(Port):
    how: str
    router: Routing
    only_keys: bool = False
    is_salted: bool = False
    digested_rows: float = 0.0
    is_counted: bool = True
    keeps_order: bool = False

    def describe(self) -> str:
        return f"shuffle {'keys ' * self.only_keys}{self.how}"

    def work(self, cores: int) -> Work:
        rows, size = self.profile.rows, keys_size(self.profile, self.only_keys)
        salting = {"row_salted": rows * self.is_salted, "row_digested": self.digested_rows}
        return pass_over(self.profile, cores, row_moved=rows, byte_moved=size, **salting)

    def legs(self, side: int, execution: Execution) -> list[Leg]:
        source = _slimmed(self.input.open(execution), self.only_keys)
        return [Move(source, self.router, self.is_counted, self.keeps_order)]


@dataclass(frozen=True, eq=False)
class Broadcast(Port):
    limit: int
    only_keys: bool = False
    is_tentative: bool = False  # whether the input is read again if it proves too large

    def describe(self) -> str:
        return (
            "use the broadcast"
            if self.profile.is_shared
            else f"broadcast{' keys' * self.only_keys}"
        )

    def work(self, cores: int) -> Work:
        if self.profile.is_shared:
            return {}
        size = keys_size(self.profile, self.only_keys)
        return {**pass_over(self.profile, cores), "byte collected": size}

    def legs(self, side: int, execution: Execution) -> list[Leg]:
        return [Share(execution.once(self, lambda: self._collect(execution)), side)]

    def _collect(self, execution: Execution) -> sharing.SharedRows:
        source = self.input.open(execution)
        if source.shared is not None:
            return source.shared
        is_kept = self.is_tentative and source.stored_bytes is None
        is_kept = is_kept and self.profile.basis is not Basis.EXACT
        if is_kept:  # so that what follows a refusal goes on from what has been computed
            source = execution.results[self.input] = staging.keep(source, execution)
        rows = sharing.collect(_slimmed(source, self.only_keys), self.limit, execution)
        if is_kept:
            source.rdd.unpersist()
        if not self.only_keys:
            execution.counted[self.label] = (rows.rows, rows.size)
        return rows


def _slimmed(source: Source, only_keys: bool) -> Source:
    return source.each(Batch.distinct_keys) if only_keys else source


def keys_size(profile: Profile, only_keys: bool) -> float:
    """The bytes of an input, or of its keys once each batch has dropped its repeats."""
    if not only_keys or profile.is_shared or not profile.distinct:
        return profile.size
    batches = max(profile.partitions, profile.size / (1 << 20))
    return min(profile.size, min(profile.rows, profile.distinct * batches) * 96)


@dataclass(frozen=True, eq=False)
class Join(Node):
    """Where inputs meet, and a kernel makes rows of them."""

    what: str
    ports: tuple[Port, ...]
    receiver: Receiver
    profile: Profile
    broadcast_limit: int
    spread: Spread | None = None
    loads: Sequence[float] = ()  # predicted for each task
    sorts: bool = False
    is_counted: bool = True

    @property
    def inputs(self) -> Sequence[Node]:
        return self.ports

    def describe(self) -> str:
        return f"{self.what} in {self.profile.partitions} partitions"

    def labels(self, kind: type) -> list[str]:
        return [port.label for port in self.ports if isinstance(port, kind)]

    def work(self, cores: int) -> Work:
        tasks = self.profile.partitions
        busy = min(cores, tasks)
        own = [port.profile for port in self.ports if not isinstance(port, Broadcast)]
        rows = sum(profile.rows for profile in own)
        stayed = sum(port.profile.rows for port in self.ports if isinstance(port, InPlace))
        amounts = {
            "row_read": stayed,
            "row_out": self.profile.rows,
            "row_sorted": rows * self.sorts,
        }
        work = Counter({"stage": 1, "task": ceil(tasks / cores), **per_core(busy, **amounts)})
        for port in self.ports:
            if isinstance(port, Broadcast):
                # A worker keeps a table only if no task could have changed its values.
                size = keys_size(port.profile, port.only_keys)
                is_kept = port.profile.is_immutable or port.only_keys
                work["byte built"] += size * (1 if is_kept else ceil(tasks / cores))  # type: ignore[assignment]
                work["large probe"] += rows / busy * (size > _CACHE_BYTES)  # type: ignore[assignment]
        # However few the cores, a crowded task also strains one worker's memory and disk.
        cores = max(cores, 2)
        loads = self.loads or [self.profile.rows / tasks]
        even = (sum(self.loads) or self.profile.rows) / max(tasks, cores)
        return {**work, "row waited for": (max(loads) - even) * (1 - 1 / cores)}

    def _legs(self, execution: Execution) -> list[Leg]:
        legs = [leg for side, port in enumerate(self.ports) for leg in port.legs(side, execution)]
        stays = [leg for leg in legs if isinstance(leg, Stay)]
        # The largest is read last, as a stream.
        stays.sort(key=lambda leg: (self.ports[leg.side].profile.size, -leg.side))
        others: list[Leg] = [leg for leg in legs if not isinstance(leg, Stay)]
        chain = chain_after(legs)
        is_full = chain.length > LONGEST_CHAIN or chain.table_bytes > self.broadcast_limit
        for stay in stays if is_full else ():
            port = self.ports[stay.side]
            # Only now is the table's size known. A shuffle from partition i to i ends the chain.
            if (
                isinstance(port, InPlace)
                and isinstance(port.detour, Dealer)
                and stay.source.lineage.chain.length
            ):
                return [*others, Move(stay.source, port.detour, keeps_order=True)]
        return [*others, *stays]

    def run(self, execution: Execution) -> RDD[Any]:
        legs = self._legs(execution)
        tasks, claim = self.profile.partitions, self.profile.partitioner
        result = exchange(legs, tasks, self.receiver, execution, claim, self.is_counted)
        is_placed = self.profile.layout in ("hash", "range") and all(
            port.placement is not None or port.profile.lineage.is_placed
            for port in self.ports
            if isinstance(port, InPlace)
        )
        rows = self.profile.rows if self.profile.is_measured else None
        lanes = self.receiver.placement.lanes if self.receiver.placement else 1
        return note(
            result, Lineage(chain_after(legs), is_placed, None, rows, self.profile.size, lanes)
        )


@dataclass(frozen=True, eq=False)
class Result(Feed):
    """The rows of one join, as the input of another."""

    join: Join
    reader: Reader
    memory_limit: int
    profile: Profile
    digest: Digest | None = None
    what: str = "its rows"

    @property
    def inputs(self) -> Sequence[Node]:
        return (self.join,)

    def describe(self) -> str:
        return self.what

    def _open(self, execution: Execution) -> Source:
        source = Source.of(self.join.run(execution), self.reader, self.memory_limit, self.digest)
        return replace(source, partitioner=self.profile.partitioner)


def tree_as_dict(root: Node) -> Mapping[str, Any]:
    return {"step": root.describe(), "inputs": list(map(tree_as_dict, root.inputs))}
