"""A DataFrame behind an RDD of its rows, and what the JVM can do to it before Python sees a row."""

from __future__ import annotations

import json
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from operator import and_
from typing import Any

from py4j.protocol import Py4JError  # type: ignore[import-untyped]
from pyspark import RDD
from pyspark.sql import DataFrame, SparkSession, functions, types

from sparkjoins.spark import graph, internals
from sparkjoins.spark.imports import NoOpSerializer, PipelinedRDD
from sparkjoins.spark.probe import unsupported

# Spark cuts Arrow batches by rows alone. Its columnar scans already hold thousands at once. Other
# rows may be huge, so they get as few as Spark gives a Python UDF.
_ROWS_PER_BATCH, _WIDE_ROWS_PER_BATCH = 2048, 100
_UNKNOWN_BYTES = 1 << 50
_TREE_PATTERNS = "org.apache.spark.sql.catalyst.trees.TreePattern"

# A DataFrame holds its RDD, so this must not hold the DataFrame.
_tables: weakref.WeakKeyDictionary[RDD[Any], Table] = weakref.WeakKeyDictionary()


@contextmanager
def _naming_missing_methods() -> Iterator[None]:
    """The probe leaves these methods out, since to try them would start Spark SQL."""
    try:
        yield
    except Py4JError as error:
        if type(error) is not Py4JError:  # the method exists and failed, or the link is lost
            raise
        raise unsupported(f"a JVM method ({' '.join(str(error).splitlines()[:2])})") from error


@dataclass(frozen=True, eq=False)
class Table:
    spark: SparkSession
    java: Any

    @cached_property
    def schema(self) -> types.StructType:
        """A copy of our own, since a DataFrame's is one object that its user may change."""
        return DataFrame(self.java, self.spark).schema

    @cached_property
    def rows(self) -> RDD[Any]:
        return DataFrame(self.java, self.spark).rdd

    @cached_property
    def planned_bytes(self) -> int:
        """Spark's estimate, which takes no account of filters and multiplies a join's sides."""
        return int(str(self.java.queryExecution().optimizedPlan().stats().sizeInBytes()))

    @property
    def stored_bytes(self) -> int | None:
        return self.planned_bytes if self.planned_bytes < _UNKNOWN_BYTES else None

    @cached_property
    def _is_columnar(self) -> bool:
        leaves = self.java.queryExecution().sparkPlan().collectLeaves()
        return all(leaves.apply(at).supportsColumnar() for at in range(leaves.size()))

    def arrow_batches(self) -> RDD[bytes]:
        """The partitions of `rows`, as one Arrow message for each batch."""
        has_text = any(isinstance(it.dataType, types.StringType) for it in self.schema)
        rows = _WIDE_ROWS_PER_BATCH if has_text and not self._is_columnar else _ROWS_PER_BATCH
        batches = self._over_rows(_arrow_session(self.spark._jsparkSession, rows))
        return RDD(batches.toArrowBatchRdd().toJavaRDD(), self.spark.sparkContext, NoOpSerializer())

    def _over_rows(self, session: Any) -> Any:
        """A new query that reads the very RDD behind `rows`, with its shuffles and its settings."""
        fields = [
            types.StructField(column_name(at), field.dataType)
            for at, field in enumerate(self.schema)
        ]
        schema = session.parseDataType(types.StructType(fields).json())
        return session.internalCreateDataFrame(self.java.queryExecution().toRdd(), schema, False)

    def _derived(self, query: DataFrame) -> Table:
        table = table_of(query.toDF(*self.schema.names))
        vars(table).update(schema=self.schema, _is_columnar=self._is_columnar)
        return table

    @_naming_missing_methods()
    def sampled(self, fraction: float) -> Table:
        """Some rows of each partition."""
        rows = DataFrame(self._over_rows(self.spark._jsparkSession), self.spark)
        return self._derived(rows.sample(fraction=fraction, seed=1))

    @_naming_missing_methods()
    def filtered(
        self, condition: str, columns: Sequence[int], keys: Sequence[Sequence[str | None]] | None
    ) -> Table:
        """The rows that meet an SQL condition, and whose `columns` are among any `keys`.

        Where that is safe, the query is planned again so that its scan can skip files.
        """
        is_safe = self._is_repeatable() and self._are_stored(columns)
        java = self.java if is_safe else self._over_rows(self.spark._jsparkSession)
        names = map(column_name, range(len(self.schema)))
        query = DataFrame(java, self.spark).toDF(*names).where(condition)
        if keys is not None:
            query = self._semi_joined(query, columns, keys)
        return self._derived(query)

    def _is_repeatable(self) -> bool:
        """Whether a new plan gives the same rows, and runs no shuffle a second time."""
        plan = self.java.queryExecution().analyzed()
        patterns = internals.java_class(self.spark.sparkContext, _TREE_PATTERNS)
        if not plan.deterministic() or plan.containsPattern(patterns.CURRENT_LIKE()):
            return False
        return not any(it.is_shuffle for it in graph.narrow_ancestry(self.rows))

    def _are_stored(self, columns: Sequence[int]) -> bool:
        """Spark would compute any other column for the filter, even in rows that were excluded."""
        plan = self.java.queryExecution().optimizedPlan()
        leaves = plan.collectLeaves()
        outputs = plan.projectList() if plan.nodeName() == "Project" else plan.output()
        chosen = (outputs.apply(at) for at in columns)
        sources = [it.child() if it.nodeName() == "Alias" else it for it in chosen]
        return leaves.size() == 1 and all(
            it.nodeName() == "AttributeReference" and leaves.head().outputSet().contains(it)
            for it in sources
        )

    def _semi_joined(
        self, query: DataFrame, columns: Sequence[int], keys: Sequence[Sequence[str | None]]
    ) -> DataFrame:
        """The keys reach the JVM as one text, with no Python worker and no place in the plan."""
        sc, names = self.spark.sparkContext, [f"k{at}" for at in range(len(columns))]
        text = json.dumps([dict(zip(names, key)) for key in keys], separators=(",", ":"))
        one = internals.java_class(sc, "java.util.Collections").singletonList(text)
        reader = self.spark.read.schema(", ".join(f"{name} string" for name in names))
        java = reader.option("mode", "FAILFAST")._jreader.json(
            internals.java_context(sc).parallelize(one, 1)
        )
        equalities = []
        for name, at, values in zip(names, columns, zip(*keys)):
            own, key = functions.col(column_name(at)), functions.col(name)
            key = key.cast(self.schema[at].dataType)
            equalities.append(own.eqNullSafe(key) if None in values else own == key)
        return query.join(
            DataFrame(java, self.spark).hint("broadcast"), reduce(and_, equalities), "leftsemi"
        )


