"""The pickles of saved rows, which must never depend on this package's insides."""

from __future__ import annotations

import io
import pickle
from collections.abc import Sequence
from typing import Any

from pyspark import cloudpickle

from sparkjoins.kernels.joins.groups import SpilledValues
from sparkjoins.layouts.ranges import RangePartitioner

PROTOCOL = 4


class _Pickler(cloudpickle.CloudPickler):
    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is SpilledValues:
            return list, (), None, iter(obj)
        return super().reducer_override(obj)


def dumps(thing: Any) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer, PROTOCOL).dump(thing)
    return buffer.getvalue()


def _large_group(blocks: Sequence[Sequence[Any]], count: int) -> list[Any]:
    return [value for block in blocks for value in loads(block[0])[1::2]]


class _Unpickler(pickle.Unpickler):
    """Release 0.1 let three private names into its files, with a large group of `cogroup`."""

    def find_class(self, module: str, name: str) -> Any:
        stored_by_0_1 = {
            ("sparkjoins.kernels.groups", "SpilledValues"): _large_group,
            ("sparkjoins.runtime.task", "_load_class"): loads,
            ("sparkjoins.runtime.ranges", "RangePartitioner"): RangePartitioner,
        }
        return stored_by_0_1.get((module, name)) or super().find_class(module, name)


def loads(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()
