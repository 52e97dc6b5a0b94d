"""Without --window, the commands take whole trials, unless a model, a stream or an earlier run says otherwise."""

import json
import warnings
from pathlib import Path

import mne
import numpy as np
import pytest

from bci_mtml import Cohort, InputError, MultitaskDecoder, evaluate, load
from bci_mtml.cli.main import main
from bci_mtml.datasets import Preparation, load_trials
from bci_mtml.datasets.physionet import PhysioNet
from bci_mtml.evaluation.cohorts import read_cohort

pytestmark = pytest.mark.usefixtures("blank_figures")
CHANNELS = ["C3", "Cz", "C4"]


def record(name, seconds):
    signal = np.random.default_rng(list(name.encode())).normal(0, 1e-5, (3, 100 * 116))
    raw = mne.io.RawArray(signal, mne.create_info(CHANNELS, 100, "eeg"), verbose="error")
    raw.set_annotations(mne.Annotations(2 + 7 * np.arange(16), seconds, ["left_hand", "right_hand"] * 8))
    Path(name).parent.mkdir(exist_ok=True)
    raw.save(f"{name}_raw.fif", verbose="error")


@pytest.fixture(autouse=True)
def recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record("long", 5)
    record("short/P1", 3)
    record("short/P2", 3)


def run(line):
    assert main(line.split()) == 0


def window_of(folder):
    return json.loads(Path(folder, "settings.json").read_text())["settings"]["preparation"]["window"]


@pytest.mark.slow
def test_fit_takes_whole_trials_and_a_models_window_wins(capsys):
    for options, end in [("--causal", 2.5), ("--window 0.5,2.5", 2.5), ("", 3)]:
        run(f"fit short --out m.bci {options}")
        assert load("m.bci").preparation_.window == (0.5, end)
    assert "0.5 to 3 s after the cue, to the end of imagery (--window START,END" in capsys.readouterr().out
    run("predict m.bci long_raw.fif")
    assert "0.5 to 3 s after the cue, as the model's" in capsys.readouterr().out
    run("inspect long_raw.fif")
    assert "0.5 to 5 s after the cue, to the end of imagery" in capsys.readouterr().out


@pytest.mark.slow
def test_a_folder_resumes_with_the_window_that_it_began_with():
    line, options = "evaluate short --methods ts-lr --splits 1 --out", {"splits": 1, "methods": "ts-lr"}
    run(f"{line} earlier --window 0.5,2.5")
    for _ in range(2):
        for folder, end in [("earlier", 2.5), ("new", 3)]:
            run(f"{line} {folder}")
            evaluate("short", out=folder, **options)
            assert window_of(folder) == [0.5, end]
    evaluate("short", out="usual", whole_trial=False, **options)
    assert window_of("usual") == [0.5, 2.5]


@pytest.mark.slow
@pytest.mark.parametrize("cohort", ["short", Cohort("short")])
def test_a_cohort_of_shorter_trials_serves_every_kind_of_method(cohort, caplog):
    from pyriemann.classification import MDM
    from pyriemann.estimation import Covariances
    from sklearn.pipeline import make_pipeline

    trials = load_trials("long_raw.fif", whole_trial=True)
    assert read_cohort(cohort, trials, {}).X.shape[2] == 250
    methods = {"mtml": "mtml", "peer": "ts-lr-transfer", "mine": make_pipeline(Covariances(), MDM())}
    with warnings.catch_warnings(record=True) as caught:
        table = evaluate("long_raw.fif", methods, protocol="online-transductive", calibration=4, cohort=cohort)
    assert set(table["method"]) == set(methods)
    assert "window" not in caplog.text + str([str(warning.message) for warning in caught])
    assert "cut to the length of the cohort's for mine." in caplog.text


def test_a_given_window_holds_for_the_cohort_too():
    trials = load_trials("long_raw.fif", preparation=Preparation(window=(0.5, 4)))
    assert read_cohort("short", trials, {"window": (0.5, 4)}).X.shape[2] == 350


@pytest.mark.filterwarnings("error:.*window")
def test_the_public_cohort_serves_longer_trials_with_whole_ones(physionet):
    run("calibrate public long_raw.fif --public-subjects 1 --out me.bci")
    assert load("me.bci").preparation_.window == (0.5, 5)
    cohort, trials = Cohort(subjects=[1]), load_trials("long_raw.fif", whole_trial=True)
    assert cohort.trials(CHANNELS, preparation=trials.preparation).X.shape == (90, 3, 560)
    for n_samples in (200, 350):  # arrays do not lengthen the window, so that a clone agrees with `calibrate`
        decoder = MultitaskDecoder(cohort=cohort, ch_names=CHANNELS, sfreq=100)
        assert decoder.fit(trials.X[..., :n_samples], trials.y).preparation_.window == (0.5, 2.5)


def test_a_public_cohort_that_is_too_large_is_refused_before_any_download(monkeypatch):
    monkeypatch.setenv("BCI_MTML_MAX_MEMORY_GB", "0.1")
    monkeypatch.setattr(PhysioNet, "fetch", lambda self: pytest.fail("it would download"))
    with pytest.raises(InputError, match="109 people on 3 channels would take 0.25 GB.*`public_subjects=`"):
        evaluate("long_raw.fif", "mtml-public", public_subjects="all")
    with pytest.raises(InputError, match="fewer people"):
        Cohort(subjects="all").trials()
