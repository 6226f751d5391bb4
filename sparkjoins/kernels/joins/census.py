"""Statistics of how two inputs' keys match, computed without producing any pair.

The first pass groups equal keys and counts their rows on each side. The second groups keys by a
normalized form, their `likeness`, to find near misses.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from operator import itemgetter
from typing import Any, NamedTuple

from sparkjoins.kernels.joins.groups import groups
from sparkjoins.kernels.joins.rules import LEFT, RIGHT, SIDES
from sparkjoins.kernels.keys.equality import PLAIN, can_match, classify_keys
from sparkjoins.kernels.keys.likeness import Misses, likeness, misses
from sparkjoins.kernels.keys.sketch import key_type
from sparkjoins.kernels.rows.batch import Batch, Rows
from sparkjoins.kernels.rows.pieces import Piece, pieces
from sparkjoins.kernels.rows.spill import Scratch
from sparkjoins.kernels.task import Side, as_run, as_runs

EXAMPLES = 5

_MAX_SIMILAR_COMPARED = 32
_MAX_TYPES = 16


class NearMiss(NamedTuple):
    rows: int  # unmatched
    left: Any
    right: Any


@dataclass
class Census:
    """Statistics of a set of keys. Two can be merged, and their size is bounded."""

    pairs: int = 0
    null_pairs: int = 0
    counts: Sequence[Counter[str]] = field(default_factory=lambda: [Counter(), Counter()])
    types: Sequence[set[str]] = field(default_factory=lambda: [set(), set()])
    # Example keys with their row counts, largest first.
    unmatched: list[list[tuple[int, Any]]] = field(default_factory=lambda: [[], []])
    multiplying: list[tuple[int, Any, int, int]] = field(default_factory=list)
    near_misses: dict[Misses, NearMiss] = field(default_factory=dict)

    def absorb(self, other: Census) -> Census:
        self.pairs += other.pairs
        self.null_pairs += other.null_pairs
        for side in SIDES:
            self.counts[side].update(other.counts[side])
            self.types[side].update(islice(other.types[side], _MAX_TYPES - len(self.types[side])))
            self.unmatched[side] = _largest(self.unmatched[side] + other.unmatched[side])
        self.multiplying = _largest(self.multiplying + other.multiplying)
        for miss, found in other.near_misses.items():
            self.note(miss, found)
        return self

    def note(self, miss: Misses, found: NearMiss) -> None:
        known = self.near_misses.get(miss)
        self.near_misses[miss] = known._replace(rows=known.rows + found.rows) if known else found


def _largest(entries: Iterable[Any]) -> list[Any]:
    return heapq.nlargest(EXAMPLES, entries, key=itemgetter(0))


def key_counts(match_nulls: bool, batch: Batch) -> Batch:
    """Each key with its rows. One of the keys that match nothing stands for all of them."""
    flags = batch.matchable(match_nulls)
    counts = Counter(batch.select(flags).keys)
    if flags is not None:
        counts[batch.keys[flags.index(False)]] = flags.count(False)
    return Batch.of(list(counts), list(counts.values()))


def count_keys(
    match_nulls: bool, sides: Sequence[Side], role: None, scratch: Scratch
) -> Iterator[Rows]:
    """Rows of (likeness, (key, left rows, right rows, whether it is the key's first such row))."""
    for piece, runs in pieces(as_runs(sides, scratch), scratch, match_nulls):
        counts: list[Counter[Any]] = [Counter(), Counter()]
        for side, run in enumerate(runs):
            for batch in run:
                flags = batch.matchable(match_nulls)
                for key, rows in batch.reject(flags).rows() if flags else ():
                    yield [(None, (key, rows * (side == LEFT), rows * (side == RIGHT), True))]
                own = counts[side]
                for key, rows in (
                    batch.select(flags).rows() if piece is not Piece.UNMATCHABLE else ()
                ):
                    own[key] = own.get(key, 0) + rows
        yield _with_likenesses(*counts)


def _with_likenesses(left: Counter[Any], right: Counter[Any]) -> Rows:
    for key in {**left, **right}:
        normalized, counts = likeness(key), (left.get(key, 0), right.get(key, 0))
        yield normalized, (key, *counts, True)
        if type(key) not in (int, str) and (in_utc := likeness(key, in_utc=True)) != normalized:
            yield in_utc, (key, *counts, False)


def take_census(
    match_nulls: bool, sides: Sequence[Side], role: None, scratch: Scratch
) -> list[list[Census]]:
    run, census = as_run(sides[0], scratch), Census()
    for batch in run:
        census.absorb(_census_of([entry[:3] for entry in batch.values if entry[3]], match_nulls))
    if any(census.unmatched):
        for _, (similar,) in chain.from_iterable(groups([run], [None], True, scratch)):
            if len(similar) > 1:
                _find_near_misses(list(islice(similar, _MAX_SIMILAR_COMPARED)), census)
    return [[census]]


def _census_of(entries: list[tuple[Any, int, int]], match_nulls: bool) -> Census:
    census = Census(sum(left * right for _, left, right in entries))
    nulls = []
    if classify_keys([entry[0] for entry in entries]) > PLAIN:
        nulls = [entry for entry in entries if not can_match(entry[0], False)]
    census.null_pairs = sum(left * right for _, left, right in nulls)
    unmatchable = {id(entry) for entry in nulls if not can_match(entry[0], match_nulls)}
    for side in SIDES:
        own, other = 1 + side, 2 - side
        present = [entry for entry in entries if entry[own]]
        keyed = (
            [entry for entry in present if id(entry) not in unmatchable] if unmatchable else present
        )
        census.counts[side].update(
            rows=sum(map(itemgetter(own), present)),
            distinct_keys=len(keyed),
            null_keys=sum(map(itemgetter(own), nulls)),
            repeated_keys=sum(entry[own] > 1 for entry in keyed),
            unmatched_rows=sum(entry[own] for entry in present if not entry[other]),
        )
        census.types[side].update(key_type(entry[0]) for entry in keyed[:8])
        census.unmatched[side] = _largest(
            (entry[own], entry[0]) for entry in keyed if not entry[other]
        )
    census.multiplying = _largest((a * b, key, a, b) for key, a, b in entries if a * b > 1)
    return census


def _find_near_misses(similar: list[tuple[Any, int, int, bool]], census: Census) -> None:
    for key, left, right, _ in similar:
        if left and right:
            continue
        others = (entry[0] for entry in similar if entry[2 if left else 1])
        found = {miss: other for other in others if (miss := misses(key, other))}
        for miss, other in found.items():
            census.note(miss, NearMiss(left + right, *((key, other) if left else (other, key))))
