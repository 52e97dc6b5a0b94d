import csv
import shutil
from dataclasses import replace

import mne
import numpy as np
import pytest
from scipy import signal, stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold

from bci_mtml.cli.main import main
from bci_mtml.datasets.cutting import Recording, Unread
from bci_mtml.datasets.loading import list_unread
from bci_mtml.datasets.request import Request
from bci_mtml.evaluation.controls import CONTROLS, _folds, _logistic, auc_bound, check
from bci_mtml.evaluation.recordings import Survey

pytestmark = pytest.mark.slow

CAP = ["Fp1", "Fp2", "T7", "C3", "Cz", "C4", "T8", "O1", "O2"]
RATE = 160


def recording(seed, *sources, in_blocks=False, names=CAP):
    """Simulated: each source is an electrode for each class, a band, and a size in microvolts."""
    rng = np.random.default_rng(seed)
    y = np.repeat([0, 1], 10) if in_blocks else rng.permutation(20) % 2
    data = rng.normal(0, 5, (len(names), 124 * RATE))
    data += signal.lfilter([1], [1, -0.95], rng.normal(0, 2, data.shape))
    onsets = 3 + 6 * np.arange(20)
    for sites, band, size in sources:
        for onset, label in zip(onsets, y, strict=True):
            noise = signal.sosfilt(signal.butter(4, band, "bandpass", fs=RATE, output="sos"), rng.normal(size=480))
            data[names.index(sites[label]), onset * RATE : (onset + 3) * RATE] += size * noise / noise.std()
    if in_blocks:
        data[names.index("C3")] *= np.linspace(1, 2, data.shape[1])
    raw = mne.io.RawArray(data * 1e-6, mne.create_info(names, RATE, "eeg"), verbose="error")
    return raw.set_annotations(mne.Annotations(onsets, 3, np.array(["left_hand", "right_hand"])[y]))


def session_of(raws):
    runs = [Recording(raw, str(number), "1", name=str(number)) for number, raw in enumerate(raws)]
    (session,) = Survey(Request()).sessions([Unread("", "1", "0", lambda: runs)])
    return session


def checked(*sources, **options):
    return check(session_of(recording(seed, *sources, **options) for seed in range(3)))


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


MU = (("C3", "C4"), (9, 13), 4)


@pytest.mark.parametrize(
    ("control", "sources"),
    [("muscle", [(("T7", "T8"), (15, 75), 8)]), ("occipital", [(("O1", "O2"), (8, 12), 6)]), ("order", [])],
)
def test_a_confound_is_suspect_and_named(control, sources):
    row = checked(*sources, in_blocks=not sources)
    assert row["verdict"] == "suspect"
    assert control in row["reason"]
    assert not sources or [name for name in CONTROLS if name in row["reason"]] == [control]


def test_eyes_outside_the_band_are_only_a_note():
    raws = [recording(seed, MU) for seed in range(3)]
    for raw in raws:
        for cue in raw.annotations:
            times = (raw.times - cue["onset"]) / 2
            glance = 6e-5 * np.sin(np.pi * times.clip(0, 1)) ** 2 * (-1) ** (cue["description"] == "left_hand")
            raw[0] = raw.get_data(0) + glance
    row = check(session_of(raws))
    assert row["eyes_auc"] > 0.95
    assert row["verdict"] == "motor"
    assert "eyes" in row["note"]


def test_what_the_cap_or_the_filter_lacks_is_not_tested():
    row = checked(MU, names=["C3", "Cz", "C4"])
    assert {name for name in CONTROLS if f"{name}_auc" in row} == {"before_cue", "order"}
    assert row["reason"].endswith("Not tested: eyes, muscle, occipital.")
    row = check(session_of(recording(seed, MU).filter(8, 30, verbose="error") for seed in range(3)))
    assert {name for name in CONTROLS if f"{name}_auc" in row} == {"before_cue", "occipital", "order"}


def test_shuffled_labels_are_seldom_motor():
    session = session_of(recording(seed, MU) for seed in range(2))
    rng = np.random.default_rng(0)
    shuffled = (replace(session.trials, y=rng.permutation(session.trials.y)) for _ in range(40))
    assert sum(check(replace(session, trials=trials))["verdict"] == "motor" for trials in shuffled) <= 2


def test_the_plain_bound_is_mann_and_whitneys():
    y = np.arange(60) % 2
    aucs = stats.mannwhitneyu(*np.random.default_rng(0).random((2, 30, 20_000))).statistic / 900
    assert auc_bound(y, inflation=1) == pytest.approx(np.quantile(aucs, 0.95), abs=0.003)


