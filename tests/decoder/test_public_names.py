"""The decoder's tests use the names of docs/api.md, so that they hold its behaviour in place and not its design."""

import ast
import re
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
# Oracles of the maths, and tests that damage or inspect stored files.
OF_THE_DESIGN = [
    f"test_{name}.py" for name in ["parts", "packaged", "membership", "damaged_headers", "cohort_freshness"]
]
FILES = [TESTS / "cohorts.py"] + [
    path for path in sorted((TESTS / "decoder").glob("*.py")) if path.name not in (*OF_THE_DESIGN, Path(__file__).name)
]
# The command, the list of all methods, and the source whose server the download tests stand in for.
ALLOWED = {"bci_mtml.cli.main.main", "bci_mtml.evaluation.registry.METHODS", "bci_mtml.datasets.physionet"}


def public_names():
    """Each module in a heading of the page, with each name in the first column of the table below it."""
    names = set()
    for section in (TESTS.parent / "docs/api.md").read_text(encoding="utf-8").split("\n## ")[1:]:
        modules = re.findall(r"`([\w.]+)`", section.splitlines()[0])
        listed = re.findall(r"`(\w[\w.]*)[^`]*`", " ".join(re.findall(r"^\|([^|]*)", section, re.MULTILINE)))
        names |= {*modules, *(f"{module}.{name}" for module in modules for name in listed)}
    return names


def internals_in(code):
    used, private = set(), set()
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom):
            used |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            used |= {alias.name for alias in node.names}
        elif isinstance(node, ast.Constant) and re.fullmatch(r"bci_mtml\.[\w.]+", str(node.value)):
            used.add(node.value)  # what a test patches
        elif isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr):
            private.add(ast.unparse(node))
    ours = {name for name in used if name.startswith("bci_mtml")}
    return ours - public_names() - ALLOWED | private - {"source._RUN_EVENTS"}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_only_public_names_are_used(path):
    assert not internals_in(path.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "code",
    [
        "from bci_mtml import cohorts",
        "import bci_mtml.decoder.summary",
        "patch('bci_mtml.decoder.head')",
        "model._model",
    ],
)
def test_an_internal_name_is_found(code):
    assert len(internals_in(code)) == 1
