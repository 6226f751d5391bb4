"""One Spark for the tests and for the examples in docstrings."""

import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent

os.environ["PYSPARK_PYTHON"] = sys.executable
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=120,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    session = (
        SparkSession.builder.master("local[*]")
        .config("spark.default.parallelism", 2)  # the same plans on every machine
        .config("spark.sql.shuffle.partitions", 2)
        .config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("warehouse")))
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        # Workers unpickle the tests' functions by name.
        .config(
            "spark.executorEnv.PYTHONPATH", os.pathsep.join(map(str, [ROOT, ROOT / "examples"]))
        )
        .getOrCreate()
    )
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def sc(spark):
    return spark.sparkContext


@pytest.fixture(autouse=True)
def _context_for_doctests(request, doctest_namespace):
    examples = getattr(getattr(request.node, "dtest", None), "examples", [])
    if any("sc." in example.source for example in examples):
        doctest_namespace["sc"] = request.getfixturevalue("sc")
