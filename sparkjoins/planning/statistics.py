"""What is known or estimated about a join's inputs, and the arithmetic from samples to that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from sparkjoins.kernels.sketch import HASH_SPACE, Summary

# A count below this in a partial sample says nothing about how common a key is.
_TELLING_COUNT = 3
_TELLING_OVERLAP = 30


@dataclass(frozen=True)
class Side:
    """One input. Only the first three fields are known without a job."""

    partitions: int
    layout: str | None = None  # "hash", "range" or "custom"
    stored_bytes: int | None = None
    rows: float | None = None
    size: float = 0.0  # bytes as Python objects
    distinct: float = 0.0
    unmatchable: float = 0.0
    exact: bool = False  # whether `rows` was counted
    key_types: frozenset[str] = frozenset()
    common: Mapping[Any, tuple[float, int]] = field(default_factory=dict)  # key: rows, hash
    # A uniform sample of the distinct keys, as mixed hash: own hash, and its reach.
    keys: Mapping[int, int] = field(default_factory=dict)
    threshold: int = HASH_SPACE
    coverage: float = 0.0  # the share of the distinct keys that the sampled rows held
    clustered: bool = False  # whether the sampled rows are known to be untypical


@dataclass(frozen=True)
class KeyLoad:
    key: Any
    rows: tuple[float, ...]  # in each input
    key_hash: int = 0

    @property
    def pairs(self) -> float:
        """Predicted output. An input whose sample missed the key may still hold it once."""
        return prod(max(count, 1.0) for count in self.rows)


@dataclass(frozen=True)
class Statistics:
    sides: tuple[Side, ...]
    alike: bool = False  # whether all have one partitioner
    matching: Mapping[int, float | None] = field(default_factory=dict)  # side: share of its rows
    pairs: float | None = None
    common: tuple[KeyLoad, ...] = ()

    @property
    def is_sampled(self) -> bool:
        return all(side.rows is not None for side in self.sides)

    @property
    def rows(self) -> float:
        return sum(side.rows or 0.0 for side in self.sides)


def estimate_side(known: Side, summaries: Sequence[tuple[Summary, float]]) -> Side:
    """Merge tasks' summaries, each with the number of rows that one of its rows stands for."""
    sampled = sum(summary.rows for summary, _ in summaries)
    rows = sum(summary.rows * scale for summary, scale in summaries)
    exact = all(scale == 1 for _, scale in summaries)
    threshold = min(summary.threshold for summary, _ in summaries)
    counts: Counter[int] = Counter()
    keys: dict[int, int] = {}
    seen: Counter[Any] = Counter()
    common: dict[Any, tuple[float, int]] = {}
    for summary, scale in summaries:
        for mixed, (count, key_hash) in summary.lowest.items():
            if mixed < threshold:
                counts[mixed] += count
                keys[mixed] = key_hash
        for key, count, key_hash in summary.common:
            seen[key] += count
            common[key] = (common.get(key, (0.0, 0))[0] + count * scale, key_hash)

    # Haas and Stokes' jackknife: the more keys were seen just once, the more were not seen.
    once = sum(count == 1 for count in counts.values()) / max(sum(counts.values()), 1)
    coverage = 1 - (1 - sampled / rows) * once if rows else 1.0
    in_order = 2 * sum(summary.sorted_rows for summary, _ in summaries) > sampled
    return replace(
        known,
        rows=rows,
        # The sampled partitions may have been the empty ones.
        size=max(
            sum(summary.size * scale for summary, scale in summaries), known.stored_bytes or 0
        ),
        distinct=len(counts) * HASH_SPACE / threshold / coverage,
        unmatchable=sum(summary.unmatchable * scale for summary, scale in summaries),
        exact=exact,
        key_types=frozenset().union(*(summary.key_types for summary, _ in summaries)),
        common={key: it for key, it in common.items() if exact or seen[key] >= _TELLING_COUNT},
        keys=keys,
        threshold=threshold,
        coverage=coverage,
        clustered=in_order and not exact,
    )


def common_keys(sides: Sequence[Side]) -> tuple[KeyLoad, ...]:
    hashes = {key: key_hash for side in sides for key, (_, key_hash) in side.common.items()}
    return tuple(
        KeyLoad(key, tuple(side.common.get(key, (0.0, 0))[0] for side in sides), key_hash)
        for key, key_hash in hashes.items()
    )


def estimate_join(left: Side, right: Side, alike: bool = False) -> Statistics:
    common = common_keys([left, right])
    matching = {0: _matching(left, right), 1: _matching(right, left)}
    shared = [key for key in common if all(key.rows)]
    left_rest, right_rest = (
        max(0.0, (side.rows or 0) - side.unmatchable - sum(key.rows[at] for key in shared))
        for at, side in enumerate((left, right))
    )
    share = matching[0]
    if share is None:
        share = min(1.0, right.distinct / max(left.distinct, 1.0))
    rest = left_rest * share * right_rest / max(right.distinct - len(shared), 1.0)
    if right.distinct <= len(shared) or left.distinct <= len(shared):
        rest = 0.0
    pairs = rest + sum(key.pairs for key in shared)
    return Statistics((left, right), alike, matching, pairs, common)


def _matching(side: Side, other: Side) -> float | None:
    """The share of `side`'s rows whose keys `other` holds, erring high; None if unknowable."""
    threshold = min(side.threshold, other.threshold)
    keys = [mixed for mixed in side.keys if mixed < threshold]
    shared = sum(mixed in other.keys for mixed in keys)
    if not side.rows or not keys:
        return None
    if side.exact and other.exact and threshold == HASH_SPACE:
        share = shared / len(keys)
    elif (side.clustered and other.clustered) or len(keys) * other.coverage < _TELLING_OVERLAP:
        return None
    else:
        share = (shared + 1) / (len(keys) * other.coverage)
    heavy = sum(rows for rows, _ in side.common.values() if rows > side.rows / 100) / side.rows
    return min(1.0, heavy + (1 - heavy) * share)


def types_cannot_match(left: Side, right: Side) -> bool:
    """Whether the sampled keys have types that are never equal, such as text and numbers."""

    def may_match(first: str, second: str) -> bool:
        # A None says nothing about the type of its field.
        if "None" in first + second:
            return first.count(",") == second.count(",")
        return first == second

    pairs = [(first, second) for first in left.key_types for second in right.key_types]
    return bool(pairs) and not any(may_match(*pair) for pair in pairs)
