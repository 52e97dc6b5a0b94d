import io
import socket
import threading
import warnings
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

import edfio
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from bci_mtml import Cohort, InputError, public_cohort
from bci_mtml.cli.main import main
from bci_mtml.datasets import Preparation, load_trials
from bci_mtml.datasets import physionet as source

EIGHT = ["Pz", "FC3", "FC4", "C3", "Cz", "C4", "CP3", "CP4"]
MU = Preparation(band=(7, 14))  # a band that the package does not hold


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MNE_DATASETS_EEGBCI_PATH", str(tmp_path / "not yet there"))


def people(trials):
    return [trials.select(trials.subject == name) for name in np.unique(trials.subject)]


def test_it_decodes_another_labs_people_with_no_label(empty_folder, real_data):
    trials = load_trials(
        real_data / "iv2a-covariances.npz", sessions=["0train"], classes=["left_hand", "right_hand"], channels=EIGHT
    )
    cohort = public_cohort(EIGHT)
    assert (cohort.ch_names_, cohort.subjects_) == (tuple(EIGHT), [])
    right = [
        cohort.start_session(unknown=True, learn=True).predict(person.X, adapt=True) == person.y
        for person in people(trials)
    ]
    assert np.mean(right) > 0.73


def test_electrodes_that_it_lacks_are_interpolated_or_left_out(physionet):
    names = ["C3", "FCC3h", "EOG", "C4"]
    with pytest.warns(UserWarning, match="channels EOG are not .* left out"):
        cohort = public_cohort(names, ["left_hand", "feet", "rest"], subjects=[1, 2])
    assert cohort.ch_names_ == ("C3", "FCC3h", "C4")
    epochs = np.random.default_rng(0).normal(0, 10, (5, 4, 250))
    np.testing.assert_array_equal(
        *(cohort.start_session().predict_proba(given) for given in (epochs, epochs[:, [0, 1, 3]]))
    )


def test_the_first_use_states_the_size_and_downloads_once(physionet, empty_folder, monkeypatch, caplog):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=physionet.parents[2])
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(source, "URL", f"http://127.0.0.1:{server.server_port}/files/eegmmidb/1.0.0/")
        public_cohort(EIGHT, subjects=[1], preparation=MU)
        server.shutdown()
    assert "needs 6 recording(s), about 16 MB" in caplog.text
    assert public_cohort(EIGHT[:4], subjects=[1], preparation=MU).ch_names_ == tuple(EIGHT[:4])  # with the server gone


def test_offline_it_says_so(empty_folder, monkeypatch):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        monkeypatch.setattr(source, "URL", f"http://127.0.0.1:{unanswered.getsockname()[1]}/")
        with pytest.raises(InputError, match="48 recording.*cannot be reached.*MNE_DATA"):
            public_cohort(EIGHT, preparation=MU)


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
    monkeypatch.delattr(source.PhysioNet, "fetch")
    with pytest.raises(InputError, match=message):
        public_cohort(*arguments)


def test_a_clone_starts_from_it_and_leaves_its_own_people_out(physionet):
    trials = load_trials(
        physionet / "S002/S002R04.edf", events="T1=left_hand,T2=right_hand", channels=EIGHT, whole_trial=False
    )
    train, test = trials.select(slice(10)), trials.select(slice(10, None))
    with pytest.warns(UserWarning, match="subject 2 of the public cohort"):
        found = clone(public_cohort(EIGHT, subjects=[1, 2, 3])).fit(train.X, train.y).predict_proba(test.X)
    expected = public_cohort(EIGHT, subjects=[1, 3]).calibrate(train.X, train.y).predict_proba(test.X)
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_a_clone_gives_what_calibrate_gives_on_trials_longer_than_the_cohorts(physionet):
    events, long = "T1=left_hand,T2=right_hand", Preparation(window=(0, 4))
    trials = load_trials(physionet / "S002/S002R04.edf", events=events, channels=EIGHT, preparation=long)
    start = public_cohort(EIGHT, subjects=[1, 3], sfreq=160)
    found = clone(start).fit(trials.X[:10], trials.y[:10]).predict_proba(trials.X)
    np.testing.assert_allclose(found, start.calibrate(trials.X[:10], trials.y[:10]).predict_proba(trials.X), atol=1e-9)


