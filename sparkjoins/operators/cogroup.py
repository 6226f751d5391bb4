"""Grouping with a secondary sort."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from sparkjoins.kernels.joins.groups import Group, OrderBy, groups
from sparkjoins.kernels.rows.sides import Side, all_held
from sparkjoins.kernels.rows.spill import Scratch
from sparkjoins.operators.spreading import by_key
from sparkjoins.planning.colocation import Operator
from sparkjoins.planning.nodes import Scan
from sparkjoins.planning.plan import Choice
from sparkjoins.planning.targets import Setting


def build(
    scans: Sequence[Scan], orders: Sequence[OrderBy], match_nulls: bool, setting: Setting
) -> Choice:
    kernel = partial(_group, orders, match_nulls)
    return by_key(Operator("group", kernel, range(len(scans)), match_nulls), scans, setting)


def _group(
    orders: Sequence[OrderBy],
    match_nulls: bool,
    sides: Sequence[Side],
    role: None,
    scratch: Scratch,
) -> Iterator[Iterable[Group]]:
    return groups(all_held(sides, scratch), orders, match_nulls, scratch)
