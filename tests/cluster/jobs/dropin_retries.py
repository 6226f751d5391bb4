"""Stock's calls under install(), in workers that must spill, after their shuffle files are lost."""

import json
from operator import add
from pathlib import Path

from pyspark import SparkConf, SparkContext

import sparkjoins as sj

CALLS = {
    "few keys": lambda rows: rows.map(lambda row: (row[0] % 7, row[1])).groupByKey(),
    "many keys": lambda rows: rows.groupByKey(),
    "distinct": lambda rows: rows.keys().distinct().keyBy(int),
    "large totals": lambda rows: (
        rows.filter(lambda row: row[0] < 40)
        .map(lambda row: (row[0] % 2, [row[1]] * 3000))
        .reduceByKey(add)
    ),
    "join": lambda rows: rows.fullOuterJoin(rows.filter(lambda row: row[0] % 3)),
    "cached groups": lambda rows: (
        rows.groupByKey(2).cache().join(rows, 2).mapValues(lambda it: (sorted(it[0]), it[1]))
    ),
    "partitionBy": lambda rows: rows.partitionBy(3),
    "sort": lambda rows: rows.sortByKey(False, 3),
}


def contents(name, rdd):
    """By partition. A cluster fetches a key's values in any order, and so does a retry."""
    rows = rdd.mapValues(lambda it: sorted(it) if name.endswith(("keys", "totals")) else it)
    return [it if name == "sort" else sorted(it, key=repr) for it in rows.glom().collect()]


def main(root):
    conf = SparkConf().setAll([("spark.ui.enabled", "false"), ("spark.local.dir", str(root))])
    conf.set("spark.stage.maxConsecutiveAttempts", "20")
    seen = {}
    with SparkContext("local[2]", conf=conf) as sc:
        rows = sc.range(80_000, numSlices=2).map(lambda n: (n * 7919 % 70_001, n))
        expected = {name: contents(name, call(rows)) for name, call in CALLS.items()}
        sc._conf.set("spark.python.worker.memory", "1m")
        for name, call in CALLS.items():
            with sj.install():
                result = call(rows)
            before = contents(name, result)
            lost = list(root.rglob("shuffle_*.data"))
            for file in lost:
                file.unlink()
            seen[name] = bool(lost) and before == contents(name, result) == expected[name]
    (root / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(Path.cwd())
