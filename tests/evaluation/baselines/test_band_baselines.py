"""The peers on the decoder's bands."""

from dataclasses import replace

import numpy as np
import pytest
from pyriemann.geometry.mean import mean_riemann
from pyriemann.geometry.tangentspace import tangent_space
from scipy import signal

from bci_mtml import InputError, ReferenceDecoder, evaluate
from bci_mtml.datasets import Trials
from bci_mtml.evaluation.baselines.base import BandFeatures
from bci_mtml.evaluation.eeg_study import EEGStudy
from bci_mtml.evaluation.registry import DEFAULT_METHODS
from bci_mtml.evaluation.runner import claim, earlier_default_methods
from tests.cohorts import covariances

RATE = 100.0


def simulated():
    """The classes trade power between two rhythms of one channel, so the broad band cannot tell them apart."""
    rng, labels = np.random.default_rng(0), np.arange(120) % 2
    noise = rng.normal(size=(3, 120, 3, 400))
    broad, low, high = (
        signal.sosfiltfilt(signal.butter(4, band, "bandpass", fs=RATE, output="sos"), part)[..., 100:300]
        for band, part in zip([(8, 30), (9, 13), (20, 24)], noise, strict=True)
    )
    X = broad + low + high
    X[:, 0] += np.where(labels[:, None], low[:, 0], high[:, 0])
    X[80:] += 3 * low[80:]  # the last person has a stronger mu rhythm throughout
    subjects = np.repeat(["a", "b", "c"], 40)
    return Trials.of(X, "epochs", y=np.array(["left", "right"])[labels], subject=subjects, sfreq=RATE)


TRIALS = simulated()
FIRST, LAST, COHORT = TRIALS.select(slice(40)), TRIALS.select(slice(80, None)), TRIALS.select(slice(80))


def test_the_vectors_are_pyriemanns_for_each_view_after_shrinking_to_its_mean():
    (features,) = BandFeatures.for_people([FIRST])
    assert features.bands.shape == (40, 7, 6)
    for view, matrices in enumerate(features.covariances.swapaxes(0, 1)):
        mean = mean_riemann(matrices)
        expected = tangent_space(0.95 * matrices + 0.05 * mean, mean)
        np.testing.assert_allclose(
            *(np.linalg.norm(vectors, axis=1) for vectors in (features.bands[:, view], expected)), 0.05
        )


@pytest.mark.parametrize("as_arrays", [False, True])
def test_bands_tell_what_the_broad_band_cannot(as_arrays):
    train, test = FIRST.select(slice(20)), FIRST.select(slice(20, None))
    X, later = (train.X, test.X) if as_arrays else (train, test)
    peers = [ReferenceDecoder(name, sfreq=RATE if as_arrays else None) for name in ("ts-lr", "ts-lr-bands")]
    scores = [peer.fit(X, train.y).score(later, test.y) for peer in peers]
    assert scores[0] < 0.75 and scores[1] > 0.9


def test_arrays_without_a_rate_are_told_that_they_get_no_bands():
    with pytest.warns(UserWarning, match="only the broad band. Give `sfreq=`"):
        ReferenceDecoder("ts-lr-bands").fit(FIRST.X, FIRST.y)


def test_each_bands_centre_follows_a_stranger():
    model = ReferenceDecoder("ts-lr-transfer-bands").fit(COHORT)
    fixed, followed = (model.start_session(unknown=True).classify(LAST, adapt=adapt) for adapt in (False, True))
    hits = [np.mean(model.classes_[found.chosen[20:]] == LAST.y[20:]) for found in (fixed, followed)]
    assert hits[1] > hits[0] + 0.1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*below chance")
def test_they_learn_labels_online():
    swapped = replace(LAST, y=np.roll(LAST.y, 1), source="swapped")
    methods = ["ts-lr-bands", "ts-lr-transfer-bands"]
    table = evaluate(swapped, methods, protocol="online-transductive", calibration=[0, 20], cohort=COHORT)
    scores = table.pivot(index="method", columns="calibration", values="accuracy")
    assert list(scores.index) == methods and (scores[20] > scores[0]).all()


def test_it_is_a_default_method_only_for_epochs_with_a_rate():
    matrices = replace(TRIALS, X=covariances(TRIALS.X), kind="covariances")
    studies = [EEGStudy(trials, splits=1) for trials in (TRIALS, replace(TRIALS, sfreq=None), matrices)]
    assert ["ts-lr-bands" in study.variants for study in studies] == [True, False, False]
    with pytest.raises(InputError, match="ts-lr-bands needs epochs"):
        EEGStudy(matrices, ["ts-lr-bands"])


def test_a_folder_from_before_the_bands_goes_on_without_them(tmp_path):
    earlier = [name for name in DEFAULT_METHODS if name != "ts-lr-bands"]
    for name, methods, expected in [("earlier", earlier, ",".join(earlier)), ("new", None, None)]:
        claim(tmp_path / name, EEGStudy(TRIALS, methods, splits=1), False)
        (tmp_path / name / "parts").mkdir()
        (tmp_path / name / "parts/a.json").write_text("{}")
        assert earlier_default_methods(tmp_path / name) == expected
