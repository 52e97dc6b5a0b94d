"""Most of a short command's time goes on imports."""

import os
import subprocess
import sys

import pytest

from bci_mtml.cli.main import main

UNUSED = {"jinja2", "matplotlib", "mne_bids", "mne_lsl", "moabb", "pyriemann", "requests"}
UNUSED |= {"bci_mtml.report.drawing", "bci_mtml.report.templating", "bci_mtml.metric.anchor", "sklearn.neighbors"}
LISTING_MODULES = """
import sys
from bci_mtml.cli.main import main
code = main()
print(*sys.modules)
sys.exit(code)
"""


@pytest.mark.slow
@pytest.mark.parametrize("model", ["model.npz", "public"])
def test_predict_imports_no_library_that_it_does_not_use(model, physionet, tmp_path):
    """At first use: with an empty home, and no recording of the cohort at hand."""
    options = ["--events", "T1=left_hand,T2=right_hand", "--channels", "C3,Cz,C4"]
    if model != "public":
        model = str(tmp_path / model)
        assert main(["fit", str(physionet / "S001/S001R04.edf"), *options, "--out", model]) == 0
    (home := tmp_path / "home").mkdir()
    settings = ("MNE_", "_MNE_", "XDG_", "BCI_MTML_")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
    variables |= {"HOME": str(home), "USERPROFILE": str(home)}
    words = ["predict", model, physionet / "S007/S007R04.edf", *options, "--learn", "--out", tmp_path / "out.csv"]
    command = [sys.executable, "-c", LISTING_MODULES, *words]
    done = subprocess.run(command, capture_output=True, text=True, env=variables)
    assert done.returncode == 0, done.stderr
    imported = set(done.stdout.splitlines()[-1].split())
    assert "mne" in imported
    assert sorted(imported & UNUSED) == []
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 16 and not list(home.rglob("*.edf"))
