import os
from pathlib import Path

# Before liblsl loads, here and in every command that a test starts: it would otherwise search the network.
os.environ["LSLAPICFG"] = str(Path(__file__).parents[1] / "online" / "loopback.cfg")

import uuid  # noqa: E402

import pytest  # noqa: E402

from bci_mtml.online.sources.simulated import simulated_trials  # noqa: E402
from tests.fakes import Lab  # noqa: E402


@pytest.fixture
def lab(monkeypatch):
    lab = Lab(monkeypatch)
    yield lab
    lab.clock.release()


from bci_mtml import MultitaskDecoder  # noqa: E402
from bci_mtml.data.preparation import Preparation  # noqa: E402
from bci_mtml.data.trials import Trials  # noqa: E402


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="session")
def quick_model(tmp_path_factory):
    """A simulated cohort whose window is short, as some tests run in real time."""
    classes, preparation = ["left_hand", "right_hand", "feet", "rest"], Preparation(window=(0.1, 0.7), causal=True)
    path = tmp_path_factory.mktemp("model") / "cohort.bci"
    MultitaskDecoder().fit(Trials.joined([simulated_trials(n, classes, preparation) for n in (1, 2, 3)])).save(path)
    return path
