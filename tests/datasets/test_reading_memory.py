"""What reading a recording is said to take, against what it takes."""

import tracemalloc

import mne
import numpy as np
import pytest

from bci_mtml.cli.main import main
from bci_mtml.datasets import cutting, load_trials
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import MEMORY_VARIABLE
from tests.datasets.eeg_files import save, small_raw, write_gdf

NAMES = [f"E{number}" for number in range(16)]


@pytest.fixture(params=["a.fif", "a.edf", "a.gdf", "a-epo.fif"])
def path(request, tmp_path):
    raw, path = small_raw(NAMES, 250, ["769", "770"] * 20), tmp_path / request.param
    if path.suffix == ".gdf":
        return write_gdf(path, raw.get_data() * 1e6, NAMES, [(onset, 769) for onset in raw.annotations.onset])
    return save(mne.Epochs(raw, tmin=-1, tmax=3, baseline=None) if "epo" in path.name else raw, path)


@pytest.mark.slow
def test_the_estimate_is_within_a_quarter_of_the_peak(path, monkeypatch):
    whole = load_trials(path, cache=False).X
    monkeypatch.setattr(cutting, "_BLOCK_VALUES", 2**14)  # as small a share as it is of a long recording
    tracemalloc.start()
    try:
        in_blocks = load_trials(path, cache=False).X
        peak = tracemalloc.get_traced_memory()[1] / 2**30
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(in_blocks, whole, atol=1e-9)
    monkeypatch.setenv(MEMORY_VARIABLE, str(1.25 * peak))
    assert len(load_trials(path, cache=False)) == 40
    monkeypatch.setenv(MEMORY_VARIABLE, str(0.9 * peak))
    with pytest.raises(InputError, match="its samples would take"):
        load_trials(path, cache=False)


@pytest.mark.slow
def test_predict_holds_one_person_at_a_time(tmp_path):
    names = ["FC3", "FCz", "FC4", "C5", "C3", "Cz", "C4", "C6", "CP3", "CPz", "CP4", "Pz"]
    for person in range(20):
        save(small_raw(names, 500, ["769", "770"] * 8, seed=person), tmp_path / f"sub-{person}_raw.fif")
    files, peaks = sorted(map(str, tmp_path.glob("*.fif"))), []
    for count in (3, 2, 20):  # the first loads the libraries
        tracemalloc.start()
        try:
            assert main(["predict", "public", *files[:count]]) == 0
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]
