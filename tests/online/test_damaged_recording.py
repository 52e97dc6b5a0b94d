import pytest

from bci_mtml.core.errors import InputError
from bci_mtml.online.recording import Recorder


def test_a_damaged_description_is_called_damaged_and_kept(tmp_path):
    Recorder(tmp_path).close()
    path = tmp_path / "dataset_description.json"
    path.write_bytes(half := path.read_bytes()[:40])
    with pytest.raises(InputError, match="dataset_description.json is damaged"):
        Recorder(tmp_path)
    assert path.read_bytes() == half
