"""The workloads that join two inputs."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, Callable

from pyspark import RDD

import sparkjoins as sj
from benchmarks import data, peers
from benchmarks.data import Shape, Table
from benchmarks.measure import (
    SIMULATED_SLOTS,
    Timing,
    hash_as_text,
    race,
    scanning,
    simulated_seconds,
    spark_session,
)
from benchmarks.report import Result

FORCED = ("broadcast_join", "shuffle_join", "merge_join", "bloom_join", "skew_join")
CHOOSER_TARGET = 1.15
BALANCE_TARGET = 1.5
BALANCE = "fullest task {:.2f}x the mean"


@dataclass(frozen=True)
class Workload:
    left: Table
    right: Table
    targets: Mapping[str, float | None]  # the calls to report, and the speed-up each must reach
    partitions: int = 8
    # By (call, peer): the most that the call may take of the peer's time.
    limits: Mapping[tuple[str, str], float | None] = field(default_factory=dict)
    is_skewed: bool = False
    rivals: tuple[str, ...] = FORCED
    master: str = "local[2]"
    row_hash: Callable[[Any], int] = hash
    action: Callable[[RDD[Any]], Any] = RDD.count
    from_text: bool = False

    def shaped(self, shape: Shape, target: float | None, **changes: Any) -> Workload:
        left, right = replace(self.left, shape=shape), replace(self.right, shape=shape)
        usual = {"targets": {"join": target, "shuffle_join": target}, "limits": {}}
        return replace(self, left=left, right=right, **{**usual, **changes})


def _fields_hash(row: Any) -> int:
    key, (v, w) = row
    return hash((key, v.number, v.real, v.text, w.number, w.real, w.text))


def _arrays_hash(row: Any) -> int:
    key, (v, w) = row
    return hash((key, v.tobytes(), w.tobytes()))


UNIFORM = Workload(
    Table(2_000_000, data.uniform(1_000_000)),
    Table(1_000_000, data.scattered(1_000_000)),
    {"join": 9, "shuffle_join": 9},
    limits=dict.fromkeys([("join", "scan"), ("join", "Spark SQL"), ("join", "Dask")]),
)
_ZIPF = data.zipf(200_000, 0.6)
JOINS = {
    "uniform": UNIFORM,
    "lookup": Workload(
        Table(4_000_000, data.uniform(10_000)),
        Table(10_000, data.scattered(10_000)),
        {"join": 6, "broadcast_join": 6},
        limits={(call, "a hand-broadcast dict"): 1.15 for call in ("join", "broadcast_join")},
    ),
    "selective": Workload(
        Table(4_000_000, data.uniform(25_000_000)),
        Table(500_000, data.scattered(500_000)),
        {"join": 6, "bloom_join": 6, "shuffle_join": None},
        limits={("join", "shuffle_join"): 0.667},
    ),
    "hot-key": Workload(
        Table(3_000_000, data.one_hot(500_000, 0.6)),
        Table(500_000, data.scattered(500_000)),
        {"join": 4, "skew_join": 4, "shuffle_join": None},
        partitions=16,
        limits={("skew_join", "shuffle_join"): 1.05},
        is_skewed=True,
    ),
    "hot-key-with-work": Workload(
        Table(1_500_000, data.one_hot(100_000, 0.9)),
        Table(100_000, data.scattered(100_000)),
        {"skew_join": None, "join": None, "shuffle_join": None},
        limits={("skew_join", "shuffle_join"): 0.588},
        action=lambda joined: joined.map(json.dumps).count(),
    ),
    "zipf": Workload(
        Table(1_000_000, _ZIPF),
        Table(200_000, _ZIPF),
        {"join": None, "skew_join": None, "shuffle_join": None},
        partitions=32,
        is_skewed=True,
    ),
    "tiny": Workload(
        Table(1000, data.in_sequence, partitions=2),
        Table(1000, data.scattered(1000), partitions=2),
        {"join": 0.67},
        partitions=2,
        rivals=(),
    ),
}

_SMALLER = replace(
    UNIFORM,
    left=Table(500_000, data.uniform(250_000)),
    right=Table(250_000, data.scattered(250_000)),
)
_OBJECT_KEYS = {
    "dataclass": data.dataclass_keys(),
    "uuid": data.uuid_keys,
    "decimal": data.decimal_keys,
}
# Sorting such keys takes many times as long as any other strategy.
_UNSORTED = tuple(name for name in FORCED if name != "merge_join")
_SHUFFLE_ONLY = {"targets": {"shuffle_join": None}, "rivals": ()}
OBJECTS = {
    "dataclass-values": UNIFORM.shaped(
        data.dataclass_values(), 8, row_hash=_fields_hash, rivals=_UNSORTED
    ),
    "namedtuple-values": UNIFORM.shaped(data.namedtuple_values(), 14, rivals=_UNSORTED),
    "wide-dicts": UNIFORM.shaped(data.wide_dicts, None, row_hash=hash_as_text, **_SHUFFLE_ONLY),
    "array-values-small": _SMALLER.shaped(
        data.array_values, None, row_hash=_arrays_hash, rivals=()
    ),
    "string-keys": UNIFORM.shaped(data.string_keys, 5, rivals=_UNSORTED),
    "tuple-keys": UNIFORM.shaped(data.tuple_keys, 5, rivals=_UNSORTED),
    **{f"{name}-keys": UNIFORM.shaped(it, 7, rivals=()) for name, it in _OBJECT_KEYS.items()},
    **{
        f"{name}-keys-small": _SMALLER.shaped(it, 5, rivals=_UNSORTED)
        for name, it in _OBJECT_KEYS.items()
    },
    "plain-class-keys-small": _SMALLER.shaped(data.plain_class_keys(), None, rivals=()),
}
SHAPES = {
    "1000-partitions": UNIFORM.shaped(data.plain, None, partitions=1000, **_SHUFFLE_ONLY),
    "two-workers": UNIFORM.shaped(
        data.plain, None, master="local-cluster[2,1,3072]", **_SHUFFLE_ONLY
    ),
    **{
        f"{name}-from-text": replace(
            workload,
            targets={"join": None},
            limits={("join", "scan"): None},
            rivals=(),
            is_skewed=False,
            from_text=True,
        )
        for name, workload in {**JOINS, **OBJECTS}.items()
        if name in ("uniform", "lookup", "selective", "hot-key")
    },
}


def run(name: str, workload: Workload, repeats: int) -> list[Result]:
    with ExitStack() as stack:
        spark = stack.enter_context(spark_session(workload.master))
        sc, folder = spark.sparkContext, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        left, right = (
            table.from_text(sc, folder / side) if workload.from_text else table.cached(sc)
            for side, table in (("left", workload.left), ("right", workload.right))
        )
        calls = [*workload.targets, *workload.rivals]
        contenders = {
            "stock": partial(left.join, right, workload.partitions),
            **_calls(calls, workload, left, right),
        }
        wanted = {peer for _, peer in workload.limits}
        if "scan" in wanted:
            contenders["scan"] = scanning(left, right)
        if "a hand-broadcast dict" in wanted:
            contenders["a hand-broadcast dict"] = lambda: peers.hand_broadcast(right)(left)
        if "Spark SQL" in wanted:
            contenders["Spark SQL"] = peers.spark_sql(spark, workload.left, workload.right, folder)
        if "Dask" in wanted:
            contenders |= stack.enter_context(peers.dask_merge(left, right))
        timings = race(
            sc,
            contenders,
            repeats,
            workload.rivals,
            workload.targets,
            workload.row_hash,
            workload.action,
        )
        results = [_result(name, call, workload, timings) for call in workload.targets]
        stock = simulated_seconds(sc, timings["stock"])
    if name == "hot-key":
        simulated = f"{_simulated(workload):.1f} s simulated on {SIMULATED_SLOTS} slots"
        results[0].notes.append(f"{simulated}, stock {stock:.1f} s")
    return results


def _simulated(workload: Workload) -> float:
    """The time of `join` on a cluster, from the tasks that it plans when told of so many slots."""
    with spark_session(parallelism=SIMULATED_SLOTS) as spark:
        sc = spark.sparkContext
        inputs = workload.left.cached(sc), workload.right.cached(sc)
        return simulated_seconds(sc, race(sc, _calls(["join"], workload, *inputs), 1)["join"])


def _calls(
    names: Iterable[str], workload: Workload, left: RDD[Any], right: RDD[Any]
) -> dict[str, Callable[[], Any]]:
    count = workload.partitions
    return {name: partial(getattr(sj, name), left, right, num_partitions=count) for name in names}


def _result(name: str, call: str, workload: Workload, timings: Mapping[str, Timing]) -> Result:
    own = timings[call]
    result = Result(name, call, own.seconds, timings["stock"].seconds)
    result.reaching(workload.targets[call])
    plan = sj.explain(own.result)
    if call == "join":
        result.notes.append(f"picks {plan.strategy}")
        if workload.rivals:
            _against_best_forced(result, timings)
    for (limited, peer), limit in workload.limits.items():
        if limited == call and peer in timings:
            result.at_most(
                f"{{:.2f}}x the time of {peer}", own.seconds / timings[peer].seconds, limit
            )
    if call == "bloom_join":
        share = 100 * plan.metrics.rows_shuffled / (workload.left.rows + workload.right.rows)
        result.at_most("{:.1f}% of rows shuffled", share, 6)
    if workload.is_skewed:
        result.at_most(BALANCE, own.fullest, None if call == "shuffle_join" else BALANCE_TARGET)
    return result


def _against_best_forced(result: Result, timings: Mapping[str, Timing]) -> None:
    best = min((call for call in FORCED if call in timings), key=lambda call: timings[call].seconds)
    result.at_most(
        f"{{:.2f}}x the time of {best}", result.seconds / timings[best].seconds, CHOOSER_TARGET
    )
    result.notes.pop()


def rows_from_parquet(repeats: int) -> list[Result]:
    with spark_session() as spark, tempfile.TemporaryDirectory() as folder:
        left = UNIFORM.left.as_parquet(spark, Path(folder), "l").rdd
        right = UNIFORM.right.as_parquet(spark, Path(folder), "r").rdd
        contenders = {
            "stock": lambda: left.keyBy(itemgetter("k")).join(right.keyBy(itemgetter("k")), 8),
            "join": lambda: sj.join(left, right, on="k", num_partitions=8),
            "shuffle_join": lambda: sj.shuffle_join(left, right, on="k", num_partitions=8),
            "scan": scanning(left, right),
        }
        timings = race(spark.sparkContext, contenders, repeats)
    return [
        Result("rows", call, timings[call].seconds, timings["stock"].seconds).at_most(
            "{:.2f}x the time of scan", timings[call].seconds / timings["scan"].seconds, 1.7
        )
        for call in ("join", "shuffle_join")
    ]


def reuse(repeats: int) -> list[Result]:
    """Uniform, with both sides laid out beforehand; and after how many joins that has paid."""
    with spark_session() as spark:
        sc = spark.sparkContext
        inputs = UNIFORM.left.cached(sc), UNIFORM.right.cached(sc)
        laid_out: list[RDD[Any]] = []

        def lay_out() -> None:
            ranges = sj.RangePartitioner.fit(*inputs, num_partitions=8)
            laid_out[:] = [ranges.partition(rdd).cache() for rdd in inputs]
            scanning(*laid_out)()

        cost = race(sc, {"lay out": lay_out}, 1)["lay out"].seconds
        placed = [rdd.partitionBy(8).cache() for rdd in inputs]
        scanning(*placed)()
        contenders = {
            "stock": lambda: placed[0].join(placed[1], 8),
            "merge_join": lambda: sj.merge_join(*laid_out),
            "join": lambda: sj.join(*laid_out),
            "no layout": lambda: sj.shuffle_join(*inputs, num_partitions=8),
        }
        timings = race(sc, contenders, repeats)
    result = Result("reuse", "join", timings["join"].seconds, timings["stock"].seconds).reaching(4)
    _against_best_forced(result, timings)
    saving = timings["no layout"].seconds - result.seconds
    paid = f"pays after {cost / saving:.0f} joins" if saving > 0 else "never pays"
    result.notes.append(f"laying out takes {cost:.1f} s and {paid}")
    return [result]
