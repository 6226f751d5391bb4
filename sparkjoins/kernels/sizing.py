"""Estimates of the memory that rows take, and chunks that are counted in bytes."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from sys import getsizeof
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from sparkjoins.kernels.keys import ATOMS

_ACYCLIC = ATOMS | {float, tuple, type(None)}
_SHARED = (type, ModuleType, FunctionType, BuiltinFunctionType)
_COLUMN_BYTES = 16  # a row's two list slots
_WIDEST_LEVEL = 128
_DEEPEST_LEVEL = 16
_SAMPLED_ROWS = 8
_LONGEST_STEP = 64


def weigh(objects: Sequence[Any]) -> int:
    """Bytes reachable from `objects`, walked level by level; a wide level is sampled."""
    total, scale = 0.0, 1.0
    seen: set[int] = set()
    for _ in range(_DEEPEST_LEVEL):
        if len(objects) > _WIDEST_LEVEL:
            sample = objects[:: len(objects) // _WIDEST_LEVEL | 1]
            scale *= len(objects) / len(sample)
            objects = sample
        if _ACYCLIC.issuperset(map(type, objects)):
            total += scale * sum(map(getsizeof, objects))
        else:
            fresh = {id(o): o for o in objects if id(o) not in seen and not isinstance(o, _SHARED)}
            seen.update(fresh)
            objects = list(fresh.values())
            total += scale * sum(map(_own_bytes, objects))
        objects = gc.get_referents(*objects)
        if not objects:
            break
    return int(total)


def _own_bytes(thing: Any) -> int:
    # An array that is a view reports only its header to getsizeof.
    buffer = thing.nbytes if hasattr(type(thing), "nbytes") else 0
    return max(getsizeof(thing), buffer if isinstance(buffer, int) else 0)


def weigh_rows(rows: Sequence[Any]) -> int:
    """Bytes of `rows`, scaled up from a few of them."""
    sample = rows[:: len(rows) // _SAMPLED_ROWS + 1]
    return len(rows) * (weigh(sample) // max(len(sample), 1) + _COLUMN_BYTES)


def chunked(rows: Iterable[Any], chunk_bytes: int) -> Iterator[tuple[list[Any], int]]:
    """Lists of about `chunk_bytes`, with their sizes.

    Rows are drawn in short steps and one of each step is weighed, so that a turn from small rows
    to huge ones overshoots by one step at most.
    """
    source = iter(rows)
    chunk: list[Any] = []
    size, step = 0, 1
    while drawn := list(islice(source, step)):
        each = weigh(drawn[-1:]) + _COLUMN_BYTES
        chunk += drawn
        size += each * len(drawn)
        step = max(1, min(2 * step, _LONGEST_STEP, chunk_bytes // each))
        if size >= chunk_bytes:
            yield chunk, size
            chunk, size = [], 0
    if chunk:
        yield chunk, size
