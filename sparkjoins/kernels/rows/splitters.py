"""Which classes can be split into a column for each field, and how each is built again.

A class is split only if pickle would treat it in the default way, or in pydantic's.
"""

from __future__ import annotations

import copyreg
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from itertools import chain, repeat
from operator import attrgetter, itemgetter, setitem
from pickle import HIGHEST_PROTOCOL
from sys import getrefcount
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any, Callable, NamedTuple, Optional
from uuid import UUID

from sparkjoins.kernels.keys.equality import fields_of, is_array_scalar
from sparkjoins.kernels.rows.columns import consume, mapped, transposed

Column = Sequence[Any]

_LARGEST_ARRAY_BYTES = 8 << 10
_HEAP_TYPE = 1 << 9
_PICKLING_HOOKS = ("__reduce__", "__reduce_ex__", "__getnewargs_ex__", "__getattribute__")

FIELDS_SET = "__pydantic_fields_set__"
_EXTRA = "__pydantic_extra__"
_PRIVATE = "__pydantic_private__"


class Split(NamedTuple):
    """`build(detail, *columns)` makes the column that was split."""

    build: Callable[..., list[Any]]
    detail: Any
    columns: Sequence[Column]


Splitter = Callable[[type, Column], Optional[Split]]


def splitter_for(kind: type) -> Splitter | None:
    # Not cached, since a reducer can be registered at any time.
    if kind in copyreg.dispatch_table or type(kind) in copyreg.dispatch_table:
        return None
    return _splitter(kind)


def pickles_what_it_holds(kind: type) -> bool:
    """Whether pickle reaches only what an instance refers to, be the class split or not."""
    if splitter_for(kind):
        return True
    if kind in copyreg.dispatch_table or _overrides(kind, *_PICKLING_HOOKS, "__getnewargs__"):
        return False
    return _is_pydantics(kind, "__getstate__", ("pydantic.main", "pydantic.root_model"))


def is_python_class(kind: type) -> bool:
    return all(base.__flags__ & _HEAP_TYPE for base in kind.__mro__[:-1])


def is_array(kind: type) -> bool:
    return (kind.__module__, kind.__name__) == ("numpy", "ndarray")


@lru_cache(maxsize=512)
def _splitter(kind: type) -> Splitter | None:
    if kind in (Decimal, date, UUID):
        return _split_scalars
    if kind is datetime:
        return _split_datetimes
    if is_array(kind):
        return _split_arrays
    if is_array_scalar(kind):
        return _split_array_scalars
    if (kind.__module__, kind.__name__) == ("pyspark.sql.types", "Row"):
        return _split_rows
    if kind is tuple:
        return split_tuples
    if _overrides(kind, *_PICKLING_HOOKS, "__del__"):  # the proof's copies would be finalized
        return None
    if not isinstance(_declared(kind, "__dict__"), (GetSetDescriptorType, type(None))):
        return None
    if issubclass(kind, tuple):
        constructor_owner = _owner(kind, "__new__")
        is_named = "_fields" in vars(constructor_owner) and constructor_owner is _owner(
            kind, "__getnewargs__"
        )
        has_hooks = _overrides(kind, "__getstate__", "__setstate__", "__iter__")
        return split_tuples if is_named and not has_hooks else None
    if not is_python_class(kind) or _overrides(kind, "__new__", "__getnewargs__"):
        return None
    if _is_model(kind):
        return _split_models
    slots = slots_of(kind)
    guarded = [_declared(kind, name) for name in slots if _intercepts(kind, name)]
    if not all(isinstance(it, MemberDescriptorType) for it in guarded):
        return None
    if _has_generated_state(kind):
        return _split_objects
    hooks = ["__getstate__", "__setstate__", "__getattr__"]
    # Pickle sets slots, though not the instance's dict, through `setattr`.
    return None if _overrides(kind, *hooks, *["__setattr__"][: len(slots)]) else _split_objects


def _owner(kind: type, name: str) -> type:
    return next((base for base in kind.__mro__ if name in vars(base)), object)


def _overrides(kind: type, *names: str) -> bool:
    return any(_owner(kind, name) not in (object, tuple) for name in names)


def _declared(kind: type, name: str) -> Any:
    """A class's attribute. `getattr` would run a descriptor, and give what that returns."""
    return vars(_owner(kind, name)).get(name)


def _intercepts(kind: type, name: str) -> bool:
    """Whether `setattr` would meet a descriptor, where pickle writes straight into the dict."""
    attribute = type(_declared(kind, name))
    return hasattr(attribute, "__set__") or hasattr(attribute, "__delete__")


