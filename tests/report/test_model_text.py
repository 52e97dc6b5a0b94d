import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from bci_mtml import MultitaskDecoder
from bci_mtml.datasets import UNLABELLED, load_trials
from bci_mtml.datasets.acquisition import ArrayRate
from bci_mtml.decoder.patterns import patterns_of
from bci_mtml.report.data_text import describe_model


def describe(model):
    return describe_model(model, patterns_of(model))


@pytest.mark.slow
def test_the_text_counts_labels_apart_and_knows_a_shared_part():
    trials = load_trials("demo", subjects=[1, 2, 3], sessions=["1"], classes=["left_hand", "right_hand"])
    new = trials.select(np.flatnonzero(trials.subject == "3")[:30])
    new = replace(new, y=np.where(np.arange(30) < 12, new.y, UNLABELLED))
    model = MultitaskDecoder().fit(trials.select(trials.subject != "3")).calibrate(new, subject="Ann")._model
    rows = {line.split()[0]: line.split() for line in describe(model).split("Each band's")[0].splitlines() if line}
    assert rows["subject"][1:5] == ["labelled", "unlabelled", "left_hand", "right_hand"]
    assert rows["Ann"][1:3] == ["12", "18"]
    assert "4" in rows["(shared)"][1] and "3" in rows["(shared)"][3]  # over the other hemisphere
    assert "the shared part alone, from a cohort of 2 subjects (simulated data)" in describe(model.shared_part())


def test_the_text_gives_each_bands_share_or_says_that_there_are_none():
    trials = load_trials("demo", subjects=[1], sessions=["1"], channels=["C3", "Cz", "C4"]).select(slice(24))
    model = MultitaskDecoder(bands=[(8, 13), (13, 30)]).fit(trials)._model
    *_, head, shared, personal = describe(model).splitlines()
    assert head.split() == ["subject", "8-13", "Hz", "13-30", "Hz"]
    assert shared.split()[1:] == [f"{share:.0%}" for share in patterns_of(model).shared_bands]
    assert personal.split()[1:] == [f"{share:.0%}" for share in patterns_of(model).personal_bands[0]]
    assert "has no narrow bands" in describe(MultitaskDecoder(features="covariance").fit(trials)._model)
    assert "has no narrow bands" in describe(MultitaskDecoder().fit(trials.X, trials.y)._model)
    assert "rest on a guess" not in describe(model)
    # Stored models may hold a rate that was guessed from the length of their trials.
    guessed = replace(model.acquisition, sfreq=None, array_rate=ArrayRate(128, trials.X.shape[2]))
    assert "rest on a guess of 128 Hz" in describe(replace(model, acquisition=guessed))


@pytest.mark.slow
def test_the_command_describes_a_model_file_without_the_slow_libraries(tmp_path):
    decoder = MultitaskDecoder().fit(load_trials("demo", subjects=[1], sessions=["1"]).select(slice(24)))
    decoder.save(path := tmp_path / "model.bci")
    script = (
        "import sys; from bci_mtml.cli.main import main; main(sys.argv[1:]);"
        "assert not {'sklearn', 'pandas', 'scipy.signal', 'scipy.stats'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, "inspect", path], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == describe(decoder._model)
