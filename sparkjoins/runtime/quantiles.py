"""A weighted sample of all of an input, and the cuts that divide one evenly."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from math import ceil
from random import Random
from typing import Any, Callable

from sparkjoins.kernels.batch import Batch
from sparkjoins.kernels.ordering import ranks_of, require_chain, sorted_positions
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.source import Batches, Source
from sparkjoins.runtime.task import Task

# An item, and how many rows it stands for.
Weighted = tuple[Any, float]
# The items to keep of some sampled rows.
Pick = Callable[[Batch], list[Any]]

_ITEMS_PER_RANGE = 400
_MOST_ITEMS = 500_000
_LEAST_ITEMS_PER_TASK = 32


def weighted_sample(
    sources: Sequence[Source], picks: Sequence[Pick], ranges: int, ledger: Ledger
) -> list[Weighted]:
    """One job over every partition. Weights make up for partitions of different sizes."""
    sources = [source.in_fewer_tasks(ledger.sc.defaultParallelism) for source in sources]
    wanted = min(_MOST_ITEMS, 3 * _ITEMS_PER_RANGE * max(ranges, 4))
    each = max(_LEAST_ITEMS_PER_TASK, ceil(wanted / sum(source.partitions for source in sources)))
    samples = [source.map(partial(_sample, pick, each)) for source, pick in zip(sources, picks)]
    return ledger.collect("sample key ranges", ledger.sc.union(samples))


def _sample(pick: Pick, wanted: int, task: Task, batches: Batches) -> Iterator[list[Weighted]]:
    """Keeps each row with a chance that halves whenever the sample outgrows its size."""
    random = Random(task.index)
    kept: list[Any] = []
    chance = 1.0
    for batch in batches:
        count = int(len(batch) * chance + random.random())
        kept += pick(batch.take(random.sample(range(len(batch)), count)))
        del batch
        while len(kept) > 2 * wanted:
            kept, chance = random.sample(kept, len(kept) // 2), chance / 2
    yield [(item, 1 / chance) for item in kept]


def even_cuts(sample: Sequence[Weighted], ranges: int) -> list[Any]:
    """Up to `ranges - 1` ascending items, each the last of an equal share of the weight."""
    ranks = ranks_of([item for item, _ in sample])
    order = sorted_positions(ranks)
    require_chain([ranks[at] for at in order])
    cuts: list[Any] = []
    remaining, filled = sum(weight for _, weight in sample), 0.0
    for at, following in zip(order, order[1:]):
        filled += sample[at][1]
        # What a heavy item took beyond its share is not taken from the next range alone.
        is_full = filled >= remaining / (ranges - len(cuts))
        if is_full and ranks[at] < ranks[following] and len(cuts) < ranges - 1:
            cuts.append(sample[at][0])
            remaining, filled = remaining - filled, 0.0
    return cuts
