"""The summary of the public cohort that the package holds, and the cache of people who were downloaded."""

import numpy as np
import pytest

from bci_mtml import MultitaskDecoder, public_cohort
from bci_mtml.datasets import Preparation
from bci_mtml.datasets import physionet as source
from bci_mtml.decoder.summary import PACKAGED, packaged, rebuilt

EIGHT = ["Pz", "FC3", "FC4", "C3", "Cz", "C4", "CP3", "CP4"]
EPOCHS = np.random.default_rng(0).normal(0, 10, (6, 8, 320))


def test_it_is_small_and_has_its_credit():
    assert sum(path.stat().st_size for path in PACKAGED.values()) <= 3e6
    assert "Open Data Commons Attribution License" in PACKAGED[4].with_suffix(".txt").read_text()


@pytest.mark.parametrize("end", PACKAGED)
def test_it_equals_a_rebuild(physionet, end):
    stored, built = packaged(end), rebuilt(end)
    assert (stored.features, stored.acquisition) == (built.features, built.acquisition)
    assert list(stored.means) == list(built.means) == list("12345678")
    for name, person in built.means.items():
        classes, means, counts = person.classes, person.means, person.counts
        assert stored.means[name].classes.tolist() == classes.tolist() == sorted(source.CLASSES)
        np.testing.assert_array_equal(stored.means[name].counts, counts)
        np.testing.assert_allclose(
            stored.means[name].means, means, rtol=1e-3, atol=1e-4 * means.max()
        )  # half precision
    for name, signature in built.signatures.items():
        for key, array in vars(signature).items():
            np.testing.assert_allclose(getattr(stored.signatures[name], key), array, atol=1e-3)


@pytest.mark.parametrize("preparation", [None, Preparation((8, 32), (1, 6), causal=True)])
def test_it_needs_no_recording_and_no_cache(tmp_path, monkeypatch, preparation):
    monkeypatch.setenv("BCI_MTML_CACHE", str(tmp_path))
    monkeypatch.delattr(source.PhysioNet, "fetch")
    decoder = public_cohort(EIGHT, source.CLASSES, preparation=preparation, sfreq=160)
    assert decoder.start_session().predict_proba(EPOCHS).shape == (6, 5)
    MultitaskDecoder(cohort="public", ch_names=EIGHT, features="covariance").fit(EPOCHS, ["feet", "rest"] * 3)
    assert not list(tmp_path.iterdir())


def test_a_downloaded_person_is_read_once_and_a_damaged_cache_is_made_anew(physionet, tmp_path, monkeypatch):
    def answers():
        monkeypatch.setattr("bci_mtml.decoder.cohort._LAST", {})
        decoder = public_cohort(EIGHT, subjects=[1], preparation=Preparation(band=(7, 14)))
        return decoder.start_session().predict_proba(EPOCHS)

    monkeypatch.setenv("BCI_MTML_CACHE", str(tmp_path))
    first = answers()
    (path,) = tmp_path.iterdir()
    assert path.stat().st_size < 3e5
    path.write_bytes(path.read_bytes()[:500])
    np.testing.assert_array_equal(answers(), first)
    monkeypatch.delattr(source.PhysioNet, "read")
    np.testing.assert_array_equal(answers(), first)
