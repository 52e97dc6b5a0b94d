import warnings
from dataclasses import replace

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier

from bci_mtml import SignalWarning, evaluate, report
from bci_mtml.report.results import doubts
from tests.evaluation.simulated import study
from tests.report.made_up import SETTINGS, results


def hands(trials):
    return trials.select(trials.y != "feet")


DATA, COHORT = hands(study(0, sessions=3, effect=0.6)), hands(study(1, source="cohort", effect=0.6))


@pytest.mark.slow
def test_swapped_codes_are_told_once_by_subject_and_method(tmp_path, monkeypatch):
    notes = []
    monkeypatch.setattr(report, "write_report", lambda _, __, settings, *___: notes.extend(settings["notes"]))
    swapped = (DATA.subject == "1") | ((DATA.subject == "2") & (DATA.session == "day3"))
    data = replace(DATA, y=np.where(swapped, np.where(DATA.y == "left", "right", "left"), DATA.y))
    options = {"protocol": "online-transductive", "cohort": COHORT, "test_sessions": "all"}
    with pytest.warns(SignalWarning) as caught:
        evaluate(data, "ts-lr-pooled,mdwm", **options, out=tmp_path)
    (told,) = (str(warning.message) for warning in caught)
    assert told.startswith("For subject 1, with ts-lr-pooled, the accuracy is significantly below chance")
    assert told.endswith("subject 1 (mdwm); subject 2, session day3 (ts-lr-pooled, mdwm).") and notes[0] == told
    with warnings.catch_warnings(action="error"):
        evaluate(DATA, "ts-lr-pooled,mdwm", **options)


def test_answers_of_one_class_are_told():
    with pytest.warns(
        SignalWarning, match="subject 0, with dummy, nearly every .* subject 1 .dummy.; subject 2 .dummy.\\.$"
    ):
        evaluate(DATA, {"dummy": DummyClassifier(), "mdm": "mdm"}, train_ratio=0.3, splits=2)


def test_splits_are_not_new_evidence_but_subjects_are():
    def told(subjects, splits):
        table = results(subjects, [0], {("mtml", None): -0.08}, splits=splits).assign(session="0")
        return doubts(table.assign(confusion=[[[21, 29], [29, 21]]] * len(table)), SETTINGS)

    assert told("1", splits=20) == []
    assert told("123456", splits=1)[0].startswith("For all subjects together, with mtml, the accuracy")
