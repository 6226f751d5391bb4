import pytest

from tests.cluster.support import run_job

pytestmark = pytest.mark.cluster

SITUATIONS = ["1 partition", "1 partition, no blocks kept", "8 partitions, no blocks kept"]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("retries")
    return run_job("retries", folder, *SITUATIONS, SPARK_LOCAL_DIRS=str(folder))


def test_a_lost_shuffle_file_changes_no_row(seen):
    assert len(seen["1 partition"]) == 15
    assert seen["1 partition"] == dict.fromkeys(seen["1 partition"], "right")


def test_values_that_change_within_one_partition_are_an_error_once_their_copy_is_lost_too(seen):
    outcomes = seen["1 partition, no blocks kept"]
    not_by_value = dict.fromkeys(["asof_join", "interval_join", "pushed filter"], "right")
    assert outcomes == {**dict.fromkeys(outcomes, "UnstableInputError"), **not_by_value}


def test_rows_in_enough_partitions_need_no_copy(seen):
    outcomes = seen["8 partitions, no blocks kept"]
    # More tasks than partitions can only be filled by value.
    by_value = dict.fromkeys(["broadcast_join", "sj.broadcast"], "UnstableInputError")
    assert outcomes == {**dict.fromkeys(outcomes, "right"), **by_value}


def test_install_gives_stocks_rows_with_spills_and_lost_shuffle_files(tmp_path):
    seen = run_job("dropin_retries", tmp_path, SPARK_LOCAL_DIRS=str(tmp_path))
    assert len(seen) == 8
    assert seen == dict.fromkeys(seen, True)
