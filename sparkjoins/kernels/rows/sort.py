"""External sorting of runs, and a cursor that reads a sorted run up to a rank."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Callable

from sparkjoins.kernels.keys.ordering import comparing, is_sorted, key_ranks, sorted_positions
from sparkjoins.kernels.rows.batch import Batch, concat, rebatched
from sparkjoins.kernels.rows.spill import Run, Scratch

Ranking = Callable[[Batch], list[Any]]
Bisect = Callable[[list[Any], Any, int], int]


def sort_run(run: Run, scratch: Scratch, ranking: Ranking = key_ranks) -> Run:
    """The run itself if it is in order already, or else a sorted copy."""
    if _is_in_order(run, ranking):
        return run
    runs = [
        scratch.run(sort_batch(load, ranking(load)).slices(scratch.chunk_bytes))
        for load in rebatched(run, scratch.table_bytes // 2)
    ]
    ways = max(2, scratch.table_bytes // (2 * scratch.chunk_bytes))
    while len(runs) > 1:
        runs = [
            scratch.run(_merged(runs[start : start + ways], ranking, scratch.chunk_bytes))
            for start in range(0, len(runs), ways)
        ]
    return runs[0]


def _is_in_order(batches: Iterable[Batch], ranking: Ranking) -> bool:
    previous: list[Any] = []
    for batch in batches:
        ranks = previous + ranking(batch)
        if not is_sorted(ranks):
            return False
        previous = ranks[-1:]
    return True


def sort_batch(batch: Batch, ranks: list[Any]) -> Batch:
    return batch.take(sorted_positions(ranks))


def _merged(runs: Sequence[Run], ranking: Ranking, chunk_bytes: int) -> Iterator[Batch]:
    """Merge by windows: whatever lies before every cursor's end is sorted together, in C."""
    cursors = [Cursor(run, ranking) for run in runs]
    while cursors := [cursor for cursor in cursors if cursor.has_more()]:
        limit = frontier(cursors)
        window = concat(cursor.take(limit, bisect_right) for cursor in cursors)
        yield from sort_batch(window, ranking(window)).slices(chunk_bytes)


class Cursor:
    """A position in sorted batches, of which one is in memory."""

    def __init__(self, batches: Iterable[Batch], ranking: Ranking = key_ranks):
        self.taken = 0
        self.ranks: list[Any] = []
        self._batches = iter(batches)
        self._ranking = ranking
        self._batch = concat([])
        self._at = 0

    def has_more(self) -> bool:
        while self._at == len(self.ranks):
            batch = next(self._batches, None)
            if batch is None:
                return False
            self._batch, self.ranks, self._at = batch, self._ranking(batch), 0
        return True

    def take(self, limit: Any, bisect: Bisect) -> Batch:
        """Rows of the present batch before `limit`; with bisect_right, those at it too."""
        start = self._at
        with comparing(self.ranks, [limit]):
            self._at = bisect(self.ranks, limit, start)
        self.taken += self._at - start
        return self._batch.slice(start, self._at)

    def take_all(self, limit: Any, bisect: Bisect) -> Iterator[Batch]:
        """As `take`, going on through later batches."""
        while self.has_more():
            yield self.take(limit, bisect)
            if self._at < len(self.ranks):
                return

    def rest(self) -> Iterator[Batch]:
        yield self._batch.slice(self._at)
        yield from self._batches


def frontier(cursors: Sequence[Cursor]) -> Any:
    """The rank before which every cursor has all of its rows in memory."""
    ends = [cursor.ranks[-1] for cursor in cursors]
    with comparing(ends):
        return min(ends)
