"""Fast, safe joins for PySpark RDDs. Start with `sparkjoins.join`."""

from sparkjoins.api import (
    bloom_join,
    broadcast_join,
    join,
    merge_join,
    plan,
    shuffle_join,
    skew_join,
)
from sparkjoins.dropin import install, uninstall
from sparkjoins.errors import (
    ArgumentError,
    BroadcastTooLargeError,
    DuplicateKeyError,
    JoinError,
    KeyOrderError,
    LayoutError,
    RecordError,
    SpillError,
    UnstableInputError,
)
from sparkjoins.missing import MISSING
from sparkjoins.operators.aggregate import join_aggregate
from sparkjoins.operators.asof import asof_join
from sparkjoins.operators.cogroup import cogroup
from sparkjoins.operators.cross import cross_join
from sparkjoins.operators.distinct import count_distinct, count_distinct_by_key
from sparkjoins.operators.multiway import join_all
from sparkjoins.operators.pairs import self_pairs
from sparkjoins.planning.plan import Plan, explain, release
from sparkjoins.runtime.metrics import Metrics
from sparkjoins.runtime.ranges import RangePartitioner
from sparkjoins.runtime.storage import load, save

__version__ = "0.1.0"

__all__ = [
    "MISSING",
    "ArgumentError",
    "BroadcastTooLargeError",
    "DuplicateKeyError",
    "JoinError",
    "KeyOrderError",
    "LayoutError",
    "Metrics",
    "Plan",
    "RangePartitioner",
    "RecordError",
    "SpillError",
    "UnstableInputError",
    "asof_join",
    "bloom_join",
    "broadcast_join",
    "cogroup",
    "count_distinct",
    "count_distinct_by_key",
    "cross_join",
    "explain",
    "install",
    "join",
    "join_aggregate",
    "join_all",
    "load",
    "merge_join",
    "plan",
    "release",
    "save",
    "self_pairs",
    "shuffle_join",
    "skew_join",
    "uninstall",
]
