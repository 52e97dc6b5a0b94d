import ast
import re
from pathlib import Path

import pytest

import bci_mtml
from bci_mtml.cli.main import with_flags

PACKAGE = Path(bci_mtml.__file__).parent
# Reached through a command alone.
COMMAND_ONLY = re.compile(r"cli/|online/live/")


def test_keywords_become_flags():
    message = "Raise `train_ratio=`, use `protocol='by-run'` or `causal=True`, or give `events='T1=a T2=b'`."
    assert (
        with_flags(message) == "Raise --train-ratio, use --protocol by-run or --causal, or give --events 'T1=a T2=b'."
    )


@pytest.mark.slow
def test_python_callers_are_never_told_to_use_a_flag():
    told = []
    for path in PACKAGE.rglob("*.py"):
        if not COMMAND_ONLY.match(path.relative_to(PACKAGE).as_posix()):
            texts = [node.value for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Constant)]
            outside_commands = [re.sub(r"`(bci-mtml|dask) [^`]*`", "", text) for text in texts if isinstance(text, str)]
            told += [(path.name, text) for text in outside_commands if re.search(r"(^|[ (])--[a-z]", text)]
    assert told == []