@pytest.mark.parametrize("separation", [0, 1, 30])
def test_the_logistic_model_is_scikit_learns(separation):
    y = np.arange(60) % 3
    known = np.c_[np.ones(60), stats.zscore(np.random.default_rng(0).normal(separation * np.eye(3)[y]))]
    oracle = LogisticRegression(C=100, fit_intercept=False, tol=1e-10, max_iter=1000).fit(known, y)
    np.testing.assert_allclose(_logistic(known, y), oracle.predict_proba(known), atol=1e-5)


@pytest.mark.parametrize("n_runs", [3, 5, 8, 13])
def test_the_folds_of_runs_are_scikit_learns(n_runs):
    rng = np.random.default_rng(n_runs)
    y, runs = rng.integers(3, size=200), rng.integers(n_runs, size=200)
    folds, _ = _folds(y, runs)
    expected = {tuple(test) for _, test in StratifiedGroupKFold(min(5, n_runs)).split(y, y, runs)}
    assert {tuple(np.flatnonzero(folds == fold)) for fold in folds} == expected


def test_two_blocks_across_three_runs_are_folded_by_time():
    assert _folds(np.arange(45) // 23, np.arange(45) // 15)[1] == "5 by time"


def test_real_imagery_is_motor(physionet):
    request, unread = list_unread(str(physionet), Request.of(subjects=["S002", "S004", "S007"], whole_trial=True))
    assert [check(session)["verdict"] for session in Survey(request).sessions(unread)] == ["motor"] * 3


def test_the_command_tells_of_every_file_and_survives_a_broken_one(tmp_path):
    for run in (1, 2):
        raw = recording(run, MU)
        if run == 2:
            raw[:] = raw.get_data() + 2e-5 * np.sin(2 * np.pi * 50 * raw.times)
            raw[CAP.index("Cz")] = 0
            raw[:, 100:200] = 0
        raw.save(tmp_path / f"sub-1_run-{run}_raw.fif", verbose="error")
    (tmp_path / "sub-1_run-3_raw.fif").write_bytes(b"broken" * 100)
    shutil.copy(tmp_path / "sub-1_run-1_raw.fif", tmp_path / "sub-2_run-1_raw.fif")
    assert main(["inspect", str(tmp_path), "--report", str(out := tmp_path / "out")]) == 0
    clean, faulty, broken, copy = rows_of(out / "recordings.csv")
    assert clean["format"] == "1"
    columns = ("trials", "bad_channels", "line_hz", "gaps", "left_out")
    assert [clean[name] for name in columns] == ["left_hand 10, right_hand 10", "", "", "0", ""]
    assert [faulty[name] for name in columns[1:]] == ["Cz flat", "50", "1", ""]
    assert broken["left_out"]
    assert copy["duplicate_of"] == clean["file"]
    (row,) = rows_of(out / "checks.csv")
    assert (row["n_trials"], row["folds"], row["verdict"]) == ("40", "2 by run", "motor")
    assert (out / "report.html").is_file()


@pytest.mark.parametrize("everywhere", [[], ["rest"]])
def test_classes_from_different_runs_are_judged_within_their_own_runs(everywhere):
    raws = [recording(seed, MU) for seed in range(6)]
    for raw in raws[1::2]:
        raw.annotations.rename({"left_hand": "hands", "right_hand": "feet"})
        raw.apply_function(lambda samples: 3 * samples, picks=["T7", "T8", "O1", "O2"])
    if everywhere:
        for raw in raws:
            raw.annotations.description[:2] = "rest"
    runs = [Recording(raw, str(number), "1", name=str(number)) for number, raw in enumerate(raws)]
    request = Request.of(classes=["left_hand", "right_hand", "hands", "feet", *everywhere])
    sessions = list(Survey(request).sessions([Unread("", "1", "0", lambda: runs)]))
    assert [sorted(set(session.trials.run)) for session in sessions] == [["0", "2", "4"], ["1", "3", "5"]]
    assert sessions[1].condition == " or ".join(["feet", "hands", *everywhere])
    assert [check(session)["verdict"] for session in sessions] == ["motor", "motor"]


def test_a_run_for_each_class_stays_one_session():
    raws = [recording(seed) for seed in range(4)]
    for raw, name in zip(raws, ["left_hand", "right_hand"] * 2, strict=True):
        raw.set_annotations(mne.Annotations(raw.annotations.onset, 3, name))
    row = check(session_of(raws))
    assert (row["n_trials"], row["folds"]) == (80, "2 by run")


def test_files_at_two_rates_and_with_other_bad_channels_make_one_session():
    raws = [recording(0, MU), recording(1, MU).resample(200), recording(2, MU)]
    raws[0].info["bads"] = ["Cz"]
    session = session_of(raws)
    assert session.unfiltered.X.shape == (60, len(CAP) - 1, 5 * RATE)
    assert session.unfiltered.ch_names == session.trials.ch_names
    assert check(session)["verdict"] == "motor"
