"""Two waits that PySpark adds to every task, and which take longer than a small task does."""

from __future__ import annotations

import gc
import inspect
import os
import socket
from contextlib import suppress
from time import monotonic
from typing import Any

_SECONDS_BETWEEN_COLLECTIONS = 1.0
# Python 3.12 counts a few hundred immortal objects as frozen.
_MOST_FROZEN_BY_PYTHON = 1000

_last_collection = 0.0


def acknowledge_input() -> None:
    """The JVM holds back the end of a task's input until the start of it is acknowledged.

    Linux delays that by 40 ms unless asked not to. The request lapses at the worker's next write.
    """
    frame = inspect.currentframe()
    while frame and (frame.f_code.co_name, frame.f_code.co_varnames[:1]) != ("main", ("infile",)):
        frame = frame.f_back
    if frame and hasattr(socket, "TCP_QUICKACK"):
        own = os.dup(frame.f_locals["infile"].fileno())
        with socket.socket(fileno=own) as link, suppress(OSError):  # a Unix socket has no delay
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


def spare_collection() -> None:
    """A worker collects all its garbage after each task. Let it do so at most once a second.

    Objects are hidden from that one collection only. If the user has frozen some, all stay as is.
    """
    global _last_collection
    if monotonic() > _last_collection + _SECONDS_BETWEEN_COLLECTIONS:
        _last_collection = monotonic()
    elif gc.get_freeze_count() < _MOST_FROZEN_BY_PYTHON:
        gc.freeze()
        gc.callbacks.append(_thaw)


def _thaw(phase: str, details: dict[str, Any]) -> None:
    if phase == "stop" and details["generation"] == 2:
        gc.unfreeze()
        gc.callbacks.remove(_thaw)
