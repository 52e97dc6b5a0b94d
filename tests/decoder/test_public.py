import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from bci_mtml import InputError, public_cohort
from bci_mtml.datasets import load_trials
from bci_mtml.datasets.public import physionet as source

EIGHT = ["Pz", "FC3", "FC4", "C3", "Cz", "C4", "CP3", "CP4"]


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MNE_DATASETS_EEGBCI_PATH", str(tmp_path / "not yet there"))


def test_it_decodes_another_labs_people_with_no_label(physionet, real_data):
    trials = load_trials(
        real_data / "iv2a-covariances.npz", sessions=["0train"], classes=["left_hand", "right_hand"], channels=EIGHT
    )
    cohort = public_cohort(EIGHT)
    assert (cohort.ch_names_, cohort.subjects_) == (tuple(EIGHT), [])
    right = [
        cohort.start_session(unknown=True, learn=True).predict(own.X, adapt=True) == own.y
        for own in trials.by_subject().values()
    ]
    assert np.mean(right) > 0.73


def test_electrodes_that_it_lacks_are_interpolated_or_left_out(physionet):
    names = ["C3", "FCC3h", "EOG", "C4"]
    with (
        pytest.warns(UserWarning, match="FCC3h; they are interpolated"),
        pytest.warns(UserWarning, match="EOG; .* left out"),
    ):
        cohort = public_cohort(names, ["left_hand", "feet", "rest"], subjects=[1, 2])
    assert cohort.ch_names_ == ("C3", "FCC3h", "C4")
    epochs = np.random.default_rng(0).normal(0, 10, (5, 4, 250))
    np.testing.assert_array_equal(
        *(cohort.start_session().predict_proba(own) for own in (epochs, epochs[:, [0, 1, 3]]))
    )


def test_the_first_use_states_the_size_and_downloads_once(physionet, empty_folder, monkeypatch, caplog):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=physionet.parents[2])
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(source, "URL", f"http://127.0.0.1:{server.server_port}/files/eegmmidb/1.0.0/")
        public_cohort(EIGHT, subjects=[1])
        server.shutdown()
    assert "needs 6 recording(s), about 16 MB" in caplog.text
    assert public_cohort(EIGHT[:4], subjects=[1]).ch_names_ == tuple(EIGHT[:4])  # with the server gone


def test_offline_it_says_so(empty_folder, monkeypatch):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        monkeypatch.setattr(source, "URL", f"http://127.0.0.1:{unanswered.getsockname()[1]}/")
        with pytest.raises(InputError, match="48 recording.*cannot be reached.*MNE_DATA"):
            public_cohort(EIGHT)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((EIGHT, ["left_hand", "tongue"]), "not left_hand, tongue"),
        ((EIGHT, ["left_hand", "feet"], [110]), "1 to 109"),
        ((["Fp1", "Fp2", "O1"],), "over the motor cortex"),
        ((["C3", "C4", "c3"],), "C3 and c3 are the same"),
        (("C3,C4",), "as a list"),
    ],
)
def test_what_it_cannot_serve_is_refused_before_any_download(empty_folder, monkeypatch, arguments, message):
    monkeypatch.delattr(source, "_download")
    with pytest.raises(InputError, match=message):
        public_cohort(*arguments)
