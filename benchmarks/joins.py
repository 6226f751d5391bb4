"""The workloads that join two inputs."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Callable

from pyspark import RDD
from pyspark.sql import SparkSession

import sparkjoins as sj
from benchmarks import data
from benchmarks.data import Table
from benchmarks.measure import (
    SIMULATED_SLOTS,
    Timing,
    race,
    simulated_seconds,
    spark_session,
    stage_durations,
)
from benchmarks.report import Result, at_least, at_most

FORCED = ("broadcast_join", "shuffle_join", "merge_join", "bloom_join", "skew_join")
CHOOSER_TARGET = 1.25
BALANCE_TARGET = 1.5


@dataclass(frozen=True)
class Workload:
    left: Table
    right: Table
    targets: Mapping[str, float | None]  # the calls to report, and the speed-up each must reach
    partitions: int = 8
    peers: tuple[str, ...] = ()
    is_skewed: bool = False
    rivals: tuple[str, ...] = field(default=FORCED)
    master: str = "local[2]"

    def shaped(self, shape: Callable[[int, tuple], tuple], **changes: Any) -> Workload:
        left, right = replace(self.left, shape=shape), replace(self.right, shape=shape)
        return replace(self, left=left, right=right, peers=(), **changes)


UNIFORM = Workload(
    Table(2_000_000, data.uniform(1_000_000)),
    Table(1_000_000, data.scattered(1_000_000)),
    {"shuffle_join": 7, "join": 6},
    peers=("scan", "Spark SQL"),
)
_KEYED = {"shuffle_join": 5, "join": 5}
_ZIPF = data.zipf(200_000, 0.6)
CHOSEN_FOR = {
    "uniform": UNIFORM,
    "string-keys": UNIFORM.shaped(data.string_keys, targets=_KEYED),
    "tuple-keys": UNIFORM.shaped(data.tuple_keys, targets=_KEYED),
    "lookup": Workload(
        Table(4_000_000, data.uniform(10_000)),
        Table(10_000, data.scattered(10_000)),
        {"broadcast_join": 6, "join": 6},
        peers=("hand-broadcast dict",),
    ),
    "selective": Workload(
        Table(2_000_000, data.uniform(25_000_000)),
        Table(500_000, data.scattered(500_000)),
        {"bloom_join": 6, "join": 6},
    ),
    "hot-key": Workload(
        Table(3_000_000, data.one_hot(500_000, 0.6)),
        Table(500_000, data.scattered(500_000)),
        {"shuffle_join": None, "skew_join": 4, "join": 4},
        partitions=16,
        is_skewed=True,
    ),
    "zipf": Workload(
        Table(1_000_000, _ZIPF),
        Table(200_000, _ZIPF),
        {"shuffle_join": None, "skew_join": None, "join": None},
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
_SHUFFLE_ONLY = {"targets": {"shuffle_join": None}, "rivals": ()}
VARIANTS = {
    "wide-dicts": UNIFORM.shaped(data.wide_dicts, **_SHUFFLE_ONLY),
    "1000-partitions": UNIFORM.shaped(data.plain, partitions=1000, **_SHUFFLE_ONLY),
    "two-workers": UNIFORM.shaped(data.plain, master="local-cluster[2,1,3072]", **_SHUFFLE_ONLY),
}


def run(name: str, workload: Workload, from_text: bool, repeats: int) -> list[Result]:
    with spark_session(workload.master) as spark, tempfile.TemporaryDirectory() as scratch:
        sc, folder = spark.sparkContext, Path(scratch)
        left, right = (
            table.from_text(sc, folder / side) if from_text else table.cached(sc)
            for side, table in (("left", workload.left), ("right", workload.right))
        )
        calls = [*workload.targets, *workload.rivals]
        contenders = {
            "stock": partial(left.join, right, workload.partitions),
            **_calls(calls, workload, left, right),
        }
        if from_text:
            workload = replace(workload, peers=("scan",))
        contenders |= {peer: _PEERS[peer](spark, left, right, folder) for peer in workload.peers}
        reported = ["join"] if from_text else list(workload.targets)
        row_hash = _hash_as_text if workload.left.shape is data.wide_dicts else hash
        optional = [call for call in calls if call not in reported]
        timings = race(sc, contenders, repeats, optional, row_hash)
        results = [_result(name, call, workload, timings) for call in reported]
        stock = simulated_seconds(sc, timings["stock"])
    if workload.is_skewed and not from_text:
        for result, seconds in zip(results, _simulated(workload)):
            note = f"simulated on {SIMULATED_SLOTS} slots {seconds:.1f} s, stock {stock:.1f} s"
            result.notes.append(note)
    return results


def _simulated(workload: Workload) -> list[float]:
    """Each call's time on a cluster, from the tasks that it plans when told of so many slots."""
    with spark_session(parallelism=SIMULATED_SLOTS) as spark:
        sc = spark.sparkContext
        inputs = workload.left.cached(sc), workload.right.cached(sc)
        timings = race(sc, _calls(workload.targets, workload, *inputs), repeats=1)
        return [simulated_seconds(sc, timing) for timing in timings.values()]


