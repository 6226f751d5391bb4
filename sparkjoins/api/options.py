"""The options that calls have in common, checked. docs/api.md says what each means."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from functools import wraps
from numbers import Integral
from typing import Any, Callable, TypeVar, cast

from sparkjoins.errors import ArgumentError, show
from sparkjoins.execution.calls import calling
from sparkjoins.kernels.joins.rules import JOIN_TYPES, JoinRule
from sparkjoins.kernels.rows.records import Selector

Call = TypeVar("Call", bound=Callable[..., Any])

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?\s*", re.IGNORECASE)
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


def public(call: Call) -> Call:
    """Note the user's line, and answer an option that the call lacks with the likely one."""
    known = inspect.signature(call).parameters
    options = [name for name, it in known.items() if it.kind is it.KEYWORD_ONLY]
    own_name = call.__qualname__.removesuffix(".__init__")

    @wraps(call)
    def checking(*positional: Any, **named: Any) -> Any:
        for name in named.keys() - known.keys():
            close = get_close_matches(name, list(known), n=1, cutoff=0.75)
            hint = f"Did you mean {close[0]}=?" if close else f"It takes {', '.join(options)}."
            raise ArgumentError(f"{own_name} has no option {name}=. {hint}")
        with calling(f"sj.{own_name}"):
            return call(*positional, **named)

    return cast(Call, checking)


@dataclass(frozen=True)
class Options:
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
    def of(cls, given: Mapping[str, Any], may_lack_key: bool = False) -> Options:
        """Check those of a call's arguments that are common options."""
        options = cls(**{it.name: given[it.name] for it in fields(cls) if it.name in given})
        for name in ("on", "left_on", "right_on"):
            if given.get(name) is not None:
                require_selector(name, given[name], may_lack_key)
        if options.on is not None and (options.left_on, options.right_on) != (None, None):
            raise ArgumentError("Pass on=, or left_on= and right_on=, but not both.")
        require_same_width(options.left_on, options.right_on)
        if options.where is not None:
            require_function("where", options.where)
        if options.validate is not None and str(options.validate) not in _UNIQUE_SIDES:
            raise ArgumentError(
                f"validate must be '1:1', 'm:1' or '1:m', not {show(options.validate)}."
            )
        count = _partition_count(options.num_partitions)
        return replace(options, num_partitions=count, match_nulls=bool(options.match_nulls))

    @property
    def unique(self) -> tuple[bool, bool]:
        return _UNIQUE_SIDES[self.validate or "m:m"]

    def key_of(self, side: int) -> Selector | None:
        return (self.left_on, self.right_on)[side] if self.on is None else self.on

    def rule(self, how: str) -> JoinRule:
        return JoinRule.of(
            how,
            missing=(self.missing, self.missing),
            where=self.where,
            match_nulls=self.match_nulls,
            unique=self.unique,
        )


def require_function(name: str, value: Any) -> None:
    if not callable(value):
        raise ArgumentError(f"{name} must be a function, not {show(value)}.")


def require_selector(name: str, value: Any, may_be_empty: bool = False) -> None:
    named = value if isinstance(value, (list, tuple)) and (value or may_be_empty) else [value]
    if not (callable(value) or all(isinstance(field, (str, int)) for field in named)):
        raise ArgumentError(
            f"{name} must be a function, a field's name or index, or a list of names or indexes, "
            f"not {show(value)}."
        )


def require_same_width(left_on: Any, right_on: Any) -> None:
    both = (left_on, right_on)
    if all(isinstance(it, (list, tuple)) for it in both) and len(left_on) != len(right_on):
        raise ArgumentError(
            f"The left key has {len(left_on)} fields and the right has {len(right_on)}, so no row "
            f"could match: {show(left_on)} against {show(right_on)}."
        )


def join_type(how: Any, allowed: Sequence[str] = JOIN_TYPES) -> str:
    """
    >>> join_type("LEFT_OUTER")
    'left'
    """
    name = _SPELLINGS.get(re.sub(r"[_ ]", "", how).lower()) if isinstance(how, str) else None
    if name is None or name not in allowed:
        hint = ""
        if how == "cross":
            hint = " For every pair, use sj.cross_join."
        elif name is None and how is not None and not _resembles_join_type(how):
            hint = f" If that is the key, pass on={show(how)}."
        raise ArgumentError(f"how must be one of {', '.join(allowed)}, not {show(how)}.{hint}")
    return name


def _resembles_join_type(how: Any) -> bool:
    return isinstance(how, str) and bool(get_close_matches(how.lower(), _SPELLINGS, cutoff=0.75))


def require_one_of(name: str, value: Any, allowed: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise ArgumentError(f"{name} must be one of {', '.join(allowed)}, not {show(value)}.")


def _partition_count(value: Any) -> int | None:
    if value is None:
        return None
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise ArgumentError(f"num_partitions must be a positive integer, not {show(value)}.")
    return int(value)


def parse_bytes(name: str, value: Any) -> int:
    """
    >>> parse_bytes("memory_limit", "64m")
    67108864
    """
    match = _SIZE.fullmatch(str(value))
    if match is None:
        raise ArgumentError(f"{name} must be bytes or a size such as '64m', not {show(value)}.")
    return int(float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower()))
