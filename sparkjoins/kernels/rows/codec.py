"""Objects as plain columns, so that pickle never meets them one by one.

Pickle's cost is in each object that it has to reduce. A column of one class is instead taken apart
into a column for each field, and a *form* names the class once and says how to put it together.

What comes out must be what pickle would give. So a class is taken apart only if pickle would treat
it in the default way, and only if nothing else in the rows can refer to its instances.
"""

from __future__ import annotations

import copyreg
import gc
from collections.abc import Iterator, Sequence
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from itertools import chain, combinations, repeat
from operator import attrgetter, is_
from typing import Any, Callable, NamedTuple, Optional
from uuid import UUID

from sparkjoins.kernels.keys.equality import SCALARS, fields_of, is_array_scalar
from sparkjoins.kernels.rows.columns import consume, mapped, transposed
from sparkjoins.missing import MISSING

Column = Sequence[Any]

_ABSENT = {type(None), type(MISSING)}
_CONTAINERS = {tuple, list, dict, set, frozenset}
_DEEPEST = 8
_LARGEST_ARRAY_BYTES = 8 << 10
_HEAP_TYPE = 1 << 9
_PICKLING_HOOKS = ("__reduce__", "__reduce_ex__", "__getnewargs_ex__", "__getattribute__")


class Form(NamedTuple):
    """`build(detail, *columns)` makes a column from those of its parts. None is a plain column."""

    build: Callable[..., list[Any]]
    detail: Any
    parts: tuple[Any, ...]


class _Split(NamedTuple):
    build: Callable[..., list[Any]]
    detail: Any
    columns: Sequence[Column]


Splitter = Callable[[type, Column], Optional[_Split]]


def take_apart(
    columns: Sequence[Column],
) -> tuple[tuple[Form | None, ...] | None, Sequence[Column]]:
    """Each column's form and all the plain columns; or None, and the columns as they were."""
    if any(map(_is_promising, columns)):
        dissection = _Dissection()
        forms = tuple(dissection.form(column, 0) for column in columns)
        if any(forms) and dissection.is_faithful():
            return forms, dissection.plain
    return None, columns


def put_together(form: Form | None, plain: Iterator[list[Any]]) -> list[Any]:
    if form is None:
        return next(plain)
    return form.build(form.detail, *[put_together(part, plain) for part in form.parts])


def width_of(form: Form | None) -> int:
    return 1 if form is None else sum(map(width_of, form.parts))


