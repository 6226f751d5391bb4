"""Calls that serve the joins: a broadcast to reuse, freeing what is held, and a diagnosis."""

from __future__ import annotations

from typing import Any

from pyspark import RDD

from sparkjoins.api.inputs import Broadcast, Input, Records, open_inputs
from sparkjoins.api.options import (
    Options,
    public,
)
from sparkjoins.api.plan import release_result
from sparkjoins.api.typed import Size
from sparkjoins.kernels.rows.records import Selector
from sparkjoins.operators import diagnosis


@public
def broadcast(
    rdd: Records[Any], *, on: Selector | None = None, broadcast_limit: Size | None = None
) -> Broadcast[Any]:
    """Collect a small input and send it to the workers, once for any number of joins.

    Runs one job. Raises BroadcastTooLargeError as soon as the input passes `broadcast_limit`.

    >>> broadcast(sc.parallelize([{"sku": 1}]), on="sku")  # doctest: +ELLIPSIS
    <Broadcast of 1 row, ... B>
    """
    executor = open_inputs([rdd], Options.of(locals(), may_lack_key=True))
    return Broadcast(executor.sources[0], on, executor.settings.broadcast_limit)


def release(held: RDD[Any] | Broadcast[Any]) -> None:
    """Free a result's staged blocks, or a broadcast. Either is made again if it is needed."""
    if isinstance(held, Broadcast):
        held._release()
    else:
        release_result(held)


@public
def diagnose(
    left: Input[Any],
    right: Input[Any],
    *,
    on: Selector | None = None,
    left_on: Selector | None = None,
    right_on: Selector | None = None,
    match_nulls: bool = True,
    num_partitions: int | None = None,
    memory_limit: Size | None = None,
) -> diagnosis.Diagnosis:
    """Why a join gives so few rows, or so many. Runs one job, which moves only keys.

    >>> diagnose(sc.parallelize([("Oslo", 1)]), sc.parallelize([("oslo", 2)])).hints[0][:32]
    'Keys differ only in letter case,'
    """
    options = Options.of(locals())
    executor = open_inputs([left, right], options)
    root = diagnosis.plan(options.match_nulls, executor.scans, executor.settings)
    return diagnosis.report(executor.run_and_collect(root, "diagnose"), options.match_nulls)
