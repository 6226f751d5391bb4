"""The keyed call that this thread is in, and the user's line that made it."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import NamedTuple, cast

from sparkjoins.errors import printable
from sparkjoins.execution.metrics import Metrics

_LIBRARIES = ("sparkjoins", "pyspark", "contextlib")


class Site(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{printable(self.file)}:{self.line}"


class InputRecord(NamedTuple):
    name: str
    metrics: Metrics | None  # of its reading
    known_rows: int | None  # if a job at the call has counted them
    is_narrowed: bool  # whether Spark skips some of its rows, which are then not counted
    computation: object | None  # the same for inputs that run the same uncached functions


class PlanRecord(NamedTuple):
    """A plan that was made into an RDD. It holds neither of them."""

    strategy: str
    metrics: Metrics
    inputs: Sequence[InputRecord]
    partitions: int
    has_kernel: bool  # or else the shuffled rows are the result
    matched_side: int | None  # whose matching rows are counted
    broadcast_limit: int


@dataclass(eq=False)
class Call:
    name: str
    site: Site
    how: str = ""
    plans: list[PlanRecord] = field(default_factory=list)  # several, if it made other keyed calls
    left_to_stock: str = ""  # why
    broadcastable: Sequence[int] = ()  # the sides that `auto=True` would consider sending


_current: ContextVar[Call | None] = ContextVar("sparkjoins call", default=None)
current_call = _current.get


@contextmanager
def calling(name: str) -> Iterator[Call]:
    """A call that is made within another, by us or by stock, is a part of that one."""
    if (outer := _current.get()) is not None:
        yield outer
        return
    *_, called, user = _frames_up_to_user()
    # Stock writes groupBy, for one, in terms of groupByKey.
    call = Call(called.f_code.co_name if _package(called) == "pyspark" else name, _site(user))
    del _, called, user  # a frame holds its variables
    token = _current.set(call)
    try:
        yield call
    finally:
        _current.reset(token)


def frames_to_user() -> int:
    """The `stacklevel` at which the caller's warning names the user's line."""
    return len(_frames_up_to_user()) - 1


def _frames_up_to_user() -> list[FrameType]:
    frames = [cast(FrameType, inspect.currentframe())]
    while _package(frames[-1]) in _LIBRARIES and frames[-1].f_back:
        frames.append(frames[-1].f_back)
    del frames[0]  # this frame, which would form a cycle that holds all the others
    return frames


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _site(frame: FrameType) -> Site:
    path = frame.f_code.co_filename
    # IPython compiles each cell under the name of a temporary file.
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    name_of = getattr(getattr(shell, "compile", None), "format_code_name", lambda path: None)
    cell = name_of(path)
    return Site(cell[1] if cell else _shortened(path), frame.f_lineno)


def _shortened(path: str) -> str:
    """As Python would import it: from the nearest folder on its path."""
    folders = [os.path.join(it, "") for it in sys.path if isinstance(it, str) and it]
    return min((path.removeprefix(it) for it in folders), key=len, default=path)
