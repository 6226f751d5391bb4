"""A hash join of two sides in bounded memory.

One side is built into a hash table, and the other probes it. The build side is the broadcast side
if there is one, and otherwise the shuffled side with fewer rows. A local side probes without being
stored, if the build side fits in memory. If it does not fit, both sides are partitioned by key into
pieces. A single key that is too large on both sides runs as a block nested loop.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from sparkjoins.kernels.joins.rules import LEFT, RIGHT, SIDES, JoinRule, LaneRole
from sparkjoins.kernels.joins.table import Index, MatchCounter, Table, input_name
from sparkjoins.kernels.rows.batch import Batch, Rows, concat, rebatched
from sparkjoins.kernels.rows.columns import each
from sparkjoins.kernels.rows.pieces import Piece, pieces
from sparkjoins.kernels.rows.spill import Run, Scratch
from sparkjoins.kernels.task import BroadcastSide, LocalSide, Side, as_runs


def join_lane(
    rule: JoinRule, sides: Sequence[Side], role: LaneRole | None, scratch: Scratch
) -> Iterator[Rows]:
    """The joined rows, in lazy chunks that must be read in order."""
    rule = rule.for_role(role)
    counted = RIGHT if isinstance(sides[LEFT], BroadcastSide) else LEFT
    counter: MatchCounter | None = MatchCounter(scratch.counts, counted)
    if role is not None:
        counter = MatchCounter(scratch.counts, counted, role.left_copies) if role.pairs else None
    for build in SIDES:
        build_side, probe_side = sides[build], sides[1 - build]
        if isinstance(build_side, BroadcastSide):
            return each(_table_of(build_side, build, rule, counter).probe, probe_side)
        is_small = isinstance(build_side, Run) and build_side.size <= scratch.table_bytes
        if is_small and isinstance(probe_side, LocalSide) and not any(rule.unique):
            index = Index(concat(build_side), rule.match_nulls)
            return probe_all(Table(index, build, rule, counter), probe_side)
    runs = as_runs(sides, scratch)
    validate(runs, rule, scratch)
    return hash_join(runs, rule, scratch, counter)


def _table_of(
    broadcast: BroadcastSide, side: int, rule: JoinRule, counter: MatchCounter | None
) -> Table:
    index = Index.of(broadcast, rule.match_nulls)
    if rule.unique[side]:
        index.require_unique(input_name(side))
    return Table(index, side, rule, counter)


def hash_join(
    runs: Sequence[Run], rule: JoinRule, scratch: Scratch, counter: MatchCounter | None = None
) -> Iterator[Rows]:
    for piece, parts in pieces(runs, scratch, rule.match_nulls, needed=min):
        # Counts are exact, so unlike sizes they give the same order of rows on every run.
        build = LEFT if parts[LEFT].rows < parts[RIGHT].rows else RIGHT
        if parts[build].size > scratch.table_bytes:
            build = LEFT if parts[LEFT].size < parts[RIGHT].size else RIGHT
        if piece is Piece.UNMATCHABLE or not parts[build].rows:
            for side in filter(rule.preserves, SIDES):
                yield from (rule.unmatched_rows(side, batch) for batch in parts[side])
        elif piece is Piece.FITS:
            table = Table(Index(concat(parts[build]), rule.match_nulls), build, rule, counter)
            yield from probe_all(table, parts[1 - build])
            del table
        else:
            loops = {build: rule.without_unpaired(1 - build)}
            if rule.tracks_matches(1 - build):
                # A second loop with the roles swapped spares a flag for every probe row.
                loops[1 - build] = rule.only_unpaired(1 - build)
            for side, own in loops.items():
                is_counted = side == LEFT or LEFT not in loops
                yield from _nested_loop(parts, side, own, scratch, counter if is_counted else None)


def probe_all(table: Table, batches: Iterable[Batch]) -> Iterator[Rows]:
    yield from each(table.probe, batches)
    yield table.unpaired_rows()


def _nested_loop(
    runs: Sequence[Run], build: int, rule: JoinRule, scratch: Scratch, counter: MatchCounter | None
) -> Iterator[Rows]:
    if not (rule.pairs or rule.tracks_matches(build)):
        return
    for block in rebatched(runs[build], scratch.table_bytes // 2):
        table = Table(Index(block, rule.match_nulls), build, rule, counter)
        counter = counter if build == LEFT else None  # or each block would count the probes again
        for batch in runs[1 - build]:
            yield table.probe(batch)
            if table.is_settled:
                break
        yield table.unpaired_rows()


def validate(runs: Sequence[Run], rule: JoinRule, scratch: Scratch) -> None:
    """Raise if a key repeats in a run that the rule requires to be unique."""
    for side in SIDES:
        if rule.unique[side]:
            require_unique(runs[side], input_name(side), rule.match_nulls, scratch)


def require_unique(run: Run, owner: str, match_nulls: bool, scratch: Scratch) -> None:
    for piece, (part,) in pieces([run], scratch, match_nulls):
        if piece is not Piece.UNMATCHABLE:
            # Any two rows of a single key are enough to show a duplicate.
            some = part if piece is Piece.FITS else (batch for batch, _ in zip(part, range(2)))
            Index(concat(some), match_nulls).require_unique(owner)
