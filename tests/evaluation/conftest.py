import sys

import pytest

from tests.evaluation.user_files import write_cohort, write_files


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A working folder with a user's pipelines and a simulated cohort, `a.npz`."""
    monkeypatch.chdir(write_files(tmp_path / "home"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write_cohort("a.npz")
    yield tmp_path / "home"
    for name in ("mine", "my_features"):
        sys.modules.pop(name, None)
