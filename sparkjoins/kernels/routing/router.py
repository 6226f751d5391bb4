"""Routers: where each row of one input goes.

A router sorts rows into numbered buckets, and each bucket has a list of addresses. An ordinary key
has one address, from the placement. A hot key has a fan: its rows are dealt among several choices,
and a choice with several addresses is pickled once and copied to each.

A map task that runs again must send each row where it went before. Dealing by the source partition
always does. Dealing by value does if the values are the same, which `Dealing.digest` shows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import repeat
from typing import Any, NamedTuple, Protocol

from sparkjoins.kernels.keys.equality import OPAQUE
from sparkjoins.kernels.keys.hashing import steady_hashes
from sparkjoins.kernels.routing.audit import AUDIT_LANE, claims_of
from sparkjoins.kernels.routing.placement import FunctionPlacement, HashPlacement, Placement
from sparkjoins.kernels.routing.salts import value_digests
from sparkjoins.kernels.rows.batch import Batch
from sparkjoins.kernels.rows.columns import lists_by_key, mapped

# For rows that may go to any task, whatever their keys.
LONE_LANE = -2


class Address(NamedTuple):
    task: int
    lane: int
    side: int  # the part that the rows play there


Choices = Sequence[Sequence[Address]]
Routed = Iterator[tuple[Batch, Sequence[int]]]


class Slicer(Protocol):
    """Deals one key's rows by something stable in them, such as their times."""

    def deal(self, batch: Batch, notes: dict[int, Any]) -> Routed:
        """Rows with their choices. A row may come more than once; `notes` last for the task."""

    def finish(self, notes: dict[int, Any]) -> Iterator[tuple[Any, int]]:
        """Further values to send, each with its choice, once all rows have been seen."""


@dataclass(frozen=True)
class Fan:
    key: Any
    choices: Choices
    witnesses: Sequence[Address] = ()  # are told that the key exists, by rows with no value
    by_value: bool = False
    slicer: Slicer | None = None


class Unmatchable(Enum):
    """What becomes of rows whose keys match nothing."""

    DROP = auto()
    PLACE = auto()  # as the placement says, which keeps the result's partitioner true
    BY_PARTITION = auto()
    BY_VALUE = auto()


@dataclass
class Dealing:
    """What a map task remembers as it routes."""

    partition: int = 0
    digest: int = 0  # of all that was dealt by value, whatever its order
    notes: dict[Any, dict[int, Any]] = field(default_factory=dict)
    makes: set[frozenset[type]] = field(default_factory=set)  # of the opaque keys it has reported

    def salts(self, batch: Batch, with_keys: bool = False) -> list[int]:
        digests = value_digests(list(batch.rows()) if with_keys else batch.values)
        self.digest += sum(map(hash, zip(digests, steady_hashes(batch), repeat(self.partition))))
        return [digest + self.partition for digest in digests]


class Routing(Protocol):
    addresses: Choices  # of each bucket
    deals_by_value: bool
    calls_user: bool  # whether it runs a function of the user's

    def route(self, batch: Batch, dealing: Dealing) -> Routed:
        """The batch in parts, with a bucket for every row."""

    def finish(self, dealing: Dealing) -> Routed: ...


class Dealer:
    """Deals rows among tasks whatever their keys."""

    def __init__(self, tasks: int, side: int, by_value: bool):
        self.addresses: Choices = [[Address(task, LONE_LANE, side)] for task in range(tasks)]
        self.deals_by_value, self.calls_user = by_value, False

    def route(self, batch: Batch, dealing: Dealing) -> Routed:
        tasks = len(self.addresses)
        if self.deals_by_value:
            yield batch, [salt % tasks for salt in dealing.salts(batch, with_keys=True)]
        else:
            yield batch, [dealing.partition % tasks] * len(batch)

    def finish(self, dealing: Dealing) -> Routed:
        return iter(())


