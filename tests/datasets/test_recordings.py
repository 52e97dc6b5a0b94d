import warnings
from concurrent.futures import ThreadPoolExecutor

import mne
import mne_bids
import numpy as np
import pandas as pd
import pytest
from scipy import signal
from scipy.io import savemat

from bci_mtml.datasets import UNLABELLED, load_trials
from bci_mtml.datasets.cutting import _band_pass
from bci_mtml.datasets.files.recordings import read_recording
from bci_mtml.datasets.preparation import CausalFilter, Preparation
from bci_mtml.utils.errors import InputError
from tests.datasets import eeg_files
from tests.datasets.eeg_files import CLASSES, SMALL_ROWS, assert_bursts, save, small_raw


@pytest.fixture
def fif(tmp_path):
    return save(small_raw(), tmp_path / "a.fif")


@pytest.mark.parametrize("suffix", [".edf", ".bdf", ".vhdr", ".set", ".fif"])
def test_every_format_gives_the_planted_trials(tmp_path, suffix):
    raw = small_raw(("EEG C3", "cz.", "C4-REF", "EOG left", "ECG"))
    trials = load_trials(save(raw, tmp_path / f"anna{suffix}"), events="T1=left T2=right")
    assert trials.ch_names == ("C3", "Cz", "C4")
    assert trials.y.tolist() == ["left", "right", "right", "left"]
    assert set(trials.subject) == {"anna"}
    assert_bursts(trials, SMALL_ROWS)


@pytest.mark.parametrize(
    ("name", "cut"),
    [("a.edf", "a.edf"), ("a.bdf", "a.bdf"), ("a.vhdr", "a.eeg"), ("a.set", "a.set"), ("a.fif", "a.fif")],
)
@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_truncated_files_are_refused(tmp_path, name, cut, share):
    save(small_raw(), tmp_path / name)
    whole = (tmp_path / cut).read_bytes()
    (tmp_path / cut).write_bytes(whole[: int(len(whole) * share)])
    with pytest.raises(InputError, match=f"{name} is truncated"):
        read_recording(tmp_path / name)


