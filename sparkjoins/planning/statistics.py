"""What is known or estimated about inputs, and the arithmetic from samples to that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import reduce
from math import prod
from typing import Any

from sparkjoins.execution.lineage import Lineage
from sparkjoins.execution.partitioners import layout_of
from sparkjoins.execution.source import Source
from sparkjoins.kernels.keys.quantiles import Weighted
from sparkjoins.kernels.keys.sketch import HIGHEST_HASH, Common, Summary, merged
from sparkjoins.spark.internals import Partitioner

# A count below this in a partial sample says nothing about how common a key is.
_TELLING_COUNT = 3
_TELLING_OVERLAP = 30
_NONE_SEEN = Common(0, 0.0, 0.0)


class Basis(Enum):
    """Where a profile's rows and size come from."""

    UNKNOWN = auto()
    ASSUMED = auto()  # a guess, good only for comparing costs
    INHERITED = auto()  # from the estimate for an earlier join, or from a file's size
    ESTIMATED = auto()
    EXACT = auto()


@dataclass(frozen=True)
class Profile:
    """An input, or the output of a node. The fields before `basis` are known without a job."""

    partitions: int
    partitioner: Partitioner | None = None
    stored_bytes: int | None = None
    lineage: Lineage = Lineage()
    is_shared: bool = False  # whether it has been broadcast already
    is_computed: bool = False
    may_stray: bool = False  # whether some rows may lie outside their partitioner's place
    basis: Basis = Basis.UNKNOWN
    rows: float = 0.0
    size: float = 0.0  # bytes as Python objects
    distinct: float = 0.0
    unmatchable: Common = _NONE_SEEN
    is_opaque: bool = False
    is_immutable: bool = False
    key_types: frozenset[str] = frozenset()
    common: Mapping[Any, Common] = field(default_factory=dict)
    # A uniform sample of the distinct keys, as mixed hash: own hash, and its reach.
    keys: Mapping[int, int] = field(default_factory=dict)
    threshold: int = HIGHEST_HASH
    coverage: float = 0.0  # the share of the distinct keys that the sampled rows held
    clustered: bool = False  # whether the sampled rows are known to be untypical
    picks: Sequence[Weighted] = ()
    views: tuple[Profile, ...] = ()  # of the same rows, by other keys

    @classmethod
    def of(cls, source: Source, may_stray: bool = False) -> Profile:
        known = cls(
            source.partitions,
            source.partitioner,
            source.stored_bytes,
            source.lineage,
            source.shared is not None,
            source.is_computed,
            may_stray,
        )
        rows = source.shared
        return replace(known, basis=Basis.EXACT, rows=rows.rows, size=rows.size) if rows else known

    @property
    def layout(self) -> str | None:
        return layout_of(self.partitioner)

    @property
    def is_measured(self) -> bool:
        return self.basis in (Basis.ESTIMATED, Basis.EXACT)

    def scaled(self, share: float) -> Profile:
        return replace(self, rows=self.rows * share, size=self.size * share)


@dataclass(frozen=True)
class KeyLoad:
    key: Any
    rows: tuple[float, ...]  # in each input; 0 where the sample missed the key
    key_hash: int = 0
    peaks: tuple[float, ...] = ()  # the rows in each input's fullest partition, if known

    @property
    def pairs(self) -> float:
        """Predicted output. An input whose sample missed the key may still hold it once."""
        return prod(max(count, 1.0) for count in self.rows)


@dataclass(frozen=True)
class Overlap:
    """How two inputs meet."""

    pairs: float | None = None
    matching: tuple[float | None, ...] = (None, None)  # the share of each side's rows
    common: tuple[KeyLoad, ...] = ()