class Router:
    """`homes` gives each slot another task than its own, to make room for the cells of hot keys."""

    def __init__(
        self,
        placement: Placement,
        side: int,
        match_nulls: bool = True,
        unmatchable: Unmatchable = Unmatchable.PLACE,
        fans: Sequence[Fan] = (),
        homes: Sequence[int] = (),
        audits: bool = True,
    ):
        self._placement, self._match_nulls, self._unmatchable = placement, match_nulls, unmatchable
        tasks = placement.tasks
        homes = homes or [slot % tasks for slot in range(tasks * placement.lanes)]
        numbers: dict[tuple[Address, ...], int] = {
            (Address(task, slot, side),): slot for slot, task in enumerate(homes)
        }

        def bucket(addresses: Sequence[Address]) -> int:
            return numbers.setdefault(tuple(addresses), len(numbers))

        self._fans = {fan.key: fan for fan in fans}
        self._choices = {fan.key: list(map(bucket, fan.choices)) for fan in fans}
        self._witnesses = {fan.key: bucket(fan.witnesses) for fan in fans if fan.witnesses}
        self._elaborate = {fan.key for fan in fans if fan.slicer or fan.by_value}
        self._anywhere = [bucket([Address(task, LONE_LANE, side)]) for task in range(tasks)]
        self._audits, self._audit = audits, bucket([Address(0, AUDIT_LANE, 0)])
        self.addresses: Choices = list(numbers)
        self.deals_by_value = unmatchable is Unmatchable.BY_VALUE or any(f.by_value for f in fans)
        self.calls_user = isinstance(placement, FunctionPlacement) or any(f.slicer for f in fans)
        self._turn: tuple[int, dict[Any, int]] = (-1, {})

    def route(self, batch: Batch, dealing: Dealing) -> Routed:
        if self._unmatchable is not Unmatchable.PLACE:
            flags = batch.matchable(self._match_nulls)
            if flags is not None:
                yield from self._route_unmatchable(batch.reject(flags), dealing)
                batch = batch.select(flags)
        if self._witnesses:
            keys = list(self._witnesses.keys() & batch.keys)
            yield batch.part(keys, [None] * len(keys)), [self._witnesses[key] for key in keys]
        if self._elaborate:
            flags = mapped(self._elaborate.__contains__, batch.keys)
            hot = batch.select(flags)
            for key, values in lists_by_key(hot.keys, range(len(hot))).items():
                yield from self._deal(self._fans[key], hot.take(values), dealing)
            batch = batch.reject(flags)
        slots = self._placement.slots(batch)
        if batch.care == OPAQUE and self._audits and isinstance(self._placement, HashPlacement):
            claims = claims_of(batch, self._placement, dealing.makes)
            yield claims, [self._audit] * len(claims)
        if len(self._fans) > len(self._elaborate):
            slots = mapped(self._buckets_in(dealing.partition).get, batch.keys, slots)
        yield batch, slots

    def _buckets_in(self, partition: int) -> dict[Any, int]:
        if self._turn[0] != partition:
            self._turn = partition, {k: it[partition % len(it)] for k, it in self._choices.items()}
        return self._turn[1]

    def _route_unmatchable(self, lone: Batch, dealing: Dealing) -> Routed:
        buckets = self._anywhere
        if self._unmatchable is Unmatchable.BY_VALUE:
            yield lone, [buckets[salt % len(buckets)] for salt in dealing.salts(lone, True)]
        elif self._unmatchable is Unmatchable.BY_PARTITION:
            yield lone, [buckets[dealing.partition % len(buckets)]] * len(lone)

    def _deal(self, fan: Fan, batch: Batch, dealing: Dealing) -> Routed:
        buckets = self._choices[fan.key]
        if fan.slicer is None:
            yield batch, [buckets[salt % len(buckets)] for salt in dealing.salts(batch)]
            return
        notes = dealing.notes.setdefault(fan.key, {})
        for part, choices in fan.slicer.deal(batch, notes):
            if choices:
                yield part, [buckets[choice] for choice in choices]
            else:  # they have no time to be dealt by, and match nothing
                yield from self._route_unmatchable(part, dealing)

    def finish(self, dealing: Dealing) -> Routed:
        for key, notes in dealing.notes.items():
            slicer, buckets = self._fans[key].slicer, self._choices[key]
            for value, choice in slicer.finish(notes) if slicer else ():
                yield Batch.of([key], [value]), [buckets[choice]]
