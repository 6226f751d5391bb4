"""Exact distinct counts in two steps: spread by what is counted, then add up small numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from operator import add, itemgetter
from typing import Any

from sparkjoins.execution.partitioners import HashPartitioner
from sparkjoins.execution.receiving import Kernel
from sparkjoins.kernels.joins.groups import OrderBy
from sparkjoins.kernels.joins.reduce import all_distinct_keys, distinct_keys
from sparkjoins.kernels.rows.batch import Batch, Rows
from sparkjoins.kernels.rows.columns import each
from sparkjoins.kernels.rows.records import Reader, require_hashable
from sparkjoins.kernels.rows.sides import Side, held
from sparkjoins.kernels.rows.spill import Scratch
from sparkjoins.operators.aggregate import totalling
from sparkjoins.planning.colocation import Operator, colocate
from sparkjoins.planning.join import Join, Result
from sparkjoins.planning.nodes import Apply, Feed, Scan
from sparkjoins.planning.plan import Choice
from sparkjoins.planning.statistics import Profile
from sparkjoins.planning.targets import Setting, task_count


def count_in_parts(scan: Scan, match_nulls: bool, setting: Setting) -> Join:
    """Numbers that add up to the count."""
    return _on_repeats_together(_countable(scan, match_nulls), _count, setting)


def count_by_key(scan: Scan, pick: OrderBy, match_nulls: bool, setting: Setting) -> Choice:
    step = partial(_rows_as_keys, scan.source.name, pick)
    rows = Apply(
        _countable(scan, match_nulls),
        "key by value too",
        lambda _, it: each(step, it),
        scan.profile,
    )
    counts = _on_repeats_together(rows, _count_by_key, setting)
    parts = Result(
        counts, Reader("the counts"), setting.memory_limit, Profile(counts.profile.partitions)
    )
    reason = "Rows meet by key and value, and then their counts by key."
    return Choice("shuffle", reason, colocate(totalling(add), [parts], setting))


def _countable(scan: Scan, match_nulls: bool) -> Feed:
    if match_nulls:
        return scan
    return Apply(
        scan,
        "drop null keys",
        lambda _, it: each(partial(Batch.only_matchable, match_nulls=False), it),
    )


def _rows_as_keys(owner: str, pick: OrderBy, batch: Batch) -> Batch:
    keys = list(zip(batch.keys, pick(batch.values) if pick else batch.values))
    rows = Batch(keys, [None] * len(keys), batch.size)
    require_hashable(rows, f"{owner} (with its value, which is counted too)")
    return rows


def _on_repeats_together(feed: Feed, kernel: Kernel, setting: Setting) -> Join:
    keys = Apply(feed, "drop repeats", lambda _, batches: distinct_keys(batches), calls_user=False)
    # No partitioner is claimed, so the faster hash for tuples will do.
    target = HashPartitioner(task_count([feed.profile], setting), setting.pin, mixing=True)
    return colocate(Operator("count", kernel, [0], keeps_keys=False), [keys], setting, target)


def _count(sides: Sequence[Side], role: None, scratch: Scratch) -> list[list[Any]]:
    return [[sum(map(len, all_distinct_keys(held(sides[0], scratch), scratch)))]]


def _count_by_key(sides: Sequence[Side], role: None, scratch: Scratch) -> Iterator[Rows]:
    for batch in all_distinct_keys(held(sides[0], scratch), scratch):
        yield Counter(map(itemgetter(0), batch.keys)).items()
