"""The streaming join of two sorted runs, with its output in key order.

Both sides advance by windows. The rows before the frontier are complete on both sides, and join in
a small table. The rows at the frontier may go on for any number of batches, so they go through
runs, which spill.
"""

from __future__ import annotations

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from sparkjoins.errors import KeyOrderError
from sparkjoins.kernels.joins.hashjoin import hash_join, probe_all, validate
from sparkjoins.kernels.joins.rules import LEFT, RIGHT, SIDES, JoinRule
from sparkjoins.kernels.joins.table import Index, MatchCounter, Table
from sparkjoins.kernels.keys.equality import PLAIN
from sparkjoins.kernels.keys.ordering import (
    are_ranks,
    key_ranks,
    ordering_keys,
    rank,
    require_chain,
)
from sparkjoins.kernels.rows.batch import Batch, Rows
from sparkjoins.kernels.rows.sort import Cursor, frontier, sort_run
from sparkjoins.kernels.rows.spill import Run, Scratch
from sparkjoins.kernels.task import Side, as_runs


def sort_by_key(run: Run, scratch: Scratch) -> Run:
    """The run in key order; keys that have no total order are refused."""
    ordered = sort_run(run, scratch)
    if not all(are_ranks(batch.keys) for batch in islice(ordered, 1)) or ordered.key_class > PLAIN:
        previous: list[Any] = []
        for batch in ordered:
            ranks = previous + key_ranks(batch)
            require_chain(ranks)
            previous = ranks[-1:]
    return ordered


def merge_lane(
    rule: JoinRule, rejects_unordered: bool, sides: Sequence[Side], role: None, scratch: Scratch
) -> Iterator[Rows]:
    runs = as_runs(sides, scratch)
    validate(runs, rule, scratch)
    with ordering_keys():
        yield from merge_join(runs, rule, scratch, rejects_unordered)


def merge_join(
    runs: Sequence[Run], rule: JoinRule, scratch: Scratch, rejects_unordered: bool = True
) -> Iterator[Rows]:
    """Join in key order. Unless `rejects_unordered`, keys that have no order finish by hash."""
    joined, counter = [0, 0], MatchCounter(scratch.counts)
    try:
        runs = [sort_by_key(run, scratch) for run in runs]
        cursors = [Cursor(run) for run in runs]
        while all(cursor.has_more() for cursor in cursors):
            limit = frontier(cursors)
            window = [cursor.take(limit, bisect_left) for cursor in cursors]
            at_limit = [scratch.run(cursor.take_all(limit, bisect_right)) for cursor in cursors]
            yield _join_window(window, rule, counter)
            yield from hash_join(at_limit, rule, scratch, counter)
            joined = [cursor.taken for cursor in cursors]
        for side in filter(rule.preserves, SIDES):
            yield from (rule.unmatched_rows(side, batch) for batch in cursors[side].rest())
    except KeyOrderError:
        if rejects_unordered:
            raise
        rest = [scratch.run(_after(run, count)) for run, count in zip(runs, joined)]
        yield from hash_join(rest, rule, scratch, counter)


def _join_window(window: Sequence[Batch], rule: JoinRule, counter: MatchCounter) -> Rows:
    # Probe order is output order, so a side whose rows are emitted unpaired must be the probe.
    probe = RIGHT if rule.tracks_matches(RIGHT) and not rule.tracks_matches(LEFT) else LEFT
    build = 1 - probe
    index = Index(window[build], rule.match_nulls)
    table = Table(index, build, rule.without_unpaired(build), counter)
    if build == LEFT:  # whose matches are counted once the probes are over
        return chain.from_iterable(probe_all(table, [window[probe]]))
    rows = table.probe(window[probe])
    if not rule.tracks_matches(build):
        return rows
    table = Table(index, build, rule.only_unpaired(build))
    unpaired = list(chain.from_iterable(probe_all(table, [window[probe]])))
    return heapq.merge(rows, unpaired, key=lambda row: rank(row[0])) if unpaired else rows


def _after(batches: Iterable[Batch], count: int) -> Iterator[Batch]:
    for batch in batches:
        yield batch.slice(count)
        count = max(0, count - len(batch))
