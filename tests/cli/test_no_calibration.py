"""`bci-mtml reproduce no-calibration`, with a simulated cohort in PhysioNet's place."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bci_mtml import MultitaskDecoder, report
from bci_mtml.cli.main import main
from bci_mtml.evaluation import cohorts
from bci_mtml.evaluation.reproductions import PEERS, tasks_of
from tests.evaluation.simulated import study


def with_hands(trials):
    return replace(trials, y=np.where(trials.y == "feet", "feet", np.char.add(trials.y, "_hand")))


DATA, COHORT = with_hands(study(0, 2, effect=0.2)), with_hands(study(1, source="cohort", effect=0.2))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cohorts, "read_cohort", lambda *_: COHORT)
    monkeypatch.setattr(cohorts.Cohorts, "_public_start", lambda *_: None)
    monkeypatch.setattr(report, "write_report", lambda *_: None)
    columns = {"X": DATA.X, "subject": DATA.subject, "session": DATA.session, "ch_names": DATA.ch_names}
    np.savez("mine.npz", y=DATA.y, **columns)
    np.savez("coded.npz", y=np.unique(DATA.y, return_inverse=True)[1], **columns)


@pytest.mark.slow
def test_the_table_is_of_each_persons_last_session(capsys):
    assert main(["reproduce", "no-calibration", "mine.npz", "--quick"]) == 0
    (row,) = pd.read_csv("out/no-calibration.csv").to_dict("records")
    model = MultitaskDecoder().fit(COHORT.select(COHORT.y != "feet"))
    people = DATA.select((DATA.session == "day2") & (DATA.y != "feet")).by_subject().values()
    for name, learn in (("mtml", True), ("mtml-recentring-only", False)):
        hits = [model.start_session(unknown=True, learn=learn).predict(one.X, adapt=True) == one.y for one in people]
        assert row[name] == pytest.approx(np.mean(hits))
    assert row["lead"] == pytest.approx(row["mtml"] - max(row[name] for name in PEERS)) and row["session"] == "day2"
    assert f"left/right, public cohort, 5 channels  {100 * row['mtml']:.1f}" in capsys.readouterr().out


def test_the_tasks_are_those_that_the_data_allows():
    def titles(trials):
        return [task.title for task in tasks_of(trials)]

    wide = with_hands(study(channels=8))
    wide = replace(wide, X=np.hstack([wide.X, wide.X[:, :1]]), ch_names=(*wide.ch_names, "Oz"))
    assert titles(wide) == [
        "left/right, public cohort, 9 channels",
        "left/right, public cohort, 8 channels",
        "left/right/feet, public cohort",
        "3 classes, the others as cohort",
    ]
    blocked = replace(DATA, run=np.where(DATA.y == "feet", "f", DATA.run))
    assert titles(blocked) == ["left/right, public cohort, 5 channels", "left/right, the others as cohort"]
    assert len(titles(blocked.by_subject()["0"])) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("no-calibration coded.npz", "has the classes 0, 1, 2, and this needs left_hand and right_hand"),
        ("no-calibration mine.npz --figures 1", "--figures belongs to the paper's figures"),
        ("no-calibration usps", "vector data"),
        ("demo --subjects 1", "--subjects belongs to reproduce no-calibration"),
    ],
)
def test_bad_requests_are_refused(line, message, capsys):
    assert main(["reproduce", *line.split()]) == 2 and message in capsys.readouterr().err
