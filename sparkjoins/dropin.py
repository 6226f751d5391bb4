"""Routes `RDD.join` and its outer kin through sparkjoins, for programs that stay unchanged."""

from __future__ import annotations

import threading
from dataclasses import replace
from functools import partial, wraps
from typing import Any, Callable

from pyspark import RDD

from sparkjoins.planning import planner
from sparkjoins.planning.chooser import plain_shuffle
from sparkjoins.planning.plan import Plan
from sparkjoins.planning.request import Options, Request
from sparkjoins.runtime.internals import stock_join_partitions
from sparkjoins.runtime.ledger import Ledger
from sparkjoins.strategies import auto as chosen
from sparkjoins.strategies import shuffle

_JOIN_TYPES = {
    "join": "inner",
    "leftOuterJoin": "left",
    "rightOuterJoin": "right",
    "fullOuterJoin": "full",
}

_lock = threading.Lock()
_originals: dict[str, Callable[..., Any]] = {}


class Installation:
    """As a `with` block, puts back on leaving whatever was there before `install`."""

    def __init__(self, previous: dict[str, Callable[..., Any]]):
        self._previous = previous

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _set_methods(self._previous)

    def __repr__(self) -> str:
        return "<RDD joins go through sparkjoins until sj.uninstall()>"


def install(auto: bool = False) -> Installation:
    """Make RDD's four joins use the shuffle join, with the same laziness and partitioning.

    With `auto` they use the chooser, which runs a job at the call and may partition otherwise.
    """
    with _lock:
        previous = {name: getattr(RDD, name) for name in _JOIN_TYPES}
        for name, method in previous.items():
            _originals.setdefault(name, method)
        _set_methods({name: _replacement(name, auto) for name in _JOIN_TYPES})
    return Installation(previous)


def uninstall() -> None:
    """Give RDD its own joins back."""
    with _lock:
        _set_methods(_originals)


def _set_methods(methods: dict[str, Callable[..., Any]]) -> None:
    for name, method in methods.items():
        setattr(RDD, name, method)


def _replacement(name: str, auto: bool) -> Callable[..., Any]:
    @wraps(_originals[name])
    def method(self: RDD[Any], other: RDD[Any], numPartitions: int | None = None) -> RDD[Any]:
        options = Options.of({"num_partitions": numPartitions})
        request = Request.of(self, other, _JOIN_TYPES[name], options, ignore_extra_fields=True)
        plan = chosen.plan if auto else _as_stock_would
        return plan(request, Ledger(self.context)).run()

    return method


def _as_stock_would(request: Request, ledger: Ledger) -> Plan:
    """A shuffle into the partitions, and by the hash, that RDD.join would use."""
    left, right = (source.origin for source in request.sources)
    tasks = request.num_partitions or max(1, stock_join_partitions(left, right))
    request = replace(request, num_partitions=tasks)
    stats = planner.unsampled(request.sources)
    stats = replace(stats, alike=stats.alike and stats.sides[0].layout == "hash")
    decision = plain_shuffle(stats, planner.setting_of(request, ledger))
    return Plan(planner.draft(request, stats, decision, ledger), partial(shuffle.run, request))
