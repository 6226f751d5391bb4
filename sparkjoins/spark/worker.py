"""Two waits that PySpark adds to every task, and which take longer than a small task does."""

from __future__ import annotations

import gc
import inspect
import socket
from contextlib import suppress
from time import monotonic
from typing import Any

from pyspark.shuffle import get_used_memory

_SECONDS_BETWEEN_COLLECTIONS = 10.0
_MOST_BYTES_UNCOLLECTED = 32 << 20
# Python 3.12 counts a few hundred immortal objects as frozen.
_MOST_FROZEN_BY_PYTHON = 1000


def acknowledge_input() -> None:
    """The JVM holds back the end of a task's input until the start of it is acknowledged.

    Linux delays that by 40 ms unless asked not to. The request lapses at the worker's next write.
    """
    link = link_to_jvm()
    if link is not None and hasattr(socket, "TCP_QUICKACK"):
        with suppress(OSError):  # a Unix socket has no such delay
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


def link_to_jvm() -> socket.socket | None:
    """PySpark's daemon keeps it in a local variable."""
    frame = inspect.currentframe()
    while frame and not frame.f_code.co_filename.endswith("pyspark/daemon.py"):
        frame = frame.f_back
    return frame.f_locals.get("sock") if frame else None


def resident_bytes() -> int:
    return int(get_used_memory()) << 20


class Collections:
    """A worker collects all its garbage after each task. This puts that off until it has grown.

    Objects are hidden from one collection at a time, and not at all if the user has frozen some.
    """

    def __init__(self) -> None:
        self._due = 0.0
        self._most_bytes = 0
        self._is_hiding = False

    def spare_next(self) -> None:
        if self._collected in gc.callbacks:  # an earlier join of the same task has decided
            return
        gc.callbacks.append(self._collected)
        can_wait = monotonic() < self._due and resident_bytes() < self._most_bytes
        self._is_hiding = can_wait and gc.get_freeze_count() < _MOST_FROZEN_BY_PYTHON
        if self._is_hiding:
            gc.freeze()

    def _collected(self, phase: str, details: dict[str, Any]) -> None:
        if phase == "stop" and details["generation"] == 2:
            gc.callbacks.remove(self._collected)
            if self._is_hiding:
                gc.unfreeze()
            else:
                self._due = monotonic() + _SECONDS_BETWEEN_COLLECTIONS
                self._most_bytes = resident_bytes() + _MOST_BYTES_UNCOLLECTED


collections = Collections()
