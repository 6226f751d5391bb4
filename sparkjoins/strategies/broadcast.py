"""The map-side join: the small input goes to every worker, and the large one never moves.

If the small side's own rows come out alone (it is preserved, or the left of a semi join), no task
knows whether they matched elsewhere. The large side is then staged and read twice: once to gather
which rows matched, for the first task to give their verdicts, and once to join.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from pyspark import RDD

from sparkjoins.kernels.blocks import Block, decode
from sparkjoins.kernels.hashjoin import require_unique, validate
from sparkjoins.kernels.keys import is_immutable
from sparkjoins.kernels.routing import Router, Unmatchable
from sparkjoins.kernels.rules import JoinRule, Rows
from sparkjoins.kernels.spill import Run
from sparkjoins.kernels.table import Table
from sparkjoins.planning.plan import Draft, draft_behind
from sparkjoins.planning.request import Request
from sparkjoins.runtime import internals
from sparkjoins.runtime.exchange import Move, addressed, dealt, exchange
from sparkjoins.runtime.layouts import hash_placement
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.sharing import Collected, collect
from sparkjoins.runtime.source import Batches, Read, Source, run_tasks, until_separator
from sparkjoins.runtime.staging import stage
from sparkjoins.runtime.task import Task
from sparkjoins.strategies.shuffle import slimmed

# Each join in a worker's pipeline adds to the depth of its pickled closure.
_MOST_JOINS_PER_WORKER = 12


def run(request: Request, draft: Draft) -> RDD[Any]:
    rule, ledger, (side,) = request.rule, draft.ledger, draft.decision.broadcast
    small = collect(slimmed(request.sources[side], side, rule), request.broadcast_limit, ledger)
    if not rule.needs_only_keys(side):
        ledger.exact[side] = (small.rows, small.size)
    large = request.sources[1 - side]
    if rule.unique[1 - side]:
        _validate_large(large, 1 - side, rule, ledger)
    tables = BroadcastTable(small, side, rule, ledger)
    large = with_room_for(small.size, large, request.broadcast_limit, draft)
    large = in_partitions(large, draft.decision.num_partitions, ledger)
    if rule.judges(side):
        return _with_verdicts(tables, stage(large, ledger, bool(rule.where)).source, draft)
    return large.map(partial(_probe, tables), ledger.meter(), large.partitioner)


class BroadcastTable:
    """A table in every worker. It travels as bytes, so that no task can spoil it for the next."""

    def __init__(self, small: Collected, side: int, rule: JoinRule, ledger: Ledger):
        self._blocks = small.share(ledger)
        self._side = side
        self._rule = rule
        self._table: Table | None = None  # each task unpickles a BroadcastTable of its own

    def get(self) -> Table:
        table: Table = self._table or self._blocks.derived(self._build)
        self._table = table
        return table.unmarked()

    def _build(self, blocks: Sequence[Block]) -> tuple[Table, bool]:
        batch = decode(blocks)
        if self._rule.unique[self._side]:
            require_unique(batch, self._side, self._rule.match_nulls)
        return Table(batch, self._side, self._rule), is_immutable(batch.values)


def with_room_for(size: int, large: Source, limit: int, draft: Draft) -> Source:
    """Chained joins share a worker. Give this one its own if their tables would pass the limit."""
    earlier = [it.table_bytes for it in map(draft_behind, internals.pipeline(large.origin)) if it]
    draft.table_bytes = size
    if large.framed or (sum(earlier) + size <= limit and len(earlier) < _MOST_JOINS_PER_WORKER):
        return large
    return large.as_frames()


def in_partitions(large: Source, tasks: int, ledger: Ledger) -> Source:
    """The source in exactly `tasks` partitions. Only more of them takes a shuffle."""
    if tasks < large.partitions:
        large = large.as_frames().coalesced(tasks)
    if tasks == large.partitions:
        return large
    return dealt(large, tasks, ledger)


def _probe(tables: BroadcastTable, task: Task, batches: Batches) -> Iterator[Rows]:
    return map(tables.get().probe, task.receiving(batches))


def _with_verdicts(tables: BroadcastTable, large: Source, draft: Draft) -> RDD[Any]:
    marks = internals.raw_output(large.map(partial(_send_marks, tables)))
    zipped = internals.zip_partitions([large.rdd, internals.shuffle([marks], large.partitions)])
    work = partial(_probe_and_judge, tables, large.read)
    return run_tasks(zipped, work, large.memory_limit, draft.ledger.meter())


def _send_marks(tables: BroadcastTable, task: Task, batches: Batches) -> Iterator[list[bytes]]:
    table = tables.get()
    for batch in batches:
        table.mark(batch)
    yield addressed(0, pickle.dumps(table.marks))


def _probe_and_judge(
    tables: BroadcastTable, read: Read, task: Task, frames: Iterator[bytes]
) -> Iterator[Rows]:
    yield from _probe(tables, task, read(task, until_separator(frames)))
    if task.index == 0:
        table = tables.get()
        for frame in frames:
            table.marks |= pickle.loads(frame)
        yield table.verdict_rows()


def _validate_large(large: Source, side: int, rule: JoinRule, ledger: Ledger) -> None:
    """Repeats in different partitions can only be found by shuffling the keys."""
    keys = large.each(lambda batch: batch.with_values([None] * len(batch)))
    placement = hash_placement(ledger.sc, large.partitions)
    router = Router(placement, side, 1, rule.match_nulls, Unmatchable.DROP)
    unmetered = Ledger(ledger.sc)
    checked = exchange([Move(keys, router)], large.partitions, partial(_check, rule), unmetered)
    ledger.collect(f"validate {large.name}", checked)


def _check(rule: JoinRule, task: Task, lane: int, runs: Sequence[Run]) -> list[Rows]:
    validate(runs, rule, task.scratch)
    return []
