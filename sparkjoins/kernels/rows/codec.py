"""Objects as plain columns, so that pickle never meets them one by one.

Pickle's cost is in each object that it has to reduce. A column of one class is instead taken apart
into a column for each field, and a *form* names the class once and says how to put it together.

What comes out must be what pickle would give. So a column is taken apart only if pickle would treat
its class in the default way (`splitters.py`), a trial bears that out (`proof.py`), and nothing else
in the batch refers to its objects (`references.py`). Any other column stays plain.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, compress, repeat
from operator import floordiv, is_, mul
from typing import Any, Callable, NamedTuple, Optional, Union

from sparkjoins.kernels.keys.equality import SCALARS
from sparkjoins.kernels.rows.columns import gather
from sparkjoins.kernels.rows.proof import Proofs
from sparkjoins.kernels.rows.references import Addresses, Taken, among, is_value, reached
from sparkjoins.kernels.rows.splitters import (
    Column,
    Split,
    is_array,
    split_tuples,
    splitter_for,
)
from sparkjoins.missing import MISSING

_ABSENT = {type(None), type(MISSING)}
_SEQUENCES: set[type] = {list, tuple}
_DEEPEST = 8
_WIDEST = 64  # a longer tuple is a sequence and not a record
_ATTEMPTS = 3
_WORTH_A_TRIAL = 256  # rows


class _Fields(NamedTuple):
    """`build(detail, *columns)` makes a column from those of its parts."""

    build: Callable[..., list[Any]]
    detail: Any
    parts: tuple[Any, ...]

    def width(self) -> int:
        return sum(map(width_of, self.parts))

    def column(self, plain: Iterator[list[Any]]) -> list[Any]:
        return self.build(self.detail, *[put_together(part, plain) for part in self.parts])


class _Optionals(NamedTuple):
    """A column of marks, each True or what stands for an absent item, then the items' columns."""

    item: Any

    def width(self) -> int:
        return 1 + width_of(self.item)

    def column(self, plain: Iterator[list[Any]]) -> list[Any]:
        marks = next(plain)
        flags = list(map(is_, marks, repeat(True)))
        items = iter(put_together(self.item, (list(compress(it, flags)) for it in plain)))
        return [next(items) if mark is True else mark for mark in marks]


class _Sequences(NamedTuple):
    """One column, in which a row has the plain fields of one item after those of another."""

    item: Any
    kind: type | None  # None if lists and tuples are mixed: a column of types then follows

    def width(self) -> int:
        return 1 if self.kind else 2

    def column(self, plain: Iterator[list[Any]]) -> list[Any]:
        runs, width = next(plain), width_of(self.item)
        fields = list(chain.from_iterable(runs))
        items = put_together(self.item, (fields[at::width] for at in range(width)))
        cuts = _cut(items, list(map(floordiv, map(len, runs), repeat(width))))
        if self.kind:
            return list(map(self.kind, cuts))
        return list(map(type.__call__, next(plain), cuts))


Form = Optional[Union[_Fields, _Optionals, _Sequences]]  # None is a plain column
_Parted = tuple[Form, list[Column]]


def take_apart(
    columns: Sequence[Column], proofs: Proofs
) -> tuple[tuple[Form, ...] | None, Sequence[Column]]:
    """Each column's form and all the plain columns; or None, and the columns as they were."""
    if not any(map(_is_promising, columns)) or _is_hopeless(columns, proofs):
        return None, columns
    shared: Addresses = set()
    for _ in range(_ATTEMPTS):
        dissection = _Dissection(proofs, shared)
        forms, plain = dissection.parts(columns, 0)
        found = dissection.referred_to()
        if found is None or not any(forms):
            break
        if not found:
            return forms, plain
        shared |= found
    return None, columns


def take_apart_split(
    keys: Column, values: Split, proofs: Proofs
) -> tuple[tuple[Form, ...], Sequence[Column]]:
    """As `take_apart`, for values that are columns of scalars already, so that none is shared."""
    parts, plain = [], list[Column]()
    for column in (keys, *values.columns):
        forms, own = take_apart([column], proofs)
        parts.append(forms[0] if forms else None)
        plain += own
    return (parts[0], _Fields(values.build, values.detail, tuple(parts[1:]))), plain


def put_together(form: Form, plain: Iterator[list[Any]]) -> list[Any]:
    return next(plain) if form is None else form.column(plain)


def width_of(form: Form) -> int:
    return 1 if form is None else form.width()


def interleaved(columns: Sequence[Column]) -> list[Any]:
    """The fields of one row after those of another."""
    flat: list[Any] = [None] * (len(columns) * len(columns[0]))
    for at, column in enumerate(columns):
        flat[at :: len(columns)] = column
    return flat


def _cut(items: list[Any], lengths: list[int]) -> Iterator[Sequence[Any]]:
    """Consecutive runs of these lengths."""
    if lengths and 0 < lengths[0] <= _WIDEST and lengths.count(lengths[0]) == len(lengths):
        return zip(*[iter(items)] * lengths[0])
    ends = list(accumulate(lengths))
    return map(items.__getitem__, map(slice, [0, *ends], ends))


