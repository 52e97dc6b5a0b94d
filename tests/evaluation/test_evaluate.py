"""`bci_mtml.evaluate`, its outputs, and several data sets."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from bci_mtml import InputError, evaluate
from bci_mtml.cli.main import main
from bci_mtml.datasets import load_trials
from bci_mtml.evaluation.main import Design
from bci_mtml.evaluation.runner import open_store
from bci_mtml.evaluation.workers import Attempt
from benchmarks.accuracy import summarise
from tests.evaluation.user_files import write_cohort

STORED = Path(__file__).parents[1] / "stored"
QUICK = {"train_ratio": 0.3, "splits": 2}
pytestmark = pytest.mark.usefixtures("blank_figures")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_cohort("a.npz")
    write_cohort("b.npz", seed=1, subjects=2, channels=4, as_covariances=True)


@pytest.mark.slow
def test_paths_trials_and_epochs_give_the_same_table_and_leave_nothing_behind(tmp_path):
    trials = load_trials("a.npz")
    events = np.c_[np.arange(180), np.zeros(180, int), np.unique(trials.y, return_inverse=True)[1]]
    info, classes = mne.create_info(list(trials.ch_names), 100, "eeg"), {"feet": 0, "left": 1, "right": 2}
    metadata = pd.DataFrame({"subject": trials.subject, "run": trials.run})
    epochs = mne.EpochsArray(1e-6 * trials.X, info, events, event_id=classes, metadata=metadata, verbose="error")
    chosen = {"subjects": [0, 2], "classes": ["left", "feet"], "channels": ["C3", "FC3", "FC4"]}
    tables = [evaluate(data, "ts-lr", **QUICK, **chosen) for data in (Path("a.npz"), trials, epochs)]
    for table in tables[1:]:
        assert_frame_equal(*(side.drop(columns=["data", "fit_seconds"]) for side in (table, tables[0])))
    assert list(tables[0].subject) == ["0", "2"] * 2 and set(tables[0].n_test) == {28}
    assert {path.name for path in tmp_path.iterdir()} == {"a.npz", "b.npz"}


@pytest.mark.slow
def test_several_data_sets_give_their_own_rows_and_one_report(capsys):
    line = "evaluate a.npz b.npz --methods mtml,mdm --train-ratio 0.3 --splits 2"
    assert main(line.split()) == 0
    table = pd.read_csv("out/results.csv", dtype={"subject": str})
    alone = evaluate("b.npz", ["mtml", "mdm"], **QUICK)
    assert list(alone.columns) == list(table.columns)
    np.testing.assert_allclose(table.loc[table.data == "b.npz", "auc"], alone.auc)
    assert "mtml - mdm: standardised difference" in capsys.readouterr().out
    assert "Meta-analysis" in Path("out/report.html").read_text(encoding="utf-8")
    assert len(list(Path("out/figures").glob("data-*/shared-patterns.svg"))) == 2
    write_cohort("b.npz", seed=2)
    assert main(line.split()) == 2 and "for b.npz, fingerprint was" in capsys.readouterr().err


@pytest.mark.slow
def test_data_sets_are_named_by_a_dict_or_numbered():
    trials = load_trials("a.npz")
    parts = [trials.select(trials.subject == name) for name in "01"]
    assert list(evaluate(parts, "mdm", **QUICK).data.unique()) == ["a.npz (1)", "a.npz (2)"]
    assert list(evaluate({"lab": "a.npz", "home": parts[0]}, "mdm", **QUICK).data.unique()) == ["lab", "home"]


@pytest.mark.slow
def test_predictions_give_every_score_again_and_name_the_trial(no_report):
    trials = load_trials("a.npz")
    trials = replace(trials, y=np.where(np.arange(180) % 7, np.char.add("=", trials.y), ""))
    options = {"data": trials, "methods": ["ts-lr", "st-lrbml"], "rank": [1, 2], "out": "out", **QUICK}
    evaluate(**options)
    table = evaluate(**options, predictions=True)  # which has to do the fits again
    rows = pd.read_csv("out/predictions.csv", dtype={"subject": str, "run": str})
    assert list(rows.label) == list(np.char.add("'", trials.y[rows.trial]))
    assert list(rows.subject + rows.run) == list(trials.subject[rows.trial] + trials.run[rows.trial])
    groups = rows.groupby(["split", "method", "rank", "subject"], sort=False, dropna=False)
    for row, (_, fit_rows) in zip(table.itertuples(), groups, strict=True):
        assert (row.n_test, row.accuracy) == (len(fit_rows), np.mean(fit_rows.label == fit_rows.predicted))
        assert row.balanced_accuracy == pytest.approx(balanced_accuracy_score(fit_rows.label, fit_rows.predicted))
        assert row.auc == pytest.approx(
            roc_auc_score(fit_rows.label, fit_rows.filter(like="p_="), multi_class="ovr"), abs=1e-3
        )
    next(Path("out/parts").iterdir()).unlink()
    Path("out/predictions.csv").unlink()
    evaluate(**options)  # Once asked for, they keep up with the results.
    assert_frame_equal(pd.read_csv("out/predictions.csv", dtype={"subject": str, "run": str}), rows)


def test_an_untested_class_leaves_the_means_over_classes_empty():
    trials = load_trials("a.npz")
    with_rest = replace(trials, y=np.where(trials.run == "2", "rest", trials.y))
    table = evaluate(with_rest, "mdm", protocol="by-run")
    assert table.accuracy.notna().all() and table[["auc", "balanced_accuracy"]].isna().all(axis=None)


@pytest.mark.slow
@pytest.mark.parametrize("lacking", [None, "mtml", "ts-lr"])
@pytest.mark.usefixtures("no_scalp_maps")
def test_a_version_1_folder_keeps_the_old_decoders_rows_only_if_it_is_finished(tmp_path, monkeypatch, lacking):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    before, folder = pd.read_csv("simulated-v1-run/results.csv"), Path("simulated-v1-run")
    if not (is_whole := lacking is None):
        next(path for path in folder.glob("parts/*") if json.loads(path.read_text())["variant"] == lacking).unlink()
    after = evaluate("simulated-cohort.npz", "mtml,ts-lr", **QUICK, out=folder)
    is_old = np.isclose(after.fit_seconds, before.fit_seconds, rtol=1e-12)
    assert list(is_old) == list(after.auc.isna())
    assert set(is_old[after.method == "mtml"]) == {is_whole}
    assert is_old[after.method == "ts-lr"].mean() == (0.5 if lacking == "ts-lr" else 1)
    assert np.abs(after.balanced_accuracy - after.accuracy).max() < 0.03
    assert ("kept from another revision" in (folder / "report.html").read_text(encoding="utf-8")) == is_whole
    assert json.loads((folder / "settings.json").read_text())["version"] == 4


def test_a_run_that_began_with_version_1s_default_methods_goes_on_with_them():
    earlier = "mtml,mt-bml,st-bml,mt-lrbml,st-lrbml,euclidean,lem,csp,leml,mdm,ts-lr,ts-lr-transfer,mdwm,rpa"

    def study(methods, out):
        return Design(methods=methods, protocol="by-run").plan("a.npz", load_trials, {}, out).studies[0]

    with open_store("out", study(earlier, None), False) as store:
        store.save(Attempt("1/0", "mdm"))
    assert study(None, Path("out")).settings["methods"] == earlier.split(",")
    assert "ts-lr-pooled" in study(None, Path("fresh")).settings["methods"]


@pytest.mark.slow
def test_the_commands_report_names_flags():
    np.savez("days.npz", **np.load("a.npz"), session=np.arange(180) % 2)
    assert main(["evaluate", "days.npz", "--methods", "mdm", "--protocol", "cross-session", "--out", "days"]) == 0
    assert Path("days/report.html").read_text(encoding="utf-8").count("--protocol cross-session-transductive") == 1


@pytest.mark.slow
def test_the_benchmark_and_the_report_give_one_paired_test(no_scalp_maps):
    write_cohort("many.npz", subjects=6, effect=0.2)
    evaluate("many.npz", "mtml,ts-lr", **QUICK, out="out")
    ((low, high, p),) = re.findall(r"over ts-lr: \S+ \[(\S+), (\S+)\].* p = (\S+)", summarise(Path("out")))
    page = Path("out/report.html").read_text(encoding="utf-8").replace("−", "-")
    row = " ".join(re.sub("<.*?>", " ", re.search(r"<th>mtml - ts-lr</th>.*?</tr>", page, re.DOTALL)[0]).split())
    assert f"{low} to {high}" in row and row.endswith(f"{p} {p} different")


def test_no_output_replaces_an_input_or_a_strangers_file(no_report):
    rows = pd.DataFrame({"x": np.arange(40.0), "label": ["a", "b"] * 20})
    rows.to_csv("vectors.csv", index=False)
    options = {"methods": "euclidean", "out": "out", **QUICK}
    evaluate("vectors.csv", **options)
    Path("out/predictions.csv").write_text("mine")
    with pytest.raises(InputError, match="already holds predictions.csv"):
        evaluate("vectors.csv", **options, predictions=True)
    Path("vectors.csv").replace("out/results.csv")
    Path("vectors.csv").symlink_to("out/results.csv")
    with pytest.raises(InputError, match="would overwrite an input"):
        evaluate("vectors.csv", **options)
    assert Path("out/predictions.csv").read_text() == "mine" and pd.read_csv("vectors.csv").equals(rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": []}, "No data"),
        ({"data": np.zeros((9, 3, 3))}, "The data is a ndarray"),
        ({"data": ["a.npz", "./a.npz"]}, "hold the same data"),
        ({"methods": []}, "No method"),
        ({"protocol": "loso"}, "Unknown protocol loso"),
        ({"predictions": True}, "Give a folder with `out=`"),
        ({"splits": 0}, "`splits=` takes whole numbers"),
        ({"seed": None}, "`seed=` takes whole numbers"),
        ({"protocol": "by-run", "train_runs": 0.5}, "`train_runs=` takes whole numbers"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        evaluate(**{"data": "a.npz", "methods": "mdm"} | options)


def test_options_that_cannot_apply_to_data_in_memory_are_refused():
    with pytest.raises(InputError, match="`band=` applies to data that is read from files"):
        evaluate(load_trials("a.npz"), band=(8, 13))


@pytest.mark.slow
def test_methods_that_need_no_other_library_import_none():
    script = "import sys, bci_mtml; bci_mtml.evaluate('a.npz', 'mtml', splits=1); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"pyriemann", "moabb", "matplotlib", "yaml", "bci_mtml.kernel"} & set(done.stdout.split())
