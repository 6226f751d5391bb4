"""Exact distinct counts in two steps: spread by what is counted, then add up small numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import add, itemgetter
from typing import Any

from pyspark import RDD

from sparkjoins.kernels.batch import Batch
from sparkjoins.kernels.groups import OrderBy
from sparkjoins.kernels.placement import PrivatePlacement
from sparkjoins.kernels.records import Reader, require_hashable, whole
from sparkjoins.kernels.reduce import all_distinct_keys, combine_all, distinct_keys
from sparkjoins.kernels.routing import Router, Unmatchable
from sparkjoins.kernels.rules import Rows
from sparkjoins.kernels.spill import Run
from sparkjoins.operators.common import PAIRWISE_OPTIONS, by_key, picker, run_planned, tasks_for
from sparkjoins.planning.chooser import Decision
from sparkjoins.planning.plan import Draft
from sparkjoins.planning.planner import unsampled
from sparkjoins.planning.request import Options, open_sources
from sparkjoins.runtime.exchange import Move, Reduce, exchange, lanes_for
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.source import Source
from sparkjoins.runtime.task import Task

_UNUSED = (*PAIRWISE_OPTIONS, "missing")


def count_distinct(rdd: RDD[Any], **options: Any) -> int:
    """How many different records there are, or with `on`, different keys. Runs one job.

    With `match_nulls=False`, None and NaN are not counted, as in SQL.

    >>> count_distinct(sc.parallelize([1, 1.0, "1", None]))
    3
    """
    given = Options.of(options, without=_UNUSED)
    source = _open(rdd, given if given.on is not None else replace(given, on=whole))
    ledger = Ledger(rdd.context)
    tasks = tasks_for([source], given, ledger)
    counts = _on_repeats_together(source, tasks, _count, ledger)
    return sum(ledger.collect("count distinct", counts))


def count_distinct_by_key(rdd: RDD[Any], value: Any = None, **options: Any) -> RDD[Any]:
    """`(key, how many different values it has)`. Runs no job; a hot key uses every task.

    `value` picks what to count from each value: a function, a field or a list of fields. With
    `match_nulls=False`, rows whose key is None or NaN are left out.

    >>> count_distinct_by_key(sc.parallelize([("a", 1), ("a", 1), ("a", 2)])).collect()
    [('a', 2)]
    """
    given = Options.of(options, without=_UNUSED)
    source = _open(rdd, given)
    ledger = Ledger(rdd.context)
    tasks = tasks_for([source], given, ledger)
    as_keys = partial(_rows_as_keys, source.name, picker("value", value, source.name))
    rows = source.each(as_keys)

    def carry_out(draft: Draft) -> RDD[Any]:
        counts = _on_repeats_together(rows, tasks, _count_by_key, draft.ledger)
        parts = Source.of(counts, Reader("the counts"), source.memory_limit)
        return by_key([parts], tasks, _add_up, draft.ledger)

    reason = "Rows meet by key and value, and then their counts by key."
    decision = Decision("shuffle", reason, tasks)
    return run_planned("count_distinct_by_key", unsampled([source]), decision, ledger, carry_out)


def _open(rdd: RDD[Any], options: Options) -> Source:
    (source,) = open_sources([rdd], options)
    return source if options.match_nulls else source.each(lambda batch: batch.only_matchable(False))


def _rows_as_keys(owner: str, pick: OrderBy, batch: Batch) -> Batch:
    keys = list(zip(batch.keys, pick(batch.values) if pick else batch.values))
    rows = Batch(keys, [None] * len(keys), batch.size)
    require_hashable(rows, f"{owner} (with its value, which is counted too)")
    return rows


def _on_repeats_together(source: Source, tasks: int, reduce: Reduce, ledger: Ledger) -> RDD[Any]:
    router = Router(PrivatePlacement(tasks), 0, lanes_for(tasks), True, Unmatchable.SPREAD)
    keys = source.through(lambda _, batches: distinct_keys(batches))
    return exchange([Move(keys, router)], tasks, reduce, ledger, sides=1)


def _count(task: Task, lane: int, runs: Sequence[Run]) -> list[list[int]]:
    return [[sum(map(len, all_distinct_keys(runs[0], task.scratch)))]]


def _count_by_key(task: Task, lane: int, runs: Sequence[Run]) -> Iterator[Rows]:
    for batch in all_distinct_keys(runs[0], task.scratch):
        yield Counter(map(itemgetter(0), batch.keys)).items()


def _add_up(task: Task, lane: int, runs: Sequence[Run]) -> Iterator[Rows]:
    return combine_all(runs[0], add, task.scratch)
