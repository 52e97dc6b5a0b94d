from unittest.mock import Mock

import numpy as np
import pytest

from bci_mtml.datasets.events import parse_events
from bci_mtml.online.reader import MarkerCues
from bci_mtml.online.source import Chunk, SignalInfo
from tests.fakes import FakeClock

MARKER_FORMS = {
    # The stream's type, rate and channel names; the samples for left and right; and the events.
    "decimals": ("Markers", 0, None, [["1.000000000000000"], ["2.000000000000000"]], "1=left 2=right"),
    "second": ("Markers", 0, None, [[0, 1, 0], [0, 2, 0]], "1=left 2=right"),
    "sampled": ("Markers", 100, None, [[0, 1, 0], [0, 2, 0]], "1=left 2=right"),
    "text": ("Markers", 0, None, [["7", "left", ""], ["8", "right", ""]], None),
    "chosen": ("Markers", 0, ["trial", "code"], [[2, 1], [1, 2]], "code:1=left code:2=right"),
    "one-hot": ("annotations", 0, ["0", "1", "2"], [[0, 2, 0], [0, 0, -1]], "1=left 2=right"),
    "named": ("Markers", 0, ["right", "left"], [[0, 1], [1, 0]], None),
    "trigger": ("EEG", 100, ["C3", "Trigger"], [[2, 1], [1, 2]], "1=left 2=right"),
}


def cues_of(kind, rate, names, samples, events, step=1, size=1000):
    """Each cue's label, and the number of its sample. The samples are `step` seconds apart, in chunks of `size`."""
    is_text = isinstance(samples[0][0], str)
    clock = FakeClock()
    info = SignalInfo(sfreq=rate, n_channels=len(samples[0]), ch_names=names, kind=kind, is_text=is_text)
    values, times = np.array(samples, str if is_text else float).T, step * np.arange(len(samples), dtype=float)
    chunks = [Chunk(samples=values[:, at:][:, :size], times=times[at:][:size]) for at in range(0, len(times), size)]
    cues = MarkerCues(["left", "right"], events and parse_events(events))
    cues.follow(Mock(open=lambda: info, read=Mock(side_effect=chunks)), clock)
    while not cues.connect():
        clock.sleep()
    return [(cue.label, round(cue.time / step)) for _ in chunks for cue in cues.take_cues(())]


@pytest.mark.parametrize("form", MARKER_FORMS)
def test_markers_in_any_form_are_cues(form):
    assert cues_of(*MARKER_FORMS[form]) == [("left", 0), ("right", 1)]


def test_cues_of_two_classes_at_once_are_ignored(caplog):
    assert cues_of("Markers", 0, None, [[1, 2], [1, 0], [0, 2]], "1=left 2=right") == [("left", 1), ("right", 2)]
    assert "Ignoring 1:1 and 2:2, cues of different classes at once" in caplog.text


def test_a_trigger_channel_gives_one_cue_for_each_step():
    samples = [[code] for code in (0, 1, 1, 1, 0, 7, 2, 2)]
    assert cues_of("Markers", 100, None, samples, "1=left 2=right", 0.01) == [("left", 1), ("right", 6)]


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(("rate", "step"), [(1, 4), (100, 4), (100, 0.1)])
@pytest.mark.parametrize("codes", [(1, 2), (0, 1), ("a", "b")])
def test_a_stream_with_a_rate_may_send_one_sample_a_cue(codes, rate, step, size):
    sides = [0, 0, 0, 1, 1, 0]
    found = cues_of(
        "Markers", rate, None, [[codes[side]] for side in sides], "{}=left {}=right".format(*codes), step, size
    )
    assert found == [(("left", "right")[side], index) for index, side in enumerate(sides)]


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("idle", [0, 0xFF00, -8192000, -8191999, "text"])
def test_a_trigger_may_rest_anywhere_and_its_lines_may_switch_unevenly(idle, size):
    codes = np.repeat([0, 1, 0, 1, 3, 2, 0, 2, 0, 1, 0], [50, 5, 45, 1, 5, 1, 43, 1, 49, 5, 45])
    if idle == -8191999:  # an offset, not lines
        codes[100:107] = 3
    samples = [[str(code) if idle == "text" else code + idle] for code in codes]
    found = cues_of("EEG", 100, None, samples, "1=left 2=right", 0.01, size)
    assert found == [("left", 50), ("right", 150), ("left", 200)]
