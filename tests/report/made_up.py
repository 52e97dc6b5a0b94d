"""Simulated result tables, with a known order of methods."""

from types import SimpleNamespace

import numpy as np

from bci_mtml.evaluation.runner import as_table
from bci_mtml.evaluation.workers import Attempt
from bci_mtml.report.results import COLUMNS

CHANNELS = ("Fz", "FC3", "FC4", "C5", "EEG C3-REF", "cz..", "C4", "C6", "CP3", "CP4", "Pz")
SKILL = {("mtml", None): 0.1, ("ts-lr", None): 0.0, ("mt-lrbml", 2): -0.1, ("mt-lrbml", 6): 0.04}
SETTINGS = {
    "data": "cohort.npz",
    "simulated": False,
    "protocol": "new-subject",
    "methods": ["ts-lr", "mtml", "mt-lrbml"],
    "classes": ["left", "right"],
    "seed": 0,
    "splits": 2,
    "notes": [],
}


def results(subjects="123456789", sizes=(10, 30, 50), skill=SKILL, column="calibration", splits=2):
    """Accuracy is 0.5 + skill + 0.004 a trial + a term for the subject whose mean is zero."""
    rows = []
    for size in sizes:
        for split in range(splits):
            for (method, rank), bonus in skill.items():
                for index, subject in enumerate(subjects):
                    talent = (index / max(len(subjects) - 1, 1) - 0.5) * (0.2 + bonus / 2) * (len(subjects) > 1)
                    accuracy = 0.5 + bonus + 0.004 * size + talent
                    hits = round(50 * accuracy)
                    row = dict.fromkeys(COLUMNS) | ({column: size} if column else {})
                    row |= {"method": method, "code": method, "rank": rank, "subject": subject, "split": split}
                    row |= {"n_train": size, "n_test": 100, "accuracy": accuracy, "kappa": 2 * accuracy - 1}
                    row |= {"balanced_accuracy": accuracy - 0.01, "auc": accuracy + 0.1}
                    row |= {"protocol": "new-subject", "data": "cohort.npz", "fit_seconds": 0.1}
                    row |= {"n_own_labelled": size, "n_own_unlabelled": 0, "n_others_labelled": 360, "n_others": 8}
                    rows.append(row | {"confusion": [[hits, 50 - hits], [50 - hits, hits]]})
    return as_table([Attempt("", "", rows)])


def alone(table, method="ts-lr"):
    """`method` was given no trials of other people."""
    table.loc[table.method == method, ["n_others_labelled", "n_others"]] = 0
    return table


def patterns(subjects=("1", "2", "3"), ch_names=CHANNELS, k=2):
    random = np.random.default_rng(0)
    personal = random.normal(size=(len(subjects), k, len(ch_names or CHANNELS)))
    likeness = np.atleast_2d(np.corrcoef(personal.reshape(len(subjects), -1)))
    return SimpleNamespace(
        ch_names=ch_names,
        classes=[f"class {number}" for number in range(k)],
        subjects=list(subjects),
        shared=personal.mean(0),
        personal=personal,
        likeness=likeness,
        bands=(),
    )
