"""The private names that we import from PySpark. A missing one does not fail the import.

It becomes an empty class, which can still be subclassed, and the probe reports it before any use.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = [
    "AutoBatchedSerializer",
    "BatchedSerializer",
    "CPickleSerializer",
    "CloudPickleSerializer",
    "CloudPickler",
    "FramedSerializer",
    "NoOpSerializer",
    "Partitioner",
    "PipelinedRDD",
    "SCCallSiteSync",
    "SpecialLengths",
    "UTF8Deserializer",
    "accumulator_registry",
    "cloudpickle_dumps",
    "missing_imports",
    "portable_hash",
]

missing_imports: list[str] = []


def _imported(module: str, name: str) -> Any:
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError):
        missing_imports.append(f"{module}.{name}")
        return type(name, (), {})


if TYPE_CHECKING:
    from pyspark.accumulators import _accumulatorRegistry as accumulator_registry
    from pyspark.cloudpickle import CloudPickler
    from pyspark.cloudpickle import dumps as cloudpickle_dumps
    from pyspark.core.rdd import Partitioner, PipelinedRDD, portable_hash
    from pyspark.serializers import (
        AutoBatchedSerializer,
        BatchedSerializer,
        CloudPickleSerializer,
        CPickleSerializer,
        FramedSerializer,
        NoOpSerializer,
        SpecialLengths,
        UTF8Deserializer,
    )
    from pyspark.traceback_utils import SCCallSiteSync
else:
    accumulator_registry = _imported("pyspark.accumulators", "_accumulatorRegistry")
    CloudPickler = _imported("pyspark.cloudpickle", "CloudPickler")
    cloudpickle_dumps = _imported("pyspark.cloudpickle", "dumps")
    # pyspark.rdd is the one name under which both PySpark 3.5 and 4 have these three.
    Partitioner = _imported("pyspark.rdd", "Partitioner")
    PipelinedRDD = _imported("pyspark.rdd", "PipelinedRDD")
    portable_hash = _imported("pyspark.rdd", "portable_hash")
    AutoBatchedSerializer = _imported("pyspark.serializers", "AutoBatchedSerializer")
    BatchedSerializer = _imported("pyspark.serializers", "BatchedSerializer")
    CloudPickleSerializer = _imported("pyspark.serializers", "CloudPickleSerializer")
    CPickleSerializer = _imported("pyspark.serializers", "CPickleSerializer")
    FramedSerializer = _imported("pyspark.serializers", "FramedSerializer")
    NoOpSerializer = _imported("pyspark.serializers", "NoOpSerializer")
    SpecialLengths = _imported("pyspark.serializers", "SpecialLengths")
    UTF8Deserializer = _imported("pyspark.serializers", "UTF8Deserializer")
    SCCallSiteSync = _imported("pyspark.traceback_utils", "SCCallSiteSync")
