"""What an editor and `help()` are told."""

import inspect
import re
from pathlib import Path

import pytest

import sparkjoins as sj

PROGRAM = """
from pyspark import RDD
import sparkjoins as sj

def job(pay: RDD[tuple[str, int]], homes: RDD[tuple[str, str]], sales: RDD[dict[str, int]]) -> None:
    inner: RDD[tuple[str, tuple[int, str]]] = sj.join(pay, homes, num_partitions=2)
    kept: RDD[tuple[str, int]] = sj.bloom_join(pay, homes, "anti", error_rate=0.1)
    filled: RDD[tuple[str, tuple[int, str]]] = sj.join(pay, homes, "left", missing="?")
    sj.join(pay, homes, how="left").map(lambda row: row[1][0] + len(row[1][1] or ""))
    sj.shuffle_join(sales, sales, on="sku").map(lambda row: row[1][0]["sku"] + 1)
    sj.join(sales, homes, "left", left_on="sku").map(lambda row: row[1][0]["sku"] + 1)
    sj.join(sales, sj.broadcast(sales, on="sku"), on="sku", validate="m:1")
    sj.interval_join(pay, homes, "full", left_start=int, right_start=0, right_end=1)
    sj.join(pay, homes, "sideways")  # refused
    sj.join(pay, homes, num_partition=2)  # refused
    sj.join(pay, homes, validate="1:2")  # refused
    sj.shuffle_join(pay, homes, broadcast_limit="1g")  # refused
    sj.join_all([pay, homes], "right")  # refused
    sj.join(pay, homes, "left").map(lambda row: row[1][1].upper())  # refused
    sj.skew_join(pay, homes, "full").map(lambda row: row[1][0] + 1)  # refused
    sj.join(sales, sales, "right", on="sku").map(lambda row: row[1][0]["sku"])  # refused
"""


def test_mypy_refuses_exactly_the_wrong_lines(tmp_path, monkeypatch):
    mypy = pytest.importorskip("mypy.api")
    monkeypatch.chdir(Path(sj.__file__).parent.parent)
    (tmp_path / "job.py").write_text(PROGRAM)
    report, _, _ = mypy.run([str(tmp_path / "job.py")])
    refused = {int(line) for line in re.findall(r"job\.py:(\d+): error", report)}
    lines = enumerate(PROGRAM.splitlines(), start=1)
    assert refused == {number for number, line in lines if line.endswith("# refused")}, report


def test_every_option_is_in_its_calls_signature():
    calls = [getattr(sj, name) for name in sj.__all__ if inspect.isfunction(getattr(sj, name))]
    kinds = {it.kind for call in calls for it in inspect.signature(call).parameters.values()}
    assert inspect.Parameter.VAR_KEYWORD not in kinds
    assert {"on", "validate", "error_rate"} <= set(inspect.signature(sj.bloom_join).parameters)