def _is_promising(column: Column) -> bool:
    """Whether a few of the items are, or are tuples that hold, something to take apart."""
    items = column[:: len(column) // 3 + 1]
    for _ in range(_DEEPEST):
        if any(map(_splitter, set(map(type, items)) - {tuple})):
            return True
        items = [inner for item in items if type(item) is tuple for inner in item[:64]]
        if not items:
            break
    return False


class _Dissection:
    def __init__(self) -> None:
        self.plain: list[Column] = []
        self._containers: list[Column] = []
        self._instances: list[tuple[type, Column]] = []

    def form(self, column: Column, depth: int) -> Form | None:
        kinds = set(map(type, column))
        split = _split(kinds, column) if depth < _DEEPEST else None
        if split is None:
            self.plain.append(column)
            if not kinds <= SCALARS:
                self._containers.append(column)
            return None
        if split.build in (_objects, _tuples, _rows, _arrays):
            self._instances.append((type(column[0]), column))
        parts = tuple(self.form(part, depth + 1) for part in split.columns)
        return Form(split.build, split.detail, parts)

    def is_faithful(self) -> bool:
        """Whether no cycle or second reference within a row leads to what was taken apart."""
        if not self._instances:
            return True
        return all(map(_is_plain_data, self._containers)) and not any(
            kind is other_kind and any(map(is_, column, other))
            for (kind, column), (other_kind, other) in combinations(self._instances, 2)
        )


def _is_plain_data(items: Column) -> bool:
    for _ in range(_DEEPEST):
        kinds = set(map(type, items))
        others = kinds - SCALARS - _CONTAINERS
        if not all(issubclass(kind, Enum) or is_array_scalar(kind) for kind in others):
            return False
        if kinds.isdisjoint(_CONTAINERS):
            return True
        items = gc.get_referents(*[item for item in items if type(item) in _CONTAINERS])
    return False


def _split(kinds: set[type], column: Column) -> _Split | None:
    present = kinds - _ABSENT
    if len(present) != 1:
        return None
    (kind,) = present
    splitter = _splitter(kind)
    if splitter is None or (kind is tuple and not _is_promising(column)):
        return None
    if len(kinds) == 1:
        return splitter(kind, column)
    # The absent side of an outer join: another row's value holds its place.
    filler = next(item for item in column if type(item) is kind)
    marks = [type(item) is kind or item for item in column]
    filled = [item if mark is True else filler for item, mark in zip(column, marks)]
    return _Split(_optionals, None, [marks, filled])


def _optionals(_: None, marks: Column, filled: Column) -> list[Any]:
    return [item if mark is True else mark for item, mark in zip(filled, marks)]


@lru_cache(maxsize=512)
def _splitter(kind: type) -> Splitter | None:
    if kind in copyreg.dispatch_table:
        return None
    if kind in (Decimal, date, UUID):
        return _split_scalars
    if is_array_scalar(kind):
        return _split_array_scalars
    if (kind.__module__, kind.__name__) == ("numpy", "ndarray"):
        return _split_arrays
    if (kind.__module__, kind.__name__) == ("pyspark.sql.types", "Row"):
        return _split_rows
    if kind is tuple:
        return _split_tuples
    if issubclass(kind, tuple):
        maker = _owner(kind, "__new__")
        is_named = "_fields" in vars(maker) and maker is _owner(kind, "__getnewargs__")
        hooks = [*_PICKLING_HOOKS, "__getstate__", "__setstate__", "__iter__"]
        return _split_tuples if is_named and not _overrides(kind, *hooks) else None
    is_python = all(base.__flags__ & _HEAP_TYPE for base in kind.__mro__[:-1])
    if not is_python or _overrides(kind, *_PICKLING_HOOKS, "__new__", "__getnewargs__"):
        return None
    if _has_generated_state(kind):
        return _split_objects
    hooks = ["__getstate__", "__setstate__", "__getattr__"]
    # Pickle sets slots, though not the instance's dict, through `setattr`.
    return (
        None if _overrides(kind, *hooks, *["__setattr__"][: len(_slots(kind))]) else _split_objects
    )


def _owner(kind: type, name: str) -> type:
    return next((base for base in kind.__mro__ if name in vars(base)), object)


def _overrides(kind: type, *names: str) -> bool:
    return any(_owner(kind, name) not in (object, tuple) for name in names)


def _has_generated_state(kind: type) -> bool:
    """`@dataclass` gives a frozen class with slots two methods that pickle its fields alone."""
    methods = (getattr(kind, name, None) for name in ("__getstate__", "__setstate__"))
    return all(getattr(method, "__module__", None) == "dataclasses" for method in methods)


def _slots(kind: type) -> list[str]:
    return copyreg._slotnames(kind)  # type: ignore[attr-defined, no-any-return]


def _split_scalars(kind: type, column: Column) -> _Split:
    if kind is UUID:
        names = ("int", "is_safe")
        return _Split(_uuids, (kind, names), [mapped(attrgetter(it), column) for it in names])
    if kind is date:
        return _Split(_scalars, date.fromordinal, [mapped(date.toordinal, column)])
    return _Split(_scalars, kind, [mapped(str, column)])


def _scalars(make: Callable[[Any], Any], column: Column) -> list[Any]:
    return mapped(make, column)


def _uuids(detail: tuple[type, Sequence[str]], *columns: Column) -> list[Any]:
    return _objects(detail, *columns)  # under another name, since a UUID's identity means nothing


def _split_array_scalars(kind: type, column: Column) -> _Split | None:
    import numpy

    dtype = column[0].dtype
    if dtype.kind not in "biufMm" or dtype.itemsize > 8 or numpy.dtype(dtype.str).type is not kind:
        return None
    if dtype.kind in "Mm" and len(set(map(attrgetter("dtype"), column))) > 1:
        return None
    bits = numpy.array(column, dtype).view(f"i{dtype.itemsize}")
    return _Split(_array_scalars, (dtype.str, bits.dtype.str), [bits.tolist()])


def _array_scalars(dtypes: tuple[str, str], bits: Column) -> list[Any]:
    import numpy

    return list(numpy.array(bits, dtypes[1]).view(dtypes[0]))


def _split_arrays(kind: Any, column: Column) -> _Split | None:
    """Small arrays of numbers. Pickle is as quick for a large one, and sends a shared one once."""
    dtypes = mapped(attrgetter("dtype"), column)
    dtype = dtypes[0]
    if dtype.kind not in "biufc" or dtypes.count(dtype) < len(column):
        return None
    if any(map(attrgetter("metadata"), dtypes)) or len(set(map(id, column))) < len(column):
        return None
    if not all(map(attrgetter("flags.carray"), column)):  # contiguous and writeable
        return None
    if max(map(attrgetter("nbytes"), column)) > _LARGEST_ARRAY_BYTES:
        return None
    shapes = mapped(attrgetter("shape"), column)
    return _Split(_arrays, (kind, dtype), [shapes, mapped(kind.tobytes, column)])


def _arrays(detail: tuple[type, Any], shapes: Column, contents: Column) -> list[Any]:
    kind, dtype = detail
    return list(map(kind, shapes, repeat(dtype), map(bytearray, contents)))


def _split_tuples(kind: type, column: Column) -> _Split | None:
    width = len(column[0])
    if set(map(len, column)) != {width} or not width:
        return None
    if kind.__dictoffset__ and any(map(vars, column)):
        return None
    return _Split(_plain_tuples if kind is tuple else _tuples, kind, transposed(column, width))


def _plain_tuples(_: type, *columns: Column) -> list[Any]:
    return list(zip(*columns))


def _tuples(kind: type, *columns: Column) -> list[Any]:
    return list(map(tuple.__new__, repeat(kind), zip(*columns)))


def _split_rows(kind: type, column: Column) -> _Split | None:
    fields, width = vars(column[0]).get("__fields__"), len(column[0])
    if type(fields) is not list or set(map(len, column)) != {width} or not width:
        return None
    if mapped(vars, column).count({"__fields__": fields}) != len(column):
        return None
    return _Split(_rows, (kind, tuple(fields)), transposed(column, width))


def _rows(detail: tuple[type, Sequence[str]], *columns: Column) -> list[Any]:
    kind, fields = detail
    return named_rows(kind, list(fields), columns)


def named_rows(kind: type, fields: list[str], columns: Sequence[Column]) -> list[Any]:
    """PySpark's `Row` objects, without its constructor's Python."""
    rows = _tuples(kind, *columns)
    consume(map(object.__setattr__, rows, repeat("__fields__"), repeat(fields)))
    return rows


def _split_objects(kind: type, column: Column) -> _Split | None:
    names: list[str] = []
    columns: list[Column] = []
    slots = _slots(kind)
    if _has_generated_state(kind):
        slots = [field.name for field in fields_of(kind)]
    elif kind.__dictoffset__:
        states = mapped(vars, column)
        names = list(states[0])
        if list(chain.from_iterable(states)) != names * len(column):
            return None
        if any(type(it) is not str or hasattr(getattr(kind, it, None), "__set__") for it in names):
            return None
        columns += transposed(list(map(dict.values, states)), len(names))
    slots = [name for name in slots if name not in names]
    try:
        columns += [mapped(attrgetter(name), column) for name in slots]
    except AttributeError:  # a slot that was never set
        return None
    return _Split(_objects, (kind, (*names, *slots)), columns) if columns else None


def _objects(detail: tuple[Any, Sequence[str]], *columns: Column) -> list[Any]:
    kind, names = detail
    objects: list[Any] = list(map(object.__new__, repeat(kind, len(columns[0]))))
    assign = setattr if kind.__setattr__ is object.__setattr__ else object.__setattr__
    for name, column in zip(names, columns):
        consume(map(assign, objects, repeat(name), column))
    return objects
