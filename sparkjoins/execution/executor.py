"""The one executor, which turns a plan and the call's inputs into an RDD.

Broadcasts are collected first. If one proves too large, alone or with those of the joins before it
in the same tasks, the executor corrects that input's statistics and asks for a new plan.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark import RDD

from sparkjoins.errors import BroadcastTooLargeError
from sparkjoins.execution import broadcasts, filtering, local, sampling, staging
from sparkjoins.execution.broadcasts import BroadcastRows
from sparkjoins.execution.calls import InputRecord, PlanRecord
from sparkjoins.execution.exchange import exchange
from sparkjoins.execution.inputs import remember
from sparkjoins.execution.jobs import Jobs
from sparkjoins.execution.ledger import computation_of, record_plan
from sparkjoins.execution.partitioners import partitioner_of
from sparkjoins.execution.reading import Reading
from sparkjoins.execution.source import Source
from sparkjoins.kernels.routing.router import Router
from sparkjoins.kernels.rows.batch import Batch
from sparkjoins.kernels.rows.records import Reader
from sparkjoins.kernels.task import per_batch
from sparkjoins.planning.candidates import Candidate, Planner
from sparkjoins.planning.nodes import (
    BroadcastInput,
    Filter,
    KeyedOperator,
    LocalInput,
    Node,
    PartialAggregate,
    Project,
    PrunePartitions,
    PushedFilter,
    Scan,
    ShuffledInput,
    Stage,
    Validate,
)
from sparkjoins.planning.resources import Settings
from sparkjoins.planning.statistics import Basis, SampleRequest, Statistics


class Executor:
    """One call's inputs: a scan of each for the planner, and a source to read."""

    def __init__(
        self, inputs: Sequence[tuple[Scan, Source]], settings: Settings, jobs: Jobs | None = None
    ):
        self.scans = [scan for scan, _ in inputs]
        self.sources = [source for _, source in inputs]
        self.settings = settings
        self.jobs = jobs or Jobs(self.sources[0].rdd.context)
        self.tables: dict[str, BroadcastRows] = {}  # what has been broadcast, by its scan's id
        self._staged: dict[Stage, staging.Staged] = {}
        self._opened: dict[Node, Source] = {}
        self._first_refusal: BroadcastTooLargeError | None = None
        self._has_overflowed = False
        self._persisted: set[int] = set()  # the inputs that were kept in case of a new plan

    def copy(self, jobs: Jobs) -> Executor:
        """An executor for one run, which leaves this one's inputs as they are."""
        other = Executor(list(zip(self.scans, self.sources)), self.settings, jobs)
        other.tables.update(self.tables)
        return other

    def sample(self, requests: Sequence[SampleRequest], match_nulls: bool) -> None:
        """Fill in the statistics of these inputs, in one job."""
        with self.jobs:
            found = sampling.sample(requests, self.scans, self.sources, match_nulls, self.jobs)
        for request, stats in zip(requests, found):
            self.revise(request.position, stats=stats)

    def stage_and_measure(self, position: int) -> None:
        """Stage this input, which gives its exact rows and size."""
        with self.jobs:
            staged = self._stage(Stage(self.scans[position]))
        self.revise(position, stats=Statistics(Basis.EXACT, staged.rows, staged.size))

    def revise(self, position: int, **fields: Any) -> None:
        self.scans[position] = replace(self.scans[position], **fields)

    def run(
        self, plan: Candidate, planner: Planner, may_fall_back: bool = True
    ) -> tuple[Candidate, RDD[Any]]:
        """The plan that ran in the end, and its rows."""
        with self.jobs:
            while why := self._collect_broadcasts(plan.root, may_fall_back) or self._overflow(plan):
                plan = planner(self.scans, self.settings)
                self.jobs.replanned.append(f"The estimate was wrong: {why}.")
            sent = {node.scan.position for node in plan.root.find(BroadcastInput)}
            for position in self._persisted & sent:
                self.sources[position].rdd.unpersist()
            return plan, self.build_result(plan.root, plan.strategy)

    def run_and_collect(self, root: KeyedOperator, purpose: str) -> list[Any]:
        """The few rows of a plan that has no broadcast. They are not a result's rows."""
        if root.operator.is_counted:
            self._record(root)
        lists = self._rows_of(root, Reader(purpose, on=[])).summaries(
            lambda _, batches: [it for batch in batches for it in batch.values]
        )
        return [row for some in self.jobs.collect(purpose, lists) for row in some]

    def build_result(
        self, root: KeyedOperator, strategy: str = "shuffle", has_rows: bool = True
    ) -> RDD[Any]:
        """Unless it `has_rows`, its elements are something else, and are not counted."""
        result = self._build(root, is_result=has_rows)
        self._record(root, strategy)
        return result

    def _record(self, root: KeyedOperator, strategy: str = "shuffle") -> None:
        inputs = []
        skipping = [*root.find(PushedFilter), *root.find(PrunePartitions)]
        for scan, source in zip(self.scans, self.sources):
            rows = round(scan.stats.rows) if scan.stats.basis is Basis.EXACT else None
            is_narrowed = any(it.scan.position == scan.position for it in skipping)
            computation = source.metrics and computation_of(source.origin)
            inputs.append(InputRecord(scan.name, source.metrics, rows, is_narrowed, computation))
        joins = [it for it in root.find(KeyedOperator) if it.operator.counts_matches]
        matched_side = None
        if joins and len(inputs) == 2:
            matched_side = int(isinstance(joins[0].inputs[0], BroadcastInput))
        record = PlanRecord(
            strategy if root.find(ShuffledInput) or strategy != "shuffle" else "in place",
            self.jobs.metrics,
            inputs,
            root.properties.partitions,
            root.operator.kernel is not None,
            matched_side,
            self.settings.broadcast_limit,
        )
        record_plan(self.jobs.sc, record)

    def _rows_of(self, node: KeyedOperator, reader: Reader) -> Source:
        rows = self._build(node, is_result=False)
        return Source.of(rows, reader, self.settings.memory_limit, captures=False, is_input=False)

    def _build(self, node: KeyedOperator, is_result: bool) -> RDD[Any]:
        shuffled: list[tuple[Source, Router]] = []
        in_place: dict[int, Source] = {}
        tables: dict[int, BroadcastRows] = {}
        for side, arriving in enumerate(node.inputs):
            if isinstance(arriving, BroadcastInput):
                tables[side] = self.tables[arriving.scan.id]
            elif isinstance(arriving, ShuffledInput):
                shuffled.append((self._rows_or_keys(arriving), arriving.router))
            elif isinstance(arriving, LocalInput):
                source = self._source(arriving.child).coalesced(node.properties.partitions)
                in_place[side], strays = local.checked(source, arriving, self.jobs)
                shuffled += strays
        # The largest is read last, and streams.
        order = sorted(in_place, key=lambda side: (node.inputs[side].stats.size, -side))
        claim = node.properties.partitioning
        partitioner = partitioner_of(claim, self.settings.pins_none) if claim else None
        in_order = {side: in_place[side] for side in order}
        result = exchange(node, shuffled, in_order, tables, partitioner, self.jobs, is_result)
        chain = node.properties.chain.with_sizes(self._table_sizes())
        return remember(result, replace(node.properties, chain=chain), node.stats)

    def _source(self, node: Node) -> Source:
        if isinstance(node, Scan):
            return self.sources[node.position]
        if node not in self._opened:
            self._opened[node] = self._open(node)
        return self._opened[node]

    def _open(self, node: Node) -> Source:
        if isinstance(node, KeyedOperator):
            return self._rows_of(node, Reader("the joined rows"))
        if isinstance(node, Stage):
            return self._stage(node).source
        if isinstance(node, Validate):
            self.run_and_collect(node.check, f"validate the {node.check.scan.name} input")
        source = self._source(node.children[0])
        if isinstance(node, Project):
            source = source.extra_pass(self.jobs) if node.is_extra_pass else source
            return source.through(node.step, node.calls_user)
        if isinstance(node, PartialAggregate):
            return source.read_by(Reading.combined, node.combiner)
        if isinstance(node, PushedFilter):
            return self._pushed(source, node)
        if isinstance(node, Filter):
            return filtering.filtered(source, node, self._stage(node.other), self.jobs)
        if isinstance(node, PrunePartitions):
            needed = set().union(*self._stage(node.other).collected)
            return source if len(needed) == source.partitions else source.only(needed)
        return source

    def _pushed(self, source: Source, node: PushedFilter) -> Source:
        filtered = filtering.pushed(source, node, self._stage(node.other))
        if isinstance(filtered, str):
            name = node.other.scan.name
            self.jobs.replanned.append(f"The {name} keys could not filter the table: {filtered}.")
            return source
        # The scan may have skipped partitions that the result was promised.
        return filtered.padded(min(self.settings.num_partitions or 1, node.properties.partitions))

    def _stage(self, node: Stage) -> staging.Staged:
        if node not in self._staged:
            child, is_whole = node.child, isinstance(node.child, Scan)
            is_stored = is_whole and (child.properties.is_broadcast or self._is_cached(child))
            staged = staging.stage(self._source(child), self.jobs, node.collector, is_stored)
            if is_whole:  # a later plan must read the same evaluation
                self.sources[node.scan.position] = staged.source
                self.jobs.counted[node.scan.position] = staged.rows, staged.size
            self._staged[node] = staged
        return self._staged[node]

    def _is_cached(self, node: Node) -> bool:
        return self._source(node).cached_bytes is not None

    def _rows_or_keys(self, node: ShuffledInput | BroadcastInput) -> Source:
        source = self._source(node.child)
        return source.through(per_batch(Batch.distinct_keys)) if node.keys_only else source

    def _collect_broadcasts(self, root: KeyedOperator, may_fall_back: bool) -> str | None:
        """If one is too large, mark it as oversized and give that as the reason to plan again."""
        for operator in root.find(KeyedOperator):
            taken = 0
            for node in operator.inputs:
                if not isinstance(node, BroadcastInput) or node.properties.is_broadcast:
                    continue
                if self._first_refusal and node.stats.basis is Basis.OVERSIZED:
                    raise self._first_refusal  # the planner has no other way
                try:
                    taken += self._table(node, taken, may_fall_back).size
                except BroadcastTooLargeError as refusal:
                    self._first_refusal = self._first_refusal or refusal
                    # The sample is discredited, so nothing is filtered on its word.
                    size = max(node.stats.size, self.settings.broadcast_limit + 1)
                    stats = replace(node.stats, basis=Basis.OVERSIZED, size=size, coverage=0.0)
                    self.revise(node.scan.position, stats=stats)
                    return f"the {node.scan.name} input proved too large to broadcast"
        return None

    def _table(self, node: BroadcastInput, taken: int, may_fall_back: bool) -> BroadcastRows:
        scan = node.scan
        if scan.id in self.tables:
            return self.tables[scan.id]
        may_be_refused = may_fall_back and scan.stats.basis is not Basis.EXACT
        # Then a plan that follows a refusal goes on from what has been computed.
        if may_be_refused and not self._is_cached(node.child):
            self.sources[scan.position] = staging.keep(self.sources[scan.position], self.jobs)
            self._persisted.add(scan.position)
        limit = self.settings.broadcast_limit
        rows = broadcasts.collect(self._rows_or_keys(node), limit, self.jobs, taken)
        if not node.keys_only:
            self.jobs.counted[scan.position] = rows.rows, rows.size
        self.revise(scan.position, stats=replace(scan.stats, table_bytes=rows.size))
        self.tables[scan.id] = rows
        return rows

    def _table_sizes(self) -> dict[str, float]:
        return {scan_id: rows.size for scan_id, rows in self.tables.items()}

    def _overflow(self, plan: Candidate) -> str | None:
        """A reason to plan again, if measured tables pass the limit and their estimates did not."""
        limit, sizes = self.settings.broadcast_limit, self._table_sizes()
        chains = [node.properties.chain for node in plan.root.find(KeyedOperator)]
        is_over = any(it.table_bytes <= limit < it.with_sizes(sizes).table_bytes for it in chains)
        if self._has_overflowed or not is_over:
            return None
        self._has_overflowed = True
        return "with the joins before it, a task's tables pass the limit"
