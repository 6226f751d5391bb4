"""Puts sparkjoins in the place of RDD's keyed methods, and takes it out again."""

from __future__ import annotations

import inspect
import logging
import threading
import weakref
from functools import partial, wraps
from typing import Any, Callable

import pyspark
from pyspark import RDD, SparkContext

from sparkjoins.dropin import calls
from sparkjoins.errors import ArgumentError
from sparkjoins.execution.calls import calling, current_call
from sparkjoins.execution.ledger import record_left_to_stock
from sparkjoins.spark.internals import has_special_tasks, has_usual_serializer, is_stopped
from sparkjoins.spark.probe import missing_internals
from sparkjoins.spark.tables import classic_dataframe, noted

Method = Callable[..., Any]
_Attribute = tuple[type, str]

logger = logging.getLogger("sparkjoins")

_JOIN_TYPES = {
    "join": "inner",
    "leftOuterJoin": "left",
    "rightOuterJoin": "right",
    "fullOuterJoin": "full",
}
# groupBy, aggregateByKey, foldByKey and sortBy are written in terms of these.
_CALLS: dict[str, Method] = {
    "cogroup": calls.cogroup,
    "groupWith": calls.group_with,
    "subtractByKey": calls.subtract_by_key,
    "subtract": calls.subtract,
    "intersection": calls.intersection,
    "distinct": calls.distinct,
    "groupByKey": calls.group_by_key,
    "reduceByKey": calls.reduce_by_key,
    "combineByKey": calls.combine_by_key,
    "partitionBy": calls.partition_by,
    "sortByKey": calls.sort_by_key,
}
# On the method itself, so that a second import of this package finds the original too.
_ORIGINAL = "_sparkjoins_original"

_lock = threading.Lock()
_warned: weakref.WeakSet[SparkContext] = weakref.WeakSet()


class Installation:
    """As a `with` block, puts back on leaving whatever was there before `install`."""

    def __init__(self, previous: dict[_Attribute, Any]):
        self._previous = previous

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _set_methods(self._previous)

    def __repr__(self) -> str:
        return "<RDD's keyed calls go through sparkjoins until sj.uninstall()>"


def install(auto: bool = False) -> Installation:
    """Serve RDD's joins and other keyed calls, with the same laziness and partitioning.

    With `auto` the joins use the chooser, which runs jobs at the call and may partition otherwise.
    """
    with _lock:
        rows = classic_dataframe(), "rdd"
        replacements: dict[_Attribute, Any] = {rows: _noting_tables(_original(*rows))}
        for name, serve in _serving_functions(auto).items():
            if hasattr(RDD, name):
                replacements[RDD, name] = _replacement(name, serve)
            else:
                version = pyspark.__version__
                logger.info("%s is left to stock: RDD lacks it in PySpark %s.", name, version)
        previous = {it: getattr(*it) for it in replacements}
        _set_methods(replacements)
    return Installation(previous)


def uninstall() -> None:
    """Give RDD its own methods back."""
    with _lock:
        own = [(RDD, name) for name in (*_JOIN_TYPES, *_CALLS) if hasattr(RDD, name)]
        _set_methods({it: _original(*it) for it in [*own, (classic_dataframe(), "rdd")]})


def _serving_functions(auto: bool) -> dict[str, Method]:
    joins = {name: partial(calls.join, how=how, auto=auto) for name, how in _JOIN_TYPES.items()}
    return {**joins, **_CALLS}


def _parameters(serve: Method) -> list[str]:
    """Those that a call must fill: `rdd`, and the others by stock's names."""
    filled = serve.keywords if isinstance(serve, partial) else {}
    return [name for name in inspect.signature(serve).parameters if name not in filled]


def _set_methods(methods: dict[_Attribute, Any]) -> None:
    for (owner, name), method in methods.items():
        setattr(owner, name, method)


def _original(owner: type, name: str) -> Any:
    method = getattr(owner, name)
    return getattr(method.fget if type(method) is property else method, _ORIGINAL, method)


def _noting_tables(original: Any) -> property:
    """`DataFrame.rdd` as it is, but a keyed call can then find the table behind it."""

    def rdd(frame: Any) -> RDD[Any]:
        return noted(original.__get__(frame), frame)

    setattr(rdd, _ORIGINAL, original)
    return property(rdd, doc=original.__doc__)


def _replacement(name: str, serve: Method) -> Method:
    original = _original(RDD, name)
    signature, known = inspect.signature(original), _parameters(serve)

    @wraps(original)
    def method(*positional: Any, **named: Any) -> Any:
        # Stock's own calls use each other, and the user made only the first.
        log = logger.debug if current_call() else logger.info
        with calling(name) as call:
            try:
                arguments = _arguments_by_name(signature, known, positional, named)
                _require_servable(arguments)
                result = serve(**arguments)
            except (calls.LeftToStock, ArgumentError) as obstacle:
                reason = str(obstacle).rstrip(".")
                log("%s: %s is left to stock: %s.", call.site, name, reason)
                if positional and isinstance(positional[0], RDD):
                    record_left_to_stock(positional[0].context, call, reason)
            else:
                log("%s: %s is taken over.", call.site, name)
                return result
            return original(*positional, **named)

    setattr(method, _ORIGINAL, original)
    return method


def _arguments_by_name(
    stock: inspect.Signature, known: list[str], positional: tuple[Any, ...], named: dict[str, Any]
) -> dict[str, Any]:
    """A call's arguments as our function takes them, with stock's defaults for those not given."""
    try:
        bound = stock.bind(*positional, **named)
    except TypeError:  # stock will raise it in its own words
        raise calls.LeftToStock("the arguments do not fit its signature") from None
    if unknown := [name for name in bound.arguments if name not in ("self", *known)]:
        raise calls.LeftToStock(f"it was given {', '.join(unknown)}, which we do not know")
    bound.apply_defaults()
    values = {"rdd" if name == "self" else name: it for name, it in bound.arguments.items()}
    if gone := [name for name in known if name not in values]:
        raise calls.LeftToStock(f"it takes no {', '.join(gone)} in PySpark {pyspark.__version__}")
    return {name: values[name] for name in known}


def _require_internals(sc: SparkContext) -> None:
    if (missing := missing_internals(sc)) is None:
        return
    reason = f"PySpark {pyspark.__version__} lacks {missing}"
    if sc not in _warned:  # the whole application slows down, so say it once where it is seen
        _warned.add(sc)
        logger.warning("sparkjoins leaves every call to stock: %s.", reason)
    raise calls.LeftToStock(reason)


def _require_servable(arguments: dict[str, Any]) -> None:
    first, count = arguments["rdd"], arguments.get("numPartitions")
    rdds = [
        first,
        *[arguments[name] for name in ["other"] if name in arguments],
        *arguments.get("others", ()),
    ]
    if not all(isinstance(rdd, RDD) and rdd.context is first.context for rdd in rdds):
        raise calls.LeftToStock("an input is not an RDD of this context")
    if count is not None and not (type(count) is int and count > 0):
        raise calls.LeftToStock("numPartitions is not a positive integer")
    _require_internals(first.context)
    if is_stopped(first.context):
        raise calls.LeftToStock("the context has stopped")
    if not has_usual_serializer(first.context):
        raise calls.LeftToStock("the context has a serializer or batch size of its own")
    if any(map(has_special_tasks, rdds)):
        raise calls.LeftToStock("an input has barrier tasks or a resource profile")
