"""From a user's records to batches: finding the key, and refusing what has none."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from operator import attrgetter, itemgetter
from typing import Any, Callable, Union

from sparkjoins.errors import RecordError, show
from sparkjoins.kernels.batch import Batch, collector_paused, consume
from sparkjoins.kernels.keys import MIXED
from sparkjoins.kernels.sizing import chunked

Field = Union[str, int]
Selector = Union[Callable[[Any], Any], Field, Sequence[Field]]


def whole(record: Any) -> Any:
    """The selector of the record itself."""
    return record


def select(records: Sequence[Any], selector: Selector, owner: str) -> list[Any]:
    """What a function, a field or a list of fields picks from each record."""
    if selector is whole:
        return list(records)
    if callable(selector):
        # Unlike map, a comprehension does not mistake the function's StopIteration for the end.
        return [selector(record) for record in records]
    if isinstance(selector, (str, int)):
        return _column(records, selector, owner)
    return list(zip(*[_column(records, field, owner) for field in selector]))


def _column(records: Sequence[Any], field: Field, owner: str) -> list[Any]:
    getters = {kind: _getter(kind, field) for kind in set(map(type, records))}
    unread = iter(records)
    try:
        if len(getters) == 1:
            return list(map(getters[type(records[0])], unread))
        return [getters[type(record)](record) for record in unread]
    except (LookupError, AttributeError, TypeError, ValueError):
        raise RecordError(
            f"A record of {owner} has no field {field!r}: {show(_last_read(records, unread))}. "
            "Name a field that every record has, or pass a function."
        ) from None


def _last_read(items: Sequence[Any], unread: Iterator[Any]) -> Any:
    return items[-1 - len(list(unread))]


def _getter(kind: type, field: Field) -> Callable[[Any], Any]:
    if issubclass(kind, (str, bytes)):
        return _refuse_text
    # A Row goes by item, because row.count would be the tuple's method and not the field.
    is_row = issubclass(kind, tuple) and not hasattr(kind, "_fields")
    if isinstance(field, int) or is_row or issubclass(kind, Mapping):
        return itemgetter(field)
    return attrgetter(field)


def _refuse_text(record: Any) -> Any:
    raise TypeError("text has no fields")


@dataclass(frozen=True)
class Reader:
    """Turns one input's records into batches. Without `on` the records are pairs."""

    name: str
    on: Selector | None = None
    ignore_extra_fields: bool = False

    def batch(self, records: Sequence[Any], size: int) -> Batch:
        if self.on is not None:
            batch = Batch(select(records, self.on, self.name), list(records), size)
        else:
            with collector_paused():
                batch = Batch(*self._unzip(records), size)
        require_hashable(batch, self.name)
        return batch

    def batches(self, records: Iterable[Any], chunk_bytes: int) -> Iterator[Batch]:
        return starmap(self.batch, chunked(records, chunk_bytes))

    def _unzip(self, records: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        if self.ignore_extra_fields:
            return list(map(itemgetter(0), records)), list(map(itemgetter(1), records))
        if all(issubclass(kind, (tuple, list)) for kind in set(map(type, records))):
            try:
                return [key for key, _ in records], [value for _, value in records]
            except ValueError:
                pass
        culprit = next(r for r in records if not isinstance(r, (tuple, list)) or len(r) != 2)
        raise RecordError(
            f"A record of {self.name} is not a (key, value) pair: {show(culprit)}. Map the records "
            "to pairs, or name their key with on= (left_on= and right_on= for one side)."
        )


def require_hashable(batch: Batch, owner: str) -> None:
    if batch.shape != MIXED:
        return
    keys = iter(batch.keys)
    try:
        consume(map(hash, keys))
    except TypeError as error:
        culprit = _last_read(batch.keys, keys)
        raise RecordError(
            f"A key of {owner} is an unhashable {type(culprit).__name__}: {show(culprit)} "
            f"({error}). Use a tuple in place of a list or dict, and a frozenset for a set."
        ) from None


def batches_of(rows: Iterable[tuple[Any, Any]], chunk_bytes: int) -> Iterator[Batch]:
    """Batches of the pairs that a kernel produced."""
    return Reader("the result").batches(rows, chunk_bytes)
