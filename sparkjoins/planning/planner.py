"""From a request to a draft plan, looking at as little of the data as will do."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace

from sparkjoins.kernels.rules import SIDES
from sparkjoins.planning.chooser import Decision, Setting, choose, choose_without_a_job
from sparkjoins.planning.plan import Draft, draft_behind, logger
from sparkjoins.planning.request import Request
from sparkjoins.planning.sampling import known_without_a_job, sample
from sparkjoins.planning.statistics import Side, Statistics, estimate_join, types_cannot_match
from sparkjoins.runtime.internals import pipeline
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.runtime.source import Source

# More than rows are likely to grow from Spark's compressed cache to Python's objects.
_SWELLING = 64


def unsampled(sources: Sequence[Source]) -> Statistics:
    first = sources[0].partitioner
    alike = first is not None and all(source.partitioner == first for source in sources)
    return Statistics(tuple(map(known_without_a_job, sources)), alike)


def setting_of(request: Request, ledger: Ledger) -> Setting:
    cores = ledger.sc.defaultParallelism
    return Setting(request.rule, cores, request.broadcast_limit, request.num_partitions)


def sampled(request: Request, ledger: Ledger, every_partition: bool = False) -> Statistics:
    sources, match_nulls = request.sources, request.rule.match_nulls
    left, right = sample(sources, match_nulls, ledger, every_partition, _bound_to_stay(request))
    return estimate_join(left, right, unsampled(sources).alike)


def _bound_to_stay(request: Request) -> int | None:
    """A cached side beside one so small that it will hardly fail to be broadcast."""
    for side in SIDES:
        large, small = (request.sources[at].stored_bytes for at in (side, 1 - side))
        if large is None or small is None or request.rule.judges(1 - side):
            continue
        if small * _SWELLING <= min(large, request.broadcast_limit):
            return side
    return None


def draft(request: Request, stats: Statistics, decision: Decision, ledger: Ledger) -> Draft:
    notes: tuple[str, ...] = ()
    if types_cannot_match(*stats.sides):
        left, right = (", ".join(sorted(side.key_types)[:4]) for side in stats.sides)
        notes = (
            f"The sampled key types differ, so no rows may match: left {left}, right {right}.",
        )
        warnings.warn(notes[0], stacklevel=4)
        logger.warning("%s", notes[0])
    return Draft(request.how, stats, decision, ledger, notes)


def choose_for(request: Request, ledger: Ledger) -> tuple[Statistics, Decision]:
    setting, stats = setting_of(request, ledger), unsampled(request.sources)
    decision = choose_without_a_job(stats, setting)
    if decision is not None:
        return stats, decision
    for side in SIDES:
        # Sampling the output of a broadcast join runs the whole chain behind it once more.
        carried = _carried_estimate(request.sources[side])
        if carried is not None:
            (other,) = sample([request.sources[1 - side]], request.rule.match_nulls, ledger)
            sides = (carried, other) if side == 0 else (other, carried)
            stats = replace(stats, sides=sides, pairs=carried.rows)
            decision = choose(stats, setting)
            if decision.broadcast == (1 - side,):
                return stats, decision
            break
    stats = sampled(request, ledger)
    return stats, choose(stats, setting)


def _carried_estimate(source: Source) -> Side | None:
    """The size of the large side of the broadcast join that this input streams from, if any."""
    for earlier in filter(None, map(draft_behind, pipeline(source.origin))):
        if earlier.decision.strategy == "broadcast" and earlier.statistics.is_sampled:
            large = earlier.statistics.sides[earlier.decision.in_place[0]]
            return replace(known_without_a_job(source), rows=large.rows, size=large.size)
    return None
