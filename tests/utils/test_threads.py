"""Sharing array work among the cores. The other tests allow BLAS one thread, so they never do."""

import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from bci_mtml import MultitaskDecoder
from bci_mtml.datasets import load_trials
from bci_mtml.kernel import KernelLearner, TraceSSIKDR
from bci_mtml.metric import AnchorMetric, FrobeniusMetric, MultitaskLMNN, MultitaskMetric
from bci_mtml.utils.background import in_threads
from bci_mtml.utils.spd import map_eigenvalues


def blas_threads():
    """The most, since CVXPY brings a BLAS that is built for one."""
    return max(library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas")


@pytest.fixture
def two_threads():
    with threadpool_limits(2):
        yield
        assert blas_threads() == 2


def test_items_are_worked_on_at_once_and_come_back_in_order(two_threads):
    both = threading.Barrier(2, timeout=20)
    assert in_threads(lambda item: (both.wait(), item, blas_threads())[1:], "ab") == [("a", 1), ("b", 1)]


def test_a_user_who_allows_one_thread_gets_one():
    with threadpool_limits(1):
        assert set(in_threads(lambda _: threading.get_ident(), range(4))) == {threading.get_ident()}


def test_shared_work_is_not_shared_again(two_threads):
    def stays(_):
        return set(in_threads(lambda _: threading.get_ident(), range(4))) == {threading.get_ident()}

    assert in_threads(stays, range(3)) == [True] * 3


def test_an_error_reaches_the_caller_and_blas_gets_its_threads_back(two_threads):
    with pytest.raises(ZeroDivisionError):
        in_threads(lambda item: 1 / item, [1, 0, 2])


def test_a_large_stack_gets_each_matrix_its_own_function(two_threads):
    halves = np.random.default_rng(0).normal(size=(11, 2, 64, 64))
    matrices = halves @ halves.mT
    np.testing.assert_allclose(map_eigenvalues(matrices, np.square), matrices @ matrices, atol=1e-8)


@pytest.mark.slow
def test_a_recording_gives_the_same_trials_and_answers_on_two_threads(tmp_path):
    import mne

    raw = mne.io.RawArray(np.random.default_rng(0).normal(0, 1e-5, (40, 16000)), mne.create_info(40, 160, "eeg"))
    raw.set_annotations(mne.Annotations(np.arange(4, 94, 3), 0, ["left_hand", "right_hand"] * 15))
    raw.save(tmp_path / "noise_raw.fif")
    found = []
    for count in (1, 2):
        with threadpool_limits(count):
            trials = load_trials(tmp_path / "noise_raw.fif", cache=False)
            found.append((trials.X, MultitaskDecoder().fit(trials).predict_proba(trials.without_labels())))
    np.testing.assert_array_equal(found[0][0], found[1][0])
    np.testing.assert_allclose(found[0][1], found[1][1], atol=1e-8)


@pytest.mark.parametrize(
    "learner", [AnchorMetric, FrobeniusMetric, MultitaskLMNN, MultitaskMetric, KernelLearner, TraceSSIKDR]
)
def test_a_learner_fits_on_one_blas_thread(learner, two_threads):
    seen = set()

    class Watched(list):
        def __array__(self, *_, **__):
            seen.add(blas_threads())
            return np.array(list(self))

    y = np.arange(24) % 2
    learner().fit(Watched(np.random.default_rng(0).normal(size=(24, 3)) + y[:, None]), y)
    assert seen == {1}
