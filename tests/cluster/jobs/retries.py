"""Every call that spreads rows loses a shuffle file part way, with values that never repeat."""

import json
import os
import sys
import time
import uuid
from collections import Counter
from functools import partial
from itertools import combinations, product
from pathlib import Path

import numpy as np
from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

import sparkjoins as sj

ROWS, TASKS = 3000, 4
IDS = range(ROWS)


def changing(sc, partitions, key=lambda n: 0, rows=ROWS):
    """(key, (id, fresh text, array)), in another order each time."""
    tagged = sc.range(rows, numSlices=partitions).map(
        lambda n: (key(n), (n, uuid.uuid4().hex, np.full(2, n)))
    )
    return tagged.mapPartitions(lambda some: sorted(some, key=lambda row: row[1][1]))


def first_id(row):
    return row[1][0][0]


def calls(sc, partitions):
    """Each call's ids, as an RDD and as they should be."""
    hot, one = changing(sc, partitions), sc.parallelize([(0, (0, None))], 1)
    nulls = changing(sc, partitions, lambda n: None)
    few, count = changing(sc, partitions, rows=120), {"num_partitions": TASKS}
    moved = {"broadcast_limit": 0, **count}
    joins = {
        "join": lambda: sj.join(changing(sc, partitions, rows=10 * ROWS), one, "full", **count),
        "skew_join": lambda: sj.skew_join(hot, one, "full", **count),
        "named keys": lambda: sj.bloom_join(hot, one, "left", hot_keys={0: (ROWS, 1)}, **count),
        "null keys": lambda: sj.shuffle_join(nulls, one, "left", match_nulls=False, **count),
        "cogroup": lambda: sj.cogroup(nulls, match_nulls=False, **count).mapValues(
            lambda it: it[0]
        ),
        "join_all": lambda: sj.join_all(
            [changing(sc, partitions, rows=10 * ROWS), one, one], **moved
        ),
        "broadcast_join": lambda: sj.broadcast_join(
            hot, one, side="right", num_partitions=partitions + 3
        ),
        "asof_join": lambda: sj.asof_join(
            changing(sc, partitions, rows=10 * ROWS),
            one,
            left_time=lambda v: v[0] if v[0] % 2 else None,
            right_time=0,
            **moved,
        ),
        "interval_join": lambda: sj.interval_join(
            changing(sc, partitions, rows=10 * ROWS),
            one,
            "left",
            left_start=lambda v: v[0] if v[0] % 2 else None,
            right_start=0,
            right_end=1,
            **moved,
        ),
        "sj.broadcast": lambda: sj.join(hot, sj.broadcast(one), num_partitions=partitions + 3),
    }
    for name, join in joins.items():
        many = name in ("join", "join_all", "asof_join", "interval_join")
        yield name, lambda join=join: join().map(first_id), range(10 * ROWS) if many else IDS
    yield (
        "self_pairs",
        lambda: sj.self_pairs(changing(sc, partitions, rows=400), order_by=0, **count).map(
            lambda row: (row[1][0][0], row[1][1][0])
        ),
        combinations(range(400), 2),
    )
    yield (
        "cross_join",
        lambda: sj.cross_join(few, few, **moved).map(lambda row: (row[0][1][0], row[1][1][0])),
        product(range(120), repeat=2),
    )
    table = SparkSession(sc).range(4 * ROWS, numPartitions=2)
    yield (
        "pushed filter",
        lambda: sj.bloom_join(table, changing(sc, partitions, int), left_on="id", **count).map(
            first_id
        ),
        IDS,
    )
    facts = changing(sc, partitions, rows=10 * ROWS)
    yield (
        "star_join",
        lambda: sj.star_join(facts, {"one": sj.Dimension(one, left_on=0)}, **moved).map(
            lambda row: row.fact[1][0]
        ),
        range(10 * ROWS),
    )
    versioned = sj.Dimension(one, left_on=0, at=lambda row: row[1][0], valid_from=0, valid_to=1)
    yield (
        "versions",
        lambda: sj.star_join(facts, {"one": versioned}, **moved).map(lambda row: row.fact[1][0]),
        range(10 * ROWS),
    )


def lose_shuffle_files(root, marks, count, index, rows):
    """The second task to finish deletes the largest files of the last shuffle."""
    rows = list(rows)
    (marks / str(index)).touch()
    if len(os.listdir(marks)) >= 2 and not (marks / "lost").exists():
        (marks / "lost").touch()
        last = max(root.rglob("shuffle_*.data"), key=lambda file: file.stat().st_mtime_ns)
        files = root.rglob(f"shuffle_{last.name.split('_')[1]}_*.data")
        for file in sorted(files, key=lambda file: -file.stat().st_size)[:count]:
            file.unlink()
    return rows


def outcome(sc, root, make, expected, drops_blocks, attempts=4):
    # An executor that lost a file is forgotten until its next heartbeat.
    while sc._jsc.sc().getExecutorMemoryStatus().size() < 3:
        time.sleep(0.05)
    rdd, marks = make(), root / uuid.uuid4().hex
    marks.mkdir()
    if drops_blocks:  # as if they had gone with their executor
        for stored in sc._jsc.getPersistentRDDs().values():
            stored.unpersist(True)
    sc.setJobGroup(marks.name, "")
    try:
        found = Counter(
            rdd.mapPartitionsWithIndex(
                partial(lose_shuffle_files, root, marks, None if drops_blocks else 1)
            ).collect()
        )
    except Exception as error:
        return "UnstableInputError" if "UnstableInputError" in str(error) else str(error)[:2000]
    sc._jsc.sc().listenerBus().waitUntilEmpty()
    tracker = sc.statusTracker()
    jobs = map(tracker.getJobInfo, tracker.getJobIdsForGroup(marks.name))
    stages = [tracker.getStageInfo(stage) for job in jobs for stage in job.stageIds]
    if not any(stage and stage.currentAttemptId for stage in stages):
        # The files went after the last task that needs them had started, so nothing was tested.
        if attempts > 1:
            return outcome(sc, root, make, expected, drops_blocks, attempts - 1)
        return "no stage ran again"
    return "right" if found == Counter(expected) else "wrong rows"


def main(root, situations):
    conf = SparkConf().set("spark.shuffle.io.maxRetries", "0").set("spark.ui.enabled", "false")
    conf.set("spark.local.dir", str(root)).set("spark.scheduler.minRegisteredResourcesRatio", "1")
    # Each deleted file can cost its stage an attempt, and Spark gives up after four.
    conf.set("spark.stage.maxConsecutiveAttempts", "20").set("spark.locality.wait", "0")
    conf.set("spark.task.maxFailures", "3")
    conf.set("spark.executor.heartbeatInterval", "200ms")
    seen = {}
    with SparkContext("local-cluster[2,1,1024]", conf=conf) as sc:
        for situation in situations:
            partitions, drops_blocks = int(situation.split()[0]), "no blocks" in situation
            seen[situation] = {
                name: outcome(sc, root, make, ids, drops_blocks)
                for name, make, ids in calls(sc, partitions)
            }
    (root / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(Path.cwd(), sys.argv[1:])
