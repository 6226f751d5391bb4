"""A filter pushed into a table's scan: the other side's keys drop its rows inside the JVM.

The other side is staged, and that job also collects its keys. So the filter and the join see one
evaluation, and a row that matches nothing never becomes a Python object.
"""

from __future__ import annotations

from functools import partial

from sparkjoins.kernels.keys.bloom import USELESS_PASS_RATE
from sparkjoins.kernels.keys.sql import KEY_BYTES, KeyCollector
from sparkjoins.planning.explain import as_share
from sparkjoins.planning.nodes import PushedFilter, Stage
from sparkjoins.planning.resources import size_of
from sparkjoins.strategies.join import Join

# Of a table that has not been sampled, if it has so many times more rows than there are keys.
_ASSUMED_SELECTIVITY, _LEAST_ROWS_PER_KEY = 0.5, 4


def is_table(join: Join, side: int) -> bool:
    """Whether it is a table as it was given, with a key that SQL can test."""
    node = join.inputs[side]
    return node is node.scan and node.properties.table_key is not None


def with_pushed_filter(join: Join, side: int, must_pay: bool = True) -> Join | str:
    """The join with that side filtered, or the reason why it cannot be."""
    table, other, settings = join.inputs[side], join.inputs[1 - side], join.settings
    key, matching = table.properties.table_key, join.overlap.matching[side]
    if key is None or not is_table(join, side):
        return "its key is not columns that SQL can test"
    if not join.rule.may_filter(side):
        return "the table must keep all of its rows"
    room = min(settings.broadcast_limit, settings.most_result_bytes)
    keys = min(other.stats.distinct or other.stats.rows, size_of(other) / KEY_BYTES)
    if keys * KEY_BYTES > room:
        return "the keys would not fit the broadcast limit"
    if must_pay and matching is not None and matching > USELESS_PASS_RATE:
        return f"{as_share(matching)} of the rows match, so a filter would drop too few"
    if must_pay and matching is None and table.stats.rows < _LEAST_ROWS_PER_KEY * keys:
        return "the table has too few rows for each key of the other side"
    tasks = other.properties.partitions
    staged = Stage(other, partial(KeyCollector, key, join.rule.match_nulls, room // tasks))
    selectivity = _ASSUMED_SELECTIVITY if matching is None else matching
    return join.with_narrowed(side, PushedFilter(table, staged, room, selectivity=selectivity))
