"""Under install(), a PySpark that has changed costs speed, and never the job."""

import logging
import subprocess
import sys
import weakref
from operator import add
from pathlib import Path

import pyspark
import pytest
from pyspark import RDD

import sparkjoins as sj
from sparkjoins.dropin import install
from sparkjoins.spark import probe
from tests.support import said

STOCK_DISTINCT, STOCK_JOIN = RDD.distinct, RDD.join


@pytest.fixture(autouse=True)
def _log(caplog):
    caplog.set_level(logging.INFO, "sparkjoins")


@pytest.fixture
def rows(sc):
    return sc.parallelize([(1, 2), (1, 2), (3, 4)], 2)


def test_a_private_name_is_missing(sc, rows, monkeypatch, caplog):
    monkeypatch.setattr(probe, "_findings", weakref.WeakKeyDictionary())
    monkeypatch.setattr(install, "_warned", weakref.WeakSet())
    monkeypatch.delattr(sc, "_temp_dir")
    with sj.install():
        assert rows.reduceByKey(add).collectAsMap() == {1: 4, 3: 4}
        assert rows.join(rows).count() == 5
    assert f"join is left to stock: PySpark {pyspark.__version__} lacks" in caplog.text
    assert "taken over" not in caplog.text
    (warning,) = [it.getMessage() for it in caplog.records if it.levelno == logging.WARNING]
    assert "_temp_dir" in warning


WITHOUT_PRIVATE_IMPORTS = """
import sys, pyspark, pyspark.sql, pyspark.shuffle
from pyspark import accumulators, serializers

rdd = sys.modules["pyspark.rdd"]
del rdd.Partitioner, rdd.PipelinedRDD, rdd.portable_hash, accumulators._accumulatorRegistry
del serializers.UTF8Deserializer, serializers.NoOpSerializer, pyspark.shuffle.get_used_memory

import sparkjoins as sj
from sparkjoins.spark.probe import missing_internals

sj.install()
print(missing_internals(object.__new__(pyspark.SparkContext)))
"""


def test_importing_and_installing_survive_missing_private_imports():
    command, root = [sys.executable, "-c", WITHOUT_PRIVATE_IMPORTS], Path(sj.__file__).parents[1]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert "pyspark.rdd.Partitioner" in done.stdout
    assert "pyspark.accumulators._accumulatorRegistry" in done.stdout
    assert "get_used_memory" not in done.stdout


def test_a_new_parameter_is_left_to_stock_only_when_given(rows, monkeypatch, caplog):
    def distinct(self, keys_only=False, numPartitions=None):
        return STOCK_DISTINCT(self.keys() if keys_only else self, numPartitions)

    monkeypatch.setattr(RDD, "distinct", distinct)
    with sj.install():
        ours = rows.distinct(numPartitions=3)
        assert said(caplog)[-1] == "distinct is taken over."
        assert (ours.getNumPartitions(), sorted(ours.collect())) == (3, [(1, 2), (3, 4)])
        assert sorted(rows.distinct(True).collect()) == [1, 3]
        assert sorted(rows.distinct(keys_only=True).collect()) == [1, 3]
    why = "distinct is left to stock: it was given keys_only, which we do not know."
    assert said(caplog).count(why) == 2


def test_reordered_parameters_are_forwarded_by_name(rows, monkeypatch, caplog):
    monkeypatch.setattr(RDD, "join", lambda self, numPartitions, other: None)
    with sj.install():
        joined = rows.join(3, rows)
    assert (joined.getNumPartitions(), joined.count()) == (3, 5)


def test_a_renamed_parameter(rows, monkeypatch, caplog):
    monkeypatch.setattr(RDD, "join", lambda self, other, tasks=3: STOCK_JOIN(self, other, tasks))
    with sj.install():
        assert rows.join(rows).getNumPartitions() == 3
    assert "join is left to stock: it takes no numPartitions" in caplog.text


def test_a_method_that_rdd_no_longer_has(rows, monkeypatch, caplog):
    monkeypatch.delattr(RDD, "groupWith")
    with sj.install():
        assert not hasattr(RDD, "groupWith")
        rows.join(rows)
    sj.uninstall()
    assert "groupWith is left to stock: RDD lacks it" in caplog.text
    assert "join is taken over." in said(caplog)


@pytest.mark.parametrize(
    "call",
    [lambda it: it.join(), lambda it: it.distinct(1, 2), lambda it: it.groupByKey(tasks=2)],
    ids=["too few", "too many", "misnamed"],
)
def test_a_wrong_call_raises_stocks_own_error(rows, call):
    with pytest.raises(TypeError) as stock:
        call(rows)
    with sj.install(), pytest.raises(TypeError) as ours:
        call(rows)
    assert str(ours.value) == str(stock.value)
    assert ours.value.__context__ is None


def test_the_log_has_one_record_for_each_call_and_names_its_line(sc, caplog):
    rows = sc.parallelize([(1, 1)], 1)
    with sj.install(), caplog.at_level("INFO", "sparkjoins"):
        rows.reduceByKey(max).groupByKey()
    assert said(caplog) == [
        "reduceByKey is taken over.",
        "groupByKey is left to stock: no row has to move.",
    ]
    assert all("test_fallback.py:" in message for message in caplog.messages)