def _calls(
    names: Iterable[str], workload: Workload, left: RDD[Any], right: RDD[Any]
) -> dict[str, Callable[[], Any]]:
    count = workload.partitions
    return {name: partial(getattr(sj, name), left, right, num_partitions=count) for name in names}


def _hash_as_text(row: Any) -> int:
    return hash(repr(row))


def _result(name: str, call: str, workload: Workload, timings: Mapping[str, Timing]) -> Result:
    own, stock = timings[call], timings["stock"]
    result = Result(name, call, own.seconds, stock.seconds)
    plan, target = sj.explain(own.result), workload.targets[call]
    if target:
        result.notes.append(at_least("speed-up", result.speedup, target))
    if call == "join":
        result.call = f"join ({plan.strategy})"
        if workload.rivals:
            result.best_forced = _against_best_forced(timings)
    for peer in workload.peers:
        ratio = own.seconds / timings[peer].seconds
        note = f"{ratio:.2f}x the time of {peer}"
        result.notes.append(at_most(note, ratio, 1.15) if peer.startswith("hand") else note)
    if call == "bloom_join":
        share = 100 * plan.metrics.rows_shuffled / (workload.left.rows + workload.right.rows)
        result.notes.append(at_most(f"{share:.1f}% of rows shuffled", share, 6, "%"))
    if workload.is_skewed:
        balance = f"fullest task {own.fullest:.2f}x the mean"
        if call == "shuffle_join":
            result.notes.append(f"{balance}, stock's {stock.fullest:.1f}x")
        else:
            result.notes.append(at_most(balance, own.fullest, BALANCE_TARGET))
    return result


def _against_best_forced(timings: Mapping[str, Timing]) -> str:
    best = min((call for call in FORCED if call in timings), key=lambda call: timings[call].seconds)
    ratio = timings["join"].seconds / timings[best].seconds
    return at_most(f"{ratio:.2f}x `{best}`", ratio, CHOOSER_TARGET)


def _scan(spark: SparkSession, left: RDD[Any], right: RDD[Any], folder: Path) -> Callable[[], None]:
    def scan() -> None:
        left.count()
        right.count()

    return scan


def _spark_sql(
    spark: SparkSession, left: RDD[Any], right: RDD[Any], folder: Path
) -> Callable[[], None]:
    paths = [str(folder / "left.parquet"), str(folder / "right.parquet")]
    for rdd, path, side in zip((left, right), paths, "lr"):
        rows = rdd.map(lambda pair: (pair[0], *pair[1]))
        spark.createDataFrame(
            rows, f"k long, {side}1 long, {side}2 double, {side}3 string"
        ).write.parquet(path)

    def join() -> None:
        # count() would let Spark SQL leave the values unread.
        joined = spark.read.parquet(paths[0]).join(spark.read.parquet(paths[1]), "k")
        joined.write.format("noop").mode("overwrite").save()

    join()
    return join


def _hand_broadcast(
    spark: SparkSession, left: RDD[Any], right: RDD[Any], folder: Path
) -> Callable[[], RDD[Any]]:
    def join() -> RDD[Any]:
        shared = spark.sparkContext.broadcast(right.collectAsMap())

        def probe(rows: Any) -> Any:
            table = shared.value
            return ((key, (value, table[key])) for key, value in rows if key in table)

        return left.mapPartitions(probe)

    return join


_PEERS = {"scan": _scan, "Spark SQL": _spark_sql, "hand-broadcast dict": _hand_broadcast}


def reuse(repeats: int) -> list[Result]:
    """Uniform, with both sides laid out beforehand; and after how many joins that has paid."""
    with spark_session() as spark:
        sc = spark.sparkContext
        inputs = UNIFORM.left.cached(sc), UNIFORM.right.cached(sc)
        laid_out: list[RDD[Any]] = []

        def lay_out() -> None:
            for rdd in laid_out:
                rdd.unpersist()
            ranges = sj.RangePartitioner.fit(*inputs, num_partitions=8)
            laid_out[:] = [ranges.partition(rdd).cache() for rdd in inputs]
            for rdd in laid_out:
                rdd.count()

        placed = [rdd.partitionBy(8).cache() for rdd in inputs]
        for rdd in placed:
            rdd.count()
        contenders = {
            "lay out": lay_out,
            "stock": lambda: placed[0].join(placed[1], 8),
            "merge_join": lambda: sj.merge_join(*laid_out),
            "join": lambda: sj.join(*laid_out),
            "no layout": lambda: sj.shuffle_join(*inputs, num_partitions=8),
        }
        timings = race(sc, contenders, repeats)
        results = []
        for call in ("merge_join", "join"):
            result = Result("reuse", call, timings[call].seconds, timings["stock"].seconds)
            stages = len(stage_durations(sc, timings[call]))
            result.notes += [at_least("speed-up", result.speedup, 4), f"{stages} stage in all"]
            results.append(result)
        results[1].best_forced = _against_best_forced(timings)
        cost, saving = timings["lay out"].seconds, timings["no layout"].seconds - results[0].seconds
        paid = f"pays after {cost / saving:.1f} joins" if saving > 0 else "never pays"
        results[0].notes.append(f"laying out takes {cost:.1f} s and {paid}, against `shuffle_join`")
        return results
