"""Routers: where each row of one input goes. A strategy is a router for each of its inputs.

A router sorts rows into numbered buckets, and each bucket has a list of addresses. An ordinary key
has one address, from the placement. A hot key has a fan: its rows are dealt among several choices,
and a choice with several addresses is pickled once and copied to each.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain, repeat
from typing import Any, Protocol

from sparkjoins.kernels.batch import Batch
from sparkjoins.kernels.placement import Placement
from sparkjoins.kernels.salts import salts

# The receiving task, the lane within it, and the side that the rows play there.
Address = tuple[int, int, int]
Routed = Iterator[tuple[Batch, Sequence[int]]]


class Unmatchable(Enum):
    """What becomes of rows whose keys match nothing."""

    DROP = auto()
    PLACE = auto()  # as the placement says, which keeps the result's partitioner true
    SPREAD = auto()


@dataclass(frozen=True)
class Fan:
    key: Any
    choices: Sequence[Sequence[Address]]
    witnesses: Sequence[Address] = ()  # are told that the key exists, by rows with no value


class Routing(Protocol):
    @property
    def buckets(self) -> int: ...

    def addresses(self, bucket: int) -> Sequence[Address]: ...

    def route(self, batches: Iterator[Batch], source: int) -> Routed:
        """Each batch of partition `source` in parts, with a bucket for every row."""


@dataclass(frozen=True)
class Dealer:
    """Deals rows among choices by their salts alone, whatever their keys."""

    choices: Sequence[Sequence[Address]]

    @property
    def buckets(self) -> int:
        return len(self.choices)

    def addresses(self, bucket: int) -> Sequence[Address]:
        return self.choices[bucket]

    def route(self, batches: Iterator[Batch], source: int) -> Routed:
        count = self.buckets
        for batch in batches:
            yield batch, [salt % count for salt in salts(list(batch.rows()), source)]


class Router:
    def __init__(
        self,
        placement: Placement,
        side: int,
        lanes: int = 1,
        match_nulls: bool = True,
        unmatchable: Unmatchable = Unmatchable.PLACE,
        fans: Sequence[Fan] = (),
    ):
        self._placement = placement
        self._side = side
        self._lanes = lanes
        self._match_nulls = match_nulls
        self._unmatchable = unmatchable
        self._slots = placement.tasks * lanes
        numbers: dict[tuple[Address, ...], int] = {}

        def bucket(addresses: Sequence[Address]) -> int:
            return numbers.setdefault(tuple(addresses), self._slots + len(numbers))

        self._choices = {fan.key: list(map(bucket, fan.choices)) for fan in fans}
        self._witnesses = {fan.key: bucket(fan.witnesses) for fan in fans if fan.witnesses}
        self._fanned = list(numbers)

    @property
    def buckets(self) -> int:
        return self._slots + len(self._fanned)

    def addresses(self, bucket: int) -> Sequence[Address]:
        if bucket >= self._slots:
            return self._fanned[bucket - self._slots]
        lane, task = divmod(bucket, self._placement.tasks)
        return [(task, lane, self._side)]

    def route(self, batches: Iterator[Batch], source: int) -> Routed:
        return chain.from_iterable(map(self._route, batches, repeat(source)))

    def _route(self, batch: Batch, source: int) -> Routed:
        flags = None
        if self._unmatchable is not Unmatchable.PLACE:
            flags = batch.matchable(self._match_nulls)
        cold = batch
        if flags is not None:
            if self._unmatchable is Unmatchable.SPREAD:
                lone, tasks = batch.reject(flags), self._placement.tasks
                yield lone, [salt % tasks for salt in salts(lone.values, source)]
            cold = batch.select(flags)
        if self._choices:
            choices = list(map(self._choices.get, cold.keys))
            if any(choices):
                hot = cold.select(choices)
                yield hot, self._deal(hot, list(filter(None, choices)), source)
                yield from self._testify(hot)
                cold = cold.reject(choices)
        yield cold, self._placement.slots(cold, self._lanes)

    def _deal(self, hot: Batch, choices: list[list[int]], source: int) -> list[int]:
        return [among[salt % len(among)] for among, salt in zip(choices, salts(hot.values, source))]

    def _testify(self, hot: Batch) -> Routed:
        if self._witnesses:
            keys = [key for key in dict.fromkeys(hot.keys) if key in self._witnesses]
            yield hot.part(keys, [None] * len(keys)), [self._witnesses[key] for key in keys]
