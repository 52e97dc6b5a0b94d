import os
from pathlib import Path

# Before liblsl loads, here and in every command that a test starts: it would otherwise search the network.
os.environ["LSLAPICFG"] = str(Path(__file__).parents[1] / "online" / "loopback.cfg")

import itertools  # noqa: E402
import shutil  # noqa: E402
import uuid  # noqa: E402
from contextlib import contextmanager  # noqa: E402

import numpy as np  # noqa: E402
import pytest  # noqa: E402

from bci_mtml import MultitaskDecoder  # noqa: E402
from bci_mtml.cli.live import open_page  # noqa: E402
from bci_mtml.cli.main import _parser  # noqa: E402
from bci_mtml.datasets.demo import ELECTRODES  # noqa: E402
from bci_mtml.datasets.preparation import Preparation  # noqa: E402
from bci_mtml.datasets.trials import Trials  # noqa: E402
from bci_mtml.online.live.scheduler import ScheduledRun  # noqa: E402
from bci_mtml.online.simulated import (
    SimulatedSubject,  # noqa: E402
    simulated_trials,
)
from tests.fakes import Lab  # noqa: E402
from tests.live.stand_in import HANDS, StandIn  # noqa: E402

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def lab(monkeypatch):
    """Its amplifier has a simulated person at rest. The demo's person and the order of the cues are seeded."""
    lab = Lab(monkeypatch)
    lab.plug(SimulatedSubject(seed=0).signal, ELECTRODES)
    seeds, unseeded = itertools.count(1), SimulatedSubject.__init__
    monkeypatch.setattr(
        SimulatedSubject,
        "__init__",
        lambda self, *number, seed=None: unseeded(self, *number, seed=next(seeds) if seed is None else seed),
    )
    order, shuffled = np.random.default_rng(0), ScheduledRun.__init__
    monkeypatch.setattr(ScheduledRun, "__init__", lambda *settings: shuffled(*settings[:-1], order))
    yield lab
    lab.clock.release()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "ada"


@pytest.fixture
def live(lab, folder):
    """`bci-mtml live` on the fake clock, without its server."""
    pytest.importorskip("aiohttp")

    @contextmanager
    def start(*words, out=folder):
        with open_page(_parser("live").parse_args(["live", *map(str, words), "--out", str(out)])) as page:
            yield StandIn(page)

    return start


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex[:8]}"


def _fitted(classes, path, window=(0.1, 0.7)):
    preparation = Preparation(window=window, causal=True)
    MultitaskDecoder().fit(Trials.joined([simulated_trials(n, classes, preparation) for n in (1, 2, 3)])).save(path)
    return path


@pytest.fixture(scope="session")
def quick_model(tmp_path_factory):
    """A simulated cohort whose window is short, as some tests run in real time."""
    return _fitted([*HANDS, "feet", "rest"], tmp_path_factory.mktemp("model") / "cohort.bci")


@pytest.fixture(scope="session")
def sure_model(tmp_path_factory):
    """For tests that count right answers. Its window opens once the rhythm has faded, and needs `LONG_IMAGERY`."""
    return _fitted([*HANDS, "feet", "rest"], tmp_path_factory.mktemp("model") / "cohort.bci", window=(0.4, 1.9))


@pytest.fixture(scope="session")
def model_without_rest(tmp_path_factory):
    return _fitted([*HANDS, "feet", "tongue"], tmp_path_factory.mktemp("model") / "cohort.bci")


@pytest.fixture(scope="module")
def chromium():
    """For one file only: while Playwright runs, no other event loop can in this thread."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    playwright.expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def window(chromium):
    """No page may have an error, or ask for anything from elsewhere."""
    faults, context = [], chromium.new_context()
    context.set_default_timeout(60_000)
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
    yield context
    context.close()
    assert faults == []
