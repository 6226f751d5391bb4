"""One pass of a star join: rows are looked up in several broadcast dimensions in turn."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from itertools import chain, compress, filterfalse, repeat
from operator import is_, is_not
from typing import Any, Callable, Union, cast

from sparkjoins.kernels.joins.interval_index import Bounds, IntervalIndex, require_first_match
from sparkjoins.kernels.joins.multiway import Wide, look_up
from sparkjoins.kernels.joins.table import Index
from sparkjoins.kernels.joins.timeline import Timeline, items_at, timelines_of
from sparkjoins.kernels.keys.ordering import present_flags, ranks_of
from sparkjoins.kernels.rows.batch import Batch
from sparkjoins.kernels.rows.columns import each, gather, occurrences, transposed
from sparkjoins.kernels.rows.records import Picker, Reader
from sparkjoins.kernels.rows.spill import Scratch
from sparkjoins.kernels.task import BroadcastSide, Side

# How a value holds the records joined so far: one input's name, or a tuple of nestings.
Nesting = Union[str, tuple[Any, ...]]

_NO_KEY = float("nan")


class Absent(Enum):
    """Stands for a dimension's record until the end, since the user's `missing` may be anything."""

    RECORD = 0


@dataclass(frozen=True)
class Versions:
    """A dimension's records are valid from their start, and until just before their end."""

    at: Picker  # of the record that holds the left key
    bounds: Bounds
    token: str  # names its index among what a worker keeps of a broadcast

    def index(self, dimension: Batch) -> IntervalIndex | dict[Any, Timeline]:
        """Timelines of its records, unless some overlap."""
        index = IntervalIndex(self.bounds.of(dimension))
        return index if index.overlaps else index.timelines(index.batch.values, Absent.RECORD)


@dataclass(frozen=True)
class Link:
    """How a dimension is found from the record of an earlier input."""

    name: str
    via: str
    reader: Reader
    is_outer: bool  # whether a row with no match stays
    via_may_be_absent: bool
    is_unique: bool
    versions: Versions | None = None

    def keyed(self, records: Sequence[Any], size: int = 0) -> Batch:
        if not self._has_absent(records):
            return self.reader.batch(records, size)
        keys = _of_present(lambda some: self.reader.batch(some, 0).keys, records, _NO_KEY)
        return Batch(keys, list(records), size)

    def times(self, records: Sequence[Any]) -> list[Any]:
        assert self.versions is not None
        at = self.versions.at
        return _of_present(at, records, None) if self._has_absent(records) else at(records)

    def _has_absent(self, records: Sequence[Any]) -> bool:
        return self.via_may_be_absent and any(map(is_, records, repeat(Absent.RECORD)))

    def times_in(self, nesting: Nesting, values: Sequence[Any]) -> list[Any]:
        return self.times(columns_of(values, nesting)[self.via])

    def rekeyed(self, nesting: Nesting, batch: Batch) -> Batch:
        records = columns_of(batch.values, nesting)[self.via]
        return self.keyed(records, batch.size).with_values(batch.values)


def _of_present(pick: Picker, records: Sequence[Any], otherwise: Any) -> list[Any]:
    present = [record is not Absent.RECORD for record in records]
    found = iter(pick(list(compress(records, present))))
    return [next(found) if flag else otherwise for flag in present]


def columns_of(values: Sequence[Any], nesting: Nesting) -> dict[str, Sequence[Any]]:
    if isinstance(nesting, str):
        return {nesting: values}
    parts = map(columns_of, transposed(values, len(nesting)), nesting)
    return {name: column for part in parts for name, column in part.items()}


def names_in(nesting: Nesting) -> list[str]:
    return list(columns_of([], nesting))


@dataclass(frozen=True)
class NamedRows:
    row_class: type
    names: list[str]
    optional: Sequence[str]
    missing: Any


