import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkjoins.kernels.keys.bloom import BloomFilter, BloomShape, union

hashes = st.lists(st.integers(-(2**63), 2**63 - 1))


def filled(shape, keys):
    bloom = BloomFilter(shape)
    bloom.add(keys)
    return bloom


@given(hashes, hashes, st.sampled_from([0.5, 0.01, 1e-9]), st.sampled_from([0, 64, 1 << 20]))
def test_merged_filters_have_no_false_negative(first, second, error_rate, most_bytes):
    shape = BloomShape.fit(len(first) + len(second), error_rate, most_bytes)
    merged = union(filled(shape, first).to_bytes(), filled(shape, second).to_bytes())
    assert all(BloomFilter(shape, merged).might_contain(first + second))
    assert shape.size <= max(most_bytes, 8)


@pytest.mark.parametrize("error_rate", [0.3, 0.05, 0.01, 0.005, 0.001])
def test_the_false_positive_rate_is_a_little_under_the_one_asked_for(error_rate):
    bloom = filled(BloomShape.fit(20_000, error_rate, 1 << 30), range(0, 160_000, 8))
    measured = sum(bloom.might_contain(range(10**6, 10**6 + 300_000))) / 300_000
    assert 0.4 * error_rate < measured < error_rate