@pytest.mark.parametrize(("name", "cut"), [("a.fif.gz", "a.fif.gz"), ("a.fif", "a-1.fif")])
def test_a_compressed_or_split_fif_is_refused_if_truncated(tmp_path, name, cut):
    small_raw().save(
        tmp_path / name, fmt="double", split_size="2GB" if name == cut else 2**20 + 40_000, verbose="error"
    )
    assert read_recording(tmp_path / name).n_times == small_raw().n_times
    whole = (tmp_path / cut).read_bytes()
    (tmp_path / cut).write_bytes(whole[: len(whole) * 2 // 3])
    with pytest.raises(InputError, match="is truncated"):
        read_recording(tmp_path / name)


@pytest.mark.filterwarnings("error")
def test_reading_on_a_thread_is_quiet_and_leaves_the_warning_filters_alone(fif, monkeypatch):
    filters, seen, read_raw = warnings.filters, [], mne.io.read_raw
    monkeypatch.setattr(mne.io, "read_raw", lambda path: seen.append(warnings.filters is filters) or read_raw(path))
    with ThreadPoolExecutor() as pool:  # MNE would warn of the file's name
        assert pool.submit(read_recording, fif).result().ch_names == ["C3", "Cz", "C4"]
    assert seen == [True]


@pytest.mark.parametrize("band", [(8, 30), (0.1, 4)])  # the second rings for longer than the recording
def test_the_filter_is_mnes_to_the_last_bit(band):
    data = small_raw().get_data()
    expected = mne.filter.filter_data(data, 128, *band, method="iir", verbose="error")
    np.testing.assert_array_equal(_band_pass(Preparation(band), 128, "a.fif")(data), expected)


@pytest.mark.parametrize("lost", [4, 5000])
def test_a_truncated_gdf_is_refused(tmp_path, lost):
    path = eeg_files.write_competition_gdf(tmp_path / "a.gdf", ["C3", "C4"], [1, 2], lead=2)
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(InputError, match="a.gdf is truncated"):
        read_recording(path)


@pytest.mark.parametrize("causal", [False, True])
def test_trials_are_exact_slices_of_the_filtered_recording(tmp_path, causal):
    raw = small_raw().crop(tmin=0.75)  # its first sample is not sample 0
    preparation = Preparation((10, 25), (-0.3, 1.71), causal)
    trials = load_trials(save(raw, tmp_path / "a.fif"), preparation=preparation)
    sections, data = preparation.sections(128), raw.get_data() * 1e6
    filtered = CausalFilter(sections)(data) if causal else signal.sosfiltfilt(sections, data)
    starts = np.arange(2, 15, 4) * 128 - 96 + round(-0.3 * 128)
    expected = [filtered[:, start : start + preparation.n_samples(128)] for start in starts]
    np.testing.assert_allclose(trials.X, expected, atol=1e-9 if causal else 1e-3)


@pytest.mark.parametrize(("name", "kind", "suffix"), [("X", "stim", ".fif"), ("Trigger", "eeg", ".vhdr")])
def test_cues_come_from_a_stimulus_channel(tmp_path, name, kind, suffix):
    raw = small_raw().set_annotations(None)
    levels = np.zeros((1, raw.n_times))
    for cue, code in zip(range(2, 15, 4), [1, 2, 2, 1], strict=True):
        levels[0, cue * 128 : cue * 128 + 5] = code * (1e-6 if kind == "eeg" else 1)
    raw.add_channels([mne.io.RawArray(levels, mne.create_info([name], 128, kind))], force_update_info=True)
    trials = load_trials(save(raw.crop(tmin=1), tmp_path / f"a{suffix}"), events={1: "left", 2: "right"})
    assert trials.y.tolist() == ["left", "right", "right", "left"]
    assert trials.ch_names == ("C3", "Cz", "C4")
    assert_bursts(trials, SMALL_ROWS)


def test_microvolts_stored_as_volts_give_the_same_trials(tmp_path, fif):
    scaled = save(small_raw().apply_function(lambda data: data * 1e6), tmp_path / "b.fif")
    np.testing.assert_allclose(load_trials(scaled).X, load_trials(fif).X, atol=1e-9)


def test_the_competitions_own_iv_2a_files(tmp_path, caplog):
    labels = [1, 2, 3, 4, 2, 1]
    path = eeg_files.write_competition_gdf(
        tmp_path / "A01E.gdf",
        eeg_files.IV_IIA_GDF_NAMES,
        labels,
        lead=2,
        hidden=range(6),
        rejected=[3],
        new_runs=[0, 4],
    )
    assert load_trials(path, classes=["feet"]).y.tolist() == [UNLABELLED] * 6

    savemat(tmp_path / "A01E.mat", {"classlabel": np.array(labels, dtype="uint8")[:, None]})
    trials = load_trials(path)
    assert trials.y.tolist() == [CLASSES[label - 1] for label in labels]
    assert trials.run.tolist() == list("000011")
    assert (len(trials.ch_names), trials.ch_names[1], trials.ch_names[-1]) == (22, "FC3", "POz")
    assert_bursts(trials, np.array(labels) - 1)
    assert load_trials(path, classes=["feet"]).y.tolist() == ["feet"]
    assert "tongue" not in load_trials(path, drop_artefacts=True).y
    assert "dropped 1 of 6 trials marked as artefacts" in caplog.text
    assert len(load_trials(path, classes=["right_hand"], drop_artefacts=True)) == 2


def test_nan_is_located_or_its_trials_are_dropped(tmp_path, caplog):
    raw = small_raw()
    raw[1, 7 * 128] = np.nan
    path = save(raw, tmp_path / "a.fif")
    with pytest.raises(InputError, match="a.fif: the channel Cz has NaN .* at 7.00 s"):
        load_trials(path)
    assert len(load_trials(path, channels=["C3", "C4"])) == 4
    assert_bursts(load_trials(path, drop_artefacts=True), [0, 2, 0])
    assert "dropped 1 of 4 trials with NaN" in caplog.text


def test_bad_spans_and_channels(tmp_path, caplog):
    raw = small_raw()
    raw.annotations.append([3, 9], [0.2, 0.5], "BAD_blink")  # only the first touches a window
    raw.info["bads"] = ["Cz"]
    path = save(raw, tmp_path / "a.fif")
    assert load_trials(path).X.shape == (4, 2, 256)
    assert "leaving out Cz, marked as bad" in caplog.text
    assert_bursts(load_trials(path, channels=["c3", "cz", "c4"], drop_artefacts=True), SMALL_ROWS[1:])


def test_events_on_one_sample(tmp_path, caplog):
    raw = small_raw()
    raw.annotations.append([2, 6], 0, ["T1", "beep"])
    path = save(raw, tmp_path / "a.fif")
    with pytest.raises(InputError, match=r"fall on the same sample.*Events found: beep \(1x\), T1 \(3x\), T2"):
        load_trials(path)
    assert len(load_trials(path, events="T1=a T2=b")) == 4
    assert "dropped 1 of 5 trials cued twice" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"events": "T1=a T3=b"}, r"a.fif has no event 'T3'. Events found: T1 \(2x\), T2 \(2x\)"),
        ({"events": "X=a"}, "has no event X. Events found: T1"),
        ({"classes": ["T1", "feet"]}, "no class 'feet'. Choose from: T1, T2"),
        ({"subjects": [3]}, "no subject '3'. Choose from: a"),
        ({"channels": ["C3", "Pz"]}, "a.fif lacks the channel Pz"),
        ({"channels": ["C3", "c3"]}, "asked for twice"),
        ({"preparation": Preparation(band=(8, 70))}, "a.fif is sampled at 128 Hz.*Nyquist"),
        ({"resample": 50}, "50 Hz.*Nyquist"),
        ({"resample": 0}, "Cannot resample"),
        ({"resample": 1e12}, "Lower `resample=`"),
        ({"preparation": Preparation(window=(500, 2500))}, "no trials are left.*in seconds"),
        ({"preparation": Preparation(window=(0, 0.001))}, "under 2 samples"),
    ],
)
def test_mistakes_are_named(fif, options, message):
    with pytest.raises(InputError, match=message):
        load_trials(fif, **options)


