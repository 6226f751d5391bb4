"""Grouping as stock does, for keys that equal nothing but themselves.

Stock groups by a dict before its shuffle and again after it. So one NaN object is one key within
its partition, and something that unpickles to itself, such as pandas.NaT, is one key everywhere.
Such rows travel with a tag on their values, and meet under keys made of those tags.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any, Callable, NamedTuple

from sparkjoins.kernels.keys.equality import NANS, can_match
from sparkjoins.kernels.routing.audit import survives_pickling
from sparkjoins.kernels.rows.batch import Batch, Batches, Rows
from sparkjoins.kernels.rows.columns import each
from sparkjoins.kernels.rows.sides import Side, all_held
from sparkjoins.kernels.rows.spill import Run, Scratch

_MOST_REMEMBERED = 100_000


class _Tagged(NamedTuple):
    tag: Any  # None for a key that unpickles to itself
    value: Any


class _Identity:
    __slots__ = ("key", "tag")

    def __init__(self, key: Any, tag: Any):
        self.key, self.tag = key, tag

    def _token(self) -> Any:
        return (self.key,) if self.tag is None else self.tag

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._token() == other._token()

    def __hash__(self) -> int:
        return hash(self._token())


def tagged(side: int | None, partition: int, scratch: Scratch, batches: Batches) -> Batches:
    """`side` is None for a call's only input. Stock pickles several before it groups them."""
    tags: dict[Any, Any] = {}
    numbers = count()

    def tag_of(key: Any) -> Any:
        if key not in tags or (side is not None and tags[key] is not None):
            if len(tags) == _MOST_REMEMBERED:
                tags.clear()
            is_global = key not in tags and survives_pickling(key, scratch)
            tags[key] = None if is_global else (side, partition, next(numbers))
        return tags[key]

    def tag(batch: Batch) -> Batch:
        if batch.care < NANS:
            return batch
        return batch.with_values(
            [
                _Tagged(tag_of(key), value) if _is_alone(key) else value
                for key, value in batch.rows()
            ]
        )

    return each(tag, batches)


def _is_alone(key: Any) -> bool:
    if isinstance(key, tuple):
        return any(map(_is_alone, key))
    kind: Any = type(key)
    return key is not None and (kind.__eq__ is object.__eq__ or not can_match(key, True))


def by_identity(
    kernel: Callable[[Sequence[Run], Scratch], Iterable[Rows]],
    sides: Sequence[Side],
    role: None,
    scratch: Scratch,
) -> Iterator[Rows]:
    """The kernel's rows, with tagged keys equal as they are in stock."""
    runs = all_held(sides, scratch)
    if all(run.care < NANS for run in runs):
        yield from kernel(runs, scratch)
        return
    for rows in kernel([scratch.run(each(_untagged, run)) for run in runs], scratch):
        yield ((key.key if type(key) is _Identity else key, value) for key, value in rows)


def _untagged(batch: Batch) -> Batch:
    keys = [_Identity(k, v.tag) if type(v) is _Tagged else k for k, v in batch.rows()]
    return Batch(keys, [v.value if type(v) is _Tagged else v for v in batch.values], batch.size)
