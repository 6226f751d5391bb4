"""The joins of more than two inputs."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from pyspark import RDD
from pyspark.sql import Row

from sparkjoins.api.inputs import (
    Broadcast,
    Input,
    Records,
    open_inputs,
    require_columns,
    require_own_key,
)
from sparkjoins.api.options import (
    Options,
    join_type,
    public,
    require_selector,
)
from sparkjoins.api.ordered import warn_if_swapped
from sparkjoins.api.plan import run
from sparkjoins.api.shapes import Shape
from sparkjoins.api.typed import Full, Inner, Left, Size, Validate
from sparkjoins.errors import ArgumentError, show
from sparkjoins.kernels.joins.interval_index import Bounds, open_bounds
from sparkjoins.kernels.joins.multiway import Multiway
from sparkjoins.kernels.joins.star import Link, NamedRows, Versions
from sparkjoins.kernels.rows.records import Reader, Selector, picker
from sparkjoins.operators import multiway, star
from sparkjoins.operators.star import FACT
from sparkjoins.planning.statistics import SampleRequest


@public
def join_all(
    rdds: Sequence[Input[Any]],
    how: Literal[Inner, Left, Full] = "inner",
    *,
    on: Selector | None = None,
    num_partitions: int | None = None,
    missing: Any = None,
    match_nulls: bool = True,
    broadcast_limit: Size | None = None,
    memory_limit: Size | None = None,
) -> RDD[tuple[Any, tuple[Any, ...]]]:
    """`(key, (v1, v2, v3, ...))`: inner, left or full. Runs jobs to sample and to broadcast.

    >>> names, ages = sc.parallelize([(1, "ada")]), sc.parallelize([(1, 36)])
    >>> join_all([names, ages, sc.parallelize([(2, "x")])], "left").collect()
    [(1, ('ada', 36, None))]
    """
    options = Options.of(locals())
    if not isinstance(rdds, (list, tuple)) or not rdds:
        raise ArgumentError("join_all takes a list of RDDs, as in sj.join_all([a, b, c]).")
    kernel = Multiway(join_type(how, ("inner", "left", "full")), missing, options.match_nulls)
    executor = open_inputs(rdds, options)
    executor.sample(list(map(SampleRequest, range(len(rdds)))), options.match_nulls)
    shape = Shape.of(executor, range(len(rdds)), missing)
    return run(f"{kernel.how} of {len(rdds)}", partial(multiway.plan, kernel), executor, shape)


@dataclass(frozen=True, init=False)
class Dimension:
    """An input of `star_join`, and how the fact finds its record.

    The left key is picked from the fact's record, or with `via` from that of an earlier dimension.
    With no right key the input holds (key, value) pairs, or is an `sj.broadcast` with its own.
    With `at`, which is picked as the left key is, the record with valid_from <= at < valid_to
    matches. A bound that is missing is open.
    """

    table: Input[Any]
    how: str
    via: str | None
    options: Options
    at: Selector | None
    valid: tuple[Selector | None, Selector | None]

    @public
    def __init__(
        self,
        table: Input[Any],
        *,
        on: Selector | None = None,
        left_on: Selector | None = None,
        right_on: Selector | None = None,
        how: Literal[Inner, Left] = "inner",
        via: str | None = None,
        at: Selector | None = None,
        valid_from: Selector | None = None,
        valid_to: Selector | None = None,
        validate: Validate | None = None,
    ):
        options = Options.of(locals(), may_lack_key=at is not None)
        times = {"at": at, "valid_from": valid_from, "valid_to": valid_to}
        given = {name: it for name, it in times.items() if it is not None}
        for name, selector in given.items():
            require_selector(name, selector)
        if given and (at is None or len(given) == 1):
            raise ArgumentError(
                "A Dimension with versions needs at=, to find the time in the fact, and "
                "valid_from=, valid_to= or both."
            )
        if given and options.unique[0]:
            raise ArgumentError(f"With versions, validate must be 'm:1', not {show(validate)}.")
        if on is None and left_on is None:
            raise ArgumentError("A Dimension needs on= or left_on=, to find its key in the fact.")
        if isinstance(table, Broadcast):
            require_own_key("this dimension", table, right_on, left_on if on is None else on)
        how_ = join_type(how, ("inner", "left"))
        valid = valid_from, valid_to
        vars(self).update(table=table, how=how_, via=via, options=options, at=at, valid=valid)


@public
def star_join(
    fact: Records[Any],
    dimensions: Mapping[str, Dimension],
    *,
    num_partitions: int | None = None,
    missing: Any = None,
    match_nulls: bool = True,
    broadcast_limit: Size | None = None,
    memory_limit: Size | None = None,
) -> RDD[Row]:
    """`Row(fact=..., name=..., ...)`: each fact with its record of every dimension.

    Runs a job or two to sample the inputs, and one for each dimension that it broadcasts.

    >>> sales, shops = sc.parallelize([{"shop": 1}]), sc.parallelize([(1, "Oslo")])
    >>> star_join(sales, {"city": Dimension(shops, left_on="shop")}).collect()
    [Row(fact={'shop': 1}, city='Oslo')]
    """
    options = Options.of(locals())
    if not isinstance(dimensions, Mapping) or not dimensions:
        raise ArgumentError("star_join takes a dict from each name to an sj.Dimension.")
    links: dict[str, Link] = {}
    for name, dimension in dimensions.items():
        links[name] = _link(name, dimension, links, options.match_nulls)
    own = list(dimensions.values())
    keys = [[], *(it.options.key_of(1) for it in own)]
    names = [FACT, *links]
    inputs = [fact, *(it.table for it in own)]
    executor = open_inputs(inputs, options, keys, names)
    for link, dimension, source in zip(links.values(), own, executor.sources[1:]):
        require_columns(executor.sources[names.index(link.via)], link.reader.on, dimension.at)
        require_columns(source, *dimension.valid)
    whole = star.Star(
        list(links.values()),
        [name for name, it in dimensions.items() if it.options.unique[0]],
        options.match_nulls,
        NamedRows(Row, names, [name for name, link in links.items() if link.is_outer], missing),
    )
    sampled: list[int] = []
    while requests := whole.samples_needed(executor.scans, executor.settings, sampled):
        executor.sample(requests, options.match_nulls)
        sampled += [it.position for it in requests]
    for scan in executor.scans[1:]:
        warn_if_swapped(scan, "valid_from", "valid_to")
    shape = Shape.of(executor, range(len(names)), missing, has_key=False)
    return run("star", whole.plan, executor, replace(shape, names=names))


def _link(name: Any, dimension: Any, earlier: Mapping[str, Link], match_nulls: bool) -> Link:
    if not isinstance(name, str) or not name.isidentifier() or name.startswith("__"):
        raise ArgumentError(f"A dimension's name must be an identifier, not {show(name)}.")
    if name == FACT or hasattr(Row, name):
        raise ArgumentError(
            f"A dimension cannot be named {name!r}: row.{name} means something else."
        )
    if not isinstance(dimension, Dimension):
        raise ArgumentError(
            f"The dimension {name!r} must be an sj.Dimension, not a {type(dimension).__name__}."
        )
    via, options = FACT if dimension.via is None else dimension.via, dimension.options
    if via not in (FACT, *earlier):
        raise ArgumentError(
            f"The dimension {name!r} has via={show(via)}, which is not an earlier dimension. "
            f"Those are: {', '.join(earlier) or 'none'}."
        )
    reader = Reader(f"the {via} input", options.key_of(0))
    may_be_absent = via != FACT and earlier[via].is_outer
    versions = None
    if dimension.at is not None:
        start, end = (
            open_bounds if it is None else picker(it, f"the {name} input") for it in dimension.valid
        )
        bounds = Bounds(start, end, "left", match_nulls)
        versions = Versions(picker(dimension.at, reader.name), bounds, uuid.uuid4().hex)
    is_outer = dimension.how == "left"
    return Link(name, via, reader, is_outer, may_be_absent, options.unique[1], versions)
