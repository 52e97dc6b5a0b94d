"""The notebooks run offline, and their saved outputs are fit to be published."""

import re
import sys
from pathlib import Path

import nbformat
import pytest

from notebooks.execute import NOTEBOOKS, executed

pytestmark = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)


def check_outputs(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any(kind.startswith("image/") for output in outputs for kind in output.get("data", {}))
    texts = [output.get("text") or output["data"]["text/plain"] for output in outputs]
    assert re.findall(r"(?:^|\s)/\w+/\S+|[A-Z]:\\\S+|.*Warning.*", "\n".join(texts)) == []


def test_a_notebook_is_saved_with_its_outputs_and_credits_its_data(path):
    notebook = nbformat.read(path, as_version=4)
    check_outputs(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1)) and "**Data.**" in notebook.cells[0].source
    links = re.findall(r"\]\((?!https:)([^)#]+)", "".join(cell.source for cell in notebook.cells[::2]))
    assert [link for link in links if not (path.parent / link).exists()] == []


@pytest.mark.slow
def test_a_notebook_runs(path, request, monkeypatch):
    if "PhysioNet" in path.read_text(encoding="utf-8"):
        request.getfixturevalue("physionet")
    monkeypatch.delenv("MPLBACKEND")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=";" if sys.platform == "win32" else ":")
    check_outputs(executed(path))
