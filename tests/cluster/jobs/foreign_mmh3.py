"""A driver whose build of mmh3 is for another platform than its executors'."""

import json
from pathlib import Path

import mmh3
from pyspark import SparkContext

import sparkjoins as sj

if __name__ == "__main__":
    foreign = Path("mmh3.cpython-311-darwin.so").absolute()
    foreign.write_bytes(b"not for this platform")
    mmh3.__file__, seen = str(foreign), {}
    with SparkContext() as sc:
        patterned = sc.range(3000, numSlices=2).keyBy(lambda n: 8 * n)
        for name in ("join", "skew_join", "bloom_join"):
            how = "inner" if name == "bloom_join" else "full"
            try:
                seen[name] = getattr(sj, name)(patterned, patterned, how).count()
            except sj.JoinError as error:
                seen[name] = str(error)
    Path("seen.json").write_text(json.dumps(seen))
