"""Reading a table: through Arrow where that is proven and pays, and with a filter in its scan."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Iterator
from typing import Any, Callable

from pyspark import RDD, SparkContext
from pyspark.sql import Row, types

from sparkjoins.execution.jobs import Jobs
from sparkjoins.kernels.keys import sql
from sparkjoins.kernels.keys.sql import KeyColumn, TableKey
from sparkjoins.kernels.rows.arrow import ArrowColumn, ArrowRows
from sparkjoins.kernels.rows.records import Selector, named_fields
from sparkjoins.spark import internals
from sparkjoins.spark.tables import Table, column_name, table_of

logger = logging.getLogger("sparkjoins")

# Spark's own rows of a smaller table take less time than a worker takes to import pyarrow.
BYTES_WORTH_ARROW = 1 << 20

_LAYOUTS: dict[type, str] = {
    types.BooleanType: "bool_",
    types.ByteType: "int8",
    types.ShortType: "int16",
    types.IntegerType: "int32",
    types.LongType: "int64",
    types.FloatType: "float32",
    types.DoubleType: "float64",
    types.StringType: "string",
    types.DecimalType: "decimal128",
    types.DateType: "int32",
    types.TimestampType: "int64",
    types.TimestampNTZType: "int64",
    types.DayTimeIntervalType: "int64",
}
_PADDED_TEXT = "__CHAR_VARCHAR_TYPE_STRING"

_has_arrow: weakref.WeakKeyDictionary[SparkContext, bool] = weakref.WeakKeyDictionary()


def arrow_frames(table: Table) -> tuple[RDD[bytes], Callable[[bytes], Any]] | None:
    """The table as Arrow batches, and what makes rows of one. None if Spark's rows must do."""
    sc, decoder = table.spark.sparkContext, _decoder(table.schema)
    is_allowed = internals.setting(sc, "spark.sparkjoins.arrow", "true").lower() != "false"
    if not (decoder and is_allowed and table.planned_bytes >= BYTES_WORTH_ARROW):
        return None
    if sc not in _has_arrow:
        _has_arrow[sc] = _executors_read_arrow(table)
    return (table.arrow_batches(), decoder) if _has_arrow[sc] else None


def _decoder(schema: types.StructType) -> ArrowRows | None:
    columns = []
    for kind in (field.dataType for field in schema):
        if type(kind) not in _LAYOUTS:
            return None
        digits = (kind.precision, kind.scale) if isinstance(kind, types.DecimalType) else ()
        if digits and digits[1] < 0:
            return None
        convert = kind.fromInternal if kind.needConversion() else None
        columns.append(ArrowColumn(_LAYOUTS[type(kind)], digits, convert))
    return ArrowRows(Row, schema.names, columns) if columns else None


def _executors_read_arrow(table: Table) -> bool:
    """One tiny job for each context, which tries the JVM's Arrow as well as Python's."""
    sc = table.spark.sparkContext
    tasks = min(sc.defaultParallelism, 64)
    numbers = table_of(table.spark.range(0, tasks, 1, tasks))
    decode: Any = _decoder(numbers.schema)

    def decoded(messages: Any) -> Iterator[Any]:
        for message in messages:
            try:
                yield decode(message)[0][0]
            except ImportError as absent:  # said quietly, since a failed task fills the log
                yield str(absent)

    try:
        with Jobs(sc).job("look for pyarrow"):
            found = numbers.arrow_batches().mapPartitions(decoded).collect()
    except Exception as failure:  # the Arrow of Spark 3.5, for one, does not run on Java 21
        found = [str(failure).partition("\n")[0]]
    if found != list(range(tasks)):
        logger.info("Tables are read without Arrow: %s", max(found, key=lambda it: type(it) is str))
    return found == list(range(tasks))


def column_position(schema: types.StructType, field: str | int) -> int | None:
    """Where a `Row` finds this field."""
    if isinstance(field, str):
        return schema.names.index(field) if field in schema.names else None
    return field % len(schema) if -len(schema) <= field < len(schema) else None


def table_key(schema: types.StructType, on: Selector | None) -> TableKey | None:
    """None unless the key is named columns, and SQL compares some of them as Python does."""
    fields = named_fields(on)
    columns = []
    for place, position in enumerate(column_position(schema, it) for it in fields):
        if position is None:
            return None
        # A collation is part of the type's name, so such text is not filterable.
        sql_type = schema[position].dataType.simpleString()
        if sql.is_filterable(sql_type) and _PADDED_TEXT not in schema[position].metadata:
            columns.append(KeyColumn(place, position, sql_type))
    width = None if isinstance(on, (str, int)) else len(fields)
    return TableKey(tuple(columns), width) if columns else None


def with_keys(table: Table, key: TableKey, keys: set[tuple[Any, ...]]) -> Table:
    """The table's rows that have one of these keys."""
    conditions, are_exact = zip(
        *[
            sql.column_condition(column_name(it.position), it.sql_type, {row[at] for row in keys})
            for at, it in enumerate(key.columns)
        ]
    )
    needs_join = bool(keys) and are_exact != (True,)
    positions = [it.position for it in key.columns]
    return table.filtered(
        " AND ".join(conditions), positions, sql.as_text(keys) if needs_join else None
    )
