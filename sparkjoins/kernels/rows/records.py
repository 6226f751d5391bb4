"""From a user's records to batches: finding the key, and refusing what has none."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from itertools import chain, groupby, islice, repeat
from operator import attrgetter, itemgetter
from typing import Any, Callable, Union

from sparkjoins.errors import RecordError, show
from sparkjoins.kernels.keys.equality import OPAQUE, PLAIN
from sparkjoins.kernels.rows.batch import Batch, Batches, Matched
from sparkjoins.kernels.rows.columns import collector_paused, each, whole
from sparkjoins.kernels.rows.sizing import chunked

Field = Union[str, int]
Selector = Union[Callable[[Any], Any], Field, Sequence[Field]]
# What a selector picks from each of some records.
Picker = Callable[[Sequence[Any]], list[Any]]


def itself(record: Any) -> Any:
    """The selector of the record itself."""
    return record


def picker(selector: Selector, owner: str) -> Picker:
    return partial(select, selector=selector, owner=owner)


def named_fields(selector: Selector | None) -> Sequence[Field]:
    """The fields that it picks. A function names none."""
    if selector is None or callable(selector):
        return ()
    return [selector] if isinstance(selector, (str, int)) else selector


def select(records: Sequence[Any], selector: Selector, owner: str) -> list[Any]:
    """What a function, a field or a list of fields picks from each record."""
    if selector is itself:
        return list(records)
    if callable(selector):
        return [selector(record) for record in records]
    if isinstance(selector, (str, int)):
        return _column(records, selector, owner)
    columns = [_column(records, field, owner) for field in selector]
    return list(zip(*columns)) if columns else [()] * len(records)


def _column(records: Sequence[Any], field: Field, owner: str) -> list[Any]:
    kinds = set(map(type, records))
    unread = iter(records)
    try:
        if len(kinds) != 1:
            getters = {kind: _getter(kind, field) for kind in kinds}
            return [getters[type(record)](record) for record in unread]
        (kind,) = kinds
        if (at := _row_field_index(kind, records, field)) is not None:
            return list(map(tuple.__getitem__, unread, repeat(at)))
        return whole(list(map(_getter(kind, field), unread)), len(records))
    except (LookupError, AttributeError, TypeError, ValueError):
        raise RecordError(
            f"A record of {owner} has no field {field!r}: {show(_last_read(records, unread))}. "
            "Name a field that every record has, or pass a function."
        ) from None


def _row_field_index(kind: type, records: Sequence[Any], field: Field) -> int | None:
    """A Row looks a name up in Python. Rows that all have the same fields need that once."""
    if kind.__name__ != "Row" or kind.__module__ != "pyspark.sql.types":
        return None
    state = vars(records[0])
    if field not in state.get("__fields__", ()):
        return None
    is_shared = list(map(vars, records)).count(state) == len(records)
    return state["__fields__"].index(field) if is_shared else None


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


class Pairs(Enum):
    """What counts as a (key, value) pair. Stock calls differ, and `install` follows each."""

    STRICT = auto()  # a tuple or list of two
    INDEXED = auto()  # record[0] and record[1]
    UNPACKED = auto()  # any iterable of two


@dataclass(frozen=True)
class Reader:
    """Turns one input's records into batches. Without `on` the records are pairs."""

    name: str
    on: Selector | None = None
    pairs: Pairs = Pairs.STRICT
    must_hash: bool = True

    @property
    def calls_user(self) -> bool:
        return callable(self.on) and self.on is not itself

    def batch(self, records: Sequence[Any], size: int) -> Batch:
        if self.on is not None:
            key_class = PLAIN if self.on in ([], ()) else None
            batch = Batch(select(records, self.on, self.name), list(records), size, key_class)
        else:
            with collector_paused():
                batch = Batch(*self._unzip(records), size)
        if self.must_hash:
            require_hashable(batch, self.name)
        return batch

    def from_chunks(
        self, chunks: Iterable[Iterable[Any]], chunk_bytes: int, resident_bytes: Callable[[], int]
    ) -> Batches:
        """Batches of what a kernel yields."""
        return chain.from_iterable(
            each(Matched.as_batch, same_type)
            if kind is Matched and self.on is None
            else self.batches(chain.from_iterable(same_type), chunk_bytes, resident_bytes)
            for kind, same_type in groupby(chunks, type)
        )

    def batches(
        self, records: Iterable[Any], chunk_bytes: int, resident_bytes: Callable[[], int] = int
    ) -> Batches:
        source, as_pair = iter(records), self._as_pair

        def read(count: int) -> list[Any]:
            if self.on is not None:
                return list(islice(source, count))
            # A producer may refill a mutable pair for the next, so it is copied as it comes.
            return [it if type(it) is tuple else as_pair(it) for it in islice(source, count)]

        return each(lambda chunk: self.batch(*chunk), chunked(read, chunk_bytes, resident_bytes))

    def _unzip(self, records: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        if all(issubclass(kind, (tuple, list)) for kind in set(map(type, records))):
            try:
                return [key for key, _ in records], [value for _, value in records]
            except ValueError:
                pass
        return self._unzip([self._as_pair(record) for record in records])

    def _as_pair(self, record: Any) -> tuple[Any, Any]:
        if self.pairs is Pairs.INDEXED:
            return record[0], record[1]
        if self.pairs is Pairs.STRICT and not (
            isinstance(record, (tuple, list)) and len(record) == 2
        ):
            raise RecordError(
                f"A record of {self.name} is not a (key, value) pair: {show(record)}. Map the "
                "records to pairs, or name their key with on= (left_on= and right_on= for one "
                "side)."
            )
        key, value = record
        return key, value


def require_hashable(batch: Batch, owner: str) -> None:
    for key in batch.keys if batch.key_class == OPAQUE else ():
        try:
            hash(key)
        except TypeError as error:
            raise RecordError(
                f"A key of {owner} is an unhashable {type(key).__name__}: {show(key)} "
                f"({error}). Use a tuple in place of a list or dict, and a frozenset for a set."
            ) from None


def batches_of(rows: Iterable[tuple[Any, Any]], chunk_bytes: int) -> Batches:
    """Batches of the pairs that a kernel produced."""
    return Reader("the result").batches(rows, chunk_bytes)
