"""The join of two runs in bounded memory.

The smaller run is built into a table and the other streams past it. If even the smaller is too
large, both are cut into pieces by key. A single key that is too large on both sides runs as a
block nested loop.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from sparkjoins.errors import DuplicateKeyError, show
from sparkjoins.kernels.batch import Batch, concat, rebatched
from sparkjoins.kernels.pieces import Piece, pieces
from sparkjoins.kernels.rules import LEFT, RIGHT, SIDE_NAMES, SIDES, JoinRule, Rows
from sparkjoins.kernels.spill import Run, Scratch
from sparkjoins.kernels.table import Table


def hash_join(runs: Sequence[Run], rule: JoinRule, scratch: Scratch) -> Iterator[Rows]:
    """The joined rows, in lazy chunks that must be read in order."""
    for piece, parts in pieces(runs, scratch, rule.match_nulls, needed=min):
        build = LEFT if parts[LEFT].size < parts[RIGHT].size else RIGHT
        if piece is Piece.UNMATCHABLE or not parts[build].rows:
            for side in filter(rule.preserves, SIDES):
                yield from (rule.unmatched_rows(side, batch) for batch in parts[side])
        elif piece is Piece.FITS:
            yield from probe_all(Table(concat(parts[build]), build, rule), parts[1 - build])
        else:
            yield from _nested_loop(parts, build, rule.without_verdict(1 - build), scratch)
            if rule.judges(1 - build):
                # A second loop with the roles swapped spares a flag for every probe row.
                yield from _nested_loop(parts, 1 - build, rule.only_verdict(1 - build), scratch)


def probe_all(table: Table, batches: Iterable[Batch]) -> Iterator[Rows]:
    yield from map(table.probe, batches)
    yield table.verdict_rows()


def _nested_loop(
    runs: Sequence[Run], build: int, rule: JoinRule, scratch: Scratch
) -> Iterator[Rows]:
    if not (rule.pairs or rule.judges(build)):
        return
    for load in rebatched(runs[build], scratch.table_bytes // 2):
        table = Table(load, build, rule)
        for batch in runs[1 - build]:
            yield table.probe(batch)
            if table.is_settled:
                break
        yield table.verdict_rows()


def validate(runs: Sequence[Run], rule: JoinRule, scratch: Scratch) -> None:
    """Raise if a key repeats in a run that the rule requires to be unique."""
    for side in SIDES:
        if rule.unique[side]:
            for piece, (run,) in pieces([runs[side]], scratch, rule.match_nulls):
                if piece is not Piece.UNMATCHABLE:
                    # Any two rows of a single key prove the point.
                    loaded = concat(run) if piece is Piece.FITS else _two_rows(run)
                    require_unique(loaded, side, rule.match_nulls)


def _two_rows(run: Run) -> Batch:
    return concat(batch for batch, _ in zip(run, range(2)))


def require_unique(batch: Batch, side: int, match_nulls: bool) -> None:
    keys = batch.only_matchable(match_nulls).keys
    if len(set(keys)) < len(keys):
        ((key, _),) = Counter(keys).most_common(1)
        raise DuplicateKeyError(
            f"The key {show(key)} repeats in the {SIDE_NAMES[side]} input, which validate= "
            "requires to be unique. Remove the repeats, or allow them with 'm' on that side."
        )
