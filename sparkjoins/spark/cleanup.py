"""Keeps broadcasts and staged blocks from piling up.

A result's Python object may be gone long before its lineage is, so only the JVM knows when they
are no longer needed. Spark's cleaner frees their blocks after a garbage collection, which on an
idle driver may be half an hour away, and never removes a broadcast's temp file. This module asks
for that collection once enough has been added, and tidies up after whatever went.
"""

from __future__ import annotations

import gc
import threading
import time
import weakref
from dataclasses import dataclass, field
from typing import Any, Callable

from pyspark import SparkContext

from sparkjoins.spark.internals import java_class, release_dead_proxies

_SWEEP_AFTER_ITEMS = 16
_SWEEP_AFTER_BYTES = 512 << 20
_ENQUEUING_SECONDS = 0.01  # a thread of the JVM's does that, just after the collection


@dataclass
class _Added:
    items: int = 0
    size: int = 0
    watched: list[tuple[Any, Callable[[], Any]]] = field(default_factory=list)


_lock = threading.RLock()
_added: weakref.WeakKeyDictionary[SparkContext, _Added] = weakref.WeakKeyDictionary()


def when_unused(sc: SparkContext, java_object: Any, tidy: Callable[[], Any]) -> Any:
    """Call `tidy` after the JVM has let go of the object. Gives a weak reference to it there."""
    queue = java_class(sc, "java.lang.ref.ReferenceQueue")()
    reference = java_class(sc, "java.lang.ref.WeakReference")(java_object, queue)
    with _lock:
        _added.setdefault(sc, _Added()).watched.append((reference, tidy))
    return reference


def track(sc: SparkContext, size: int) -> None:
    """Note that `size` more bytes are held, and sweep if it is time."""
    with _lock:
        added = _added.setdefault(sc, _Added())
        added.items += 1
        added.size += size
        if added.items >= _SWEEP_AFTER_ITEMS or added.size >= _SWEEP_AFTER_BYTES:
            sweep(sc)


def sweep(sc: SparkContext) -> None:
    with _lock:
        gc.collect()  # Py4J's proxies are cyclic, and each pins its JVM object
        release_dead_proxies(sc)
        java_class(sc, "java.lang.System").gc()
        time.sleep(_ENQUEUING_SECONDS)
        watched, _added[sc] = _added.get(sc, _Added()).watched, _Added()
        for reference, tidy in watched:
            if reference.isEnqueued():
                tidy()
            else:
                _added[sc].watched.append((reference, tidy))
