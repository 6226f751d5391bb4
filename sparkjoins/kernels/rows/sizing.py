"""Estimates of the memory that rows take, and chunks that are counted in bytes.

Weighing runs no Python code of the user's, so no `__sizeof__` or `nbytes` can fail or mislead it.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import count
from sys import getsizeof
from time import perf_counter
from types import BuiltinFunctionType, FunctionType, GetSetDescriptorType, ModuleType
from typing import Any, Callable

from sparkjoins.kernels.keys.equality import ATOMS

_ACYCLIC = ATOMS | {float, tuple, type(None)}
_BUILT_IN = _ACYCLIC | {list, dict, set, frozenset}
_SHARED = (type, ModuleType, FunctionType, BuiltinFunctionType)
_COLUMN_BYTES = 16  # a row's two list slots
_MOST_HEADER_BYTES = 100  # of an object, on average
_WIDEST_LEVEL = 128
# Sampling cannot tell a large tree from a small graph, so it may scale up only so often.
_MOST_SAMPLED_LEVELS = 4
_DEEPEST_LEVEL = 2000
_SAMPLED_ROWS = 8
_LONGEST_STEP = 64
_SLOW_STEP_SECONDS = 200e-6
_GOLDEN = 0.6180339887


def weigh(objects: Sequence[Any], widest: int = _WIDEST_LEVEL) -> int:
    """Bytes reachable from `objects`, walked level by level; a wider level is sampled."""
    return _bytes_and_objects(objects, widest)[0]


def _bytes_and_objects(objects: Sequence[Any], widest: int) -> tuple[int, int]:
    total, found, scale, sampled = 0.0, 0.0, 1.0, 0
    seen: set[int] = set()
    for _ in range(_DEEPEST_LEVEL):
        if len(objects) > widest:
            sample = objects[:: len(objects) // widest | 1]
            sampled += 1
            if sampled <= _MOST_SAMPLED_LEVELS:
                scale *= len(objects) / len(sample)
            objects = sample
        kinds = set(map(type, objects))
        if not kinds <= _ACYCLIC:
            shared = {kind for kind in kinds if issubclass(kind, _SHARED)}
            fresh = {id(o): o for o in objects if id(o) not in seen and type(o) not in shared}
            seen.update(fresh)
            objects = list(fresh.values())
        total += scale * sum(map(getsizeof if kinds <= _BUILT_IN else _own_bytes, objects))
        found += scale * len(objects)
        objects = gc.get_referents(*objects)
        if not objects:
            break
    return int(total), int(found)


def _own_bytes(thing: Any) -> int:
    kind: type = type(thing)
    try:
        return _scales(kind)(thing)
    except Exception:
        return object.__sizeof__(thing)


@lru_cache(maxsize=512)
def _scales(kind: Any) -> Callable[[Any], int]:
    """The nearest `__sizeof__` and `nbytes` that are written in C."""
    members = [vars(base) for base in kind.__mro__]
    size: Callable[[Any], int] = next(
        it["__sizeof__"] for it in members if hasattr(it.get("__sizeof__"), "__objclass__")
    )
    for buffer in (it.get("nbytes") for it in members):
        if isinstance(buffer, GetSetDescriptorType):
            return partial(_buffer_bytes, size, buffer.__get__)
    return getsizeof if kind.__sizeof__ is size else lambda thing: size(thing) + 32


def _buffer_bytes(size: Callable[[Any], int], nbytes: Callable[[Any], int], thing: Any) -> int:
    """A view, which is what an unpickled array is, reports only its own header."""
    own, viewed = size(thing), int(nbytes(thing))
    return own if own > viewed else own + viewed + _MOST_HEADER_BYTES


def weigh_all(rows: Sequence[Any]) -> int:
    """Bytes of `rows`, none of which is skipped."""
    return weigh(rows, max(_WIDEST_LEVEL, 16 * len(rows))) + _COLUMN_BYTES * len(rows)


def weigh_rows(rows: Sequence[Any], pickled: int = 0) -> int:
    """Bytes of `rows`, scaled up from a few. A long pickle of them betrays what those few miss."""
    sample = rows
    if len(rows) > _SAMPLED_ROWS:
        sample = [rows[int(at * _GOLDEN % 1 * len(rows))] for at in range(1, _SAMPLED_ROWS + 1)]
    weight, objects = _bytes_and_objects(sample, _WIDEST_LEVEL)
    size = len(rows) * (weight // max(len(sample), 1) + _COLUMN_BYTES)
    # Long text and arrays take as much in a pickle as in memory, and explain that much of it.
    explained = len(rows) * max(0, weight - _MOST_HEADER_BYTES * objects) // max(len(sample), 1)
    return max(weigh_all(rows), pickled) if 2 * (pickled - explained) > size else max(size, pickled)


def chunked(draw: Callable[[int], list[Any]], chunk_bytes: int) -> Iterator[tuple[list[Any], int]]:
    """Lists of about `chunk_bytes`, with their sizes. `draw(n)` gives up to n more rows.

    Rows are drawn in short steps, and now and then one is weighed. That would miss a rare large
    row, but such a row takes time to make, so a step that was slow is weighed whole.
    """
    chunk: list[Any] = []
    size, step, each, usual = 0, 1, 0, 0.0
    for number in count():
        started = perf_counter()
        drawn = draw(step)
        seconds = perf_counter() - started
        if not drawn:
            break
        if seconds > 1.5 * usual + _SLOW_STEP_SECONDS:
            weight = weigh_all(drawn)
        else:
            if step < _LONGEST_STEP or not number % 4:
                each = weigh([drawn[int(number * _GOLDEN % 1 * len(drawn))]]) + _COLUMN_BYTES
            weight = each * len(drawn)
        usual = min(seconds, 1.2 * usual + 1e-5)
        each = each or weight // len(drawn)
        chunk += drawn
        size += weight
        step = max(1, min(2 * step, _LONGEST_STEP, chunk_bytes * len(drawn) // weight))
        if size >= chunk_bytes:
            yield chunk, size
            chunk, size = [], 0
    if chunk:
        yield chunk, size