def estimate(known: Profile, summaries: Sequence[Summary], scale: float = 1.0) -> Profile:
    """Merge the summaries of some tasks, each of which stands for `scale` tasks."""
    sampled = sum(summary.sampled for summary in summaries)
    rows = scale * sum(summary.rows for summary in summaries)
    exact = scale == 1 and rows == sampled
    threshold = min(summary.threshold for summary in summaries)
    counts: Counter[int] = Counter()
    keys: dict[int, int] = {}
    common: dict[Any, Common] = {}
    for summary in summaries:
        for place, (count, key_hash) in summary.lowest.items():
            if place < threshold:
                counts[place] += count
                keys[place] = key_hash
        for key, more in summary.common.items():
            common[key] = merged(common.get(key), more)

    # Haas and Stokes' jackknife: the more keys were seen just once, the more were not seen.
    once = sum(count == 1 for count in counts.values()) / max(sum(counts.values()), 1)
    coverage = 1 - (1 - sampled / rows) * once if rows else 1.0
    lone = reduce(merged, (summary.unmatchable for summary in summaries))
    return replace(
        known,
        basis=Basis.EXACT if exact else Basis.ESTIMATED,
        rows=rows,
        # The sampled partitions may have been the empty ones.
        size=max(scale * sum(summary.size for summary in summaries), known.stored_bytes or 0),
        distinct=len(counts) * 2 * HIGHEST_HASH / (threshold + HIGHEST_HASH) / coverage,
        unmatchable=lone._replace(rows=lone.rows * scale),
        is_opaque=any(summary.is_opaque for summary in summaries),
        is_immutable=all(summary.is_immutable for summary in summaries),
        key_types=frozenset().union(*(summary.key_types for summary in summaries)),
        common={
            key: it._replace(rows=it.rows * scale)
            for key, it in common.items()
            if exact or it.seen >= _TELLING_COUNT
        },
        keys=keys,
        threshold=threshold,
        coverage=coverage,
        clustered=not exact and 2 * sum(summary.sorted_rows for summary in summaries) > sampled,
    )


def common_keys(profiles: Sequence[Profile]) -> tuple[KeyLoad, ...]:
    hashes = {key: it.key_hash for profile in profiles for key, it in profile.common.items()}
    loads = []
    for key, key_hash in hashes.items():
        own = [profile.common.get(key, _NONE_SEEN) for profile in profiles]
        rows, peaks = tuple(it.rows for it in own), tuple(it.peak for it in own)
        loads.append(KeyLoad(key, rows, key_hash, peaks))
    return tuple(loads)


def overlap_of(left: Profile, right: Profile) -> Overlap:
    if Basis.UNKNOWN in (left.basis, right.basis):
        return Overlap()
    common = common_keys([left, right])
    if not (left.coverage and right.coverage):
        return Overlap(common=common)
    matching = (matching_share(left, right), matching_share(right, left))
    shared = [key for key in common if all(key.rows)]
    left_rest, right_rest = (
        max(0.0, side.rows - side.unmatchable.rows - sum(key.rows[at] for key in shared))
        for at, side in enumerate((left, right))
    )
    share = matching[0]
    if share is None:
        share = min(1.0, right.distinct / max(left.distinct, 1.0))
    rest = left_rest * share * right_rest / max(right.distinct - len(shared), 1.0)
    if right.distinct <= len(shared) or left.distinct <= len(shared):
        rest = 0.0
    return Overlap(rest + sum(key.pairs for key in shared), matching, common)


def matching_share(side: Profile, other: Profile, telling: int = _TELLING_OVERLAP) -> float | None:
    """The share of `side`'s rows whose keys `other` holds; None if the samples cannot tell."""
    threshold = min(side.threshold, other.threshold)
    keys = [place for place in side.keys if place < threshold]
    shared = sum(place in other.keys for place in keys)
    if not side.rows or not keys:
        return None
    if types_cannot_match(side, other):
        return 0.0
    is_whole = other.basis is Basis.EXACT and threshold == HIGHEST_HASH
    if not is_whole and (
        (side.clustered and other.clustered) or len(keys) * other.coverage < telling
    ):
        return None
    share = min(1.0, shared / (len(keys) * other.coverage))
    heavy = [it for it in side.common.values() if it.rows > side.rows / 10]
    # Unless all of the other's keys are at hand, a heavy key is taken to match.
    present = set(other.keys.values()) if is_whole else {it.key_hash for it in heavy}
    matched = sum(it.rows for it in heavy if it.key_hash in present)
    light = side.rows - side.unmatchable.rows - sum(it.rows for it in heavy)
    return min(1.0, (matched + max(light, 0.0) * share) / side.rows)


def types_may_match(first: str, second: str) -> bool:
    # A None says nothing about the type of its field.
    if "None" in first + second:
        return first.count(",") == second.count(",")
    return first == second


def types_cannot_match(left: Profile, right: Profile) -> bool:
    """Whether the sampled keys have types that are never equal, such as text and numbers."""
    pairs = [(first, second) for first in left.key_types for second in right.key_types]
    return bool(pairs) and not any(types_may_match(*pair) for pair in pairs)
