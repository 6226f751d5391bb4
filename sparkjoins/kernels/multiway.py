"""The join of several runs on one key, as a fold of two-way joins that keeps tuples flat."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any

from sparkjoins.kernels.batch import Batch
from sparkjoins.kernels.hashjoin import hash_join
from sparkjoins.kernels.records import batches_of
from sparkjoins.kernels.rules import JoinRule, Rows
from sparkjoins.kernels.spill import Run, Scratch
from sparkjoins.kernels.table import Table


@dataclass(frozen=True)
class Multiway:
    how: str  # inner, left or full
    missing: Any
    match_nulls: bool

    def rule(self, how: str, width: int = 0) -> JoinRule:
        """The rule that joins tuples of `width` values to one more input."""
        missing = ((self.missing,) * width, self.missing)
        return JoinRule.of(how, missing=missing, match_nulls=self.match_nulls)

    def preserves(self, side: int) -> bool:
        return self.how == "full" or (self.how == "left" and side == 0)

    def needs_witness(self, split: int) -> bool:
        """Whether rows come out even if the split input turns out to lack the hot key."""
        return self.how == "full" or (self.how == "left" and split != 0)

    def join(
        self,
        first: int,
        batches: Iterable[Batch],
        runs: Mapping[int, Run],
        tables: Mapping[int, Table],
        scratch: Scratch,
        anchored: bool = False,
    ) -> Iterator[Rows]:
        """Join input `first` to the others. If `anchored`, only rows that it is part of."""
        joined: Iterable[Batch] = (batch.with_values(list(zip(batch.values))) for batch in batches)
        order = [first]
        for side in [*runs, *tables]:
            chunks: Iterable[Rows]
            if side in tables:
                chunks = map(tables[side].probe, joined)
            else:
                rule = self.rule(self._step(side, anchored), len(order))
                chunks = hash_join([scratch.run(joined), runs[side]], rule, scratch)
            joined = map(_flattened, batches_of(chain.from_iterable(chunks), scratch.chunk_bytes))
            order.append(side)
        if order == sorted(order):
            return (batch.rows() for batch in joined)
        in_input_order = itemgetter(*map(order.index, sorted(order)))
        return (zip(batch.keys, map(in_input_order, batch.values)) for batch in joined)

    def _step(self, side: int, anchored: bool) -> str:
        if self.how == "full":
            return "left" if anchored else "full"
        return "inner" if side == 0 else self.how

    def unwitnessed(self, run: Run, witnesses: Run, scratch: Scratch) -> Run:
        """The rows of `run` whose keys no witness has seen."""
        rows = chain.from_iterable(hash_join([run, witnesses], self.rule("anti"), scratch))
        return scratch.run(batches_of(rows, scratch.chunk_bytes))


def _flattened(batch: Batch) -> Batch:
    return batch.with_values([(*so_far, value) for so_far, value in batch.values])
