"""What a session does with unequal classes, swapped sides and late labels, on simulated people."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from bci_mtml import MultitaskDecoder, ReferenceDecoder
from bci_mtml.decoder.hyperparameters import Hyperparameters
from bci_mtml.decoder.imbalance import mean_beyond_boundary
from bci_mtml.estimators.multitask import decoder_of
from tests.cohorts import covariances, simulate

pytestmark = pytest.mark.filterwarnings("ignore::bci_mtml.SignalWarning")

EPOCHS, LABELS, WHO = simulate(subjects=5, trials=360, channels=4, effect=0.4)
KEPT = LABELS != "feet"
X, y, who = covariances(EPOCHS[KEPT]), LABELS[KEPT], WHO[KEPT]
NEW, NEW_Y = X[who == 4], y[who == 4]


@pytest.fixture(scope="module")
def cohort():
    return MultitaskDecoder().fit(X[who < 4], y[who < 4], who[who < 4])


def with_constants(decoder, **constants):
    return decoder_of(replace(decoder._model, hyper=replace(decoder._model.hyper, **constants)))


@pytest.mark.parametrize("share", [0.1, 0.5, 0.75])
def test_the_midpoint_of_a_mixture_is_found(share):
    counts = round(400 * share), round(400 * (1 - share))
    second, first = (norm.ppf((np.arange(count) + 0.5) / count) for count in counts)
    margins = np.r_[first - 1.35, second + 1.35]
    found = mean_beyond_boundary(margins + 5, False, Hyperparameters())
    assert found == pytest.approx(margins.mean() / margins.std(), abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("known", [False, True])
def test_a_common_class_does_not_drag_the_boundary_with_the_centre(cohort, known):
    model = cohort.calibrate(NEW[:40], NEW_Y[:40]) if known else cohort
    rows = [index for index in range(40, 240) if NEW_Y[index] == "left" or index % 10 == 1]
    corrected, dragged = (
        np.mean(each.start_session().predict(NEW[rows], adapt=True) == NEW_Y[rows])
        for each in (model, with_constants(model, imbalance_prior=0))
    )
    assert corrected > dragged + 0.08


def test_eight_labels_overturn_the_cohort(cohort):
    swapped = NEW_Y[::-1][:60]
    shown = np.where(np.arange(60) < 8, swapped, "")
    chosen = cohort.start_session(learn=True).classify(NEW[:60], adapt=True, y=shown).chosen
    assert np.mean(cohort.classes_[chosen][8:] == swapped[8:]) > 0.8


def test_a_few_labels_that_agree_with_the_cohort_change_little(cohort):
    def change(model):
        plain, told = model.start_session(), model.start_session().update(NEW[:6], NEW_Y[:6])
        plain.predict(NEW[:6], adapt=True)
        margins = [np.diff(np.log(session.predict_proba(NEW[6:])))[:, 0] for session in (plain, told)]
        return 1 - np.corrcoef(margins)[0, 1]

    assert change(cohort) < 0.5 * change(with_constants(cohort, trusted_labels=0))


@pytest.mark.parametrize("method", [MultitaskDecoder(), ReferenceDecoder("ts-lr-transfer")])
def test_a_late_label_does_not_move_the_centre_again(method):
    session = method.fit(NEW[:40], NEW_Y[:40]).start_session()
    session.predict(NEW[40:44], adapt=True)
    weight = session._running.weight
    assert session.update(NEW[40:45], NEW_Y[40:45])._running.weight == weight + 1


def test_a_members_labels_count_once_under_any_name(cohort):
    session = cohort.start_session(0).update(X[:20], y[:20])
    same, renamed = (session.to_decoder(name).predict_proba(NEW) for name in (None, "again"))
    np.testing.assert_allclose(renamed, same)