def _has_generated_state(kind: type) -> bool:
    """`@dataclass` gives a frozen class with slots two methods that pickle only its fields."""
    methods = (getattr(kind, name, None) for name in ("__getstate__", "__setstate__"))
    return all(getattr(method, "__module__", None) == "dataclasses" for method in methods)


def _is_pydantics(kind: type, method: str, modules: Sequence[str] = ("pydantic.main",)) -> bool:
    # The code's own module, since a wrapper copies `__module__` from what it wraps.
    return getattr(_declared(kind, method), "__globals__", {}).get("__name__") in modules


def _is_model(kind: type) -> bool:
    """Whether this is a pydantic 2 model that is pickled as `BaseModel` is."""
    return all(_is_pydantics(kind, it) for it in ("__getstate__", "__setstate__")) and all(
        isinstance(_declared(kind, it), MemberDescriptorType)
        for it in (FIELDS_SET, _EXTRA, _PRIVATE)
    )


def slots_of(kind: type) -> list[str]:
    return copyreg._slotnames(kind)  # type: ignore[attr-defined, no-any-return]


def _split_scalars(kind: type, column: Column) -> Split:
    if kind is UUID:
        names = ("int", "is_safe")
        return Split(_objects, (kind, names), [mapped(attrgetter(it), column) for it in names])
    if kind is date:
        return Split(_scalars, date.fromordinal, [mapped(date.toordinal, column)])
    return Split(_scalars, kind, [mapped(str, column)])


def _scalars(make: Callable[[Any], Any], column: Column) -> list[Any]:
    return mapped(make, column)


def _split_datetimes(kind: type, column: Column) -> Split | None:
    """The ten bytes that pickle would write of each. An aware one has its zone beside them."""
    reduced = map(datetime.__reduce_ex__, column, repeat(HIGHEST_PROTOCOL))
    states = list(chain.from_iterable(map(itemgetter(1), reduced)))
    return Split(_scalars, kind, [states]) if len(states) == len(column) else None


def _split_array_scalars(kind: type, column: Column) -> Split | None:
    import numpy

    dtype = column[0].dtype
    if dtype.kind not in "biufMm" or dtype.itemsize > 8 or numpy.dtype(dtype.str).type is not kind:
        return None
    if dtype.kind in "Mm" and len(set(map(attrgetter("dtype"), column))) > 1:
        return None
    bits = numpy.array(column, dtype).view(f"i{dtype.itemsize}")
    return Split(_array_scalars, (dtype.str, bits.dtype.str), [bits.tolist()])


def _array_scalars(dtypes: tuple[str, str], bits: Column) -> list[Any]:
    import numpy

    return list(numpy.array(bits, dtypes[1]).view(dtypes[0]))


def _split_arrays(kind: Any, column: Column) -> Split | None:
    """Small arrays of numbers. Pickle is as quick for a large one."""
    dtypes = mapped(attrgetter("dtype"), column)
    dtype = dtypes[0]
    if dtype.kind not in "biufc" or dtypes.count(dtype) < len(column):
        return None
    if any(map(attrgetter("metadata"), dtypes)):
        return None
    if not all(map(attrgetter("flags.carray"), column)):  # contiguous and writeable
        return None
    if max(map(attrgetter("nbytes"), column)) > _LARGEST_ARRAY_BYTES:
        return None
    shapes = mapped(attrgetter("shape"), column)
    return Split(_arrays, (kind, dtype), [shapes, mapped(kind.tobytes, column)])


def _arrays(detail: tuple[type, Any], shapes: Column, contents: Column) -> list[Any]:
    kind, dtype = detail
    return list(map(kind, shapes, repeat(dtype), map(bytearray, contents)))


def split_tuples(kind: type, column: Column) -> Split | None:
    length: Callable[[Any], int] = tuple.__len__ if _overrides(kind, "__len__") else len
    width = length(column[0])
    if set(map(length, column)) != {width} or not width:
        return None
    if kind.__dictoffset__ and any(map(vars, column)):
        return None
    return Split(_plain_tuples if kind is tuple else _tuples, kind, transposed(column, width))


def _plain_tuples(_: type, *columns: Column) -> list[Any]:
    return list(zip(*columns))


def _tuples(kind: type, *columns: Column) -> list[Any]:
    return list(map(tuple.__new__, repeat(kind), zip(*columns)))


def _split_rows(kind: type, column: Column) -> Split | None:
    fields, width = vars(column[0]).get("__fields__"), len(column[0])
    if type(fields) is not list or set(map(len, column)) != {width} or not width:
        return None
    if mapped(vars, column).count({"__fields__": fields}) != len(column):
        return None
    return rows_as_columns(kind, fields, transposed(column, width))


