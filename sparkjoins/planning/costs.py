"""Predicted seconds for the part of a join that differs between strategies.

The constants are estimates of one core's time, checked against the strategy that wins each
workload of the benchmark. Only their ratios matter.
"""

from __future__ import annotations

from sparkjoins.planning.statistics import Side

_NANOSECOND = 1e-9
_STAGE = 0.12  # one more round of tasks, however small
_MOVE_ROW, _MOVE_BYTE = 200 * _NANOSECOND, 0.8 * _NANOSECOND  # bucket, pickle, shuffle, unpickle
_BUILD_ROW, _BUILD_BYTE = 100 * _NANOSECOND, 0.5 * _NANOSECOND  # unpickle into a table
_DRIVER_BYTE = 0.6 * _NANOSECOND  # in and out of the driver, on one core
_FILTER_ADD, _FILTER_PROBE = 600 * _NANOSECOND, 230 * _NANOSECOND
_EMIT_ROW = 200 * _NANOSECOND  # with a little for whatever reads the row


def _move(side: Side) -> float:
    return (side.rows or 0.0) * _MOVE_ROW + side.size * _MOVE_BYTE


def shuffle(moved: list[Side], pairs: float, cores: int) -> float:
    return _STAGE + (sum(map(_move, moved)) + pairs * _EMIT_ROW) / cores


def broadcast(small: Side, large: Side, pairs: float, cores: int) -> float:
    """Every task builds its own copy of the table, and only the large side's tasks do any work."""
    build = (small.rows or 0.0) * _BUILD_ROW + small.size * _BUILD_BYTE
    collect = _move(small) / min(cores, small.partitions) / 2 + small.size * _DRIVER_BYTE
    return collect + (build * large.partitions + pairs * _EMIT_ROW) / min(cores, large.partitions)


def bloom_saving(small: Side, large: Side, matching: float, cores: int) -> float:
    """What filtering `large` by `small` saves of a shuffle; negative if it costs more."""
    spent = _move(small) + (small.rows or 0.0) * _FILTER_ADD + (large.rows or 0.0) * _FILTER_PROBE
    return ((1 - matching) * _move(large) - spent) / cores - 3 * _STAGE
