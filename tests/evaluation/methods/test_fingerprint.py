"""Output folders resume after our classes move and on another machine, and refuse data that has changed."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from bci_mtml import Cohort, InputError, MultitaskDecoder, ReferenceDecoder, kernel, metric, subject_scorer
from bci_mtml.datasets import Preparation, load_trials
from bci_mtml.evaluation.eeg_study import EEGStudy
from bci_mtml.evaluation.runner import claim, digest
from bci_mtml.evaluation.user_code import Fingerprint, is_users_file

TRIALS = load_trials(Path(__file__).parents[2] / "stored/simulated-cohort.npz")
# As commit 13f2741 computed them.
RELEASED = {
    "50980a8fd7401fa8": MultitaskDecoder(rank=2),
    "0a6cdacabb41b790": MultitaskDecoder(cohort=Cohort("a.npz", preparation=Preparation())),
    "d6bd194a070aa4fc": ReferenceDecoder("mdwm", cohort=Cohort()),
    "0aa1548f02dd3922": ReferenceDecoder(),
    "de636885191072ba": metric.AnchorMetric(),
    "25b3ecc6c1c76c08": metric.FrobeniusMetric(),
    "b5182af48efa0fe0": metric.MultitaskLMNN(),
    "c73013ce35fe062d": kernel.KernelLearner(),
    "60e8c2e9895539bc": kernel.TraceSSIKDR(),
    "0e39bea1f565fc52": make_pipeline(metric.MultitaskMetricClassifier(metric.MultitaskMetric())),
    "8751a4ba5b442ff8": GridSearchCV(MultitaskDecoder(), {"rank": [2, 4]}, scoring=subject_scorer()),
    "5469506b67e7f57b": Cohort(replace(TRIALS, source="mine")),
}


@pytest.mark.parametrize("released", RELEASED)
def test_a_digest_is_the_released_one_wherever_our_classes_live(released, monkeypatch):
    found = Fingerprint(RELEASED[released])
    assert found.digest == released
    for kind in found.objects:
        if isinstance(kind, type) and kind.__module__.startswith("bci_mtml"):
            monkeypatch.setattr(kind, "__module__", "bci_mtml.datasets")
    assert Fingerprint(RELEASED[released]).digest == released


def test_a_later_parameter_counts_once_it_is_set():
    assert Fingerprint(ReferenceDecoder(sfreq=160)).digest not in RELEASED


def resume(folder, before, after, as_cohort=False, hash_only=False):
    def study(trials):
        if not as_cohort:
            return EEGStudy(trials, ["mdm"], sizes=[0.3], splits=1)
        cohort = replace(trials.select(trials.subject != "0"), source="others")
        return EEGStudy(TRIALS.select(TRIALS.subject == "0"), ["mtml"], "new-subject", [0], unlabelled=6, cohort=cohort)

    record = claim(folder, study(before), False)
    if hash_only:
        record["settings"]["fingerprint"] = record["settings"]["fingerprint"].split()[0]
        record["checksum"] = digest(record["settings"])
        (folder / "settings.json").write_text(json.dumps(record))
    (folder / "results.csv").write_text("method\nmdm\n")
    assert claim(folder, study(after), False)["checksum"] == record["checksum"]  # which names the finished fits


def with_last(trial):
    return replace(TRIALS, X=np.concatenate([TRIALS.X[:-1], [trial]]))


ROUNDED = replace(TRIALS, X=np.nextafter(TRIALS.X, np.inf))
CHANGED = {
    "gain": replace(TRIALS, X=TRIALS.X * 1.001),
    "one trial": with_last(TRIALS.X[-1] * 1.01),
    "one trial's channels": with_last(TRIALS.X[-1, ::-1, ::-1]),
    "order": replace(TRIALS, X=TRIALS.X[::-1]),
    "labels": replace(TRIALS, y=np.roll(TRIALS.y, 1)),
}


@pytest.mark.parametrize("as_cohort", [False, True])
def test_the_last_digit_may_differ(tmp_path, as_cohort):
    resume(tmp_path, TRIALS, ROUNDED, as_cohort)


@pytest.mark.parametrize("as_cohort", [False, True])
@pytest.mark.parametrize("change", CHANGED)
def test_changed_data_is_refused(tmp_path, change, as_cohort):
    with pytest.raises(InputError, match="fingerprint"):
        resume(tmp_path, TRIALS, CHANGED[change], as_cohort)


def test_an_artefact_hides_no_change(tmp_path):
    spoiled = with_last(TRIALS.X[-1] * 1e9)
    with pytest.raises(InputError, match="fingerprint"):
        resume(tmp_path, spoiled, replace(spoiled, X=spoiled.X[[1, 0, *range(2, len(TRIALS))]]))


def test_a_folder_with_only_a_hash_needs_the_very_samples(tmp_path):
    resume(tmp_path, TRIALS, TRIALS, hash_only=True)
    with pytest.raises(InputError, match="fingerprint"):
        resume(tmp_path, TRIALS, ROUNDED, hash_only=True)


@pytest.mark.parametrize(
    ("listing", "is_users"), [("net-1.dist-info/RECORD", False), ("net.egg-info/SOURCES.txt", True)]
)
def test_a_library_is_told_by_its_metadata_wherever_it_is_installed(tmp_path, monkeypatch, listing, is_users):
    (tmp_path / listing).parent.mkdir()
    (tmp_path / listing).write_text("net.py\n")
    for name in ("net.py", "mine.py"):
        (tmp_path / name).touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert is_users_file(str(tmp_path / "net.py")) is is_users
    assert is_users_file(str(tmp_path / "mine.py"))
