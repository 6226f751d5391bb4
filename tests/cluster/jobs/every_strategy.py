"""A user's job. It imports nothing of the tests, so it runs wherever sparkjoins does."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

from pyspark import SparkContext


def main(sc, strategies):
    def importable(_):
        return [name for name in ("sparkjoins", "mmh3") if find_spec(name)]

    seen = {"on executors": sorted(set(sc.range(4, numSlices=4).flatMap(importable).collect()))}
    import sparkjoins as sj

    left = sc.range(600, numSlices=3).map(lambda n: (n if n % 2 else 1, n))
    right = sc.range(0, 600, 3, numSlices=2).map(lambda n: (n + 1, -n))
    for name in strategies:
        seen[name] = sorted(getattr(sj, name)(left, right, num_partitions=3).collect())
    Path("seen.json").write_text(json.dumps({**seen, "imported from": sj.__file__}))


if __name__ == "__main__":
    with SparkContext() as context:
        main(context, sys.argv[1:])
