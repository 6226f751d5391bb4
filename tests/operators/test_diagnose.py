import json
from collections import Counter
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import pytest

import sparkjoins as sj
from tests import naive
from tests.support import jobs_run, messy_rows

NOON = datetime(2024, 1, 1, 12)
EAST = timezone(timedelta(hours=2))


@pytest.mark.parametrize("match_nulls", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_counts_are_the_naive_ones(sc, seed, match_nulls):
    inputs = messy_rows(seed, 900, [-1, (1, None)]), messy_rows(seed + 100, 600, [-1, -3])
    with jobs_run(sc) as jobs:
        report = sj.diagnose(
            *(sc.parallelize(it, 2) for it in inputs), match_nulls=match_nulls, memory_limit="12k"
        )
    assert len(jobs) == 1
    pairs = Counter(key for key, _ in naive.join(*inputs, match_nulls=match_nulls))
    assert report.pairs == sum(pairs.values())
    assert [it.left_rows * it.right_rows for it in report.multiplying_keys] == [
        n for _, n in pairs.most_common(5)
    ]
    for side, rows, others in ((report.left, *inputs), (report.right, *inputs[::-1])):
        keys = naive.by_key(rows, match_nulls)
        unmatched = [key for key, _ in naive.join(rows, others, "anti", match_nulls=match_nulls)]
        assert (side.rows, side.distinct_keys, side.unmatched_rows) == (
            len(rows),
            len(keys),
            len(unmatched),
        )
        assert side.null_keys == sum(naive.matches_nothing(key, False) for key, _ in rows)
        assert side.repeated_keys == sum(len(values) > 1 for values in keys.values())
        assert len(side.unmatched_examples) == 5
        assert set(side.unmatched_examples) <= set(unmatched)


def hints(sc, left, right, **options):
    inputs = (sc.parallelize([(key, 0) for key in keys], 1) for keys in (left, right))
    return sj.diagnose(*inputs, num_partitions=1, **options).hints


@pytest.mark.parametrize(
    ("words", "key", "near", "far"),
    [
        ("letter case", "Oslo", "OSLO", "Olso"),
        ("letter case", (1, "a"), (1, "A"), (2, "A")),
        ("stray spaces", "Oslo", " Oslo\t", "Os lo"),
        ("leading zeros", "007", "7", "700"),
        ("decimal point", "123.0", "123", "123.5"),
        ("decimal point", "1.50", "1.5", "1.05"),
        ("byte-order mark", "\ufeffid", "id", "ids"),
        ("in letter case and by leading zeros", ("a", "01"), ("A", "1"), ("A", "2")),
        ("by stray spaces and in letter case", "Oslo ", "oslo", "Olso"),
        ("text against a number", "12", 12, "13"),
        ("text against bytes", "a", b"a", "b"),
        ("Decimal against a float", Decimal("0.1"), 0.1, 0.2),
        ("naive time", NOON, NOON.replace(tzinfo=EAST), NOON.replace(hour=9, tzinfo=EAST)),
        ("naive time", NOON, NOON.replace(hour=14, tzinfo=EAST), NOON.replace(hour=14)),
        ("order of their fields", (1, 2), (2, 1), (2, 3)),
    ],
)
def test_a_near_miss_is_named_and_nothing_else_is(sc, words, key, near, far):
    (hint,) = hints(sc, [key], [near])
    assert words in hint
    assert repr(key) in hint
    assert hints(sc, [key], [far]) == []


def test_two_unicode_forms_are_shown_so_that_they_differ(sc):
    (hint,) = hints(sc, ["caf\xe9"], ["cafe\u0301"])
    assert r"only in their Unicode form, such as 'caf\xe9' on the left and 'cafe\u0301'" in hint
    assert hints(sc, ["caf\xe9"], ["cafe"]) == []


def test_keys_that_all_match_need_no_hint_however_alike(sc):
    assert hints(sc, ["a", "A", "1", 1], ["a", "A", "1", 1]) == []


@pytest.mark.parametrize(
    ("words", "firing", "quiet", "options"),
    [
        ("types are never equal", (["a"], [1]), (["a", 2], [1]), {}),
        ("Null keys match each other", ([None], [None]), ([None], [1]), {}),
        ("match nothing under", ([None], [None]), ([None], [1]), {"match_nulls": False}),
        ("repeat on both sides", ([1, 1], [1, 1]), ([1, 1], [1]), {}),
    ],
)
def test_the_other_hints_fire_and_stay_quiet(sc, words, firing, quiet, options):
    (hint,) = hints(sc, *firing, **options)
    assert words in hint
    assert hints(sc, *quiet, **options) == []


def test_it_builds_no_pair_and_keys_stay_text(sc):
    key = "<script>\n$x$"
    rows = sc.range(100_000, numSlices=2).map(lambda n: {"k": key if n else key.upper()})
    report = sj.diagnose(rows, rows.filter(lambda row: row["k"] == key), on="k")
    assert report.pairs == 99_999**2
    assert "9,999,800,001 rows" in str(report)
    assert key not in str(report)
    assert "<script" not in report._repr_html_().lower()
    assert "&lt;script&gt;" in report._repr_html_()
    assert json.loads(json.dumps(report.to_dict()))["left"]["unmatched_examples"] == [
        repr(key.upper())
    ]
