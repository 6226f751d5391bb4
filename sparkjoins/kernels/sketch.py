"""A summary of the rows that one task sampled, whose size does not depend on how many they were.

It holds the commonest keys with their counts, and the keys whose mixed hashes are lowest. Every
input keeps the same keys by that rule, so two inputs' summaries show how far they overlap.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress
from numbers import Number
from typing import Any

from sparkjoins.errors import KeyOrderError
from sparkjoins.kernels.batch import Batch
from sparkjoins.kernels.hashing import key_hashes
from sparkjoins.kernels.murmur import mix
from sparkjoins.kernels.ordering import is_sorted, key_ranks
from sparkjoins.kernels.sizing import weigh

HASH_SPACE = 1 << 64
_SEED = 0x5CE7
_COUNTED_BYTES = 16 << 20


@dataclass
class Summary:
    rows: int = 0
    size: int = 0
    unmatchable: int = 0
    sorted_rows: int = 0  # in batches whose keys ascend
    key_types: set[str] = field(default_factory=set)
    common: list[tuple[Any, int, int]] = field(default_factory=list)  # key, count, hash
    lowest: dict[int, tuple[int, int]] = field(default_factory=dict)  # mixed: (count, hash)
    threshold: int = HASH_SPACE  # `lowest` holds every key whose mixed hash is below this


def summarize(
    batches: Iterable[Batch], match_nulls: bool, keep: int, most_bytes: int, table_bytes: int
) -> Summary:
    """Summarize in `keep` entries of each kind, with no more than about `most_bytes` of keys."""
    summary = Summary()
    counts: Counter[Any] = Counter()
    common: Counter[Any] = Counter()
    counted = 0

    def fold() -> None:
        _keep_lowest(summary, counts, keep)
        common.update(dict(counts.most_common(keep)) if len(counts) > keep else counts)
        if len(common) > 4 * keep:
            for key, _ in common.most_common()[2 * keep :]:
                del common[key]
        counts.clear()

    for whole in batches:
        batch = whole.only_matchable(match_nulls)
        summary.rows += len(whole)
        summary.size += whole.size
        summary.unmatchable += len(whole) - len(batch)
        summary.sorted_rows += len(whole) * _ascends(batch)
        summary.key_types.update(map(key_type, batch.keys[:: len(batch) // 16 + 1]))
        known = len(counts)
        counts.update(batch.keys)
        counted += batch.size * (len(counts) - known) // max(len(batch), 1)
        if counted > min(_COUNTED_BYTES, table_bytes):
            fold()
            counted = 0
    fold()
    summary.key_types.discard("None")
    commonest = common.most_common(keep // 8)
    for (key, count), key_hash in zip(commonest, key_hashes([key for key, _ in commonest])):
        most_bytes -= weigh([key])
        if most_bytes < 0:
            break
        summary.common.append((key, count, key_hash))
    return summary


def _keep_lowest(summary: Summary, counts: Counter[Any], keep: int) -> None:
    hashes = key_hashes(list(counts))
    mixed = mix(hashes, _SEED)
    lowest = summary.lowest
    candidates = {*lowest, *filter(summary.threshold.__gt__, mixed)}
    if len(candidates) > keep:
        summary.threshold = heapq.nsmallest(keep + 1, candidates)[-1]
        lowest = {at: entry for at, entry in lowest.items() if at < summary.threshold}
    below = map(summary.threshold.__gt__, mixed)
    for at, count, key_hash in compress(zip(mixed, counts.values(), hashes), below):
        lowest[at] = (lowest.get(at, (0, 0))[0] + count, key_hash)
    summary.lowest = lowest


def _ascends(batch: Batch) -> bool:
    try:
        return is_sorted(key_ranks(batch.slice(0, 64)))
    except (KeyOrderError, TypeError):
        return False


def key_type(key: Any) -> str:
    """A name that keys share if they might be equal: "number", "str", "(str, number)"."""
    if isinstance(key, tuple):
        return f"({', '.join(map(key_type, key))})"
    if key is None:
        return "None"
    kind = type(key)
    if isinstance(key, Number) or (kind.__module__ == "numpy" and kind.__name__.startswith("bool")):
        return "number"
    for base in kind.__mro__[:-1]:
        if base.__module__ in ("builtins", "datetime"):
            return base.__name__
    return "datetime" if kind.__name__ == "datetime64" else kind.__name__
