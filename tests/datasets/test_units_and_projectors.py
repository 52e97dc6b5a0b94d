import numpy as np
import pytest

from bci_mtml.datasets import load_trials
from tests.datasets.eeg_files import save, small_raw


@pytest.mark.parametrize("unit", [b"", b"uv"])
def test_electrodes_without_a_unit_get_that_of_the_others(tmp_path, caplog, unit):
    path = save(small_raw(("C3", "Cz", "C4", "Pz", "Fz")), tmp_path / "a.edf")
    expected = load_trials(path).X
    assert not caplog.text
    path.write_bytes(path.read_bytes().replace(b"uV      ", unit.ljust(8), 2))
    np.testing.assert_allclose(load_trials(path).X, expected, atol=1e-9)
    assert "no known unit for C3, Cz" in caplog.text


def test_projectors_that_are_not_applied_are_named(tmp_path, caplog):
    raw = small_raw().set_eeg_reference(projection=True, verbose="error")
    load_trials(save(raw.copy().apply_proj(verbose="error"), tmp_path / "applied_raw.fif"))
    assert "projectors" not in caplog.text
    load_trials(save(raw, tmp_path / "a_raw.fif"))
    assert "projectors that are not applied (Average EEG reference)" in caplog.text
