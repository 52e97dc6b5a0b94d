import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from bci_mtml import load
from bci_mtml.cli.main import COMMANDS, main
from bci_mtml.evaluation.baselines.tangent import Neighbours
from tests.cohorts import CHANNELS, early, simulate
from tests.metric.problems import vector_tasks


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, who = simulate(trials=60, effect=0.4)
    y, new = np.where(y == "feet", "=feet", y), (who == 3) & early(who, 18)
    np.savez("cohort.npz", X=X[who < 3], y=y[who < 3], subject=who[who < 3], ch_names=CHANNELS, sfreq=100)
    np.savez("new.npz", X=1e-6 * X[new, ::-1], y=y[new], ch_names=[f"{name.lower()}." for name in CHANNELS[::-1]])
    np.savez("later.npz", X=X[(who == 3) & ~new], y=y[(who == 3) & ~new], ch_names=CHANNELS)
    np.savez("others.npz", X=X[who > 1], subject=who[who > 1], ch_names=CHANNELS)
    X, y, tasks = vector_tasks(sizes=(80, 80), dimension=4, gap=3)
    pd.DataFrame(X).assign(label=y, task=tasks).to_csv("vectors.csv", index=False)


def run(line):
    return main(line.split())


@pytest.mark.slow
def test_fit_calibrate_predict_and_inspect(capsys, tmp_path):
    assert run("fit cohort.npz --out cohort.bci") == run("calibrate cohort.bci new.npz --out me.bci") == 0
    assert run("predict me.bci later.npz --out me.csv") == run("predict me.bci later.npz --adapt --out a.csv") == 0
    table, adapted = pd.read_csv("me.csv"), pd.read_csv("a.csv")
    expected = load("me.bci").predict_proba(np.load("later.npz")["X"])
    np.testing.assert_allclose(table[["p_=feet", "p_left", "p_right"]], expected)
    assert set(table["predicted"]) == {"'=feet", "left", "right"}
    assert np.mean(table["predicted"] == table["label"]) > 0.8
    assert not np.allclose(table["p_left"], adapted["p_left"])
    assert run("calibrate cohort.bci new.npz --no-labels --name Ann --out ann.bci") == 0
    capsys.readouterr()
    assert run("inspect ann.bci --out maps") == 0
    shown = capsys.readouterr().out
    assert "subject Ann" in shown
    assert "100 Hz" in shown
    assert "10-13 Hz" in shown
    assert len(list((tmp_path / "maps").glob("*.svg"))) == 4


@pytest.mark.slow
def test_unknown_subjects_are_refused_unless_allowed_or_unnamed(capsys):
    run("fit cohort.npz --out m")
    assert run("predict m others.npz --out p.csv") == 2
    assert "Unknown subject 3" in capsys.readouterr().err
    for line in ("predict m others.npz --allow-unknown --out p.csv", "predict m later.npz --out p.csv"):
        assert run(line) == 0
        assert "only its shared part" in capsys.readouterr().err


@pytest.mark.slow
def test_evaluate_writes_a_row_for_each_method_setting_subject_and_split(capsys, tmp_path):
    assert run("evaluate cohort.npz --methods mtml,st-lrbml --rank 1,3 --train-ratio 0.2,0.4 --splits 2 --out o") == 0
    table = pd.read_csv("o/results.csv")
    assert len(table) == len(table.drop_duplicates(["method", "rank", "train_ratio", "subject", "split"])) == 36
    assert table["calibration"].isna().all()
    assert (table["fit_seconds"] > 0).all()
    assert set(table["n_train"]) == {12, 24}
    mean = table.groupby(["method", "train_ratio"])["accuracy"].mean()["mtml", 0.2]
    assert f"{100 * mean:.1f}" in capsys.readouterr().out
    assert (tmp_path / "o/figures/shared-patterns.svg").exists()


@pytest.mark.slow
def test_one_failing_method_keeps_the_others(capsys, monkeypatch, blank_figures):
    monkeypatch.setattr(Neighbours, "fit", lambda *_: 1 / 0)
    assert run("evaluate cohort.npz --methods lem,mdm --splits 1 --out o") == 1
    assert "lem failed on 1 split" in capsys.readouterr().err
    assert set(pd.read_csv("o/results.csv")["method"]) == {"mdm"}


def test_vector_data_is_evaluated_and_inspected(capsys, blank_figures):
    assert (
        run("evaluate vectors.csv --methods mtml --train-ratio 0.3 --splits 1 --out o")
        == run("inspect vectors.csv")
        == 0
    )
    assert pd.read_csv("o/results.csv")["accuracy"].min() > 0.7
    assert "160 of 4 features" in capsys.readouterr().out


