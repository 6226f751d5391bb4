import nbformat
import pytest
from nbclient import NotebookClient

from tests.manual.test_pages import ROOT


def outputs_of(notebook):
    """The kinds of output that each cell shows, such as a plot or a plan."""
    return [
        {
            kind
            for it in cell.outputs
            if it.get("name") != "stderr"
            for kind in it.get("data", ["text"])
        }
        for cell in notebook.cells
        if cell.cell_type == "code"
    ]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_was_saved_with_its_outputs(path, monkeypatch):
    monkeypatch.setenv("NOTEBOOK_SCALE", "0.02")
    notebook = nbformat.read(path, as_version=4)
    saved = outputs_of(notebook)
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": path.parent}}).execute()
    assert outputs_of(notebook) == saved