def test_what_is_not_a_usable_recording(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.pdf").write_text("notes")
    (tmp_path / "list.xlsx").write_text("PK")
    save(small_raw().set_annotations(None), tmp_path / "quiet.fif")
    save(small_raw(("EOG1", "EOG2", "EMG")), tmp_path / "eyes.fif")
    for name, message in {
        "absent.edf": "no such file",
        "notes.pdf": "not a recording that MNE reads",
        "list.xlsx": "Save the manifest as CSV",
        "quiet.fif": "has no events",
        "eyes.fif": "no EEG channels",
        "empty": "holds no recordings",
    }.items():
        with pytest.raises(InputError, match=message):
            load_trials(tmp_path / name)


def epochs_of(tmin, tmax):
    return mne.Epochs(small_raw(), tmin=tmin, tmax=tmax, baseline=None, preload=True)


@pytest.mark.parametrize("name", ["a-epo.fif", "a.set"])
def test_epochs_files_are_filtered_and_cut(tmp_path, fif, name):
    epochs, path = epochs_of(-1, 3.5), tmp_path / name
    epochs.save(path) if name.endswith(".fif") else epochs.export(path)
    trials = load_trials(path)
    assert trials.preparation == Preparation()
    assert trials.y.tolist() == ["T1", "T2", "T2", "T1"]
    np.testing.assert_allclose(trials.X, load_trials(fif).X, atol=1e-2)
    assert_bursts(load_trials(path, resample=100), SMALL_ROWS)
    with pytest.raises(InputError, match="holds epochs"):
        read_recording(path)


def test_short_epochs_of_a_cohort(tmp_path, caplog):
    epochs, path = epochs_of(0, 2 - 1 / 128), tmp_path / "all-epo.fif"
    epochs.metadata = pd.DataFrame({"Subject": [1, 1, 2, 2], "run": [1, 2, 1, 1]})
    epochs.save(path)
    trials = load_trials(path)
    assert (trials.subject.tolist(), trials.run.tolist()) == (list("1122"), list("1211"))
    assert trials.preparation.window == (0.5, 2)
    assert caplog.text.count("so the window is 0.5 to 2 s") == 1
    assert_bursts(load_trials(path, subjects=[2]), SMALL_ROWS[2:])
    with pytest.raises(InputError, match="does not cover 1 to 3 s"):
        load_trials(path, preparation=Preparation(window=(1, 3)))


def test_a_bids_root(tmp_path, caplog):
    root = tmp_path / "bids"

    def write(subject, session, day, task="imagery"):
        raw = small_raw(seed=day).set_meas_date(1e9 + day * 86400)
        if task == "rest":
            raw.set_annotations(None)
        place = mne_bids.BIDSPath(subject, session, task, root=root, datatype="eeg")
        mne_bids.write_raw_bids(raw, place, allow_preload=True, format="BrainVision", verbose="error")

    write("01", "pre", 1)
    write("01", "post", 2)
    write("01", "post", 3, "rest")
    trials = load_trials(root)
    assert trials.session.tolist() == ["pre"] * 4 + ["post"] * 4
    assert trials.y.tolist() == ["T1", "T2", "T2", "T1"] * 2
    assert_bursts(trials, SMALL_ROWS * 2)
    assert "Left out 1 recording(s) without cues: sub-01_ses-post_task-rest" in caplog.text
    with pytest.raises(InputError, match="Events found: T1"):
        load_trials(root, events="left=left")

    write("02", "pre", 4)
    assert set(load_trials(root).subject) == {"01", "02"}
    assert set(load_trials(root, subjects=[2]).subject) == {"02"}


def test_real_eeglab_and_brainvision_files(real_data):
    eeglab = load_trials(real_data / "formats/eeglab_data.set", events="square=target")
    assert eeglab.X.shape == (79, 30, 256)
    brainvision = load_trials(real_data / "formats/testbva.dat", events="S4=often, 1=seldom")
    assert brainvision.y.tolist().count("often") == 9
    assert all(1 < trials.X.std() < 50 for trials in (eeglab, brainvision))
