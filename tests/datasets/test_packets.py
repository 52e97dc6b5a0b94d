import numpy as np
import pytest

from bci_mtml.datasets.formats.timeline import GANGLION_PERIOD, PacketCounter

COUNT = np.arange(1200)
BOARDS = {
    "cyton": (COUNT % 256, None),
    "daisy": ((2 * COUNT + 1) % 256, None),
    "unicorn": (COUNT + 70_000, None),
    "muse": (COUNT // 12 + 65_500 & 0xFFFF, None),
    "ganglion": (COUNT // 2 % 100 + 100, GANGLION_PERIOD),
    "ganglion that counts to 255": ((COUNT + 201) % 256, GANGLION_PERIOD),
    "older ganglion": (np.resize(np.r_[0, np.repeat(np.arange(101, 201), 2)], 1200), GANGLION_PERIOD),
}


@pytest.mark.slow
@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.parametrize("size", [1, 7, 1200])
def test_a_loss_is_counted_and_a_wrap_is_none(board, size):
    numbers, period = BOARDS[board]
    first = 745 if board == "older ganglion" else 744  # whole packets, across a wrap of the Cyton's counter
    numbers, counter = np.delete(numbers, np.s_[first : first + 36]).astype(float), PacketCounter(period)
    lost = np.concatenate([counter.count_lost(numbers[start:][:size]) for start in range(0, len(numbers), size)])
    (place,) = np.flatnonzero(lost)
    assert (place, lost[place]) == (first, pytest.approx(36, abs=2 * (board == "older ganglion")))


@pytest.mark.parametrize("numbers", [np.zeros(500), np.random.default_rng(0).integers(0, 256, 500), [np.nan] * 9])
def test_what_is_no_counter_tells_of_no_loss(numbers):
    assert not PacketCounter().count_lost(np.array(numbers, float)).any()
