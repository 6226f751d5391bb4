"""Keeps broadcasts and staged blocks from piling up.

A result's Python object may be gone long before its lineage is, so only the JVM knows when they
are no longer needed. Spark's cleaner frees their blocks after a garbage collection, which on an
idle driver may be half an hour away, and never removes a broadcast's temp file. This module asks
for that collection once enough has been added, and removes the files.
"""

from __future__ import annotations

import gc
import threading
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable

from pyspark import Broadcast, SparkContext

from sparkjoins.runtime.internals import java_class, watch_broadcast

_SWEEP_AFTER_ITEMS = 16
_SWEEP_AFTER_BYTES = 512 << 20


@dataclass
class _Added:
    items: int = 0
    size: int = 0
    files: list[tuple[Callable[[], bool], str]] = field(default_factory=list)


_lock = threading.Lock()
_added: weakref.WeakKeyDictionary[SparkContext, _Added] = weakref.WeakKeyDictionary()


def track(sc: SparkContext, size: int, broadcast: Broadcast[Any] | None = None) -> None:
    """Note that `size` more bytes are held, and sweep if it is time."""
    with _lock:
        added = _added.setdefault(sc, _Added())
        if broadcast is not None:
            added.files.append(watch_broadcast(sc, broadcast))
        added.items += 1
        added.size += size
        if added.items >= _SWEEP_AFTER_ITEMS or added.size >= _SWEEP_AFTER_BYTES:
            _added[sc] = _Added(files=_sweep(sc, added.files))


def _sweep(
    sc: SparkContext, files: list[tuple[Callable[[], bool], str]]
) -> list[tuple[Callable[[], bool], str]]:
    gc.collect()  # Py4J's proxies are cyclic, and each pins its JVM object
    java_class(sc, "java.lang.System").gc()
    in_use = []
    for is_used, path in files:
        if is_used():
            in_use.append((is_used, path))
        else:
            Path(path).unlink(missing_ok=True)
    return in_use
