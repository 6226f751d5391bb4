"""Inputs, and ways to see what Spark really did."""

import re
import uuid
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import pytest

import sparkjoins as sj

NAN = float("nan")
_TALLIES = TemporaryDirectory()

STRATEGIES = {
    "auto": sj.join,
    "shuffle": sj.shuffle_join,
    "broadcast-left": partial(sj.broadcast_join, side="left"),
    "broadcast-right": partial(sj.broadcast_join, side="right"),
    "bloom": sj.bloom_join,
    "skew": partial(sj.skew_join, num_partitions=4),
    "merge": sj.merge_join,
}
every_strategy = pytest.mark.parametrize("join", STRATEGIES.values(), ids=STRATEGIES)
every_hash_strategy = pytest.mark.parametrize(
    "join", [pytest.param(join, id=name) for name, join in STRATEGIES.items() if name != "merge"]
)


def messy_rows(seed, count, hot):
    """Repeated keys, lone keys, null keys, and `hot` keys that take a third of the rows."""
    random = Random(seed)
    keys = [*range(seed, seed + count // 3), None, NAN, float(seed + 1)]
    return [
        (random.choice(hot if random.random() < 0.35 else keys), random.randrange(1000))
        for _ in range(count)
    ]


def shuffles_since(rdd, *inputs):
    """The number of shuffles in Spark's lineage of `rdd` that are not in the inputs' own."""
    return len(_shuffles_behind(rdd).difference(*map(_shuffles_behind, inputs)))


def _shuffles_behind(rdd):
    seen, shuffles, pending = set(), set(), [rdd._jrdd.rdd()]
    while pending:
        node = pending.pop()
        if node.id() in seen:
            continue
        seen.add(node.id())
        dependencies = node.dependencies()
        for dependency in map(dependencies.apply, range(dependencies.size())):
            if dependency.getClass().getSimpleName() == "ShuffleDependency":
                shuffles.add(dependency.shuffleId())
            pending.append(dependency.rdd())
    return shuffles


@contextmanager
def jobs_run(sc):
    """Gives a list, which afterwards holds the ids of the jobs that the block ran."""
    group, ids = uuid.uuid4().hex, []
    sc.setLocalProperty("spark.jobGroup.id", group)
    try:
        yield ids
    finally:
        sc.setLocalProperty("spark.jobGroup.id", None)
    sc._jsc.sc().listenerBus().waitUntilEmpty()
    ids += sc.statusTracker().getJobIdsForGroup(group)


class Tally:
    """Counts through a file, since a sampling job adds nothing to an accumulator."""

    def __init__(self):
        self._path = Path(_TALLIES.name) / uuid.uuid4().hex
        self._path.touch()

    def count(self, rows):
        with self._path.open("ab", buffering=0) as file:
            for row in rows:
                file.write(b".")
                yield row

    @property
    def value(self):
        return self._path.stat().st_size


def counting(rdd):
    """The same RDD, and a tally of how many of its rows have been evaluated."""
    evaluated = Tally()
    return rdd.mapPartitions(evaluated.count, preservesPartitioning=True), evaluated


def rows_per_partition(rdd):
    return rdd.mapPartitions(lambda rows: [sum(1 for _ in rows)]).collect()


def fullest(counts):
    return max(counts) * len(counts) / sum(counts)


def obeys_its_partitioner(rdd):
    """Asked of the workers, whose hash seed is the one that counts."""
    partitioner = rdd.partitioner

    def strays(index, rows):
        return [key for key, _ in rows if key == key and partitioner(key) != index]

    return rdd.mapPartitionsWithIndex(strays).collect() == []


def stored_rdds(sc):
    return set(sc._jsc.getPersistentRDDs())


def said(caplog):
    """The log's messages, without the lines that they name."""
    return [re.sub(r"^\S+\.py:\d+: ", "", message) for message in caplog.messages]
