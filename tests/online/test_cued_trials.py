import gc
import threading
import tracemalloc

import numpy as np
import pytest

from bci_mtml import MultitaskDecoder, load
from bci_mtml.online import OnlineDecoder
from bci_mtml.online.recorder import ModelSaver
from bci_mtml.report.spectra import TrialSpectra, trial_spectra


def streamed(model, recording, labels, **settings):
    online = OnlineDecoder(model, step=2, **settings)
    for onset, label in zip(recording.annotations.onset, labels, strict=False):
        online.cue(label, onset)
    online.push(recording.get_data() * 1e6)
    return online


def scores(online):
    return np.array([trial.probabilities for trial in online.take_trials()])


def test_a_trial_is_scored_before_its_label_is_learned(cohort, recording, unseen):
    labels = list(unseen.y[:20])
    changed = [*labels[:10], next(name for name in cohort.classes_ if name != labels[10]), *labels[11:]]
    first, second = (scores(streamed(cohort, recording, given)) for given in (labels, changed))
    np.testing.assert_array_equal(first[:11], second[:11])
    assert np.abs(first - second)[11:].max(axis=1).min() > 1e-6


def test_a_learned_trial_has_the_spectrum_that_it_has_in_the_recording(cohort, recording, unseen):
    short = recording.copy().crop(tmax=20)
    *learned, unlabelled = streamed(cohort, short, [*unseen.y[:3], None]).take_trials()
    found, expected = TrialSpectra.joined([trial.spectra for trial in learned]), trial_spectra(unseen.select(slice(3)))
    np.testing.assert_allclose(found.decibels, expected.decibels, atol=0.01)
    assert found.ch_names == expected.ch_names and unlabelled.spectra is None


def test_trials_without_labels_are_learned_only_when_asked(cohort, recording, unseen):
    watching, learning = (streamed(cohort, recording, [None] * 48, learn=learn) for learn in (False, True))
    assert (watching.n_learned, learning.n_learned, sum(learning.trial_counts.values())) == (0, 48, 0)
    trials = learning.take_trials()
    assert all(trial.learned and trial.label is None for trial in trials) and not learning.take_trials()
    assert np.mean([trial.predicted for trial in trials] == unseen.y) > 0.5
    assert np.abs(scores(watching) - [trial.probabilities for trial in trials])[30:].mean() > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("has_labels", [False, True])
def test_learning_in_a_stream_gives_the_model_of_an_offline_calibration(has_labels, causal_trials, recording, unseen):
    """On plain covariances, which a session keeps unrounded. It keeps bands in single precision."""
    cohort = MultitaskDecoder(features="covariance").fit(causal_trials.select(causal_trials.subject != "3"))
    online = streamed(cohort, recording, unseen.y if has_labels else [None] * 48, learn=True)
    expected = cohort.calibrate(unseen.X, unseen.y if has_labels else None).predict_proba(unseen.X)
    np.testing.assert_allclose(online.personal_model().predict_proba(unseen.X), expected, atol=1e-9, rtol=0)


def test_a_live_day_adds_to_the_models_calibration(personal, recording, unseen):
    online = streamed(personal, recording, unseen.y)
    for extend in (True, False):
        expected = personal.calibrate(unseen.X, unseen.y, subject="3", extend=extend).predict_proba(unseen.X)
        np.testing.assert_allclose(online.personal_model(extend=extend).predict_proba(unseen.X), expected, atol=1e-6)


def test_a_trial_with_a_passing_fault_is_scored_and_not_learned(personal, signal):
    online = OnlineDecoder(personal, step=1)
    signal[4, 11 * 128] = np.nan
    online.cue("feet", 10)
    online.push(signal)
    (trial,) = online.take_trials()
    assert trial.predicted and (trial.learned, trial.problem, online.n_learned) == (
        False,
        "its window has C3 invalid",
        0,
    )


def test_a_snapshot_is_of_its_moment(cohort, recording, signal, unseen):
    online = streamed(cohort, recording, unseen.y[:10])
    expected = online.personal_model().predict_proba(unseen.X)
    fit = online.snapshot()
    online.cue("feet", online.seconds + 5)
    online.push(signal)
    assert online.n_learned == 11
    np.testing.assert_array_equal(fit().predict_proba(unseen.X), expected)


def test_decisions_do_not_wait_for_a_save_and_the_last_trial_is_saved_too(
    cohort, recording, signal, unseen, tmp_path, monkeypatch
):
    may_write = threading.Event()
    save = MultitaskDecoder.save
    monkeypatch.setattr(MultitaskDecoder, "save", lambda *given: may_write.wait(30) and save(*given))
    online = streamed(cohort, recording, unseen.y[:10])
    saver = ModelSaver(tmp_path / "me")
    saver.on_start(online, False)
    saver.on_decision(None)
    online.cue("feet", online.seconds + 5)
    assert online.push(signal) and not (tmp_path / "me").exists()
    saver.on_decision(None)
    may_write.set()
    online.settle_cues()
    saver.close()
    expected = online.personal_model().predict_proba(unseen.X)
    np.testing.assert_array_equal(load(tmp_path / "me").predict_proba(unseen.X), expected)


@pytest.mark.slow
def test_memory_stays_flat_while_learning(personal, signal, monkeypatch):
    monkeypatch.setattr("bci_mtml.decoder.learner.WINDOW_TRIALS", 70)
    online = OnlineDecoder(personal, step=2, learn=True)
    sizes = []
    for lap in range(12):
        if lap == 5:
            tracemalloc.start()
        for second in range(2, 26):
            online.cue(None, online.seconds + second)
        online.push(signal)
        online.take_trials()
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert online.n_learned == 12 * 24 and sizes[-1] - sizes[-4] < 20_000  # keeping the trials would take 150 kB
