"""Python keys as values of a table's columns, for a filter that runs in the JVM.

SQL's equality is not Python's, so each key becomes the one value of the column's type that Python
would find equal to it. A key of an unknown class may equal anything, and so ends the filter.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from fractions import Fraction
from itertools import compress
from math import isinf
from typing import Any, NamedTuple

from sparkjoins.kernels.keys.equality import SCALARS, is_array_scalar, is_tuple_like
from sparkjoins.kernels.rows.batch import Batch
from sparkjoins.kernels.rows.columns import transposed

KEY_BYTES = 96  # about what a key takes in a set

_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "int": 32, "bigint": 64}
_NUMBERS = {int, bool, float, Decimal, Fraction}
_MOST_LISTED = 1000  # some databases refuse a longer IN
_NO_EQUAL = object()


class _UnknownEquality(Exception):
    """Its message says of what."""


class KeyColumn(NamedTuple):
    place: int  # in the key
    position: int  # in the table
    sql_type: str


class TableKey(NamedTuple):
    """Those of a key's columns that a filter can test."""

    columns: tuple[KeyColumn, ...]
    width: int | None  # of the key, if it is a tuple


def is_filterable(sql_type: str) -> bool:
    return sql_type in (*_INTEGER_BITS, "string", "date", "double") or sql_type[:8] == "decimal("


class KeyCollector:
    """The distinct keys of some batches, as tuples of the columns' values."""

    def __init__(self, key: TableKey, match_nulls: bool, most_bytes: int):
        self._key, self._match_nulls, self._most_bytes = key, match_nulls, most_bytes
        self._found: set[tuple[Any, ...]] = set()
        self._size = 0
        self._obstacle = ""

    def add(self, batch: Batch) -> None:
        if self._obstacle:
            return
        try:
            fresh = self._converted(batch.only_matchable(self._match_nulls).keys) - self._found
        except _UnknownEquality as unknown:
            self._obstacle = f"SQL cannot tell what {unknown} equals"
            return
        self._found |= fresh
        self._size += sent_bytes(fresh, self._key)
        if self._size > self._most_bytes:
            self._obstacle = "they passed the broadcast limit"

    def result(self) -> set[tuple[Any, ...]] | str:
        """The keys, or why there can be no filter."""
        return self._obstacle or self._found

    def _converted(self, keys: list[Any]) -> set[tuple[Any, ...]]:
        fields, width = [keys], self._key.width
        if width is not None:
            kinds = set(map(type, keys))
            tuples = set(filter(is_tuple_like, kinds))
            for kind in kinds - tuples - SCALARS:
                raise _UnknownEquality(f"a {kind.__name__}")
            whole = [key for key in keys if type(key) in tuples and len(key) == width]
            fields = transposed(whole, width)
        columns = [_equals(fields[it.place], it.sql_type) for it in self._key.columns]
        rows = list(zip(*columns))
        if any(_NO_EQUAL in column for column in columns):
            return set(compress(rows, (_NO_EQUAL not in row for row in rows)))
        return set(rows)


def sent_bytes(keys: set[tuple[Any, ...]], key: TableKey) -> int:
    """About what they take on their way to the driver."""
    texts = [at for at, it in enumerate(key.columns) if it.sql_type == "string"]
    return 16 * len(keys) * len(key.columns) + sum(len(it[at] or "") for at in texts for it in keys)


def _equals(values: list[Any], sql_type: str) -> list[Any]:
    kinds, bits = set(map(type, values)), _INTEGER_BITS.get(sql_type)
    if bits and kinds == {int} and max(map(int.bit_length, values)) < bits:
        return values
    return [_equal(value, sql_type) for value in values]


def _equal(value: Any, sql_type: str) -> Any:
    kind = type(value)
    if is_array_scalar(kind) and value.dtype.kind in "biuf" and value.dtype.itemsize <= 8:
        return _equal(value.item(), sql_type)
    if value is None:
        return None
    if kind is complex:
        return _NO_EQUAL if value.imag else _equal(value.real, sql_type)
    if not (kind in SCALARS or kind in _NUMBERS or is_tuple_like(kind)):
        raise _UnknownEquality(f"a {kind.__name__}")
    if sql_type == "string":
        return _equal_text(value) if kind is str else _NO_EQUAL
    if sql_type == "date":
        return value if kind is date else _NO_EQUAL
    return _equal_number(value, sql_type) if kind in _NUMBERS else _NO_EQUAL


def _equal_text(text: str) -> Any:
    if "\ufffd" in text:  # any bytes that are not UTF-8 reach Python as this
        raise _UnknownEquality("text with U+FFFD")
    return text if text.isascii() or text.encode(errors="replace").decode() == text else _NO_EQUAL


def _equal_number(number: Any, sql_type: str) -> Any:
    if sql_type == "double":
        try:
            return float(number) if float(number) == number else _NO_EQUAL
        except OverflowError:
            return _NO_EQUAL
    # No column holds more than 38 digits, and a Decimal's exponent can take for ever to expand.
    is_extreme = abs(number.adjusted()) > 38 if type(number) is Decimal else not abs(number) < 1e39
    if number and (is_extreme or isinf(number)):
        return _NO_EQUAL
    exact = Fraction(number or 0)
    if bits := _INTEGER_BITS.get(sql_type):
        is_held = exact.denominator == 1 and -(1 << bits - 1) <= exact < 1 << bits - 1
        return int(exact) if is_held else _NO_EQUAL
    precision, scale = map(int, sql_type[8:-1].split(","))
    digits = exact * Fraction(10) ** scale
    is_held = digits.denominator == 1 and abs(digits) < 10**precision
    return Decimal(f"{digits}E{-scale}") if is_held else _NO_EQUAL


def column_condition(name: str, sql_type: str, values: set[Any]) -> tuple[str, bool]:
    """SQL that a scan can use to skip files, and whether it passes just these values.

    Text gets no range, since a database that it is pushed to may order text in its own way.
    """
    present = values - {None}
    if not present:
        test, is_exact = "false", True
    elif sql_type == "double":  # a file's statistics tell 0.0 from -0.0
        test, is_exact = "true", False
    elif len(present) <= _MOST_LISTED:
        listed = ", ".join(_literal(it, sql_type) for it in sorted(present))
        test, is_exact = f"{name} IN ({listed})", True
    elif sql_type == "string":
        test, is_exact = "true", False
    else:
        low, high = (_literal(it, sql_type) for it in (min(present), max(present)))
        test, is_exact = f"{name} BETWEEN {low} AND {high}", False
    return f"({test} OR {name} IS NULL)" if None in values else test, is_exact


def _literal(value: Any, sql_type: str) -> str:
    """Text goes as hex, since its escapes depend on the session's settings."""
    if sql_type == "string":
        return f"CAST(X'{value.encode().hex()}' AS STRING)"
    return f"CAST('{value}' AS {sql_type})"


def as_text(keys: set[tuple[Any, ...]]) -> Sequence[Sequence[str | None]]:
    """Each value as the text that SQL casts back to it."""
    return [[None if it is None else str(it) for it in key] for key in keys]
