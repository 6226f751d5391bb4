"""An Arrow batch as the `Row`s that `DataFrame.rdd` would give.

A date or time is read as the integer that Spark holds, and then goes through PySpark's own
conversion. So it has the worker's time zone, and fails where PySpark's would.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Callable, NamedTuple

from sparkjoins.kernels.rows.batch import Batch, ColumnarBatch
from sparkjoins.kernels.rows.columns import collector_paused
from sparkjoins.kernels.rows.records import Selector, named_fields
from sparkjoins.kernels.rows.sizing import sampled_size
from sparkjoins.kernels.rows.splitters import named_rows, rows_as_columns

# Java replaces an encoded surrogate as a whole, where Python replaces each of its bytes.
_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]?")
_MOST_REMEMBERED = 8192
_ROW_BYTES = 300  # of a Row and its dict, without its fields


class ArrowColumn(NamedTuple):
    layout: str  # the name of pyarrow's function for the type
    arguments: tuple[int, ...] = ()
    convert: Callable[[Any], Any] | None = None


@dataclass(frozen=True)
class ArrowRows:
    row_class: type
    names: list[str]
    columns: Sequence[ArrowColumn]

    @cached_property
    def _schema(self) -> Any:
        import pyarrow

        return pyarrow.schema(
            ("", getattr(pyarrow, it.layout)(*it.arguments)) for it in self.columns
        )

    @cached_property
    def _remembering(self) -> list[ArrowColumn]:
        """Dates repeat, and PySpark's conversion is in Python."""
        remember = lru_cache(_MOST_REMEMBERED)
        return [it._replace(convert=it.convert and remember(it.convert)) for it in self.columns]

    def __call__(self, message: bytes) -> list[Any]:
        with collector_paused():
            return named_rows(self.row_class, self.names, self._columns(message))

    def batch(self, on: Selector | None, message: bytes) -> Batch:
        """The rows, keyed by some of their columns."""
        with collector_paused():
            columns = self._columns(message)
            fields = named_fields(on)
            picked = [columns[self.names.index(it) if isinstance(it, str) else it] for it in fields]
            keys = list(picked[0] if isinstance(on, (str, int)) else zip(*picked))
            size = _ROW_BYTES * len(keys) + sum(map(sampled_size, columns))
            split = rows_as_columns(self.row_class, self.names, columns)
            return ColumnarBatch(keys, split, max(size, len(message)))

    def has_columns(self, on: Selector | None) -> bool:
        fields = named_fields(on)
        known = [*self.names, *range(-len(self.names), len(self.names))]
        return bool(fields) and all(it in known for it in fields)

    def _columns(self, message: bytes) -> list[Sequence[Any]]:
        import pyarrow

        batch = pyarrow.ipc.read_record_batch(pyarrow.py_buffer(message), self._schema)
        return [_values(batch.column(at), it) for at, it in enumerate(self._remembering)]


def _values(array: Any, column: ArrowColumn) -> Sequence[Any]:
    if array.null_count:  # NumPy would turn integers with nulls into floats
        present = iter(_values(array.drop_null(), column))
        return [next(present) if is_valid else None for is_valid in _plain(array.is_valid())]
    values = _text(array) if column.layout == "string" else _plain(array)
    return values if column.convert is None else list(map(column.convert, values))


def _plain(array: Any) -> list[Any]:
    return array.to_numpy(zero_copy_only=False).tolist()  # type: ignore[no-any-return]


def _text(array: Any) -> list[str]:
    """Spark lets text hold any bytes, and replaces those that are not UTF-8 for Python."""
    import pyarrow

    try:
        return _plain(array)
    except pyarrow.ArrowException:
        encoded = _plain(array.view(pyarrow.binary()))
        return [_SURROGATE.sub(b"\xff", it).decode(errors="replace") for it in encoded]
