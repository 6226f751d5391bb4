"""Why a join gives so few rows, or so many: exact counts of its keys, and hints."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

from sparkjoins.errors import show, show_count
from sparkjoins.kernels.joins.census import Census, NearMiss, count_keys, key_counts, take_census
from sparkjoins.kernels.joins.rules import SIDE_NAMES, SIDES
from sparkjoins.kernels.keys.likeness import Miss, Misses
from sparkjoins.kernels.task import per_batch
from sparkjoins.planning.distribution import Distribution, ensure_distribution
from sparkjoins.planning.explain import html_card, text_card
from sparkjoins.planning.nodes import KeyedOperator, Operator, Project, Scan
from sparkjoins.planning.properties import Partitioning
from sparkjoins.planning.resources import Settings, task_count
from sparkjoins.planning.statistics import Statistics, types_cannot_match

_MOST_NEAR_MISSES = 8


@dataclass(frozen=True)
class SideReport:
    rows: int
    distinct_keys: int  # that can match
    null_keys: int  # rows whose key is or holds None or NaN
    repeated_keys: int
    unmatched_rows: int
    unmatched_examples: list[Any]  # keys, those with most rows first


class MultiplyingKey(NamedTuple):
    key: Any
    left_rows: int
    right_rows: int


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Print it, or leave it at the end of a notebook's cell."""

    pairs: int
    left: SideReport
    right: SideReport
    multiplying_keys: list[MultiplyingKey]
    hints: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Everything in the report, ready for JSON. Keys are given as shortened reprs."""
        sides = {
            name: asdict(
                replace(side, unmatched_examples=list(map(_brief, side.unmatched_examples)))
            )
            for name, side in zip(SIDE_NAMES, (self.left, self.right))
        }
        multiplying = [it._replace(key=_brief(it.key))._asdict() for it in self.multiplying_keys]
        return {"pairs": self.pairs, **sides, "multiplying_keys": multiplying, "hints": self.hints}

    def _sections(self) -> list[tuple[str, list[str]]]:
        multiplying = [
            f"{_brief(key)}: {left:,} x {right:,} rows"
            for key, left, right in self.multiplying_keys
        ]
        sections = [
            ("hints", self.hints),
            ("left", _describe(self.left)),
            ("right", _describe(self.right)),
            ("multiply most", multiplying),
        ]
        return [(heading, lines) for heading, lines in sections if lines]

    def _summary(self) -> str:
        return f"An inner join gives {show_count(self.pairs, 'row')}."

    def __repr__(self) -> str:
        return text_card(self._summary(), self._sections())

    def _repr_html_(self) -> str:
        return html_card("diagnosis", self._summary(), self._sections())


def _brief(key: Any) -> str:
    return show(key, 60)


def _describe(side: SideReport) -> list[str]:
    examples = ", ".join(map(_brief, side.unmatched_examples))
    return [
        f"{show_count(side.rows, 'row')}, {show_count(side.distinct_keys, 'key')} of which "
        f"{side.repeated_keys:,} repeat, {show_count(side.null_keys, 'row')} with a null key",
        f"{show_count(side.unmatched_rows, 'row')} unmatched"
        + f", such as {examples}" * bool(examples),
    ]


def plan(match_nulls: bool, scans: Sequence[Scan], settings: Settings) -> KeyedOperator:
    """Its rows are the censuses that `report` adds up."""
    step = per_batch(partial(key_counts, match_nulls))
    counts = [Project(scan, "count keys", step, scan.stats) for scan in scans]
    required = Distribution(Partitioning(task_count(scans, settings), "mixed hash"))
    count = Operator("count", partial(count_keys, match_nulls), SIDES, keeps_keys=False)
    compare = Operator("compare", partial(take_census, match_nulls), [0], keeps_keys=False)
    counted = ensure_distribution(count, counts, settings, required)
    return ensure_distribution(compare, [counted], settings, required)


def _near_miss_hint(found: Misses, example: NearMiss) -> str:
    ways = [miss for miss in Miss if miss in found]
    keys = [_brief(example.left), _brief(example.right)]
    if Miss.FORM in found:  # or the two would look the same
        keys = [key.encode("ascii", "backslashreplace").decode() for key in keys]
    return (
        f"Keys differ only {' and '.join(it.difference for it in ways)}, such as {keys[0]} on the "
        f"left and {keys[1]} on the right. {'. '.join(it.remedy for it in ways)}."
    )


def report(parts: Sequence[Census], match_nulls: bool) -> Diagnosis:
    census = reduce(Census.absorb, parts, Census())
    names = ("rows", "distinct_keys", "null_keys", "repeated_keys", "unmatched_rows")
    left, right = (
        SideReport(
            **{name: counts[name] for name in names}, unmatched_examples=[key for _, key in it]
        )
        for counts, it in zip(census.counts, census.unmatched)
    )
    multiplying = [MultiplyingKey(*entry[1:]) for entry in census.multiplying]
    near_misses = sorted(census.near_misses.items(), key=lambda it: -it[1].rows)
    hints = [_near_miss_hint(*it) for it in near_misses[:_MOST_NEAR_MISSES]]
    types = [Statistics(key_types=frozenset(own) - {"None"}) for own in census.types]
    if not hints and not census.pairs and types_cannot_match(*types):
        shown = [", ".join(sorted(it.key_types)) for it in types]
        hints.append(f"The keys' types are never equal: left {shown[0]}, right {shown[1]}.")
    if census.null_pairs:
        hints.append(
            f"Null keys match each other, and make {show_count(census.null_pairs, 'row')}. Pass "
            "match_nulls=False for SQL's rule."
        )
    elif not match_nulls and left.null_keys and right.null_keys:
        hints.append("Both sides have null keys, which match nothing under match_nulls=False.")
    for key, left_rows, right_rows in multiplying:
        if min(left_rows, right_rows) > 1:
            hints.append(
                f"Keys repeat on both sides, so their rows multiply: {_brief(key)} alone makes "
                f"{left_rows * right_rows:,}. Drop the repeats of one side, or join on more fields."
            )
            break
    return Diagnosis(census.pairs, left, right, multiplying, hints)
