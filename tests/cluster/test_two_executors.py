import sys

import pytest

from tests.cluster.support import STRATEGIES, run_job

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    return run_job("two_executors", folder, SPARK_LOCAL_DIRS=str(folder))


@pytest.mark.parametrize(
    "join", [*STRATEGIES, "one side placed by Spark", "both sides placed by Spark"]
)
def test_keys_that_hold_none_and_classes_from_main_lose_no_row(seen, join):
    assert seen["odd keys"][join]


@pytest.mark.parametrize("join", STRATEGIES)
def test_losing_an_executor_changes_no_row(seen, join):
    assert seen["lost executors"][join]


def test_a_hash_that_differs_between_executors_loses_no_row_in_silence(seen):
    outcomes = seen["unstable hashes"]
    assert outcomes["broadcast_join"] == 400
    assert set(outcomes.values()) <= {400, "named"}


def test_a_result_is_recomputable_after_release(seen):
    assert seen["after release"] == [2000] * 3


def test_an_input_that_spark_partitioned_is_searched_for_strays_once_at_most(seen):
    assert seen["searches"] == [int(sys.version_info < (3, 12)), 0]


def test_salts_survive_a_partial_retry_and_metrics_count_it_once(seen):
    retry = seen["retry"]
    assert retry["runs of map 0"] > 1
    assert retry["rows are right"]
    assert retry["rows shuffled"] == 4000 + 8


def test_the_partial_retry_would_catch_a_salt_by_position(seen):
    assert not seen["retry by position"]["rows are right"]


def test_a_later_application_joins_saved_layouts_with_no_shuffle(seen):
    later = seen["later application"]
    assert later["shuffles"] == 0
    assert later["rows"] == [[n, f"/{n}", n] for n in range(300)]


def test_install_keeps_the_partition_count_with_no_default_parallelism(seen):
    assert seen["later application"]["partitions under install"] == [6, 6]
