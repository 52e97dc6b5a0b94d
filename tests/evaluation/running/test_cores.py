"""`jobs=2`. New workers spend seconds on imports, so every test of them is here, where they share one pool."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from bci_mtml import SignalWarning, evaluate
from bci_mtml.cli.main import main
from bci_mtml.datasets import load_trials
from bci_mtml.evaluation.runner import run_study
from tests.evaluation.running.toy_study import ToyStudy
from tests.evaluation.user_files import rows_of


@pytest.mark.slow
def test_cores_give_the_serial_results_and_each_warning_once(tmp_path):
    study, out = ToyStudy(tmp_path), tmp_path / "out"
    run_study(study, tmp_path / "serial")
    (study.control / "warn").touch()
    with pytest.warns(UserWarning) as caught:
        run_study(study, out, jobs=2)
    assert [str(w.message) for w in caught] == ["No convergence on split 0 (in low rank; 5 more like it)"]
    assert (out / "results.csv").read_bytes() == (tmp_path / "serial/results.csv").read_bytes()
    assert str(os.getpid()) not in {call[2] for call in study.calls()[12:]}


@pytest.mark.slow
def test_the_command_gives_the_same_results_on_two_cores(home, no_report):
    command = "evaluate a.npz --methods mtml,ts-lr --train-ratio 0.3 --splits 2"
    tables = []
    for jobs in "12":
        assert main([*command.split(), "--jobs", jobs, "--out", str(home / jobs)]) == 0
        tables.append(pd.read_csv(home / jobs / "results.csv").drop(columns="fit_seconds"))
    assert len(tables[0]) == 12
    assert_frame_equal(*tables, check_exact=True)


@pytest.mark.filterwarnings("ignore:lbfgs")
@pytest.mark.slow
def test_unseeded_methods_repeat_under_a_seed_on_any_number_of_cores(home):
    def by_run(**options):  # whose splits do not depend on the seed
        return evaluate("a.npz", "mine.py:forest,mine.py:Nearest,mine:Told", protocol="by-run", train_runs=2, **options)

    state = np.random.get_state()[1].copy()  # noqa: NPY002
    first = by_run()
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    again, other = by_run(jobs=2), by_run(seed=1)
    assert_frame_equal(first.drop(columns="fit_seconds"), again.drop(columns="fit_seconds"))
    assert not any(rows_of(first, name).equals(rows_of(other, name)) for name in ("mine.py:forest", "mine.py:Nearest"))


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_method_that_raises_exits_or_cannot_travel_spares_the_others(home, jobs):
    with pytest.warns(UserWarning) as caught:
        table = evaluate(
            "a.npz", "mine.py:Raises,mine.py:Exits,mine.py:Locked,mdm", train_ratio=0.3, splits=2, jobs=jobs
        )
    raises, exits, *locked = (str(warning.message) for warning in caught)
    assert "Raises failed on 2 split(s)" in raises and f"zero ({'mine.py' if jobs == 1 else 'fit'}, line 5" in raises
    assert "SystemExit: no GPU" in exits
    assert ["cannot be sent to a worker" in message for message in locked] == [True] * (jobs - 1)
    assert set(table.method) == {"mdm", "mine.py:Locked"} - {"mine.py:Locked" * (jobs > 1)}


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2])
def test_bad_signal_is_told_once_and_by_subject(home, blank_figures, no_scalp_maps, jobs):
    trials = load_trials("a.npz")
    trials.X[np.flatnonzero(trials.subject == "1")[20:], trials.ch_names.index("C3")] = 0
    with pytest.warns() as caught:
        table = evaluate(trials, "mtml,mtml-no-metric", train_ratio=[0.3, 0.5], splits=1, jobs=jobs, out="out")
    (warning,) = caught
    told = "Subject 1: C3 flat in"
    assert warning.category is SignalWarning and str(warning.message).count("Subject") == 1
    assert told in str(warning.message) and told in Path("out/report.html").read_text(encoding="utf-8")
    assert set(table.n_train + table.n_test) == {60}


@pytest.mark.slow
def test_a_dead_worker_process_is_explained(tmp_path):
    """Last, because it ends the workers."""
    study, out = ToyStudy(tmp_path), tmp_path / "out"
    (study.control / "crash").touch()
    with pytest.raises(ChildProcessError, match="same command resumes"):
        run_study(study, out, jobs=2)
    assert any(out.glob("parts/*.json"))
