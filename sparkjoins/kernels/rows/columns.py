"""Loops over whole lists that run in C.

`map` and its kin take a StopIteration from a user's function, property, `__hash__` or `__lt__`
for the end of the data. Wherever such code can run, use these helpers, which make it an error.
"""

from __future__ import annotations

import gc
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from operator import is_, itemgetter
from typing import Any, Callable, TypeVar

T = TypeVar("T")

_STOPPED = "A function, key or value of yours raised StopIteration, which would have lost rows."


def mapped(function: Callable[..., Any], items: Sequence[Any], *more: Iterable[Any]) -> list[Any]:
    """`list(map(...))`, with one result for every item."""
    return whole(list(map(function, items, *more)), len(items))


def whole(results: list[T], count: int) -> list[T]:
    if len(results) != count:
        raise RuntimeError(_STOPPED)
    return results


def each(function: Callable[..., T], *items: Iterable[Any]) -> Iterator[T]:
    """A lazy `map` over batches. Unlike a generator, it holds no batch while the next is made."""

    def call(*arguments: Any) -> T:
        try:
            return function(*arguments)
        except StopIteration as stop:
            raise RuntimeError(_STOPPED) from stop

    return map(call, *items)


def gather(container: Any, keys: Sequence[Any]) -> Sequence[Any]:
    """`container[key]` for each key."""
    if keys == range(len(container)) and type(container) is list:
        return container
    if len(keys) < 2:
        return [container[key] for key in keys]
    found: Sequence[Any] = itemgetter(*keys)(container)
    return found


def occurrences(item: Any, items: Iterable[Any]) -> int:
    """By identity, since values are never compared."""
    return sum(map(is_, items, repeat(item)))


def consume(steps: Iterable[Any]) -> None:
    """Run an iterator for its effects."""
    deque(steps, maxlen=0)


def transposed(rows: Sequence[Iterable[Any]], width: int) -> list[list[Any]]:
    """The columns of rows that all have `width` items."""
    flat = list(chain.from_iterable(rows))
    return [flat[at::width] for at in range(width)]


def lists_by_key(keys: Sequence[Any], items: Iterable[Any]) -> dict[Any, list[Any]]:
    lists: defaultdict[Any, list[Any]] = defaultdict(list)
    with collector_paused():
        consume(map(list.append, gather(lists, keys), items))
    return lists


def by_group(
    groups: Sequence[Any], items: Sequence[Any], function: Callable[[list[Any]], Iterable[Any]]
) -> list[Any]:
    """Map over the items, with one call of `function` for all those of a group."""
    results = {group: iter(function(part)) for group, part in lists_by_key(groups, items).items()}
    return mapped(next, gather(results, groups))


@contextmanager
def collector_paused() -> Iterator[None]:
    """Skip cyclic collections in a burst of allocation. Never span a yield or a user's function."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
