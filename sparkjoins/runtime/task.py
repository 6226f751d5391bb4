"""What a kernel is given on a worker: a budget, a place to spill, a pickler and counters."""

from __future__ import annotations

import io
import os
import pickle
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from pyspark import cloudpickle

from sparkjoins.kernels.batch import Batch
from sparkjoins.kernels.spill import Scratch

_PROTOCOL = 5


class Task:
    def __init__(self, index: int, memory_limit: int):
        self.index = index
        self.counts: Counter[str] = Counter()
        folders = os.environ.get("SPARK_LOCAL_DIRS")
        folder = random.Random(index).choice(folders.split(",")) if folders else None
        self.scratch = Scratch(memory_limit, _BlockPickler().dumps, folder)

    def receiving(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The batches, counted as this task's input."""
        self.counts["rows_received"] = 0
        return map(self._received, batches)

    def _received(self, batch: Batch) -> Batch:
        self.counts["rows_received"] += len(batch)
        return batch


class _BlockPickler:
    """Plain pickle, which is faster, until a row needs cloudpickle."""

    def __init__(self) -> None:
        self._classes: dict[type, Any] | None = None

    def dumps(self, rows: Any) -> bytes:
        if self._classes is None:
            try:
                return pickle.dumps(rows, _PROTOCOL)
            except (pickle.PicklingError, AttributeError, TypeError):
                self._classes = {}
        buffer = io.BytesIO()
        _ClassCachingPickler(buffer, self._classes).dump(rows)
        return buffer.getvalue()


class _ClassCachingPickler(cloudpickle.CloudPickler):
    """A class from a notebook costs more to pickle than a block of its rows, so do it once."""

    def __init__(self, file: io.BytesIO, classes: dict[type, Any]):
        super().__init__(file, _PROTOCOL)
        self._classes = classes

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, type):
            return super().reducer_override(obj)
        if obj not in self._classes:
            reduced = super().reducer_override(obj)
            if reduced is not NotImplemented:
                reduced = _load_class, (cloudpickle.dumps(obj, _PROTOCOL),)
            self._classes[obj] = reduced
        return self._classes[obj]


@lru_cache(maxsize=128)
def _load_class(pickled: bytes) -> Any:
    return pickle.loads(pickled)
