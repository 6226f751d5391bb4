import json
import shutil
from datetime import date
from pathlib import Path

import pytest

import sparkjoins as sj
from tests.support import counting, shuffles_since

FIXTURES = Path(__file__).parent.parent / "fixtures"
ROWS = [(n, f"v{n}") for n in range(10, 100)]


@pytest.fixture(scope="module")
def laid_out(sc):
    return sj.RangePartitioner([5, 39, 69]).partition(sc.parallelize(ROWS[::-1], 2)).cache()


@pytest.fixture(scope="module")
def original(laid_out, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "layout"
    sj.save(laid_out, path)
    return path


@pytest.fixture
def saved(original, tmp_path):
    """A copy as another file system would hold it, with no checksum files."""
    return Path(shutil.copytree(original, tmp_path / "layout", ignore=shutil.ignore_patterns(".*")))


def part(folder, number):
    return sorted(folder.glob("data-*/part-*"))[number]


def test_what_was_saved_comes_back_in_its_layout(sc, laid_out, tmp_path):
    path = tmp_path / "a, b [1] {x} *?%20 é"
    sj.save(laid_out.mapValues(lambda v: (v, sj.MISSING)), path)
    loaded = sj.load(sc, path)
    assert loaded.mapValues(lambda v: v[0]).glom().collect() == laid_out.glom().collect()
    assert loaded.first()[1][1] is sj.MISSING
    result = sj.merge_join(loaded, laid_out)
    assert shuffles_since(result, laid_out) == 0
    assert result.count() == len(ROWS)


def test_format_1_opens_whole(sc):
    loaded = sj.load(sc, FIXTURES / "format-1")
    assert loaded.partitioner.partitionFunc == sj.RangePartitioner([("b", 1), ("b", 2), ("m", 0)])
    assert repr(loaded.glom().collect()) == repr(
        [
            [(None, "first"), (("a", None), date(2013, 1, 1)), (("b", 1), {"x": [1.5]})],
            [],
            [(("c", 3), sj.MISSING), (("c", 3), b"\x00\xff")],
            [(("é", 0), None), (float("nan"), "last")],
        ]
    )


def test_saving_never_overwrites_unasked(sc, laid_out, saved):
    with pytest.raises(sj.LayoutError, match="overwrite=True"):
        sj.save(laid_out, saved)
    sj.save(sj.load(sc, saved).mapValues(len), saved, overwrite=True)
    assert set(sj.load(sc, saved).values().collect()) == {3}
    assert len(list(saved.glob("data-*"))) == len(list(saved.glob("manifest*"))) == 1


def test_what_is_not_a_layout_is_never_overwritten(laid_out, tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    for path in (tmp_path, tmp_path / "thesis.txt"):
        with pytest.raises(sj.LayoutError, match="left alone"):
            sj.save(laid_out, path, overwrite=True)
    assert (tmp_path / "thesis.txt").read_text() == "years of work"


def test_a_failed_save_leaves_the_old_layout_whole(sc, laid_out, saved):
    with pytest.raises(Exception, match="ZeroDivisionError"):
        sj.save(laid_out.filter(lambda row: 1 / (row[0] - 99)), saved, overwrite=True)
    assert sj.load(sc, saved).collect() == ROWS
    assert len(list(saved.glob("data-*"))) == 1


def test_only_a_layout_can_be_saved(laid_out, tmp_path):
    with pytest.raises(sj.ArgumentError, match="range layout"):
        sj.save(laid_out.map(tuple), tmp_path)


def remove(path, folder):
    path.unlink()


def truncate(path, folder):
    path.write_bytes(path.read_bytes()[:-30])


def swap_for_another(path, folder):
    shutil.copy(part(folder, 1), path)


def flip_a_byte(path, folder):
    path.write_bytes(path.read_bytes().replace(b"v55", b"v56"))


@pytest.mark.parametrize("damage", [remove, truncate, swap_for_another, flip_a_byte])
def test_a_damaged_part_is_an_error_that_names_it(sc, saved, damage):
    victim = part(saved, 2)
    damage(victim, saved)
    with pytest.raises(Exception, match=f"LayoutError.*{victim.name}|part .*{victim.name}"):
        sj.load(sc, saved).collect()


def test_a_newer_or_damaged_or_absent_manifest_is_an_error(sc, saved):
    manifest = saved / "manifest-1.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format": 2}))
    with pytest.raises(sj.LayoutError, match=r"manifest-1\.json is in format 2.*Upgrade"):
        sj.load(sc, saved)
    manifest.write_text("{")
    with pytest.raises(sj.LayoutError, match=r"manifest-1\.json is damaged"):
        sj.load(sc, saved)
    manifest.unlink()
    with pytest.raises(sj.LayoutError, match="has no manifest"):
        sj.load(sc, saved)


def test_saving_computes_each_part_once_and_kills_no_worker(sc, tmp_path):
    laid_out, evaluated = counting(sj.RangePartitioner([49]).partition(sc.range(100).keyBy(int)))
    sj.save(laid_out, tmp_path / "saved")
    assert evaluated.value == 100
    assert sj.load(sc, tmp_path / "saved").keys().collect() == list(range(100))
