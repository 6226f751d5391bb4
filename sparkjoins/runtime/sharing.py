"""Bringing a small input to the driver under a cap, and sending things to every worker."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable, Generic, TypeVar

from pyspark import Broadcast

from sparkjoins.errors import BroadcastTooLargeError, show_bytes
from sparkjoins.kernels.blocks import Block, encode
from sparkjoins.runtime.cleanup import track
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.source import Batches, Source
from sparkjoins.runtime.task import Task

T = TypeVar("T")

# Up to this size a value rides in the task's closure, and leaves no file or block behind.
_INLINE_BYTES = 64 << 10
_FIRST_WAVE = 16


class Shared(Generic[T]):
    """A value of plain bytes and numbers that every task can read."""

    def __init__(self, value: T, size: int, ledger: Ledger):
        ledger.metrics.bytes_broadcast += size
        self._holder: Broadcast[dict[str, Any]] | dict[str, Any] = {"value": value}
        if size > _INLINE_BYTES:
            self._holder = ledger.sc.broadcast({"value": value})
            ledger.hold(self._holder)
            track(ledger.sc, size, self._holder)

    def derived(self, make: Callable[[T], tuple[Any, bool]]) -> Any:
        """What `make` builds from the value. If it says so, later tasks of this worker reuse it."""
        slot = self._holder if isinstance(self._holder, dict) else self._holder.value
        if "derived" in slot:
            return slot["derived"]
        made, is_reusable = make(slot["value"])
        if is_reusable:
            slot["derived"] = made
        return made


@dataclass(frozen=True)
class Collected:
    blocks: list[Block]

    @property
    def rows(self) -> int:
        return sum(block[1] for block in self.blocks)

    @property
    def size(self) -> int:
        return sum(block[2] for block in self.blocks)

    def share(self, ledger: Ledger) -> Shared[list[Block]]:
        return Shared(self.blocks, sum(len(block[0]) for block in self.blocks), ledger)


def collect(source: Source, limit: int, ledger: Ledger) -> Collected:
    """The source's blocks, if they take at most `limit` bytes as objects.

    Partitions are read in growing waves, so a large input is refused after a few. The tasks of a
    wave divide the room that is left. One that needs more than its part sends only its size, and
    is read again once everything is known to fit. The driver never receives more than `limit`.
    """
    source = source.in_fewer_tasks(1)
    sizes: dict[int, int] = {}
    blocks: dict[int, list[Block]] = {}

    def read(allowances: dict[int, int], most: int) -> None:
        parts = source.map(partial(_collect_partition, allowances, most))
        for index, size, sent in ledger.collect(f"collect {source.name}", parts, list(allowances)):
            sizes[index] = size
            if sent is not None:
                blocks[index] = sent
        if sum(sizes.values()) > limit:
            raise _too_large(source, limit, list(sizes.values()))

    wave = max(_FIRST_WAVE, ledger.sc.defaultParallelism)
    while len(sizes) < source.partitions:
        unread = range(len(sizes), min(len(sizes) + wave, source.partitions))
        room = limit - sum(sizes.values())
        read(dict.fromkeys(unread, room // len(unread)), room)
        wave *= 8
    if late := sizes.keys() - blocks.keys():
        slack = (limit - sum(sizes.values())) // len(late)
        read({index: sizes[index] + slack for index in sorted(late)}, limit)
    if len(blocks) < source.partitions:  # the input grew between two evaluations
        raise _too_large(source, limit, list(sizes.values()))
    return Collected([block for index in sorted(blocks) for block in blocks[index]])


def _collect_partition(
    allowances: dict[int, int], most: int, task: Task, batches: Batches
) -> Iterator[list[tuple[int, int, list[Block] | None]]]:
    kept: list[Block] = []
    size = pickled = 0
    allowance = allowances[task.index]
    for batch in filter(None, batches):
        block = encode(batch, task.scratch.dumps)
        size += block[2]
        pickled += len(block[0])
        if size > most:
            break
        if pickled <= allowance:
            kept.append(block)
    yield [(task.index, size, kept if pickled <= allowance and size <= most else None)]


def _too_large(source: Source, limit: int, sizes: Sequence[int]) -> BroadcastTooLargeError:
    return BroadcastTooLargeError(
        f"Cannot broadcast {source.name}: reading stopped at {show_bytes(sum(sizes))} in memory, "
        f"and broadcast_limit is {show_bytes(limit)}. Raise broadcast_limit, or use sj.join or "
        "sj.shuffle_join, which need no side to fit."
    )
