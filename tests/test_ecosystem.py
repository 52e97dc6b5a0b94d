"""The decoder inside MNE, pyRiemann, scikit-learn and MOABB."""

import copy
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
import sklearn
import yaml
from pyriemann.estimation import Covariances
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline

from bci_mtml import Cohort, InputError, MultitaskDecoder, subject_scorer
from bci_mtml.evaluation.registry import BASELINES
from tests.cohorts import CHANNELS, CLASSES, simulate

X, y, who = simulate(trials=30)
PIPELINES = Path(__file__).parents[1] / "pipelines"


def as_epochs(data, names, kinds="eeg"):
    events = np.c_[np.arange(len(y)) * 200, np.zeros(len(y), int), np.searchsorted(CLASSES, y)]
    info, ids = mne.create_info(list(names), 100.0, kinds), {name: code for code, name in enumerate(CLASSES.tolist())}
    return mne.EpochsArray(
        1e-6 * data, info, events, event_id=ids, metadata=pd.DataFrame({"subject": who}), verbose="error"
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_epochs_bring_labels_subjects_and_channel_names():
    expected = MultitaskDecoder(sfreq=100).fit(X, y, subjects=who).predict_proba(X, who)
    model = MultitaskDecoder().fit(as_epochs(X, CHANNELS))
    names = [f"EEG {name.upper()}." for name in CHANNELS[::-1]] + ["EOG"]
    shuffled = as_epochs(X[:, [*range(7, -1, -1), 0]], names, ["eeg"] * 8 + ["eog"])
    np.testing.assert_allclose(model.predict_proba(shuffled), expected, atol=1e-6)
    with pytest.raises(InputError, match="lacks the channel Pz"):
        model.predict(as_epochs(X[:, :7], CHANNELS[:7]))
    scores = cross_validate(
        MultitaskDecoder(features="covariance"),
        as_epochs(X, CHANNELS),
        y,
        cv=StratifiedKFold(2, shuffle=True, random_state=0),
    )
    assert scores["test_score"].min() > 0.7


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_subjects_are_routed_through_pipelines_and_searches():
    folds, pipeline = StratifiedKFold(2, shuffle=True, random_state=0), make_pipeline(Covariances(), MultitaskDecoder())
    expected = [
        MultitaskDecoder().fit(X[a], y[a], who[a]).score(X[b], y[b], subjects=who[b]) for a, b in folds.split(X, y)
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        for scoring in (subject_scorer(), None):
            found = cross_validate(pipeline, X, y, cv=folds, scoring=scoring, params={"subjects": who})
            assert found["test_score"] == pytest.approx(expected)
        two, area = y != "feet", subject_scorer(roc_auc_score, "predict_proba")
        search = GridSearchCV(MultitaskDecoder(), {"rank": [0, 4]}, scoring=area, cv=folds, error_score="raise")
        assert search.fit(X[two], y[two], subjects=who[two]).best_score_ > 0.9


def test_each_method_has_a_pipeline_file_that_moabb_builds():
    from moabb.pipelines.utils import parse_pipelines_from_directory

    found = {config["name"]: config["pipeline"] for config in parse_pipelines_from_directory(str(PIPELINES))}
    public = {name: found.pop(name)[-1] for name in list(found) if name.endswith("-public")}
    assert isinstance(public.pop("mtml-public"), MultitaskDecoder)
    assert all((step.method, step.cohort) == (name.removesuffix("-public"), "public") for name, step in public.items())
    assert found.keys() == {"mtml", *BASELINES}
    assert isinstance(found.pop("mtml")[-1], MultitaskDecoder)
    assert all(pipeline[-1].method == name for name, pipeline in found.items())


def left_right(subjects):
    from moabb.datasets import PhysionetMI
    from moabb.paradigms import LeftRightImagery

    context = yaml.safe_load((PIPELINES / "contexts/paper.yml").read_text())["LeftRightImagery"]
    channels = ["FC3", "FC4", "C5", "C3", "C1", "Cz", "C2", "C4", "C6", "CP3", "CP4"]
    return {"paradigm": LeftRightImagery(**context, channels=channels), "datasets": [PhysionetMI(subjects=subjects)]}


@pytest.fixture
def read_once(monkeypatch):
    """MOABB reads and filters the recordings anew for each evaluation, which is nine tenths of its time."""
    from moabb.paradigms import LeftRightImagery

    read = LeftRightImagery.get_data
    epochs_read = {}

    def get_data(paradigm, dataset, subjects, **options):
        key = tuple(subjects)
        if key not in epochs_read:
            epochs_read[key] = read(paradigm, dataset, subjects, **options)
        return copy.deepcopy(epochs_read[key])

    monkeypatch.setattr(LeftRightImagery, "get_data", get_data)


def test_every_cross_subject_mode_on_physionet_reaches_the_decoder(physionet, read_once, tmp_path, monkeypatch):
    from moabb.evaluations import CrossSubjectEvaluation, CrossSubjectMode

    seen, predict = [], MultitaskDecoder.predict_proba

    def spy(self, *args, **kwargs):
        person = self._model.subjects.get("new")
        seen.append((len(self.subjects_), person and (person.labels >= 0).any()))
        return predict(self, *args, **kwargs)

    monkeypatch.setattr(MultitaskDecoder, "predict_proba", spy)
    setting, scores = left_right([1, 2, 7]), {}
    for mode in CrossSubjectMode:
        seen.clear()
        evaluation = CrossSubjectEvaluation(**setting, cs_mode=mode, hdf5_path=str(tmp_path / mode.value))
        scores[mode] = evaluation.process({"mtml": make_pipeline(Covariances(), MultitaskDecoder())})["score"].mean()
        assert set(seen) == {(3, mode.calibration_labeled) if mode.calibration_size else (2, None)}
    assert scores[CrossSubjectMode.TRAIN_AND_TARGET_LABELED_50P] > 0.7
    assert np.isfinite(list(scores.values())).all()


@pytest.mark.filterwarnings("ignore:Some trials look like")
def test_the_public_pipelines_run_on_moabbs_epochs(physionet, tmp_path):
    from moabb.evaluations import WithinSessionEvaluation
    from moabb.pipelines.utils import parse_pipelines_from_directory

    pipelines = {"blank": make_pipeline(MultitaskDecoder())}
    for name in ("mtml-public", "ts-lr-transfer-public"):
        pipelines[name] = parse_pipelines_from_directory(str(PIPELINES / f"{name}.yml"))[0]["pipeline"]
        pipelines[name][-1].set_params(cohort=Cohort(subjects=[2, 7]))
    evaluation = WithinSessionEvaluation(**left_right([2]), hdf5_path=str(tmp_path), random_state=0, return_epochs=True)
    scores = evaluation.process(pipelines).set_index("pipeline")["score"]
    assert scores.min() > 0.7
    assert scores["mtml-public"] != scores["blank"]


@pytest.mark.slow
def test_the_decoders_public_pipeline_reads_no_recording_of_the_cohort(monkeypatch):
    from moabb.pipelines.utils import parse_pipelines_from_directory

    from bci_mtml.datasets.physionet import PhysioNet

    for name in ("fetch", "read"):
        monkeypatch.setattr(PhysioNet, name, lambda *_: pytest.fail("The packaged cohort was not used."))
    pipeline = parse_pipelines_from_directory(str(PIPELINES / "mtml-public.yml"))[0]["pipeline"]
    X, y = np.random.default_rng(0).normal(0, 1e-5, (20, 3, 750)), np.arange(20) % 2
    X[y == 1, 0] *= 0.5
    info = mne.create_info(["C3", "Cz", "C4"], 250, "eeg")
    epochs = mne.EpochsArray(X, info, verbose=False).filter(8, 32, verbose=False)  # MOABB's usual band
    assert pipeline.fit(epochs[:12], y[:12]).score(epochs[12:], y[12:]) == 1


def test_within_session_on_physionet(physionet, tmp_path):
    from moabb.evaluations import WithinSessionEvaluation

    evaluation = WithinSessionEvaluation(**left_right([7]), hdf5_path=str(tmp_path), random_state=0)
    assert evaluation.process({"mtml": make_pipeline(MultitaskDecoder())})["score"].min() > 0.8


def test_cross_session_on_physionet_runs_taken_as_sessions(physionet, tmp_path, monkeypatch):
    from moabb.datasets import PhysionetMI
    from moabb.evaluations import CrossSessionEvaluation

    read = PhysionetMI._get_single_subject_data

    def by_run(self, subject):
        runs = list(read(self, subject)["0"].values())[:3]
        return {str(index): {"0": raw} for index, raw in enumerate(runs)}

    monkeypatch.setattr(PhysionetMI, "_get_single_subject_data", by_run)
    setting = left_right([7])
    setting["datasets"][0].n_sessions = 3
    results = CrossSessionEvaluation(**setting, hdf5_path=str(tmp_path)).process(
        {"mtml": make_pipeline(MultitaskDecoder())}
    )
    assert len(results) == 3
    assert results["score"].mean() > 0.8


def test_moabb_benchmark_runs_the_files_as_they_are(physionet, tmp_path, monkeypatch):
    import moabb
    from moabb.datasets import PhysionetMI

    # benchmark() makes its own instance of the data set, so this is the only way to keep it to files at hand.
    build = PhysionetMI.__init__
    monkeypatch.setattr(PhysionetMI, "__init__", lambda self, *_, **__: build(self, subjects=[2, 7]))
    contexts = yaml.safe_load((PIPELINES / "contexts/paper.yml").read_text())
    contexts["LeftRightImagery"]["channels"] = ["C3", "Cz", "C4", "CP3", "CP4"]
    (tmp_path / "contexts.yml").write_text(yaml.safe_dump(contexts))
    results = moabb.benchmark(
        pipelines=str(PIPELINES),
        evaluations=["CrossSubject"],
        paradigms=["LeftRightImagery"],
        include_datasets=["PhysionetMotorImagery"],
        contexts=str(tmp_path / "contexts.yml"),
        results=str(tmp_path / "results"),
        output=str(tmp_path / "output"),
        n_jobs=1,
    )
    assert set(results["pipeline"]) == {"mtml", *BASELINES} - {"fbcsp", "acm-ts-svm"}  # which list no paradigm
    assert results["score"].notna().all()
