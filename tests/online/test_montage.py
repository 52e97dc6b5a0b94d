"""A stream whose electrodes are placed by a montage."""

import numpy as np
import pytest

from bci_mtml import InputError, public_cohort
from bci_mtml.datasets import Preparation
from bci_mtml.datasets.montage import read_montage
from bci_mtml.datasets.physionet import PhysioNet
from bci_mtml.online import OnlineDecoder
from bci_mtml.online import listening as parts
from bci_mtml.online.pipeline import Pipeline
from bci_mtml.online.source import SignalInfo
from bci_mtml.online.start_model import start_model

MONTAGE = "GSN-HydroCel-32"
PLACES = read_montage(MONTAGE).places
NUMBERED = [f"Ch{number}" for number in range(len(PLACES))]
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The channels E23")]


@pytest.fixture(autouse=True)
def no_recordings(monkeypatch):
    for name in ("fetch", "read"):
        monkeypatch.setattr(PhysioNet, name, lambda *_: pytest.fail("The packaged cohort was not used."))


def probabilities(decoder):
    signal = np.random.default_rng(0).normal(0, 10, (len(PLACES), 1600))
    return np.array([decision.probabilities for decision in decoder.push(signal)])


@pytest.mark.parametrize("names", [None, NUMBERED])
def test_the_positions_reach_the_public_cohort(names):
    expected = probabilities(
        OnlineDecoder(public_cohort(PLACES, preparation=Preparation(causal=True)), ch_names=list(PLACES))
    )
    assert np.ptp(expected[:, 0]) > 0
    np.testing.assert_allclose(probabilities(OnlineDecoder("public", ch_names=names, montage=MONTAGE)), expected)
    with pytest.raises(InputError, match="montage="):
        OnlineDecoder("public", ch_names=NUMBERED)


class Silent:
    title = "The cap"

    def open(self):
        return SignalInfo(sfreq=250, n_channels=len(NUMBERED), ch_names=tuple(NUMBERED))

    def read(self): ...

    def close(self): ...


def test_a_pipeline_places_its_sources_channels():
    pipeline = Pipeline(start_model("public"), [], parts.default_clock(), montage=MONTAGE)
    pipeline.use(Silent())
    while not pipeline.decoder:
        pipeline.poll()
        pipeline.clock.sleep(0.01)
    pipeline.close()
    assert pipeline.decoder.start.ch_names_ == public_cohort(PLACES).ch_names_
