import subprocess
import sys

import numpy as np
import pytest

from bci_mtml.datasets import Trials
from bci_mtml.report.predictions import Answers, results_of, write_page

HEAVY = {"pandas", "sklearn", "scipy.stats", "scipy.signal", "matplotlib", "jinja2"}


def test_notes_that_differ_only_in_their_subject_are_one(tmp_path):
    trials = Trials.of(np.ones((2, 3, 50)), "epochs", y=np.array(["a", "b"]))
    answers = Answers(trials, np.array(["a", "b"]), np.eye(2), [(), ()], np.array([3, 3]))
    notes = [f"Trials are like those of subject {name} of {cohort}." for name, cohort in ("1A", "2A", "3B", "4A")]
    options = {"rhythms": {}, "no_spectra": "", "simulated": False, "trial_seconds": None, "methods": ""}
    write_page(tmp_path / "page.html", "", results_of(answers, []), [*notes, "Mind me."], {}, **options)
    shown = [f"{notes[0]} The same holds for subject 2, 4.", notes[2], "Mind me."]
    assert f"<ul><li>{'</li><li>'.join(shown)}</li></ul>" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_terminals_scores_load_no_heavy_library():
    code = "import sys, bci_mtml.report.predictions; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not HEAVY & set(loaded.split())
