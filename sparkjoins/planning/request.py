"""A call's arguments, checked and turned into sources and a join rule."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from typing import Any, Callable

from pyspark import RDD

from sparkjoins.errors import ArgumentError, show
from sparkjoins.kernels.records import Reader, Selector
from sparkjoins.kernels.rules import JOIN_TYPES, JoinRule
from sparkjoins.runtime import arguments
from sparkjoins.runtime.source import Source

_SPELLINGS = {
    **{name: name for name in JOIN_TYPES},
    **{f"{name}outer": name for name in ("left", "right", "full")},
    **{f"left{name}": name for name in ("semi", "anti")},
    "outer": "full",
}
_UNIQUE_SIDES = {
    "1:1": (True, True),
    "one_to_one": (True, True),
    "1:m": (True, False),
    "one_to_many": (True, False),
    "m:1": (False, True),
    "many_to_one": (False, True),
    "m:m": (False, False),
    "many_to_many": (False, False),
}


@dataclass(frozen=True)
class Options:
    """The options that calls have in common. docs/api.md says what each means."""

    on: Selector | None = None
    left_on: Selector | None = None
    right_on: Selector | None = None
    num_partitions: int | None = None
    missing: Any = None
    match_nulls: bool = True
    where: Callable[[Any, Any], Any] | None = None
    validate: str | None = None
    broadcast_limit: int | str | None = None
    memory_limit: int | str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any], without: Collection[str] = ()) -> Options:
        """Check `given`, for a call that has no use for the options in `without`."""
        known = [field.name for field in fields(cls) if field.name not in without]
        for name in given.keys() - set(known):
            close = get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}=?" if close else f"It takes {', '.join(known)}."
            raise ArgumentError(f"This call has no option {name}=. {hint}")
        options = cls(**given)
        for name in ("on", "left_on", "right_on"):
            if given.get(name) is not None:
                require_selector(name, given[name])
        if options.on is not None and (options.left_on, options.right_on) != (None, None):
            raise ArgumentError("Pass on=, or left_on= and right_on=, but not both.")
        if options.where is not None:
            require_function("where", options.where)
        if options.validate is not None and str(options.validate) not in _UNIQUE_SIDES:
            raise ArgumentError(
                f"validate must be '1:1', 'm:1' or '1:m', not {show(options.validate)}."
            )
        return replace(options, num_partitions=arguments.partition_count(options.num_partitions))


def require_function(name: str, value: Any) -> None:
    if not callable(value):
        raise ArgumentError(f"{name} must be a function, not {show(value)}.")


def require_selector(name: str, value: Any) -> None:
    named = value if isinstance(value, (list, tuple)) and value else [value]
    if not (callable(value) or all(isinstance(field, (str, int)) for field in named)):
        raise ArgumentError(
            f"{name} must be a function, a field's name or index, or a list of names or indexes, "
            f"not {show(value)}."
        )


def join_type(how: Any, allowed: Sequence[str] = JOIN_TYPES) -> str:
    """
    >>> join_type("LEFT_OUTER")
    'left'
    """
    name = _SPELLINGS.get(re.sub(r"[_ ]", "", how).lower()) if isinstance(how, str) else None
    if name is None or name not in allowed:
        hint = " For every pair, use sj.cross_join." if how == "cross" else ""
        raise ArgumentError(f"how must be one of {', '.join(allowed)}, not {show(how)}.{hint}")
    return name


def open_sources(
    rdds: Sequence[RDD[Any]], options: Options, ignore_extra_fields: bool = False
) -> list[Source]:
    names = arguments.input_names(len(rdds))
    sc = arguments.common_context(dict(zip(names, rdds)))
    limit = arguments.memory_limit(sc, options.memory_limit)
    keys = [options.on] * len(rdds)
    if options.on is None and len(rdds) == 2:
        keys = [options.left_on, options.right_on]
    readers = [Reader(name, on, ignore_extra_fields) for name, on in zip(names, keys)]
    return [Source.of(rdd, reader, limit) for rdd, reader in zip(rdds, readers)]


@dataclass(frozen=True)
class Request:
    """A join of two inputs."""

    sources: tuple[Source, ...]
    how: str
    rule: JoinRule
    num_partitions: int | None
    broadcast_limit: int

    @classmethod
    def of(
        cls,
        left: RDD[Any],
        right: RDD[Any],
        how: str,
        options: Options,
        ignore_extra_fields: bool = False,
    ) -> Request:
        sources = open_sources([left, right], options, ignore_extra_fields)
        how = join_type(how)
        rule = JoinRule.of(
            how,
            missing=(options.missing, options.missing),
            where=options.where,
            match_nulls=bool(options.match_nulls),
            unique=_UNIQUE_SIDES[options.validate or "m:m"],
        )
        limit = arguments.broadcast_limit(left.context, options.broadcast_limit)
        return cls(tuple(sources), how, rule, options.num_partitions, limit)

    def with_source(self, side: int, source: Source) -> Request:
        return replace(self, sources=(*self.sources[:side], source, *self.sources[side + 1 :]))
