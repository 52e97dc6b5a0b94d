"""Users' pipelines in an evaluation: naming, loading, seeding, failing and resuming."""

import sys
from pathlib import Path

import pandas as pd
import pytest
import sklearn
from mne.decoding import CSP
from pandas.testing import assert_frame_equal
from pyriemann.classification import MDM
from pyriemann.estimation import Covariances
from sklearn.base import BaseEstimator
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import SVC

from bci_mtml import InputError, MultitaskDecoder, ReferenceDecoder, evaluate
from bci_mtml.cli.main import main
from bci_mtml.evaluation.methods import named_methods
from bci_mtml.evaluation.registry import METHODS
from tests.evaluation.user_files import rows_of, write_cohort

pytestmark = [pytest.mark.usefixtures("home", "no_report"), pytest.mark.filterwarnings("ignore:lbfgs")]
PIPELINES = Path(__file__).parents[3] / "pipelines"
SEARCHED = """
name: Searched LR
paradigms: [MotorImagery]
pipeline:
  - {name: Covariances, from: pyriemann.estimation, parameters: {estimator: oas}}
  - {name: TangentSpace, from: pyriemann.tangentspace}
  - {name: LogisticRegression, from: sklearn.linear_model, parameters: {C: 1.0e-9, solver: sag, tol: 0.1}}
param_grid:
  logisticregression__C: [1.0]
  covariances__estimator: [oas, lwf]
"""


def run(methods, data="a.npz", **options):
    return evaluate(data, methods, **{"train_ratio": 0.3, "splits": 2} | options)


@pytest.mark.slow
def test_the_command_takes_files_modules_and_moabbs_yaml(home):
    (home / "Searched.yaml").write_text(SEARCHED)
    methods = f"MDM,{home}/mine.py:Pipeline,mine:forest,Searched.yaml,{PIPELINES}/mdm.yml"
    options = ["--train-ratio", "0.4", "--splits", "1", "--subjects", "0"]
    assert main(["evaluate", "a.npz", "--methods", methods, *options]) == 0
    means = pd.read_csv("out/results.csv").groupby("method", sort=False)["accuracy"].mean()
    assert list(means.index) == ["mdm", "mine.py:Pipeline", "mine:forest", "Searched LR", f"{PIPELINES}/mdm.yml"]
    assert means.min() > 0.55 and not sklearn.get_config()["enable_metadata_routing"]


def test_a_yaml_file_may_have_powers_of_ten_and_empty_parameters(home):
    text = "pipeline:\n- name: SVC\n  from: sklearn.svm\n  parameters:\nparam_grid: {svc__C: [1e-3, 1.0e2, 1.0e+1]}"
    (home / "svm.yml").write_text(text, encoding="utf-16")
    assert named_methods("svm.yml", 0)["svm"].build(0).param_grid == {"svc__C": [0.001, 100, 10]}


def test_checking_a_pipelines_parameters_never_fits_a_users_step():
    class Step(BaseEstimator):
        def fit(self, X, y):
            raise SystemExit("fitted without trials")

        def transform(self, X):
            return X

    def config(C):
        return {"pipeline": make_pipeline(make_union(Step()), SVC()), "param_grid": {"svc__C": [1, C]}}

    assert list(named_methods([config(2)], 0)) == ["GridSearchCV"]
    with pytest.raises(InputError, match="'C' parameter of SVC"):
        named_methods([config(-2)], 0)


def test_every_file_in_pipelines_is_the_method_of_its_name():
    found = named_methods(sorted(PIPELINES.glob("*.yml")), 0)
    assert len(found) > 15 and all(name == source in METHODS for name, source in found.items())


@pytest.mark.slow
def test_our_own_classifiers_give_the_rows_of_the_method_by_name():
    twins = {
        "mtml": make_pipeline(MultitaskDecoder()),
        "leml": PIPELINES / "leml.yml",
        "mdwm": ReferenceDecoder("mdwm", seed=5),
        "ts-lr": lambda: ReferenceDecoder(seed=5),
    }
    methods = {name: name for name in twins} | {f"as {name}": twin for name, twin in twins.items()}
    table = evaluate(
        "a.npz", methods, protocol="new-subject", calibration=[0, 12], unlabelled=12, rank=2, seed=3, subjects=[0, 1]
    )
    for name in twins:
        assert_frame_equal(rows_of(table, f"as {name}"), rows_of(table, name))


