"""The manual's code runs, and prints what the manual says. `...` there stands for any text."""

import doctest
import re
from pathlib import Path

import pytest

import sparkjoins as sj

ROOT = Path(__file__).parent.parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(text_of(page))], ids=lambda page: page.name
)
def test_examples_print_what_is_shown(sc, page, capsys, tmp_path):
    names = {"__name__": "__main__", "sc": sc, "sj": sj}
    for code, shown in EXAMPLE.findall(text_of(page)):
        # The JVM has a working directory of its own, which the test cannot change.
        exec(re.sub(r'"(\w+\.layout)"', lambda it: repr(str(tmp_path / it[1])), code), names)
        printed = capsys.readouterr().out
        assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#:]+)[)#]", text_of(page))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_names_everything_public():
    pages = ("api", "layouts", "operators", "report", "tables", "unchanged")
    reference = "".join(text_of(ROOT / f"docs/{name}.md") for name in pages)
    assert [name for name in sj.__all__ if name.lower() not in reference.lower()] == []
