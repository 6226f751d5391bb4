"""The Bloom join: a runtime filter drops rows that cannot match, before the shuffle.

A side is staged before its filter is built, so the filter and the join see one evaluation. With
two filters, the second is built from what the first let through, which makes it small. The chooser
knows the small side's size from its sample, so its one filter is filled by the job that stages.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sparkjoins.kernels.keys.bloom import (
    BITMAP_PASS_RATE,
    USELESS_PASS_RATE,
    BitmapShape,
    RuntimeFilter,
)
from sparkjoins.planning.candidates import Candidate, cheapest
from sparkjoins.planning.explain import as_share
from sparkjoins.planning.nodes import Filter, Stage
from sparkjoins.planning.properties import Partitioning
from sparkjoins.planning.statistics import KeyLoad
from sparkjoins.strategies import broadcast, shuffle, skew
from sparkjoins.strategies.join import Join
from sparkjoins.strategies.pushdown import is_table, with_pushed_filter

DEFAULT_ERROR_RATE = 0.01

_MOST_BYTES_MERGED_ON_THE_DRIVER = 64 << 20


def plan(join: Join, error_rate: float, named: Sequence[KeyLoad] | None) -> Candidate:
    join = join.with_tasks_fixed()
    settings = join.settings
    sides = [side for side in (join.larger, 1 - join.larger) if join.rule.may_filter(side)]
    room = min(settings.broadcast_limit, settings.most_result_bytes)
    # A table goes first, since one that has been staged is no longer a table.
    pushed = {side: with_pushed_filter(join, side, must_pay=False) for side in sides}
    tables = [(side, it) for side, it in pushed.items() if isinstance(it, Join)]
    if tables:
        sides, join = [tables[0][0]], tables[0][1]
    else:
        for side in sides:
            own, other = join.inputs[side], Stage(join.inputs[1 - side])
            join = join.with_narrowed(side, Filter(own, other, room // len(sides), error_rate))
    names = " and the ".join(join.inputs[side].scan.name for side in sides)
    reason = f"bloom_join filters the {names} input before the shuffle."
    if not sides:
        reason = "bloom_join may filter neither input here, so both are shuffled whole."
    target = Partitioning(settings.num_partitions or 1)
    candidate = shuffle.plan(join, target) if named is None else skew.plan(join, named)
    return replace(candidate, strategy="bloom", reason=reason)


def _with_bitmap_filter(join: Join) -> Join | str:
    side, settings = join.larger, join.settings
    large, small = join.inputs[side], join.inputs[1 - side]
    matching = join.overlap.matching[side]
    if not join.rule.may_filter(side):
        return "the larger side must keep all of its rows"
    if join.laid_out is not None:
        return "it would move the side that is laid out"
    if matching is None:
        return "the sample cannot show how many rows match"
    selectivity = matching + (1 - matching) * BITMAP_PASS_RATE
    if selectivity > USELESS_PASS_RATE:
        return f"{as_share(matching)} of the rows match, so a filter would drop too few"
    if large.stats.is_opaque:
        return "keys with a __hash__ of their own are never filtered"
    bitmap = BitmapShape.fit(int(min(small.stats.rows, 2 * small.stats.distinct)))
    if bitmap.places > settings.broadcast_limit or bitmap.size > settings.most_result_bytes:
        return "the filter would not fit the broadcast limit"
    room = min(_MOST_BYTES_MERGED_ON_THE_DRIVER, settings.most_result_bytes)
    is_small = bitmap.size * small.properties.partitions <= room
    other = Stage(small, partial(RuntimeFilter, [bitmap]) if is_small else None)
    filtered = Filter(large, other, bitmap.places, bitmap=bitmap, selectivity=selectivity)
    return join.with_narrowed(side, filtered)


def with_filter(join: Join) -> Join | str:
    """The join with its larger side filtered, or the reason why it cannot be."""
    if is_table(join, join.larger) and join.laid_out is None:
        return with_pushed_filter(join, join.larger)
    return _with_bitmap_filter(join)


def consider(join: Join) -> Candidate | str:
    filtered = with_filter(join)
    if isinstance(filtered, str):
        return filtered
    name = join.inputs[join.larger].scan.name
    if is_table(join, join.larger):
        sent = broadcast.consider(filtered)
        roots = [filtered.planned(), *([sent.root] if isinstance(sent, Candidate) else [])]
        reason = f"The other side's keys filter the {name} table before its rows reach Python."
        drawback = "it adds a job, to collect the keys"
        return cheapest((Candidate("bloom", reason, it, drawback) for it in roots), join.settings)
    share = as_share(join.overlap.matching[join.larger] or 0.0)
    reason = f"Of the {name} rows {share} match, so a filter drops most others before the shuffle."
    drawback = f"it adds a job and a probe for each row, of which {share} match"
    return Candidate("bloom", reason, filtered.planned(), drawback)
