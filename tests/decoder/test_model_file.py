import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from bci_mtml import InputError, MultitaskDecoder, load
from bci_mtml.core.files import read_arrays, write_arrays
from bci_mtml.data.preparation import Preparation
from bci_mtml.data.trials import Trials
from tests.cohorts import CHANNELS, simulate

X, y, who = simulate(subjects=2, trials=12)


@pytest.fixture
def path(tmp_path):
    MultitaskDecoder().fit(X, y, subjects=who).save(tmp_path / "model.bci")
    return tmp_path / "model.bci"


@pytest.mark.slow
@pytest.mark.parametrize("features", ["covariance", "filter-bank", "time-delay"])
def test_a_loaded_model_predicts_and_calibrates_identically(tmp_path, features):
    same, preparation = np.full(len(y), "0"), Preparation((7.0, 28.0), (0.0, 1.0), causal=True)
    trials = Trials(X, "epochs", y, who.astype(str), same, same, "simulated", CHANNELS, 100.0, preparation)
    saved = MultitaskDecoder(features=features, rank=2).fit(trials).calibrate(X[:9], subject="Zoë")
    saved.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(X), saved.predict_proba(X))
    np.testing.assert_array_equal(loaded.predict_proba(X, who), saved.predict_proba(X, who))
    np.testing.assert_array_equal(*(model.calibrate(X, y).predict_proba(X) for model in (loaded, saved)))
    assert (loaded.ch_names_, loaded.sfreq_, loaded.preparation_, loaded.subject_) == (
        CHANNELS,
        100,
        preparation,
        "Zoë",
    )
    assert loaded.get_params() == saved.get_params()


def test_integer_classes_stay_integers(tmp_path):
    MultitaskDecoder().fit(X, np.arange(24) % 3 - 1).save(tmp_path / "model")
    assert load(tmp_path / "model").classes_.tolist() == [-1, 0, 1]


def test_a_version_1_file_still_gives_the_probabilities_stored_with_it():
    folder = Path(__file__).parents[1] / "stored"
    model, stored = load(folder / "simulated-v1.bci"), read_arrays(folder / "simulated-v1-trials.npz")
    np.testing.assert_allclose(model.predict_proba(stored["X"], stored["subject"]), stored["probabilities"], atol=1e-9)


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    before, model = path.read_bytes(), load(path)
    monkeypatch.setattr(np.lib.format, "write_array", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_truncated_foreign_newer_and_damaged_files_are_named(path):
    whole, arrays = path.read_bytes(), read_arrays(path)
    header = json.loads(arrays["bci_mtml_model"].tobytes()) | {"version": 4}
    for content, message in [
        (whole[: len(whole) // 2], "truncated"),
        (pickle.dumps({"model": 1}), "not a bci-mtml model"),
        ({"X": X}, "not a bci-mtml model"),
        (arrays | {"bci_mtml_model": np.frombuffer(json.dumps(header).encode(), np.uint8)}, "version 4.*Upgrade"),
        (arrays | {"subject0.dual": np.zeros((3, 5))}, "damaged"),
        (arrays | {"shared.heads": arrays["shared.heads"] * np.nan}, "damaged"),
    ]:
        path.write_bytes(content) if isinstance(content, bytes) else write_arrays(path, content)
        with pytest.raises(InputError, match=f"model.bci .*{message}"):
            load(path)