def test_estimators_in_a_list_are_named_after_their_steps():
    pipeline = make_pipeline(Covariances(), MDM())
    names = named_methods([pipeline, pipeline, MultitaskDecoder(), "mtml", "MTML", MDM], 0)
    assert list(names) == ["Covariances+MDM", "Covariances+MDM-2", "mtml-2", "mtml", "MDM"]


@pytest.mark.slow
def test_on_covariances_their_estimation_is_skipped_and_steps_for_epochs_are_refused(home, caplog):
    (home / "searched.yml").write_text(SEARCHED)
    data = write_cohort("c.npz", as_covariances=True)
    table = run({"mdm": "mdm", "mine": make_pipeline(Covariances(), MDM()), "searched": "searched.yml"}, data, splits=1)
    assert_frame_equal(rows_of(table, "mine"), rows_of(table, "mdm"))
    assert rows_of(table, "searched").accuracy.mean() > 0.6 and "skipped in mine, searched" in caplog.text
    with pytest.raises(InputError, match="holds covariances, and mine needs epochs"):
        run({"mine": make_pipeline(CSP(), LinearDiscriminantAnalysis())}, data)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new", "redone"),
    [
        ("mine.py", "import sys", "# a comment\nimport sys", set()),
        ("mine.py", "C=1.0", "C=0.1", {"mine.py:Pipeline"}),
        ("mine.py", "scale: float = 1.0", "scale: float = 2.0", {"mine.py:Pipeline"}),
        ("mine.py", "* np.log(X.var", "* np.sqrt(X.var", {"mine.py:Pipeline"}),
        ("mine.py", "X: X.std", "X: X.var", {"mine.py:forest"}),
        ("my_features.py", "POWER = 1", "POWER = 3", {"mine.py:Nearest"}),
    ],
)
def test_resuming_redoes_only_the_method_whose_code_changed(home, file, old, new, redone):
    methods = "mdm,mine.py:Pipeline,mine.py:forest,mine.py:Nearest"
    before = run(methods, splits=1, subjects=0, out="out")
    (home / file).write_text((home / file).read_text().replace(old, new))
    del sys.modules["my_features"]
    after = run(methods, splits=1, subjects=0, out="out")
    assert set(after.method[after.fit_seconds != before.fit_seconds]) == redone


def test_a_pipeline_around_our_decoder_has_its_revision():
    found = named_methods({"a": make_pipeline(Covariances(), MultitaskDecoder()), "b": MDM()}, 0)
    assert (found["a"].revision, found["b"].revision) == (METHODS["mtml"].revision, 1) != (1, 1)


@pytest.mark.parametrize(
    ("method", "text", "message"),
    [
        ("absent.py:pipeline", None, "absent.py: no such file"),
        ("absent:pipeline", None, "No module named 'absent'"),
        ("mine.py", None, "names no estimator. Give it as file.py:name"),
        ("mine.py:pipeline", None, "defines no pipeline. Did you mean .*Pipeline"),
        ("mine.py:number", None, "gives a int, which lacks fit or predict"),
        ("mine.py:log_variance", None, "missing 1 required"),
        ("bad.py:x", "x = (", "SyntaxError"),
        ("bad.py:x", "\nraise SystemExit(2)", r"SystemExit: 2 \(bad.py, line 2\)"),
        ("bad.yml", "pipeline: [", '(?s)cannot be loaded: ParserError.*"bad.yml", line 1'),
        ("bad.yml", "pipeline: [{name: SVC, from: sklearn.svm, params: {C: 2}}]", "step SVC has params. Put"),
        ("bad.yml", "pipeline: [{name: SVC, from: sklearn.svm, parameters: {C: '2'}}]", "'C' parameter of SVC"),
        ("bad.yml", "pipeline: [{name: SVC, from: sklearn.svm}]\nparam_grid: {svc__kernel: [rbf, RBF]}", "Got 'RBF'"),
        ("bad.yml", "pipeline: [{name: SVC, from: sklearn.svm}]\nparam_grid: {svm__C: [1]}", "parameter 'svm'"),
        ("bad.yml", "MotorImagery: {fmin: 8}", "is no MOABB pipeline"),
        ("bad.yml", "pipeline: [{name: MDM}]", "the module that it is `from:`"),
        ("bad.yml", "pipeline: [{name: ReferenceDecoder, from: bci_mtml, parameters: {method: x}}]", "'method' param"),
    ],
)
def test_a_method_that_cannot_be_loaded_is_refused_before_the_data_is_read(home, method, text, message):
    if text:
        (home / method.split(":")[0]).write_text(text)
    with pytest.raises(InputError, match=message):
        run(method, "absent.npz")
