"""The protocol `online-transductive`, and its cohort."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyriemann.classification import MDM
from pyriemann.estimation import Covariances
from pyriemann.geometry.mean import mean_riemann
from scipy.linalg import fractional_matrix_power
from sklearn.pipeline import make_pipeline

from bci_mtml import Cohort, InputError, MultitaskDecoder, evaluate, public_cohort
from bci_mtml.cli.main import main
from bci_mtml.datasets import Preparation, Trials, demo, load_trials
from bci_mtml.evaluation import cohorts
from bci_mtml.evaluation.baselines.adapters import for_unseen_subject
from bci_mtml.evaluation.eeg_study import EEGStudy
from bci_mtml.evaluation.registry import METHODS
from tests.cohorts import CHANNELS, covariances, simulate
from tests.evaluation.user_files import write_cohort

ONLINE = "online-transductive"


def people(seed, subjects, source):
    X, y, who = simulate(seed, subjects, trials=48, channels=6, effect=0.4)
    columns = {"y": y, "subject": who.astype(str), "session": np.where(np.arange(len(y)) % 48 < 36, "b", "a")}
    return Trials.of(X, "epochs", source, ch_names=CHANNELS[:6], sfreq=100, **columns)


DATA, COHORT = people(0, 3, "data"), people(1, 3, "cohort")
ONE = DATA.select(DATA.subject == "0")
TWO = DATA.select(DATA.subject != "2")


def run(data, methods="ts-lr-pooled", **options):
    return evaluate(data, methods, protocol=ONLINE, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mtml", "ts-lr-transfer"])
def test_it_is_a_loop_over_the_first_session_that_scores_and_then_learns(name):
    study, method = EEGStudy(DATA, [name], ONLINE, [0, 9]), METHODS[name].build(None, 0)
    _, fourth = (study.run(unit, name)[0] for unit in study.units[2:4])  # the third must leave nothing behind
    session, hits = method.fit(DATA.select(DATA.subject != "1")).start_session(unknown=True, learn=True), []
    for seen, row in enumerate(range(48, 84)):
        found = session.classify(DATA.X[[row]], adapt=True, y=[DATA.y[row] if seen < 9 else ""])
        hits.append(method.classes_[found.chosen[0]] == DATA.y[row])
        assert fourth["predictions"]["p_left"][seen] == pytest.approx(found.probabilities[0, 1], abs=1e-6)
    assert [fourth[column] for column in ("subject", "calibration", "n_train", "n_test")] == ["1", 9, 9, 36]
    assert list(fourth["hits"]) == hits and fourth["accuracy"] == np.mean(hits) > 0.5


@pytest.mark.slow
def test_no_prediction_depends_on_a_later_trial_or_a_hidden_label():
    def probabilities(trials):
        study = EEGStudy(trials, ["mtml", "ts-lr-pooled"], ONLINE, [6], cohort=COHORT)
        return np.array([study.run(study.units[0], name)[0]["predictions"]["p_left"] for name in study.variants])

    changed = replace(ONE, y=np.r_[ONE.y[:6], np.roll(ONE.y[6:], 1)], X=np.r_[ONE.X[:30], ONE.X[30:, ::-1]])
    before, after = probabilities(ONE), probabilities(changed)
    np.testing.assert_array_equal(before[:, :30], after[:, :30])
    assert not np.allclose(before[:, 30:], after[:, 30:])


@pytest.mark.slow
def test_a_given_cohort_is_fitted_once_and_matched_by_name(monkeypatch, caplog):
    expected = run(TWO.pick([0, 1, 2, 4]), cohort=COHORT.pick([0, 1, 2, 4]), calibration=[0, 3])
    other = COHORT.pick([4, 2, 1, 0])
    other = replace(other, ch_names=tuple(f"EEG {name.upper()}-REF" for name in other.ch_names))
    other = Trials.joined([other, replace(other.select(np.arange(9)), y=np.full(9, "tongue"))])
    fit, calls = MultitaskDecoder._fit, []
    monkeypatch.setattr(MultitaskDecoder, "_fit", lambda *arguments: calls.append(1) or fit(*arguments))
    found = run(TWO, "ts-lr-pooled,mtml", cohort=other, calibration=[0, 3])
    np.testing.assert_allclose(found.auc[found.method != "mtml"], expected.auc)
    assert len(calls) == 1 and "The cohort lacks Cz, CP3, so every method does without" in caplog.text


@pytest.mark.slow
def test_a_cohort_may_differ_in_kind_and_rate():
    def as_covariances(trials):
        return replace(trials, X=covariances(trials.X), kind="covariances")

    for data, cohort in [
        (as_covariances(ONE), COHORT),
        (ONE, as_covariances(COHORT)),
        (ONE, replace(COHORT, X=COHORT.X.repeat(2, axis=2), sfreq=200)),
    ]:
        assert run(data, cohort=cohort, calibration=3).accuracy[0] > 0.6
        alike = cohorts.Cohorts(data).get(cohort).of_one_kind
        assert alike.data.X.shape[1:] == alike.members.X.shape[1:]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["epochs", "covariances"])
def test_no_one_is_decoded_by_a_cohort_that_holds_them(kind, caplog):
    data = DATA if kind == "epochs" else replace(DATA, X=covariances(DATA.X), kind=kind)
    renamed = replace(data, X=data.X.astype("f4"), subject=np.char.add("P", data.subject), source="copy")
    np.testing.assert_allclose(run(data, cohort=renamed).auc, run(data).auc, atol=1e-3)
    assert "holds the subject(s) 0, 1, 2 too" in caplog.text
    first, second = (data.select(data.session == name) for name in "ba")
    second = second.pick([5, 4, 3, 2, 1, 0])  # as if the cap sat otherwise, so that only the names can tell
    nobody = cohorts.recognised_in(first, second)
    assert cohorts.same_people(first, second, nobody) == {name: [name] for name in "012"}
    assert cohorts.same_people(first, replace(second, source="others"), nobody) == {name: [] for name in "012"}


@pytest.mark.slow
def test_a_cohort_is_prepared_as_the_data_was(monkeypatch):
    monkeypatch.setattr(demo, "RUNS", ("1",))
    monkeypatch.setattr(demo, "SESSIONS", ("1",))
    preparation = Preparation((8, 13), (1, 2))
    data = load_trials("demo", subjects=1, preparation=preparation, channels=["C3", "C4", "Cz"])
    cohort = cohorts.read_cohort("demo", data, {"band": (1, 40)})
    assert (cohort.preparation, cohort.ch_names) == (preparation, data.ch_names)
    ready_cut = replace(data, preparation=None, band=(8, 13))
    assert cohorts.read_cohort("demo", ready_cut, {"window": (1, 2)}).preparation == preparation


@pytest.mark.slow
def test_the_command_plots_the_session_and_gives_no_rows_to_what_needs_labels(home, no_scalp_maps, capsys):
    write_cohort("me.npz", seed=1, subjects=1)
    line = f"evaluate me.npz --protocol {ONLINE} --cohort a.npz --calibration 0,8 --methods mtml,rpa,mine.py:Told"
    assert main(line.split()) == 0
    table = pd.read_csv("out/results.csv")
    assert set(table.method) == {"mtml", "mine.py:Told"} and len(table) == 4
    assert "labels: rpa" in capsys.readouterr().err
    assert "trials seen" in Path("out/figures/accuracy-by-trial.svg").read_text(encoding="utf-8")
    write_cohort("a.npz", seed=2)
    assert main(line.split()) == 2 and "cohort was" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mdm", "csp", make_pipeline(Covariances(), MDM())], ids=["mdm", "csp", "own"])
def test_a_method_for_one_person_starts_from_the_recentred_cohort(method):
    gains = np.exp(np.random.default_rng(0).normal(size=(3, 6, 1)))  # each source's own cap
    cohort = replace(COHORT, X=COHORT.X * gains[COHORT.subject.astype(int)])
    study = EEGStudy(ONE, {"it": method}, ONLINE, [0, 12], cohort=cohort)
    (none,), (some,) = (study.run(unit, "it") for unit in study.units)
    assert "Fitted on the recentred cohort" in study.settings["notes"][-1] and none["accuracy"] > 0.7
    moved = np.abs(none["predictions"]["p_left"] - some["predictions"]["p_left"])
    assert moved[0] < 1e-12 and moved[12:].max() > 1e-4


def test_the_aligned_cohort_is_pyriemanns_mdm_on_whitened_subjects():
    def whitened(matrices):
        whitener = fractional_matrix_power(mean_riemann(matrices), -0.5)
        return whitener @ matrices @ whitener

    cohort = replace(COHORT, X=covariances(COHORT.X), kind="covariances")
    expected = MDM().fit(np.concatenate([whitened(member.X) for member in cohort.by_subject().values()]), cohort.y)
    model = for_unseen_subject(METHODS["mdm"].build(None, 0)).fit(cohort)
    root = fractional_matrix_power(
        mean_riemann(np.stack([mean_riemann(member) for member in np.split(cohort.X, 3)])), 0.5
    )
    later = whitened(covariances(ONE.X))
    np.testing.assert_allclose(model.predict_proba(root @ later @ root), expected.predict_proba(later), atol=0.01)


def test_the_default_methods_are_those_that_start_without_labels():
    methods = EEGStudy(DATA, protocol=ONLINE).settings["methods"]
    assert {"mtml", "ts-lr-pooled"} <= set(methods) and "ts-lr" not in methods


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": ONE}, "Without subject 0, the cohort has no one left. .* `cohort=`"),
        ({"data": ONE, "cohort": ONE}, "no one left"),
        ({"calibration": 37}, "Subject 0 has 36 trials"),
        ({"methods": ["rpa", "st-bml"]}, "cannot start without the person's labels: rpa, st-bml"),
        ({"cohort": COHORT.select(COHORT.y != "feet")}, "cohort has no class feet"),
        ({"cohort": replace(COHORT, ch_names=tuple("abcdef"))}, "share under two channels"),
        ({"cohort": replace(COHORT.pick([0, 1]), ch_names=None)}, "has 6 channels"),
        ({"data": replace(DATA, band=(8, 30)), "cohort": replace(COHORT, band=(1, 6))}, "band is 8 to 30 Hz"),
        ({"data": replace(DATA, ch_names=None), "cohort": "public"}, "names no channels"),
    ],
)
def test_impossible_requests_are_refused_at_once(options, message):
    with pytest.raises(InputError, match=message):
        evaluate(**{"data": DATA, "methods": "mtml", "protocol": ONLINE} | options)


def test_the_public_cohort_decodes_another_lab(physionet, real_data):
    hands = {"classes": ["left_hand", "right_hand"], "channels": CHANNELS}
    iv2a = load_trials(real_data / "iv2a-covariances.npz", subjects=3, sessions="0train", **hands)
    assert run(iv2a, "mtml,ts-lr-pooled", cohort="public", public_subjects=[2, 7]).accuracy.min() > 0.75


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Some trials look like")
def test_the_public_cohort_is_scored_as_the_decoder_that_users_get(physionet):
    member = load_trials(
        "PhysionetMI", subjects=7, classes=["left_hand", "right_hand"], channels=CHANNELS, whole_trial=False
    )
    member = replace(member, source="mine", subject=np.full(len(member), "anna"))  # so that no name can tell
    grid = EEGStudy(member, ["mtml"], ONLINE, cohort=Cohort("public", [1, 2, 7]))
    (row,) = grid.run(*grid.cells[0])
    shipped = public_cohort(member.ch_names, subjects=[1, 2], preparation=member.preparation)
    expected = shipped.start_session(unknown=True, learn=True).predict_proba(member.without_labels(), adapt=True)
    np.testing.assert_allclose(row["predictions"]["p_right_hand"], expected[:, 1], atol=1e-8)


@pytest.mark.parametrize("protocol", [ONLINE, "new-subject"])
def test_trials_that_are_listed_class_by_class_are_taken_in_their_decoding_order(protocol):
    listed = replace(DATA.select(np.lexsort((DATA.y, DATA.subject))), session=np.full(len(DATA), "a"))
    rows = [
        48 * n + replace(one, in_recording_order=False).decoding_order()
        for n, one in enumerate(listed.by_subject().values())
    ]
    found, expected = (
        evaluate(data, "ts-lr-pooled", protocol=protocol, calibration=12, cohort=COHORT)
        for data in (listed, listed.select(np.concatenate(rows)))
    )
    np.testing.assert_allclose(found.auc, expected.auc)


@pytest.mark.slow
def test_a_resumed_folder_notices_positions_that_change_the_cohort(physionet, tmp_path):
    hands = load_trials(
        "PhysionetMI", subjects=7, classes=["left_hand", "right_hand"], channels=["C3", "C4", "Cz"], whole_trial=False
    )

    def placed_at(y):
        return replace(hands, ch_names=("C3", "C4", "E1"), positions={"E1": (0.01, y, 0.135)})

    options = {"methods": "mtml", "protocol": ONLINE, "cohort": "public", "public_subjects": 2, "out": tmp_path}
    evaluate(placed_at(0.02), **options)
    with pytest.raises(InputError, match="other settings"):
        evaluate(placed_at(0.04), **options)
