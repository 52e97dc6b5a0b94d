"""Who is recognised as a member of a cohort, and who is not."""

from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy import signal

from bci_mtml.datasets import Preparation, Trials, load_trials
from bci_mtml.datasets.electrodes import cap_map
from bci_mtml.datasets.physionet import CLASSES, PhysioNet
from bci_mtml.decoder.membership import Signature, is_recognisable, recognised
from tests.cohorts import CHANNELS, covariances, simulate


def people(seed=0, samples=250):
    X, _, who = simulate(seed, trials=30, samples=samples)
    return Trials.of(X, "epochs", subject=who.astype(str), ch_names=CHANNELS, sfreq=100).by_subject()


def signatures_of(members):
    return {name: Signature.of(trials) for name, trials in members.items()}


def as_covariances(trials):
    return replace(trials, X=covariances(trials.X), kind="covariances")


def on(trials, names, signatures):
    """Who is recognised on some of the cohort's channels."""
    picks = [trials.ch_names.index(name) for name in names]
    return recognised(trials.pick(picks), signatures, np.eye(len(trials.ch_names))[picks])


MEMBERS = people()
SIGNATURES = signatures_of(MEMBERS)


@pytest.mark.parametrize("names", [CHANNELS, ("C4", "Cz", "C3"), ("C3", "C4")])
def test_a_few_shuffled_trials_are_recognised_under_another_filter_rate_reference_and_unit(names):
    few = MEMBERS["2"].select(np.array([20, 3, 11, 7]))
    X = 1e-6 * signal.resample_poly(signal.lfilter([0.2, 1, 0.6], 1, few.X - few.X[:, -1:]), 5, 4, axis=2)
    assert on(replace(few, X=X[..., :260], sfreq=125), names, SIGNATURES) == ["2"]
    assert not any(on(stranger, names, SIGNATURES) for stranger in people(1).values())


def test_a_window_may_open_at_the_cue():
    later = signatures_of({name: replace(trials, X=trials.X[..., 50:]) for name, trials in MEMBERS.items()})
    assert on(MEMBERS["1"], ("C3", "C4"), later) == ["1"]


def test_covariances_without_names_are_recognised_from_another_window_and_without_a_component():
    bare = {name: Trials.of(covariances(trials.X[..., :120]), "covariances") for name, trials in MEMBERS.items()}
    cleaned = np.eye(8) - np.outer(*[np.arange(8) / np.linalg.norm(np.arange(8))] * 2)
    late = MEMBERS["3"].X[..., 120:]
    assert recognised(Trials.of(late, "epochs"), signatures_of(bare), np.eye(8)) == ["3"]
    assert recognised(Trials.of(covariances(cleaned @ late), "covariances"), signatures_of(bare), cleaned) == ["3"]
    assert not recognised(as_covariances(people(1)["3"]), signatures_of(bare), np.eye(8))


@pytest.mark.parametrize("band", [(8, 30), (10, 12)])
def test_people_with_one_head_and_one_rhythm_are_not_confused_but_copies_are_found(band):
    noise = np.random.default_rng(0).normal(size=(7, 40, 8, 400))
    X = signal.sosfiltfilt(signal.butter(4, band, "bandpass", fs=100, output="sos"), noise)[..., 100:300]
    stranger, *members = (Trials.of(epochs, "epochs", sfreq=100) for epochs in X)
    signatures = signatures_of(dict(zip("abcdef", members, strict=True)) | {"copy": members[0]})
    assert recognised(members[0], signatures, np.eye(8)) == ["a", "copy"]
    assert recognised(stranger, signatures, np.eye(8)) == []


def test_few_channels_need_epochs_of_c3_and_c4():
    motor = MEMBERS["0"].pick([2, 3, 4])
    assert is_recognisable(motor) and is_recognisable(as_covariances(MEMBERS["0"]))
    assert not any(map(is_recognisable, [as_covariances(motor), replace(motor, sfreq=None), motor.pick([0, 1])]))


def test_a_signature_can_be_stored(tmp_path):
    np.savez(tmp_path / "one.npz", **asdict(SIGNATURES["1"]))
    assert on(MEMBERS["1"], CHANNELS, {"stored": Signature(**np.load(tmp_path / "one.npz"))}) == ["stored"]


@pytest.mark.slow
def test_every_run_of_physionet_is_its_own_persons_and_other_labs_are_nobodys(physionet, real_data):
    cohort = PhysioNet(["1", "2", "3", "4"], CLASSES, Preparation(window=(0.5, 4)))
    signatures = {name: Signature.of(cohort.read(name)[0]) for name in cohort.people}
    assert sum(array.nbytes for array in asdict(signatures["1"]).values()) < 60_000
    trials = PhysioNet(["2"], CLASSES[:4], Preparation((8, 32), causal=True)).read("2")[0].without_labels()
    others = load_trials(real_data / "iv2a-covariances.npz").by_subject().values()
    cap = next(iter(others)).ch_names
    for number in np.unique(trials.run):
        run = trials.select(trials.run == number)
        assert on(run, ("C3", "Cz", "C4"), signatures) == on(as_covariances(run), cap, signatures) == ["2"]
    assert not any(recognised(other, signatures, cap_map(cap, {}, trials.ch_names, {}, "").mixing) for other in others)
