"""The data sets that are loaded by name. Every URL points at a loopback port of the test's own."""

import hashlib
import socket
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from moabb.datasets import Stieger2021, bbci_eeg_fnirs, dataset_dict, download, physionet_mi
from moabb.datasets.base import BaseDataset
from moabb.datasets.bnci import base as bnci
from moabb.datasets.bnci import bnci_2014
from moabb.paradigms import MotorImagery

from bci_mtml.datasets import BCICompetitionIIIa, Preparation, downloads, load_trials
from bci_mtml.datasets import moabb_sets as competition_iiia
from bci_mtml.datasets.moabb_sets import checked_downloads, listed_locally
from bci_mtml.utils.errors import InputError
from tests.datasets import eeg_files
from tests.datasets.eeg_files import CLASSES, assert_bursts

LABELS = [1, 2, 3, 4, 4, 3, 2, 1]
BNCI_LOADER = bnci_2014._load_data_001_2014


def point_at(monkeypatch, url):
    monkeypatch.setattr(competition_iiia, "SIGNALS_URL", url)
    monkeypatch.setattr(competition_iiia, "LABELS_URL", url)
    monkeypatch.setattr(physionet_mi, "BASE_URL", url + "files/eegmmidb/1.0.0/")
    monkeypatch.setattr(bnci_2014, "_load_data_001_2014", partial(BNCI_LOADER, base_url=url))


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """A port that is ours and that refuses every connection."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/"
        point_at(monkeypatch, url)
        yield url


@pytest.fixture
def data_folder(monkeypatch, tmp_path):
    (tmp_path / "mne").mkdir()
    monkeypatch.setenv("MNE_DATA", str(tmp_path / "mne"))
    return tmp_path / "mne"


@pytest.fixture
def site(monkeypatch, tmp_path, offline, data_folder):
    """A web server for the files in `site.folder`. It breaks transfers off while `site.flaky` is set."""

    class Handler(SimpleHTTPRequestHandler):
        def copyfile(self, source, target):
            target.write(source.read(1000 if server.flaky else -1))

        def log_message(self, *_):
            pass

    folder = tmp_path / "site"
    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.folder, server.flaky, server.url = folder, False, f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        point_at(monkeypatch, server.url)
        yield server
        server.shutdown()


def write_iiia(folder, labels=LABELS, listed=None):
    names = eeg_files.III_IIIA_GDF_NAMES
    eeg_files.write_competition_gdf(
        folder / "k3b.gdf", names, labels, lead=3, hidden=(1, 2, 5), rejected=(2, 4), unit=b"\xb5V"
    )
    (folder / "true_label_k3.txt").write_text("".join(f"{label}\r\n" for label in listed or labels))


def test_iiia_is_downloaded_merged_and_then_read_offline(site, monkeypatch, offline, caplog):
    write_iiia(site.folder)
    trials = load_trials("III-IIIa", subjects=[1], whole_trial=False)
    assert trials.y.tolist() == [CLASSES[label - 1] for label in LABELS]
    assert trials.X.shape == (8, 60, 500)
    assert [trials.ch_names[number - 1] for number in (28, 31, 34)] == ["C3", "Cz", "C4"]
    assert_bursts(trials, np.array(LABELS) - 1)

    point_at(monkeypatch, offline)
    clean = load_trials("III-IIIa", subjects=[1], drop_artefacts=True, whole_trial=False)
    np.testing.assert_array_equal(clean.X, np.delete(trials.X, [2, 4], axis=0))
    assert "dropped 2 of 8 trials marked as artefacts" in caplog.text


@pytest.mark.slow
def test_iiia_serves_a_moabb_paradigm_from_the_users_folder(tmp_path):
    labels = np.tile(LABELS, 6)[:42].tolist()
    write_iiia(tmp_path, labels)
    paradigm = MotorImagery(n_classes=4, tmin=1, tmax=1.5)
    X, y, metadata = paradigm.get_data(BCICompetitionIIIa(subjects=[1], path=tmp_path))
    assert y.tolist() == [CLASSES[label - 1] for label in labels]
    assert metadata.run.tolist() == ["0"] * 40 + ["1"] * 2
    assert (X.std(axis=2).argmax(axis=1) + 1).tolist() == labels
    np.testing.assert_allclose(X.std(axis=2).max(axis=1), eeg_files.BURST_MICROVOLTS / 2**0.5, rtol=0.1)


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ([2, *LABELS[1:]], "calls trial 1 right_hand, but .* cues left_hand"),
        (LABELS[:-1], "7 labels, but .* 8 cues"),
        ([*LABELS[:-1], "NaN"], "label 8 is nan"),
        (["Sorry"], "not a label file"),
    ],
)
def test_iiia_labels_are_cross_checked(tmp_path, listed, message):
    write_iiia(tmp_path, listed=listed)
    with pytest.raises(InputError, match=message):
        BCICompetitionIIIa(path=tmp_path).get_data([1])


def test_an_interrupted_download_leaves_nothing(site, data_folder):
    write_iiia(site.folder)
    site.flaky = True
    with pytest.raises(InputError, match="k3b.gdf: the transfer broke off"):
        load_trials("III-IIIa", subjects=[1])
    assert not [path for path in data_folder.rglob("*") if path.is_file()]
    site.flaky = False
    assert len(load_trials("III-IIIa", subjects=[1])) == 8


def test_error_pages_are_not_kept_as_data(site, tmp_path):
    (site.folder / "terms.gdf").write_text("<!DOCTYPE html><p>Accept the terms first")
    for name, message in [("terms.gdf", "a web page"), ("absent.gdf", "404")]:
        with pytest.raises(InputError, match=message):
            downloads.fetch(site.url + name, tmp_path / name)
        assert not (tmp_path / name).exists()


@pytest.mark.parametrize("form", ["{sha256}", "sha256:{sha256}", "md5:{md5}", "SHA1:{sha1}"])
def test_a_known_hash_holds_for_downloads_and_for_files_that_are_there(site, tmp_path, form):
    known = form.format(**{name: hashlib.new(name, b"right").hexdigest().upper() for name in ("sha256", "md5", "sha1")})
    served, path = site.folder / "a.mat", tmp_path / "a.mat"
    with checked_downloads():
        retrieve = partial(download.retrieve, site.url + "a.mat", known, fname="a.mat", path=tmp_path)
        served.write_bytes(b"wrong")
        with pytest.raises(InputError, match="a.mat: the server sent a file whose checksum is not"):
            retrieve()
        assert not path.exists()
        path.write_bytes(b"stale")
        served.write_bytes(b"right")
        retrieve()
        served.unlink()
        assert retrieve() == str(path) and path.read_bytes() == b"right"


def test_a_silent_server_is_given_up(monkeypatch, tmp_path):
    monkeypatch.setattr(downloads, "_READ_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(InputError, match="does not answer"):
        downloads.fetch(f"http://127.0.0.1:{silent.getsockname()[1]}/a.gdf", tmp_path / "a.gdf")


@pytest.mark.parametrize(
    ("name", "file"), [("III-IIIa", "k3b.gdf"), ("IV-IIa", "A01T.mat"), ("PhysionetMI", "S001R04.edf")]
)
def test_a_missing_file_names_its_url_and_folder(offline, data_folder, name, file):
    retrieve = download.retrieve
    with pytest.raises(InputError, match=f"{offline}.*{file}.*folder {data_folder}.* as {file}"):
        load_trials(name, subjects=[1])
    assert download.retrieve is retrieve


@pytest.mark.slow
def test_iv_iia_is_cut_from_the_cue(site, data_folder, monkeypatch, offline, caplog):
    eeg_files.write_bnci(site.folder / "001-2014/A01T.mat", [LABELS[:4], LABELS[4:]], rejected=[1])
    eeg_files.write_bnci(site.folder / "001-2014/A01E.mat", [[2, 1]])
    trials = load_trials("IV-IIa", subjects=[1], whole_trial=False)
    assert trials.X.shape == (10, 22, 500)
    assert trials.y.tolist() == [CLASSES[label - 1] for label in [*LABELS, 2, 1]]
    assert trials.session.tolist() == ["0train"] * 8 + ["1test"] * 2
    assert trials.run.tolist() == list("0000111100")
    assert_bursts(trials, np.array([*LABELS, 2, 1]) - 1)

    point_at(monkeypatch, offline)
    clean = load_trials("bnci2014_001", subjects=[1], sessions=["train"], drop_artefacts=True, whole_trial=False)
    np.testing.assert_array_equal(clean.X, trials.X[[0, 2, 3, 4, 6, 7]])
    assert "dropped 1 of 4 trials marked as artefacts" in caplog.text

    file = next(data_folder.rglob("A01E.mat"))
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(InputError, match="A01E.mat; if it is truncated"):
        load_trials("IV-IIa", subjects=[1])


def test_iv_iibs_flagged_trials_are_dropped_too(tmp_path, data_folder, monkeypatch, caplog):
    for part, labels in (("T", [1, 2, 2, 1]), ("E", [2, 1, 1])):
        eeg_files.write_bnci(tmp_path / f"B01{part}.mat", [labels], rejected=[1], lead=3, n_channels=6)
    monkeypatch.setattr(bnci_2014, "data_path", lambda url, *_: [str(tmp_path / url.rpartition("/")[2])])
    convert = bnci._convert_run
    assert_bursts(load_trials("BNCI2014_004", subjects=[1]), [0, 1, 1, 0, 1, 0, 0])
    assert_bursts(load_trials("BNCI2014_004", subjects=[1], drop_artefacts=True), [0, 1, 0, 1, 0])
    assert "dropped 1 of 4 trials marked as artefacts" in caplog.text and bnci._convert_run is convert


@pytest.fixture
def named(monkeypatch):
    """Makes `small_raw` the MOABB data set `Small`, with a given interval."""

    def register(interval):
        class Small(BaseDataset):
            def __init__(self):
                super().__init__([1], 1, {"T1": 1, "T2": 2}, "Small", interval, "imagery")

            def _get_single_subject_data(self, subject):
                return {"0": {"0": eeg_files.small_raw()}}

            def data_path(self, subject, *_, **__):
                return []

        monkeypatch.setitem(dataset_dict, "Small", Small)

    return register


def test_the_window_is_checked_against_the_interval(named, caplog):
    named([0, 1])
    assert load_trials("Small").preparation.window == (0.5, 1)
    assert "a trial ends 1 s after its cue, so the window is 0.5 to 1 s" in caplog.text
    assert load_trials("Small", preparation=Preparation(window=(0, 2))).X.shape[2] == 256
    assert "a window up to 2 s takes in what follows it" in caplog.text
    named([0, 0.5])
    with pytest.raises(InputError, match="ends 0.5 s after its cue, which does not cover 0.5 to 2.5 s"):
        load_trials("Small")


@pytest.mark.parametrize(("interval", "end"), [([0, 3.2], 3), ([-1, 3], 3), ([0.5, 4], 3.5), ([0, 2], 2)])
def test_whole_trials_end_with_the_interval(named, interval, end):
    named(interval)
    assert load_trials("Small", whole_trial=True).preparation.window == (0.5, end)


def test_an_interval_that_starts_before_the_cue_and_a_set_that_marks_no_artefacts(named, caplog):
    named([-1, 3])
    assert_bursts(load_trials("Small", drop_artefacts=True), eeg_files.SMALL_ROWS)
    assert "Small marks no artefacts" in caplog.text


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Physionet", {}, "Did you mean PhysionetMI"),
        ("BNCI2014_008", {}, "p300 data set"),
        ("IV-IIa", {"subjects": [10]}, "no subject '10'. Choose from: 1, 2"),
        ("IV-IIa", {"classes": ["nose"]}, "no class 'nose'. Choose from: feet"),
        ("IV-IIa", {"events": "T1=left"}, "no event 'T1'"),
    ],
)
def test_mistakes_are_refused_before_any_download(data_folder, name, options, message):
    with pytest.raises(InputError, match=message):
        load_trials(name, **options)


def physionet_manifest(path, folder):
    lines = ["file,subject,events"]
    for run in (4, 8, 12, 6, 10, 14):
        events = "T1=left_hand T2=right_hand" if run % 4 == 0 else "T1=hands T2=feet"
        lines.append(f"{folder}/S001/S001R{run:02d}.edf,1,{events}")
    path.write_text("\n".join(lines))
    return path


def assert_same_trials(first, second):
    for name in ("X", "y", "subject", "session", "run", "ch_names", "sfreq"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


@pytest.mark.slow
def test_physionet_layout_keeps_recording_order_and_hits_the_cache_without_moabb(data_folder, tmp_path):
    folder = data_folder / "MNE-eegbci-data/files/eegmmidb/1.0.0"
    names = [
        name.ljust(4, ".")
        for name in [
            "C3",
            "Fcz",
            "C4",
            "Cz",
            "Oz",
            "Fp1",
            "Fp2",
            "Fpz",
            "Afz",
            "Fz",
            "Pz",
            "Cpz",
            "Poz",
            "Iz",
        ]
    ]
    for run in range(4, 15, 2):
        raw = eeg_files.small_raw(names, 160, ("T0", "T1", "T2"), seed=run)
        eeg_files.save(raw, folder / f"S001/S001R{run:02d}.edf")
    trials = load_trials("PhysionetMI", subjects=[1], whole_trial=False)
    assert trials.run.tolist() == np.repeat(range(4, 15, 2), 2).astype(str).tolist()
    assert trials.y.tolist() == ["left_hand", "right_hand", "hands", "feet"] * 3
    assert_same_trials(trials, load_trials(physionet_manifest(tmp_path / "manifest.csv", folder), whole_trial=False))

    # With MOABB unimportable, a miss fails rather than looks for a server.
    script = (
        "import sys; sys.modules['moabb'] = None; from bci_mtml.datasets import load_trials;"
        "print(len(load_trials('PhysionetMI', subjects=[1], whole_trial=False)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "12"


def test_real_physionet_equals_a_manifest_of_its_files(physionet, tmp_path):
    trials = load_trials("PhysionetMI", subjects=[1], whole_trial=False)
    assert trials.X.shape == (90, 64, 320)
    assert_same_trials(trials, load_trials(physionet_manifest(tmp_path / "manifest.csv", physionet), whole_trial=False))


def test_terms_are_shown_and_can_be_accepted(monkeypatch, data_folder):
    asked = []

    def retrieve(url, *_, **__):
        asked.append(url)
        raise InputError("The download began.")

    monkeypatch.setattr(bbci_eeg_fnirs, "retrieve", retrieve)
    with pytest.raises(InputError, match=r"Read them at https://www.gnu.org/licenses/gpl-3.0.txt,.*accept_terms"):
        load_trials("Shin2017A", subjects=1)
    assert not asked
    with pytest.raises(InputError, match="The download began"):
        load_trials("Shin2017A", subjects=1, accept_terms=True)


def test_stieger_asks_for_its_list_only_if_files_are_missing(monkeypatch, data_folder):
    asked = []
    names = ["S1_Session_1.mat", "S2_Session_1.mat", "S2_Session_2.mat"]
    listed = [{"name": name, "id": number, "supplied_md5": "0"} for number, name in enumerate(names)]
    monkeypatch.setattr(download, "fs_get_file_list", lambda article: asked.append(article) or listed)
    monkeypatch.setattr("pooch.retrieve", lambda fname, **_: (folder / fname).touch())
    (folder := data_folder / "MNE-Stieger2021-data").mkdir()
    (folder / names[0]).touch()
    with pytest.raises(InputError, match="subject 1 cannot be read .MatReadError"):  # it got as far as the empty file
        load_trials("Stieger2021", subjects=1)
    assert not asked
    for _ in range(2):  # the second time, as after a download that broke off
        with listed_locally(dataset := Stieger2021(), 2):
            assert dataset.data_path(2) == [str(folder / name) for name in names[1:]]
        (folder / names[2]).unlink()
    assert len(asked) == 1