@dataclass(frozen=True)
class StarPass:
    """A kernel whose first side holds the fact rows. The others are its links' dimensions."""

    nesting: Nesting
    links: Sequence[Link]
    match_nulls: bool
    output: NamedRows | None  # or else pairs, whose values are flat tuples

    @property
    def names(self) -> list[str]:
        return [*names_in(self.nesting), *(link.name for link in self.links)]

    def __call__(
        self, sides: Sequence[Side], role: None, scratch: Scratch
    ) -> Iterator[Iterable[Any]]:
        def to_columns(batch: Batch) -> Wide:
            return Wide(range(len(batch)), list(columns_of(batch.values, self.nesting).values()))

        joined: Iterable[Wide] = each(to_columns, sides[0])
        for link, side in zip(self.links, sides[1:]):
            step = self._step(link, cast(BroadcastSide, side))
            joined = chain.from_iterable(each(step, joined))
        return each(self._rows, joined)

    def _step(self, link: Link, dimension: BroadcastSide) -> Callable[[Wide], Iterable[Wide]]:
        via = self.names.index(link.via)
        if link.versions:
            versions = dimension.derived(link.versions.token, link.versions.index)
            if isinstance(versions, IntervalIndex):
                return partial(_with_all_versions, link, via, versions)
            return partial(_with_version, link, via, versions)
        index = Index.of(dimension, self.match_nulls)
        if link.is_unique:
            index.require_unique(f"the dimension {link.name!r}")
        return partial(_extended, link, via, index)

    def _rows(self, wide: Wide) -> Iterable[Any]:
        if self.output is None:
            return zip(repeat(0), zip(*wide.columns))
        columns, missing = dict(zip(self.names, wide.columns)), self.output.missing
        for name in self.output.optional:
            columns[name] = [missing if it is Absent.RECORD else it for it in columns[name]]
        names = self.output.names
        return _named_rows(self.output.row_class, names, zip(*[columns[name] for name in names]))


def _named_rows(row_class: Any, names: list[str], rows: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    """One by one, since a batch of them at once would keep the garbage collector busy."""
    new = tuple.__new__
    for values in rows:
        row = new(row_class, values)
        row.__dict__["__fields__"] = names
        yield row


def _extended(link: Link, via: int, index: Index, wide: Wide) -> Iterable[Wide]:
    return look_up(wide, link.keyed(wide.columns[via]).keys, index, link.is_outer, Absent.RECORD)


def _with_version(link: Link, via: int, by_key: dict[Any, Timeline], wide: Wide) -> list[Wide]:
    keys, times = link.keyed(wide.columns[via]).keys, link.times(wide.columns[via])
    ranks = ranks_of(times)
    own = timelines_of(by_key, keys, present_flags(times, ranks), Absent.RECORD)
    found, rows = items_at(own, ranks, bisect_right), range(len(keys))
    if link.is_outer or not occurrences(Absent.RECORD, found):
        return [wide.extended(rows, found)]
    flags = list(map(is_not, found, repeat(Absent.RECORD)))
    return [wide.extended(list(compress(rows, flags)), list(compress(found, flags)))]


def _with_all_versions(link: Link, via: int, index: IntervalIndex, wide: Wide) -> Iterator[Wide]:
    probes, times = link.keyed(wide.columns[via]), link.times(wide.columns[via])
    keys, ranks = probes.keys, ranks_of(times)
    if (flags := present_flags(times, ranks)) is not None:
        keys = [key if flag else _NO_KEY for key, flag in zip(keys, flags)]
    matched: set[int] = set()
    for own, found in index.search(keys, ranks, ranks, may_touch=(True, False)):
        if link.is_unique:
            dimension = f"the dimension {link.name!r}"
            require_first_match(own, matched, probes, link.reader.name, dimension)
        elif link.is_outer:
            matched.update(own)
        yield wide.extended(own, gather(index.batch.values, found))
    if link.is_outer and len(matched) < len(keys):
        own = list(filterfalse(matched.__contains__, range(len(keys))))
        yield wide.extended(own, [Absent.RECORD] * len(own))
