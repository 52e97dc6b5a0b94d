"""`predict public` on a member's recording under another name, and on caps that are not PhysioNet's."""

import shutil

import mne
import numpy as np
import pandas as pd
import pytest

from bci_mtml import public_cohort
from bci_mtml.cli.main import main
from bci_mtml.datasets import Preparation, load_trials
from bci_mtml.decoder import cohort, fitting, summary

pytestmark = pytest.mark.slow

EVENTS = "T1=left_hand,T2=right_hand"
PAIRS = ["FC3-C3", "C3-CP3", "C5-C3", "C3-C1", "FCz-Cz", "Cz-CPz", "FC4-C4", "C4-CP4", "C2-C4", "C4-C6"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def seventh(physionet):
    """The three runs of left and right hand of subject 7, end to end."""
    runs = [mne.io.read_raw_edf(physionet / f"S007/S007R{run:02}.edf", preload=True) for run in (4, 8, 12)]
    raw = mne.concatenate_raws(runs)
    mne.datasets.eegbci.standardize(raw)
    return raw


def save(signals, names, like):
    raw = mne.io.RawArray(signals, mne.create_info(names, like.info["sfreq"], "eeg"))
    notes = like.annotations
    raw.set_annotations(mne.Annotations(notes.onset, notes.duration, notes.description)).save("mine_raw.fif")


def accuracy_without_the_seventh(*options):
    words = ["predict", "public", "mine_raw.fif", "--public-subjects", "6", "--events", EVENTS, "--out", "out.csv"]
    assert main([*words, "--learn", *options]) == 0
    table = pd.read_csv("out.csv")
    assert len(table) == 45
    return np.mean(table["label"] == table["predicted"])


def test_a_renamed_recording_of_a_member_is_decoded_by_the_others_each_recentred_once(physionet, capsys, monkeypatch):
    shutil.copyfile(physionet / "S002/S002R06.edf", "mine.edf")
    fitted, fit = [], cohort.fit_cohort
    monkeypatch.setattr(cohort, "fit_cohort", lambda means, setup: fitted.append(list(means)) or fit(means, setup))
    recentred, whiten = [], fitting.band_whiteners
    monkeypatch.setattr(fitting, "band_whiteners", lambda *given: recentred.append(1) or whiten(*given))
    summary.packaged.cache_clear()
    options = ["--events", "T1=hands,T2=feet", "--window", "0.5,2.5", "--out", "out.csv"]
    assert main(["predict", "public", "mine.edf", *options]) == 0
    assert "subject 2 of the public cohort (PhysioNet), who is left out" in capsys.readouterr().err
    assert (fitted[-1], len(recentred)) == (list("1345678"), 8)
    trials = load_trials("mine.edf", events={"T1": "hands", "T2": "feet"}, preparation=Preparation(window=(0.5, 2.5)))
    others = public_cohort(trials.ch_names, ["feet", "hands"], [1, 3, 4, 5, 6, 7, 8], preparation=trials.preparation)
    expected = others.start_session(unknown=True).classify(trials, adapt=True).probabilities
    np.testing.assert_allclose(pd.read_csv("out.csv")[["p_feet", "p_hands"]], expected, atol=1e-9)


def test_biosemis_own_labels_are_placed_by_the_montage(seventh):
    """Its C1 to C6 lie over the forehead. The signals are MNE's interpolation of a real recording."""
    old, new = (
        {name: 0.095 * place / np.linalg.norm(place) for name, place in montage.get_positions()["ch_pos"].items()}
        for montage in map(mne.channels.make_standard_montage, ["spherical_1005", "biosemi128"])
    )
    known = [name for name in seventh.ch_names if name in old]
    places = {f"old {name}": old[name] for name in known} | new
    signals = np.r_[seventh.get_data(known), np.zeros((128, seventh.n_times))]
    both = mne.io.RawArray(signals, mne.create_info(list(places), seventh.info["sfreq"], "eeg"))
    both.set_montage(mne.channels.make_dig_montage(places, coord_frame="head")).info["bads"] = list(new)
    signals = both.interpolate_bads(origin=(0, 0, 0)).get_data(list(new))
    save(signals + np.random.default_rng(0).normal(0, 5e-7, signals.shape), list(new), seventh)
    assert accuracy_without_the_seventh("--montage", "biosemi128") >= 0.8


def test_bipolar_pairs_are_decoded(seventh):
    save(np.array([np.subtract(*seventh.get_data(pair.split("-"))) for pair in PAIRS]), PAIRS, seventh)
    assert accuracy_without_the_seventh() >= 0.8
