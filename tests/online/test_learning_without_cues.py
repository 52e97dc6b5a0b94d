import pytest

from bci_mtml import SignalWarning
from bci_mtml.online import OnlineDecoder

pytestmark = pytest.mark.filterwarnings("error::bci_mtml.SignalWarning")


def test_learning_that_gets_no_cue_is_told_once(cohort, signal):
    watching, cued, uncued, brief = (OnlineDecoder(cohort, step=2, learn=learn) for learn in (False, True, True, True))
    cued.cue(None, 2)
    for online in (watching, cued):
        online.push(signal)
        online.check_for_cues()
    with pytest.warns(SignalWarning, match="no cue has come"):
        uncued.push(signal)
    uncued.push(signal[:, :10])
    brief.push(signal[:, :500])
    with pytest.warns(SignalWarning, match="no cue has come"):
        brief.check_for_cues()