def rows_as_columns(kind: type, fields: Sequence[str], columns: Sequence[Column]) -> Split:
    return Split(_rows, (kind, tuple(fields)), columns)


def _rows(detail: tuple[type, Sequence[str]], *columns: Column) -> list[Any]:
    kind, fields = detail
    return named_rows(kind, list(fields), columns)


def named_rows(kind: type, fields: list[str], columns: Sequence[Column]) -> list[Any]:
    """PySpark's `Row` objects, without its constructor's Python."""
    rows = _tuples(kind, *columns)
    consume(map(object.__setattr__, rows, repeat("__fields__"), repeat(fields)))
    return rows


def _split_objects(kind: type, column: Column) -> Split | None:
    names: list[str] = []
    columns: list[Column] = []
    slots = slots_of(kind)
    if _has_generated_state(kind):
        slots = [field.name for field in fields_of(kind)]
    elif kind.__dictoffset__:
        states = mapped(vars, column)
        names = list(states[0])
        if list(chain.from_iterable(states)) != names * len(column):
            return None
        if any(type(it) is not str or _intercepts(kind, it) for it in names):
            return None
        columns += transposed(list(map(dict.values, states)), len(names))
    slots = [name for name in slots if name not in names]
    try:
        columns += [mapped(attrgetter(name), column) for name in slots]
    except AttributeError:  # a slot that was never set
        return None
    return Split(_objects, (kind, (*names, *slots)), columns) if columns else None


def _objects(detail: tuple[Any, Sequence[str]], *columns: Column) -> list[Any]:
    kind, names = detail
    objects: list[Any] = list(map(object.__new__, repeat(kind, len(columns[0]))))
    assign = setattr if kind.__setattr__ is object.__setattr__ else object.__setattr__
    for name, column in zip(names, columns):
        consume(map(assign, objects, repeat(name), column))
    return objects


def _split_models(kind: type, column: Column) -> Split | None:
    """The fields; then which were set, unless all were; then the extra ones, if there are any."""
    try:
        if not _all_none(_slot_values(kind, _PRIVATE, column)):
            return None
        states, sets, extras = [
            _slot_values(kind, it, column) for it in ("__dict__", FIELDS_SET, _EXTRA)
        ]
    except AttributeError:  # a slot that was never set
        return None
    if not (_are_owned(dict, states) and _are_owned(set, sets)):
        return None
    names = list(states[0])
    if set(map(type, names)) != {str} or list(chain.from_iterable(states)) != names * len(column):
        return None
    columns = [list(map(itemgetter(name), states)) for name in names]
    is_uniform = sets.count(sets[0]) == len(sets)
    has_sets, has_extras = not is_uniform or sets[0] != set(names), not _all_none(extras)
    if has_sets:  # equal sets become one object, which pickle writes once
        frozen = [frozenset(sets[0])] * len(sets) if is_uniform else list(map(frozenset, sets))
        distinct: dict[Any, Any] = {}
        columns.append(list(map(distinct.setdefault, frozen, frozen)))
    if has_extras:
        columns.append(extras)
    return Split(_models, (kind, tuple(names), has_sets, has_extras), columns)


def _slot_values(kind: type, name: str, column: Column) -> list[Any]:
    return list(map(_declared(kind, name).__get__, column))


def _all_none(items: list[Any]) -> bool:
    return items[0] is None and items.count(None) == len(items)


def _are_owned(kind: type, items: list[Any]) -> bool:
    """Whether only its model and this list refer to each. Pickle would keep a shared one shared."""
    in_a_list = max(map(getrefcount, [kind()]))
    return set(map(type, items)) == {kind} and max(map(getrefcount, items)) == in_a_list + 1


def _models(detail: tuple[Any, Sequence[str], bool, bool], *columns: Column) -> list[Any]:
    kind, names, has_sets, has_extras = detail
    count = len(columns[0])
    # To fill copies of one dict is quicker than to grow each.
    states = list(map(dict.copy, repeat(dict.fromkeys(names), count)))
    for name, column in zip(names, columns):
        consume(map(setitem, states, repeat(name), column))
    slots: dict[str, Iterable[Any]] = {
        "__dict__": states,
        FIELDS_SET: map(set, columns[len(names)]) if has_sets else map(set.copy, repeat({*names})),
        _EXTRA: columns[-1] if has_extras else repeat(None),
        _PRIVATE: repeat(None),
    }
    models: list[Any] = list(map(object.__new__, repeat(kind, count)))
    for name, values in slots.items():
        consume(map(_declared(kind, name).__set__, models, values))
    return models
