import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from pandas.testing import assert_frame_equal

from bci_mtml.evaluation.runner import open_store, read_versions, run_study
from bci_mtml.report.results import COLUMNS, DETAILS
from bci_mtml.utils.errors import InputError
from tests.evaluation.running.toy_study import ToyStudy, wait_for


@pytest.fixture
def study(tmp_path):
    return ToyStudy(tmp_path)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_results_are_ordered_stored_and_reopened(study, out, capsys):
    results = run_study(study, out).results
    assert "12/12" in capsys.readouterr().err
    assert list(results.columns) == [*COLUMNS, *DETAILS]
    assert list(zip(results.split, results.method, strict=True))[::3] == [
        (split, variant) for split in range(6) for variant in study.variants
    ]
    assert_frame_equal(run_study(study, out).results, results)
    assert len(study.calls()) == 12
    rows = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    assert [row["subject"] for row in rows[:3]] == ["007", "'=A1", "NA"]
    assert (rows[0]["rank"], rows[3]["rank"], rows[0]["kappa"]) == ("", "2", "")
    assert [float(row["accuracy"]) for row in rows] == list(results.accuracy)


def test_a_failure_spares_the_others_and_is_retried(study, out):
    (study.control / "fail").touch()
    first = run_study(study, out)
    assert set(first.results.method) == {"plain"}
    assert [failure[:2] for failure in first.failures] == [("low rank", unit) for unit in study.units]
    assert first.failures[0].message.startswith("LinAlgError: singular (toy_study.py, line ")
    (study.control / "fail").unlink()
    second = run_study(study, out)
    assert (len(second.results), second.failures) == (36, [])
    assert {call[1] for call in study.calls()[12:]} == {"low rank"}


def test_nan_is_a_failure_and_a_run_without_results_gives_way(study, out):
    (study.control / "nan").touch()
    outcome = run_study(study, out)
    assert outcome.results.empty and "subject 007 is nan" in outcome.failures[0].message
    (study.control / "nan").unlink()
    assert len(run_study(ToyStudy(study.control, seed=1), out).results) == 36


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")
@pytest.mark.parametrize(("stop", "jobs"), [("kill", 2), ("ctrl-c", 2), ("ctrl-c", 1)])
def test_a_stopped_run_resumes_with_nothing_lost_or_doubled(study, out, tmp_path, stop, jobs):
    (study.control / "hold").touch()
    command = [sys.executable, "-m", "tests.evaluation.running.toy_study", study.control, out, str(jobs)]
    root = Path(__file__).parents[3]
    with subprocess.Popen(command, cwd=root, start_new_session=True, stderr=subprocess.PIPE) as process:
        try:
            worker = psutil.Process(study.held_process())
            n_stored = 8 if jobs == 1 else 10
            wait_for(lambda: len(list(out.glob("parts/*.json"))) == n_stored)
            with pytest.raises(InputError, match="Another run is writing"):
                run_study(study, out)
            if stop == "kill":
                process.kill()
            else:
                os.killpg(process.pid, signal.SIGINT)
            errors = process.communicate(timeout=60)[1]  # Returns only when the workers have gone too.
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE
    assert stop == "kill" or (process.returncode, errors) == (130, b"")
    (study.control / "hold").unlink()
    before = len(study.calls())
    resumed = run_study(study, out).results
    assert len(study.calls()) - before == 12 - n_stored
    assert_frame_equal(resumed, run_study(study, tmp_path / "whole").results)


def test_other_settings_are_named_and_change_nothing(study, out):
    run_study(study, out)
    before = {path: path.read_bytes() for path in out.rglob("*.*")}
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        run_study(ToyStudy(study.control, seed=1), out)
    assert {path: path.read_bytes() for path in out.rglob("*.*")} == before


def test_damaged_and_foreign_parts_are_not_used(study, out, tmp_path, caplog):
    expected = run_study(study, out).results
    next(out.glob("parts/*.json")).write_text('{"rows": [')
    run_study(ToyStudy(study.control, seed=1), tmp_path / "other")
    shutil.copytree(tmp_path / "other/parts", out / "parts", dirs_exist_ok=True)
    assert_frame_equal(run_study(study, out).results, expected)
    assert len(study.calls()) == 25 and "is damaged" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("results.csv", "mine", "already holds results.csv"),
        ("report.html", "mine", "already holds report.html"),
        ("settings.json", '{"theme": "dark"}', "not written by bci-mtml"),
        ("settings.json", '{"format": "bci-', "damaged"),
        ("settings.json", '{"format": "bci-mtml run", "version": 99}', "Upgrade"),
    ],
)
def test_foreign_files_are_left_alone(study, out, name, text, message):
    out.mkdir()
    (out / name).write_text(text)
    with pytest.raises(InputError, match=message):
        run_study(study, out)
    assert (out / name).read_text() == text


@pytest.mark.parametrize("name", ["numpy", "bci-mtml"])
def test_a_new_version_is_recorded(study, out, caplog, name):
    run_study(study, out)
    record = json.loads((out / "settings.json").read_text())
    record["versions"][name] = ["0.0"]
    (out / "settings.json").write_text(json.dumps(record))
    run_study(study, out)
    assert f"began with {name} 0.0" in caplog.text and len(read_versions(out)[name]) == 2


def revised(study, **changes):
    """Both variants are ranks of one method."""
    changes = {"method": "toy", "code": "toy"} | changes
    study.variants = {name: variant._replace(**changes) for name, variant in ToyStudy.variants.items()}
    return study


def test_a_method_finished_under_an_older_revision_is_kept_with_a_warning(study, out, caplog):
    run_study(revised(study, revision=1), out)
    outcome = run_study(revised(study, revision=2), out)
    assert (len(study.calls()), len(outcome.results)) == (12, 36)
    assert "toy are kept from another revision" in outcome.settings["notes"][0] and "another revision" in caplog.text


def test_an_unfinished_run_keeps_no_older_revision_even_if_it_is_stopped_again(study, out):
    run_study(study, out)
    (out / "parts" / min(path.name for path in out.glob("parts/*") if "low rank" in path.read_text())).unlink()
    study.variants = {name: variant._replace(revision=2) for name, variant in ToyStudy.variants.items()}
    with open_store(out, study, False) as store:
        assert store.finished() == ({}, [])
    assert not any(out.glob("parts/*"))


def test_two_revisions_are_never_mixed_within_a_method(study, out, caplog):
    (study.control / "fail").touch()
    run_study(revised(study, revision=1), out)  # finishes one rank of the two
    (study.control / "fail").unlink()
    assert run_study(revised(study, revision=2), out).settings["notes"] == []
    assert len(study.calls()) == 24 and "toy has changed, so its 6 finished" in caplog.text
    (study.control / "fail").touch()
    assert len(run_study(revised(study, code="edited"), out).results) == 18  # no old rows stand in for the failed


def test_bad_arguments(study, out):
    with pytest.raises(InputError, match="`jobs=`"):
        run_study(study, out, jobs=0)
    out.touch()
    with pytest.raises(InputError, match="is a file"):
        run_study(study, out)


def test_editing_the_stored_settings_does_not_let_other_ones_in(study, out):
    run_study(study, out)
    path = out / "settings.json"
    path.write_text(path.read_text().replace('"seed": 0', '"seed": 1'))
    with pytest.raises(InputError, match="was edited"):
        run_study(ToyStudy(study.control, seed=1), out)
