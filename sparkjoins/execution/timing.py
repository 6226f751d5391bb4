"""Divides a task's time among the calls that it serves, where one reads the rows of another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from time import perf_counter
from typing import Any, Callable

# Those that are making a chunk now, the innermost last. A worker runs one task at a time.
_running: list[TimedChunks] = []


class TimedChunks:
    """Work that other work reads is charged for making its chunks. The last has all the rest."""

    def __init__(self, work: Callable[[], Iterable[Any]]):
        self._chunks = _started_lazily(work)
        self._is_last = not _running
        self._started = perf_counter()
        self._making = self._in_others = 0.0

    def __iter__(self) -> TimedChunks:
        return self

    def __next__(self) -> Any:
        started = perf_counter()
        _running.append(self)
        try:
            return next(self._chunks)
        finally:
            _running.pop()
            elapsed = perf_counter() - started
            self._making += elapsed
            for reader in _running[-1:]:
                reader._in_others += elapsed

    @property
    def seconds(self) -> float:
        whole = perf_counter() - self._started if self._is_last else self._making
        return whole - self._in_others


def _started_lazily(work: Callable[[], Iterable[Any]]) -> Iterator[Any]:
    """As a generator, it also turns a user's StopIteration into an error."""
    yield from work()