def test_another_labs_people_are_not_taken_for_its_own(physionet, real_data):
    trials = load_trials(real_data / "iv2a-covariances.npz", sessions=["0train"], channels=EIGHT)
    cohort = public_cohort(EIGHT)
    for person in people(trials):
        with warnings.catch_warnings():
            warnings.filterwarnings("error", message=".*of the public cohort")
            kept = cohort.leaving_out(person.X)
        np.testing.assert_array_equal(*(each.start_session().predict_proba(person.X[:5]) for each in (kept, cohort)))


def odd_run(path, flaw):
    """The recording at `path` as the bytes of an EDF file, with one of the flaws that PhysioNet's have."""
    edf = edfio.read_edf(path)
    notes, signals = list(edf.annotations), edf.signals
    if flaw == "rate":
        signals = [edfio.EdfSignal(each.data[: 128 * 150], 128, label=each.label) for each in signals]
    elif flaw == "overlap":
        notes.append(edfio.EdfAnnotation(0, 60, "T1"))
    else:
        signals = [edfio.EdfSignal(each.data[: 160 * 106], 160, label=each.label) for each in signals]
    edfio.Edf(signals, annotations=notes).write(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.slow
def test_all_109_people_are_fetched_and_runs_that_do_not_fit_are_left_out(
    physionet, empty_folder, tmp_path, monkeypatch, caplog
):
    """On copies of one person's run, with one run of three channels a person for speed."""
    original, asked = tmp_path / "original.edf", []
    edf = edfio.read_edf(physionet / "S007/S007R04.edf")
    edf.drop_signals([label for label in edf.labels if label not in ("C3..", "Cz..", "C4..")])
    edf.write(original)
    monkeypatch.setattr(source, "_N_CHANNELS", 3)
    odd = {88: odd_run(original, "rate"), 89: odd_run(original, "overlap"), 104: odd_run(original, "short")}
    usual = original.read_bytes()

    class Copies(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.end_headers()

        def do_GET(self):
            asked.append(int(self.path[-10:-7]))
            self.do_HEAD()
            self.wfile.write(odd.get(asked[-1], usual))

        def log_message(self, *_):
            pass

    monkeypatch.setattr(source, "_RUN_EVENTS", {4: source._RUN_EVENTS[4]})
    unchecked = dict.fromkeys(f"S{number:03}/S{number:03}R04.edf" for number in range(1, 110))
    monkeypatch.setattr("pooch.Pooch.load_registry", lambda self, _: self.registry.update(unchecked))
    monkeypatch.setattr(source.PhysioNet, "identity", lambda _, person: person if int(person) in odd else "a copy")
    monkeypatch.setenv("BCI_MTML_CACHE", str(tmp_path / "cache"))
    partial_file = tmp_path / "not yet there/MNE-eegbci-data/files/eegmmidb/1.0.0/S005/S005R04.edf"
    partial_file.parent.mkdir(parents=True)
    partial_file.write_bytes(usual[:50_000])
    with ThreadingHTTPServer(("127.0.0.1", 0), Copies) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(source, "URL", f"http://127.0.0.1:{server.server_port}/files/eegmmidb/1.0.0/")
        public_cohort(["C3", "Cz", "C4"], subjects="all")
        server.shutdown()
    assert asked == list(range(1, 110))
    for notice in ("88: sampled at 128 Hz", "89: overlapping annotations", "104: only 106 s long"):
        assert f"Leaving out run(s) 4 of PhysioNet's subject {notice}" in caplog.text
    caplog.clear()
    public_cohort(["C3", "Cz", "C4"], subjects="all")
    assert "subject 88" in caplog.text
    assert "Downloading" not in caplog.text
    members = set(Cohort("public", "all").trials(["C3", "Cz", "C4"]).subject)
    assert members == {f"public-{number}" for number in range(1, 110) if number not in odd}


def test_the_command_leaves_each_person_out_of_their_own_cohort(physionet, tmp_path, capsys):
    files = [str(physionet / f"S00{number}/S00{number}R04.edf") for number in (2, 3)]
    options = ["--channels", ",".join(EIGHT), "--window", "0.5,2.5", "--out", str(tmp_path / "p.csv")]
    assert main(["predict", "public", *files, "--public-subjects", "3", *options]) == 0
    assert "too high" not in capsys.readouterr().err
    trials = load_trials(files[0], channels=EIGHT, events="T1=left_hand,T2=right_hand", whole_trial=False)
    expected = public_cohort(EIGHT, subjects=[1, 3]).start_session().predict_proba(trials, adapt=True)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "p.csv")["p_left_hand"][:15], expected[:, 0], atol=1e-6)