def column_name(position: int) -> str:
    """What a filter's condition calls a column. A table's own names may repeat."""
    return f"c{position}"


@lru_cache(maxsize=4)
def _arrow_session(java_session: Any, rows_per_batch: int) -> Any:
    """A session of our own, so that the user's settings stay as they are."""
    session = java_session.newSession()
    session.conf().set("spark.sql.execution.arrow.maxRecordsPerBatch", str(rows_per_batch))
    session.conf().set("spark.sql.execution.arrow.useLargeVarTypes", "false")
    return session


def noted(rows: RDD[Any], frame: DataFrame) -> RDD[Any]:
    """Remember that `rows` is `frame.rdd`."""
    if rows not in _tables:
        _tables[rows] = table_of(frame)
    return rows


def table_of(frame: DataFrame) -> Table:
    return Table(frame.sparkSession, frame._jdf)


def table_behind(rdd: RDD[Any]) -> Table | None:
    """The table whose rows the JVM feeds to this RDD's functions, unless Spark keeps those rows."""
    *_, first = internals.ancestors(rdd)
    if first not in _tables or first.is_cached or first.is_checkpointed:
        return None
    base = internals.taken_apart(rdd)[0]
    if isinstance(base, PipelinedRDD) or base._jrdd is not first._jrdd:
        return None
    table = _tables[first]
    # If PySpark cannot name its types, or plans queries otherwise, it is read as any RDD is.
    with suppress(Py4JError, ValueError):
        if not first.isLocallyCheckpointed() and table.planned_bytes >= 0 and table.schema:
            return table
    return None


def schema_of(rdd: RDD[Any]) -> types.StructType | None:
    """Of an RDD that is known to hold a DataFrame's rows."""
    return _tables[rdd].schema if rdd in _tables else None


def classic_dataframe() -> type:
    """The class that defines `rdd`. From PySpark 4, DataFrame itself is abstract."""
    with suppress(ImportError):
        from pyspark.sql.classic.dataframe import DataFrame as Classic

        return Classic
    return DataFrame


def _session() -> SparkSession:
    return SparkSession.getActiveSession() or SparkSession.builder.getOrCreate()


def parsed_type(text: str) -> types.DataType:
    _session()  # whose parser it is
    return types._parse_datatype_string(text)


@_naming_missing_methods()
def from_internal_rows(frames: RDD[bytes], schema: types.StructType) -> DataFrame:
    """A DataFrame of pickled lists of tuples, whose values are as `toInternal` gives them."""
    sc, spark = frames.context, _session()
    pickles = internals.java_class(sc, "org.apache.spark.api.python.SerDeUtil")
    arrays = pickles.toJavaArray(pickles.pythonToJava(frames._jrdd, True))
    return DataFrame(
        spark._jsparkSession.applySchemaToPythonRDD(arrays.rdd(), schema.json()), spark
    )


def verifier(data_type: types.DataType) -> Any:
    """PySpark's own check of one value."""
    return types._make_type_verifier(data_type)
