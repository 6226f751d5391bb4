"""What a line's totals show to be wrong, each with what to do about it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sparkjoins.errors import show_bytes, show_count
from sparkjoins.execution.calls import Call, InputRecord
from sparkjoins.execution.ledger import Line
from sparkjoins.execution.metrics import times_run
from sparkjoins.execution.totals import Totals, rows_of

_HOT_LOAD = 100_000  # a task with fewer rows is soon done, however it compares
_HOT_IMBALANCE = 2.0
# Where one side's keys are unique, a join gives no more rows than it was given.
_MULTIPLIED = 1.5
_OFTEN = 3
_ROWS_WORTH_CACHING = 100_000

_GROUPING = ("groupByKey", "groupBy")


class Advice(NamedTuple):
    line: Line
    kind: str
    text: str


def advice_for(line: Line, totals: Totals) -> Iterator[Advice]:
    for kind, rule in _RULES.items():
        if text := rule(line[1], totals):
            yield Advice(line, kind, text)


def _is_join(call: str, totals: Totals) -> bool:
    """Of the kind that is meant to find matches by key."""
    return "join" in call.lower() and not any(
        it.startswith(("anti", "cross")) for it in totals.hows
    )


def _spill(call: str, totals: Totals) -> str | None:
    if not (spilled := totals.amounts["bytes_spilled"]):
        return None
    limit = "memory_limit" if call.startswith("sj.") else "spark.python.worker.memory"
    remedy = f"Give it more partitions, or raise {limit}."
    if call in _GROUPING:
        remedy += " If each group only becomes a total, use reduceByKey or aggregateByKey."
    return f"{call} spilled {show_bytes(spilled)} to disk. {remedy}"


def _hot_key(call: str, totals: Totals) -> str | None:
    load, tasks, key = totals.fullest
    # Of two tasks, one can at most have twice the mean.
    is_uneven = tasks > 1 and (totals.imbalance or 0) >= min(_HOT_IMBALANCE, 0.85 * tasks)
    if load < _HOT_LOAD or not is_uneven or set(totals.strategies) == {"broadcast"}:
        return None
    remedy = "Filter out that key, or split it with a second field."
    if call in _GROUPING:
        remedy = "Use reduceByKey or aggregateByKey, which combine a key's rows before the shuffle."
    elif call in ("sj.join", "sj.skew_join"):
        remedy = "Name that key in sj.skew_join(hot_keys=...)."
    elif call in ("sj.shuffle_join", "sj.bloom_join", "sj.merge_join"):
        remedy = "Use sj.join or sj.skew_join, which spread a hot key over many tasks."
    elif _is_join(call, totals) and not call.startswith("sj."):
        remedy = "Run with --auto, or call sj.join, to spread a hot key over many tasks."
    cause = f"because of the key {key}" if key else "probably because of a hot key"
    share = f"{totals.imbalance:.1f}x the rows of the mean task"
    return f"The fullest task of {call} had {share}, {cause}. {remedy}"


def _no_match(call: str, totals: Totals) -> str | None:
    # The last round of a loop may well find nothing.
    if not _is_join(call, totals) or not 0 < totals.fruitless == totals.finished:
        return None
    return (
        f"{call} matched nothing, although each input had rows. sj.diagnose(left, right) shows "
        "whether the keys differ, and how."
    )


def _multiplied(call: str, totals: Totals) -> str | None:
    given, made = sum(totals.rows_in.values()), totals.amounts["rows_out"]
    if not _is_join(call, totals) or call == "sj.interval_join" or made <= _MULTIPLIED * given:
        return None
    return (
        f"{call} made {made:,} rows of {given:,}, so keys repeat on both sides. If that is not "
        "meant, sj.diagnose(left, right) names those keys."
    )


def _small_side(call: str, totals: Totals) -> str | None:
    for name, calls in totals.small_sides.most_common(1):
        rows = show_count(totals.rows_in[name] // totals.calls, "row")
        if 2 * calls > totals.finished:
            return (
                f"{call} shuffled a large input to meet only {rows} on the {name}. Run with "
                "--auto, or call sj.join, to broadcast those instead."
            )
    return None


_RULES = {
    "no match": _no_match,
    "multiplied": _multiplied,
    "hot key": _hot_key,
    "spill": _spill,
    "small side": _small_side,
}


def recomputations(calls: Sequence[Call]) -> Iterator[Advice]:
    """For each uncached input that was computed often, at the first line that read it."""
    readers: defaultdict[object, list[tuple[Call, InputRecord, int]]] = defaultdict(list)
    for call in calls:
        for given in call.plans[0].inputs if call.plans else ():
            if given.computation and given.metrics and (times := times_run(given.metrics)):
                readers[given.computation].append((call, given, times))
    advised = set()
    for readings in readers.values():
        (call, given, _), times = readings[0], sum(times for _, _, times in readings)
        rows = sum(times * (rows_of(it) or 0) for _, it, times in readings)
        line = call.site, call.name
        if times < _OFTEN or rows < _ROWS_WORTH_CACHING or (line, given.name) in advised:
            continue
        advised.add((line, given.name))
        which = given.name.capitalize() if " " in given.name else f"The {given.name} input"
        which = which if len(call.plans[0].inputs) > 1 else "The input"
        others = list(map(str, sorted({it.site for it, _, _ in readings} - {call.site})))
        text = (
            f"{which} of {call.name}, or an RDD that it is mapped from, was computed {times} times"
        )
        text += f", here and at {', '.join(others)}" * bool(others)
        yield Advice(line, "recomputed", f"{text}. Call cache() on it before it is first used.")
