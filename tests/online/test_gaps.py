import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bci_mtml.online import OnlineDecoder
from bci_mtml.online.windows import GapFinder

SFREQ = 128


def late_packets(seconds=30, seed=0, back_dated=False):
    """Simulated stamps of packets of 8 samples. One in ten, the first too, is held up, and so are those behind it."""
    rng = np.random.default_rng(seed)
    n_packets = seconds * SFREQ // 8
    held = rng.uniform(0.1, 0.2, n_packets) * np.r_[1, rng.random(n_packets - 1) < 0.1]
    arrivals = np.maximum.accumulate(np.arange(n_packets) * 8 / SFREQ + held)
    return 5000 + (arrivals[:, None] + back_dated * np.arange(-7, 1) / SFREQ).ravel()


def gaps(stamps):
    return np.flatnonzero(GapFinder(SFREQ, 0.1)(stamps)).tolist()


@pytest.mark.parametrize("back_dated", [False, True])
@pytest.mark.parametrize("pace", [0.99, 1, 1.01])
def test_late_packets_and_a_drifting_clock_are_no_gap(back_dated, pace):
    assert gaps(pace * late_packets(300, back_dated=back_dated)) == []


def test_late_packets_change_no_decision(personal, signal):
    late, prompt = (OnlineDecoder(personal).push(signal, times) for times in (late_packets(), None))
    assert [decision.status for decision in late] == [decision.status for decision in prompt]


@pytest.mark.parametrize(("shift", "found"), [(0.08, []), (0.12, [1000 + SFREQ]), (0.4, [1000]), (-0.15, [1000])])
def test_a_lasting_shift_is_one_gap(shift, found):
    assert gaps(np.arange(3000) / SFREQ + shift * (np.arange(3000) >= 1000)) == found


@given(cuts=st.lists(st.integers(0, 3840), max_size=30), seed=st.integers(0, 99))
def test_a_loss_among_late_packets_is_found_whatever_the_chunks(cuts, seed):
    stamps = late_packets(seed=seed, back_dated=True) + 0.2 * (np.arange(3840) >= 1000)
    finder = GapFinder(SFREQ, 0.1)
    (found,) = np.flatnonzero(np.concatenate([finder(chunk) for chunk in np.split(stamps, sorted(cuts))]))
    assert [found] == gaps(stamps) and 1000 <= found <= 1000 + SFREQ
