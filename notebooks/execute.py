"""Run the notebooks and save their outputs: `python notebooks/execute.py [NOTEBOOK ...]`.

PhysioNet is read from MNE's data folder. What a notebook writes goes to a temporary one.
"""

import re
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parent.glob("*.ipynb"))
# These differ from one machine to the next: progress bars, and the file that a warning came from.
_PROGRESS = re.compile(r"^(.*\|.*\[\d+:\d+<.*\]\s*|TqdmWarning.*)$\n?", re.MULTILINE)
_WARNING = re.compile(r"^.*\.py:\d+: (\w*Warning: .*\n)(?:  .*\n)?", re.MULTILINE)


def executed(path: Path) -> nbformat.NotebookNode:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        resources = {"metadata": {"path": folder}}
        NotebookClient(
            notebook, timeout=1800, resources=resources, record_timing=False, coalesce_streams=True
        ).execute()
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        for output in (output for output in cell.outputs if output.get("name") == "stderr"):
            output.text = _PROGRESS.sub("", _WARNING.sub(r"\1", output.text))
        cell.outputs = [output for output in cell.outputs if output.get("text", "a figure").strip()]
    return notebook


if __name__ == "__main__":
    for path in list(map(Path, sys.argv[1:])) or NOTEBOOKS:
        nbformat.write(executed(path), path)
        print(f"Wrote {path}")
