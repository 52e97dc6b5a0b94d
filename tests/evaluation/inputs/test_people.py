"""Who is the same person: in a cohort, and in two data sets."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import signal, stats

from bci_mtml import InputError, evaluate
from bci_mtml.datasets import Preparation, load_trials
from bci_mtml.evaluation.cohorts import Cohorts, persons_of
from bci_mtml.report.results import scores_by_size
from bci_mtml.report.statistics import meta_analysis
from tests.cohorts import CHANNELS
from tests.evaluation.simulated import as_covariances, study
from tests.report.made_up import results

NAMES = ["anna", "ben", "cem"]


@pytest.mark.parametrize("kind", [lambda trials: trials, as_covariances], ids=["epochs", "covariances"])
def test_members_are_found_under_another_window_band_rate_reference_and_names(kind):
    cohort = study(0, 4, "cohort", channels=8)
    members = cohort.select(np.isin(cohort.subject, ["1", "3"]) & (np.arange(len(cohort)) % 48 != 20))
    X = signal.resample_poly(signal.lfilter([1, 0.6], 1, members.X)[..., 15:], 3, 2, axis=2)
    data = replace(members, X=X - X[:, :1], sfreq=150, subject=np.char.add("P", members.subject), source="mine")
    strangers = study(5, 2, names=["P8", "P9"], channels=8)
    assert Cohorts(kind(data.pick([7, 6, 5, 4, 3, 2, 1]))).get(cohort).left_out == {"P1": ["1"], "P3": ["3"]}
    found = Cohorts(kind(strangers)).get(cohort)
    assert found.left_out == {"P8": [], "P9": []} and "subject(s) P8, P9. If they are in it" in found.notes[-1]


@pytest.mark.parametrize(
    ("names", "people", "is_left_out", "note"),
    [
        (None, None, False, "taken to be other people"),
        (None, "same", True, "left out of their own"),
        (NAMES, None, True, "left out of their own"),
        (NAMES, "different", False, None),
    ],
)
def test_a_cohorts_namesakes(names, people, is_left_out, note):
    found = Cohorts(study(0, names=names), people=people).get(study(1, source="cohort", names=names))
    assert found.left_out == {name: [name] * is_left_out for name in names or "012"}
    assert note in found.notes[-1] if note else not found.notes
    assert ("people" in found.identity) == bool(people)


@pytest.mark.slow
def test_physionets_people_are_found_as_moabb_prepares_them(physionet):
    hands = {"classes": ["left_hand", "right_hand"], "channels": CHANNELS, "subjects": [2, 3]}
    member = load_trials("PhysionetMI", preparation=Preparation((8, 32), (0, 3)), resample=128, **hands)
    bare = replace(as_covariances(member), preparation=None, source="x.npz", subject=np.char.add("P", member.subject))
    found = Cohorts(bare, public_subjects=2).get("public")
    assert found.left_out == {"P2": ["public-2"], "P3": []} and "P3. If they come from PhysioNet" in found.notes[-1]
    unlike = replace(member, X=np.random.default_rng(0).normal(size=member.X.shape), preparation=None)
    assert Cohorts(unlike, public_subjects=2).get("public").left_out == {"2": ["public-2"], "3": []}


@pytest.mark.slow
@pytest.mark.parametrize("channels", [CHANNELS, ("C3", "Cz", "C4")])
def test_a_renamed_copy_of_one_run_is_left_out(physionet, tmp_path, channels):
    copy = shutil.copy(physionet / "S002/S002R06.edf", tmp_path / "mine.edf")
    trials = load_trials(copy, events={"T1": "hands", "T2": "feet"}, channels=channels, whole_trial=False)
    assert list(Cohorts(trials, public_subjects=3).get("public").left_out.values()) == [["public-2"]]


@pytest.mark.parametrize(
    ("first", "second", "people", "count", "note"),
    [
        ({}, {}, None, 3, "taken to be the same people"),
        ({}, {}, "different", 6, None),
        ({}, {"subjects": 4}, None, 7, "taken to be different people"),
        ({}, {"names": ["00", "01", "07"]}, "same", 4, "under the names 0, 1"),
        ({"names": NAMES}, {"names": ["ben", "dora", "eli"]}, None, 5, "both have ben, taken to be the same"),
        ({}, {"seed": 0, "names": NAMES}, "different", 3, "look like those of 0, 1, 2"),
        ({"source": "IV-IIa"}, {"source": "BNCI2014_004"}, None, 6, None),
    ],
)
def test_two_data_sets(first, second, people, count, note):
    persons, notes = persons_of([study(**first), study(**{"seed": 1, "source": "other"} | second)], people)
    assert len(set(persons.values())) == count
    assert note in notes[0] if note else not notes


def test_the_same_people_need_the_same_names():
    with pytest.raises(InputError, match="no subject in common"):
        evaluate([study(), study(1, source="other", names=NAMES)], "mdm", by="data")


def test_the_same_people_count_once_in_the_meta_analysis():
    rng, tables = np.random.default_rng(0), []
    for _ in range(3):
        table = results("abcd", [10], {("ours", None): 0.05, ("other", None): 0.0}, splits=1)
        tables.append(table.assign(accuracy=table.accuracy + rng.normal(0, 0.01, len(table))))

    def combined(tables):
        return meta_analysis({str(n): scores_by_size(table)[0] for n, table in enumerate(tables)}, "ours")[0]

    apart, shared = combined(tables), combined([table.assign(person=table.subject) for table in tables])
    means = np.mean([table.pivot_table("accuracy", "subject", "method") for table in tables], axis=0)
    gaps = means[:, 1] - means[:, 0]
    exact = stats.permutation_test((gaps,), np.mean, permutation_type="samples", alternative="greater").pvalue
    assert (apart.n_people, shared.n_people) == (12, 4)
    assert apart.corrected_p < 0.05 <= shared.corrected_p and shared.p == pytest.approx(exact)