@pytest.mark.slow
def test_reproduce_draws_the_three_figures(tmp_path):
    assert run("reproduce vectors.csv cohort.npz --quick --out paper") == 0
    drawn = {path.stem for path in (tmp_path / "paper").glob("*.svg")}
    assert drawn == {"figure-1-vectors", "figure-2-cohort", "figure-3-cohort"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate missing.npz", "missing.npz: no such file"),
        ("evaluate cohort.npz --subjects 9", "9"),
        ("evaluate cohort.npz --protocol cross-session", "has one session"),
        ("evaluate others.npz", "no class labels"),
        ("evaluate vectors.csv --protocol by-run", "vector data"),
        ("fit cohort.npz --out cohort.npz", "would overwrite"),
        ("fit cohort.npz --out .", "is a folder"),
        ("predict cohort.npz later.npz --out p.csv", "not a bci-mtml model"),
        ("reproduce cohort.npz --figures 4", "1, 2 and 3"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(capsys, line, message):
    assert run(line) == 2
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error


@pytest.mark.slow
def test_help_imports_no_heavy_library():
    script = f"""
import contextlib, sys
from bci_mtml.cli.main import main
for words in [[], *([name] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main([*words, "--help"])
sys.exit(", ".join({{"mne", "moabb", "sklearn"}} & set(sys.modules)) or 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("usage: bci-mtml") == len(COMMANDS) + 1


@pytest.mark.slow
def test_learning_uses_no_label_and_a_shared_model_takes_anyone(capsys):
    assert run("fit cohort.npz --out m") == run("export m --out shared") == 0
    assert load("shared").subjects_ == []
    assert (
        run("predict shared others.npz --learn --out p.csv") == run("predict shared later.npz --learn --out q.csv") == 0
    )
    expected = load("m").start_session(learn=True).predict_proba(np.load("later.npz")["X"], adapt=True)
    np.testing.assert_allclose(pd.read_csv("q.csv").filter(like="p_"), expected)
    assert run("export m --out m") == run("export m --public-subjects 3 --out s") == 2


@pytest.mark.slow
def test_extend_keeps_day_one_and_leaving_it_out_is_told(capsys):
    assert run("fit cohort.npz --out m") == run("calibrate m new.npz --name Ann --out one") == 0
    assert run("calibrate one later.npz --extend --out two") == 0
    assert len(load("two")._model.subjects["Ann"].labels) == 60
    assert "--extend" not in capsys.readouterr().err
    assert run("calibrate one later.npz --out other") == 0
    assert "--extend" in capsys.readouterr().err


@pytest.mark.slow
def test_fewer_channels_and_a_dead_one_are_named_and_decoded(capsys):
    later = dict(np.load("later.npz"))
    later["X"][20:, 4] = 0
    np.savez("worse.npz", X=later["X"][:, :6], y=later["y"], ch_names=CHANNELS[:6])
    assert run("fit cohort.npz --out m") == run("calibrate m new.npz --out me") == 0
    assert run("predict me worse.npz --out p.csv") == 0
    told, table = capsys.readouterr().err, pd.read_csv("p.csv")
    assert "without CP4, Pz" in told
    assert told.count("C4 flat in 22 of 42 trials (first: 20)") == 1
    assert table["signal"].tolist() == 20 * ["ok"] + 22 * ["C4 flat"]
    assert np.mean(table["predicted"] == table["label"]) > 0.8
    assert run("inspect worse.npz") == 0
    assert "C4 flat" in capsys.readouterr().out


def test_public_stands_for_a_model(physionet, capsys):
    data = f"{physionet}/S007/S007R04.edf --events T1=left_hand,T2=right_hand --channels C3,Cz,C4,CP3,CP4"
    assert run(f"predict public {data} --learn --public-subjects 4 --out p.csv") == 0
    table = pd.read_csv("p.csv")
    assert np.mean(table["predicted"] == table["label"]) > 0.7
    assert run(f"calibrate public {data} --public-subjects 4 --out me") == 0
    assert load("me").ch_names_ == ("C3", "Cz", "C4", "CP3", "CP4")
    assert run("inspect public --public-subjects 4 --channels C3,C4") == 0
    assert "left_hand, right_hand" in capsys.readouterr().out


@pytest.mark.slow
def test_a_short_recording_is_evaluated_with_no_options(blank_figures):
    assert run("evaluate new.npz --methods mtml,ts-lr --out o") == 0
    assert set(pd.read_csv("o/results.csv")["train_ratio"]) == {0.4}  # 2 of each class's 6
