"""The spectra, from simulated signals whose power is known, to the figure and the page."""

import threading
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import signal

from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.trials import Trials
from bci_mtml.report import write_report
from bci_mtml.report.drawing import rendered
from bci_mtml.report.patterns import pattern_figures
from bci_mtml.report.spectra import COMPACT, caption, rhythm_figure, rhythms_of, spectra_of, why_no_spectra
from tests.report.made_up import SETTINGS, patterns, results

RATE = 100
CAP = ("F3", "F4", "c3..", "Cz", "EEG C4", "P3", "P4", "Oz")


def noise(names=("C3", "Cz", "C4"), n_trials=40, rhythm_at=None, seconds=2):
    """White, at 1 µV²/Hz. Class "b" has a sine of 12 Hz at one electrode."""
    X = np.random.default_rng(0).normal(0, np.sqrt(RATE / 2), (n_trials, len(names), round(seconds * RATE)))
    y = np.resize(["a", "b"], n_trials)
    if rhythm_at:
        X[y == "b", names.index(rhythm_at)] += 10 * np.sin(2 * np.pi * 12 * np.arange(X.shape[2]) / RATE)
    return Trials.of(X, "epochs", y=y, ch_names=names, sfreq=RATE, band=(8, 30))


def with_bands():
    model = patterns(["1"])
    model.bands = ((8, 13), (13, 30))
    model.shared_bands = np.array([0.5, 0.5])
    model.personal_bands = np.array([[0.8, 0.2]])
    return model


@pytest.mark.parametrize("unit", [1, 1e-6])
def test_a_sine_has_its_frequency_and_its_power_in_microvolts(unit):
    trials = noise(rhythm_at="C4")
    found = spectra_of(replace(trials, X=unit * trials.X))
    peak = found.means[1, 2]
    assert found.frequencies[peak.argmax()] == 12 and found.means[0].max() < 2
    assert peak.max() == pytest.approx(10 * np.log10(1 + 50 / 1.5), abs=0.4)  # Hann's bandwidth is 1.5 bins


@pytest.mark.parametrize("causal", [False, True])
def test_the_filters_edge_does_not_look_like_a_rhythm(causal):
    trials, preparation = noise(("C3",), 400, seconds=4), Preparation(causal=causal)
    filtered = (signal.sosfilt if causal else signal.sosfiltfilt)(preparation.sections(RATE), trials.X)[..., 100:300]
    found = spectra_of(replace(trials, X=filtered, preparation=preparation))
    plain = spectra_of(replace(trials, X=trials.X[..., 100:300]))
    np.testing.assert_allclose(found.means.mean(axis=0), plain.means.mean(axis=0), atol=0.4)


def test_the_error_is_that_of_the_mean_in_decibels():
    trials = noise(n_trials=1)
    found = spectra_of(Trials.joined([trials, replace(trials, X=10 * trials.X)]))
    np.testing.assert_allclose(found.means, spectra_of(trials).means + 10)
    np.testing.assert_allclose(found.errors, 10)
    assert not spectra_of(trials).errors.any()


def test_the_electrode_that_differs_most_stands_in_for_a_flat_one():
    trials = noise(CAP, rhythm_at="P4")
    assert spectra_of(trials).ch_names == ["c3..", "Cz", "EEG C4"]
    trials.X[:, 2] = 0
    found = spectra_of(trials)
    assert (found.ch_names, found.stand_ins) == (["Cz", "EEG C4", "P4"], ["P4"])
    person = rhythms_of("", found, None, None)
    assert ">P4*<" in rhythm_figure([person], COMPACT, False) and "with a star" in caption([person])


def test_the_average_reference_removes_what_is_common_and_spreads_no_noisy_channel():
    trials = noise(CAP)
    X = trials.X + 5 * np.sin(2 * np.pi * 20 * np.arange(200) / RATE)
    X[:, 0] *= 100
    np.testing.assert_allclose(spectra_of(replace(trials, X=X)).means, spectra_of(trials).means, atol=1.2)


def test_the_figure_has_the_peak_inside_the_persons_tallest_band():
    found = spectra_of(noise(("C3",), rhythm_at="C3"))
    for subject, ratio in (("1", 4), ("stranger", 1)):
        root = ElementTree.fromstring(rhythm_figure([rhythms_of("", found, with_bands(), subject)], COMPACT, False))
        mu, beta = (bar.attrib for bar in root.findall(".//{*}rect[{*}title]"))
        assert float(mu["height"]) / float(beta["height"]) == pytest.approx(ratio, rel=0.03)
    points = np.array([point.split(",") for point in root.findall(".//{*}polyline")[1].get("points").split()], float)
    assert (points[points[:, 1].argmin(), 0] - float(mu["x"])) / float(mu["width"]) == pytest.approx(0.8, abs=0.01)


def test_what_cannot_be_drawn_is_said():
    trials = noise()
    assert not why_no_spectra(trials)
    assert "covariances" in why_no_spectra(replace(trials, kind="covariances"))
    assert "no sampling rate" in why_no_spectra(replace(trials, sfreq=None))
    assert "shorter" in why_no_spectra(noise(seconds=0.1))
    person = rhythms_of("", spectra_of(trials.without_labels()), patterns(), None)
    assert "no trial has a label" in caption([person]) and "no narrow bands" in caption([person])
    assert rhythm_figure([person], COMPACT, False).count("<polyline") == 3


def test_a_page_draws_a_dozen_simulated_subjects_whose_names_stay_text(tmp_path):
    names = ["<script>\x07", *map(str, range(13))]
    trials = replace(noise(n_trials=28), subject=np.repeat(names, 2))

    def page(trials):
        path = write_report(tmp_path, results(sizes=[]), SETTINGS | {"simulated": True}, trials={"cohort.npz": trials})
        return path.read_text(encoding="utf-8")

    assert "The first 12 of 14 subjects" in page(trials)
    words = list(ElementTree.parse(tmp_path / "figures/spectra.svg").getroot().itertext())
    assert {"simulated data", "subject <script> ", "subject 10"} <= set(words) and "subject 11" not in words
    assert "because the trials are covariances" in page(replace(trials, kind="covariances"))


def test_a_thread_draws_scalp_maps_without_touching_matplotlibs_settings(monkeypatch):
    model, pictures = patterns(["1"], k=1), []
    model.classes = ["$\\x$"]

    def draw():
        pictures.append(rendered(pattern_figures(model)["shared-patterns"], "png", dpi=20))

    with monkeypatch.context() as patch:
        for name in ("RcParams.__setitem__", "RcParams._set", "get_backend"):
            patch.setattr(f"matplotlib.{name}", None)
        patch.setattr("warnings.filterwarnings", None)
        thread = threading.Thread(target=draw)
        thread.start()
        thread.join()
    assert pictures[0].startswith(b"\x89PNG")
