"""Fast, safe joins for PySpark RDDs. Start with `sparkjoins.join`."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

# A worker imports this file before any other of ours, so each name is loaded at its first use.
_EXPORTS = {
    "api.inputs": ["Broadcast"],
    "api.joins": [
        "bloom_join",
        "broadcast_join",
        "join",
        "merge_join",
        "plan",
        "shuffle_join",
        "skew_join",
    ],
    "api.multiway": ["Dimension", "join_all", "star_join"],
    "api.operators": [
        "cogroup",
        "count_distinct",
        "count_distinct_by_key",
        "cross_join",
        "join_aggregate",
        "self_pairs",
    ],
    "api.ordered": ["asof_join", "interval_join"],
    "api.plan": ["Plan", "explain"],
    "api.tools": ["broadcast", "diagnose", "release"],
    "dataframes.output": ["to_dataframe"],
    "dropin.install": ["install", "uninstall"],
    "errors": [
        "ArgumentError",
        "BroadcastTooLargeError",
        "DuplicateKeyError",
        "JoinError",
        "KeyHashError",
        "KeyOrderError",
        "LayoutError",
        "RecordError",
        "SpillError",
        "UnstableInputError",
        "UnsupportedSparkError",
    ],
    "execution.metrics": ["Metrics"],
    "layouts.ranges": ["RangePartitioner"],
    "layouts.storage": ["load", "save"],
    "missing": ["MISSING"],
    "operators.diagnosis": ["Diagnosis"],
    "reporting.report": ["Report", "report"],
}

if TYPE_CHECKING:
    from sparkjoins.api.inputs import Broadcast
    from sparkjoins.api.joins import (
        bloom_join,
        broadcast_join,
        join,
        merge_join,
        plan,
        shuffle_join,
        skew_join,
    )
    from sparkjoins.api.multiway import Dimension, join_all, star_join
    from sparkjoins.api.operators import (
        cogroup,
        count_distinct,
        count_distinct_by_key,
        cross_join,
        join_aggregate,
        self_pairs,
    )
    from sparkjoins.api.ordered import asof_join, interval_join
    from sparkjoins.api.plan import Plan, explain
    from sparkjoins.api.tools import broadcast, diagnose, release
    from sparkjoins.dataframes.output import to_dataframe
    from sparkjoins.dropin.install import install, uninstall
    from sparkjoins.errors import (
        ArgumentError,
        BroadcastTooLargeError,
        DuplicateKeyError,
        JoinError,
        KeyHashError,
        KeyOrderError,
        LayoutError,
        RecordError,
        SpillError,
        UnstableInputError,
        UnsupportedSparkError,
    )
    from sparkjoins.execution.metrics import Metrics
    from sparkjoins.layouts.ranges import RangePartitioner
    from sparkjoins.layouts.storage import load, save
    from sparkjoins.missing import MISSING
    from sparkjoins.operators.diagnosis import Diagnosis
    from sparkjoins.reporting.report import Report, report
else:  # hidden from type checkers, which would otherwise accept any name

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS.items():
            if name in names:
                value = globals()[name] = getattr(_import_module(f"{__name__}.{module}"), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__} - {"TYPE_CHECKING"})


__version__ = "0.2.0"

__all__ = [
    "MISSING",
    "ArgumentError",
    "Broadcast",
    "BroadcastTooLargeError",
    "Diagnosis",
    "Dimension",
    "DuplicateKeyError",
    "JoinError",
    "KeyHashError",
    "KeyOrderError",
    "LayoutError",
    "Metrics",
    "Plan",
    "RangePartitioner",
    "RecordError",
    "Report",
    "SpillError",
    "UnstableInputError",
    "UnsupportedSparkError",
    "asof_join",
    "bloom_join",
    "broadcast",
    "broadcast_join",
    "cogroup",
    "count_distinct",
    "count_distinct_by_key",
    "cross_join",
    "diagnose",
    "explain",
    "install",
    "interval_join",
    "join",
    "join_aggregate",
    "join_all",
    "load",
    "merge_join",
    "plan",
    "release",
    "report",
    "save",
    "self_pairs",
    "shuffle_join",
    "skew_join",
    "star_join",
    "to_dataframe",
    "uninstall",
]


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext sparkjoins` calls."""
    from sparkjoins.dropin.install import install

    install()


def unload_ipython_extension(shell: object) -> None:
    from sparkjoins.dropin.install import uninstall

    uninstall()