def _few(items: Column) -> Column:
    return items[:: len(items) // 3 + 1]


def _is_promising(column: Column) -> bool:
    """Whether a few of the items are, or are sequences that hold, something to take apart."""
    items = _few(column)
    for _ in range(_DEEPEST):
        kinds = set(map(type, items))
        if any(map(splitter_for, kinds - _SEQUENCES)):
            return True
        if kinds.isdisjoint(_SEQUENCES):
            break
        sequences: Column = among(_SEQUENCES, items)[:_WIDEST]
        items = [
            inner for it in sequences for inner in (it[:_WIDEST] if type(it) is tuple else _few(it))
        ]
    return False


def _is_hopeless(columns: Sequence[Column], proofs: Proofs) -> bool:
    """Whether a few rows already hold what may refer to anything, so that all must stay plain."""
    if len(columns[0]) < _WORTH_A_TRIAL:
        return False
    trial = _Dissection(proofs, set())
    trial.parts(list(map(_few, columns)), 0)
    return trial.referred_to() is None


class _Dissection:
    """One attempt at a batch. Columns that hold any of the `shared` objects stay plain."""

    def __init__(self, proofs: Proofs, shared: Addresses):
        self._proofs = proofs
        self._shared = shared
        self._taken: Taken = []
        self._holders: list[tuple[set[type], Column]] = []

    def referred_to(self) -> Addresses | None:
        return reached(self._taken, self._holders) if self._taken else set()

    def parts(self, columns: Sequence[Column], depth: int) -> tuple[tuple[Form, ...], list[Column]]:
        parted = [self._part(column, depth) for column in columns]
        return tuple(form for form, _ in parted), [it for _, plain in parted for it in plain]

    def _part(self, column: Column, depth: int) -> _Parted:
        kinds = set(map(type, column))
        taken, holders = len(self._taken), len(self._holders)
        parted = self._split(kinds, column, depth) if depth < _DEEPEST else None
        if parted is not None:
            return parted
        del self._taken[taken:], self._holders[holders:]
        if not kinds <= SCALARS:
            self._holders.append((kinds, column))
        return None, [column]

    def _split(self, kinds: set[type], column: Column, depth: int) -> _Parted | None:
        present = kinds - _ABSENT
        if not present:
            return None
        if present <= _SEQUENCES:
            if not _is_promising(column):
                return None
        elif len(present) > 1 or not splitter_for(*present):
            return None
        if present != kinds:
            return self._optionals(present, column, depth)
        if kinds == {tuple} and len(column[0]) <= _WIDEST:
            split = split_tuples(tuple, column)
            if split is not None:
                return self._records(split, column, depth)
        if not self._claim(kinds, column):
            return None
        if kinds <= _SEQUENCES:
            return self._sequences(kinds, column, depth)
        return self._fields(next(iter(kinds)), column, depth)

    def _claim(self, kinds: set[type], column: Column) -> bool:
        """Note the objects as taken apart, unless some are known to be shared."""
        for kind in kinds:
            if is_value(kind):
                continue
            items = among({kind}, column) if len(kinds) > 1 else column
            if kind is tuple and not all(items):
                items = list(filter(None, items))  # there is only one empty tuple
            addresses = set(map(id, items))
            others = [self._shared, *(theirs for other, theirs in self._taken if other is kind)]
            if len(addresses) < len(items) or not all(map(addresses.isdisjoint, others)):
                return False
            self._taken.append((kind, addresses))
        return True

    def _fields(self, kind: type, column: Column, depth: int) -> _Parted | None:
        splitter = splitter_for(kind)
        split = splitter(kind, column) if splitter else None
        if split is None or not self._proofs.accept(split, column):
            return None
        if is_value(kind) or is_array(kind):  # their columns are plain, and of our own making
            return _Fields(split.build, split.detail, (None,) * len(split.columns)), [
                *split.columns
            ]
        parts, plain = self.parts(split.columns, depth + 1)
        return _Fields(split.build, split.detail, parts), plain

    def _records(self, split: Split, column: Column, depth: int) -> _Parted | None:
        """Plain tuples of one width, which are worth splitting only for what they hold."""
        parts, plain = self.parts(split.columns, depth + 1)
        # A tuple that holds an object with a single reference cannot be shared itself.
        is_unshared = any(
            type(part) is _Fields and not is_value(type(items[0]))
            for part, items in zip(parts, split.columns)
        )
        if not any(parts) or not (is_unshared or self._claim({tuple}, column)):
            return None
        return _Fields(split.build, split.detail, parts), plain

    def _optionals(self, kinds: set[type], column: Column, depth: int) -> _Parted | None:
        """The absent side of an outer join. Only the items that are there are taken apart."""
        flags = list(map(kinds.__contains__, map(type, column)))
        form, plain = self._part(list(compress(column, flags)), depth)
        if form is None:
            return None
        marks = [flag or item for flag, item in zip(flags, column)]
        places = list(map(mul, accumulate(flags), flags))
        return _Optionals(form), [marks, *[gather((None, *it), places) for it in plain]]

    def _sequences(self, kinds: set[type], column: Column, depth: int) -> _Parted | None:
        form, plain = self._part(list(chain.from_iterable(column)), depth + 1)
        if form is None:
            return None
        if kinds == {list} and len(plain[0]) == len(column) and all(column):
            return _Fields(_lists_of_one, None, (form,)), plain
        lengths = list(map(mul, map(len, column), repeat(len(plain))))
        runs = list(_cut(interleaved(plain), lengths))
        if len(kinds) > 1:
            return _Sequences(form, None), [runs, list(map(type, column))]
        return _Sequences(form, *kinds), [runs]


def _lists_of_one(_: None, items: Column) -> list[Any]:
    return [[item] for item in items]
