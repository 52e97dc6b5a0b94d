"""What earlier releases computed and stored, on a simulated cohort, still holds."""

import shutil
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest

from bci_mtml import ReferenceDecoder, load, subject_scorer
from bci_mtml.cli.main import main
from bci_mtml.datasets import Preparation, load_trials
from bci_mtml.evaluation import protocols
from bci_mtml.evaluation.registry import METHODS
from bci_mtml.evaluation.split_runner import SplitRunner
from bci_mtml.evaluation.user_code import Fingerprint
from bci_mtml.metric import MultitaskMetric, MultitaskMetricClassifier

STORED = Path(__file__).parent / "stored"
TRIALS = load_trials(STORED / "simulated-cohort.npz")
FROZEN = dict(np.load(STORED / "simulated-probabilities.npz"))
SPLITS = {
    "random-split": next(protocols.random_splits(TRIALS, 0.4, 1, 0)),
    "adapted": protocols.session_split(TRIALS),
    **dict(zip(["unlabelled", "labelled"], protocols.new_subject_splits(TRIALS, [0, 12], 9), strict=False)),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This cohort model")
@pytest.mark.parametrize("key", FROZEN)
def test_each_method_keeps_its_probabilities(key):
    case, method = key.split("/")
    if case == "stranger":
        found = ReferenceDecoder(method).fit(TRIALS.select(TRIALS.subject != "0")).predict_proba(TRIALS.X[:24])
    else:
        runner = SplitRunner(TRIALS, case == "adapted")
        found = runner.run(SPLITS[case], METHODS[method].build(None, 0)).predictions["0"].probabilities
    np.testing.assert_allclose(found, FROZEN[key], atol=1e-5)


@pytest.mark.parametrize("stem", ["simulated-v1-calibrated", "simulated-v2"])
def test_a_calibrated_model_predicts_and_adapts_as_it_did_and_calibrates(stem):
    model, later = load(STORED / f"{stem}.bci"), TRIALS.X[24:48]
    found = {
        "own": model.predict_proba(later),
        "member": model.predict_proba(later, "1"),
        "adapted": model.start_session().predict_proba(later, adapt=True),
        "unknown": model.start_session(unknown=True).predict_proba(later, adapt=True),
    }
    stored = np.load(STORED / f"{stem}.npz")
    for name, probabilities in found.items():
        np.testing.assert_allclose(probabilities, stored[name], atol=1e-8, err_msg=name)
    # A new calibration is by today's method, on the stored cohort.
    calibrated = model.calibrate(TRIALS.X[:12], TRIALS.y[:12]).predict_proba(later)
    assert np.corrcoef(calibrated.ravel(), stored["calibrated"].ravel())[0, 1] > 0.9


def test_a_model_with_bands_predicts_and_learns_as_it_did():
    model, stored = load(STORED / "simulated-v3.bci"), np.load(STORED / "simulated-v3.npz")
    epochs = stored["X"].astype(float)
    found = {
        "calibrated": model.predict_proba(epochs),
        "covariances": model.predict_proba(epochs @ epochs.mT / epochs.shape[2]),
        "unknown": model.start_session(unknown=True, learn=True).predict_proba(epochs, adapt=True),
    }
    for name, probabilities in found.items():
        np.testing.assert_allclose(probabilities, stored[name], atol=1e-6, err_msg=name)


@pytest.mark.slow
def test_a_version_1_output_folder_resumes_with_its_rows(tmp_path, monkeypatch, blank_figures):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    line = "evaluate simulated-cohort.npz --methods mtml,ts-lr --train-ratio 0.3 --splits 2 --out simulated-v1-run"
    assert main(line.split()) == 0
    before = pd.read_csv(STORED / "simulated-v1-run/results.csv")
    pd.testing.assert_frame_equal(pd.read_csv("simulated-v1-run/results.csv")[before.columns], before)


def test_estimators_keep_the_fingerprints_that_stored_runs_know():
    released = {
        "9e415a1f7d41df23": ReferenceDecoder("leml", rank=4),
        "6d38e52e5805fce4": MultitaskMetricClassifier(MultitaskMetric()),
        "6be83acb2fb83b21": subject_scorer(),
    }
    assert [Fingerprint(estimator).digest for estimator in released.values()] == list(released)
    assert Fingerprint(ReferenceDecoder("leml", rank=4, classes=["a", "b"])).digest not in released


def test_a_padded_recording_gives_the_very_trials_that_version_1_folders_know(tmp_path):
    signal = np.random.default_rng(0).normal(0, 1e-5, (3, 2000)) * (np.arange(2000) < 1950)
    raw = mne.io.RawArray(signal, mne.create_info(["C3", "Cz", "C4"], 100, "eeg"))
    raw.set_annotations(mne.Annotations([5, 15], 0, ["left", "right"])).save(tmp_path / "a_raw.fif", fmt="double")
    design = {"sos": Preparation().sections(100, ""), "output": "sos"}
    whole = mne.filter.filter_data(signal, 100, 8, 30, method="iir", iir_params=design)
    np.testing.assert_array_equal(
        load_trials(tmp_path / "a_raw.fif", whole_trial=False).X[1], whole[:, 1550:1750] * 1e6
    )
