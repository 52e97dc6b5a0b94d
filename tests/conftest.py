import gc
import logging
import os
import shutil
import signal
import tempfile
from collections import Counter
from pathlib import Path

# The first process makes the folder and its workers inherit it, so that data is copied and prepared once a run.
_IS_FIRST_PROCESS = "BCI_MTML_TEST_FOLDER" not in os.environ
if _IS_FIRST_PROCESS:
    os.environ["BCI_MTML_TEST_FOLDER"] = tempfile.mkdtemp(prefix="bci-mtml-tests-")
_SHARED = Path(os.environ["BCI_MTML_TEST_FOLDER"])
(_SHARED / "mne_data").mkdir(exist_ok=True)

# Before any library reads them: MNE and MOABB write to the home folder, and small matrices gain nothing
# from threads.
_HOME = tempfile.mkdtemp(prefix="home-", dir=_SHARED)
os.environ.update(HOME=_HOME, USERPROFILE=_HOME, XDG_CACHE_HOME=f"{_HOME}/.cache", MPLBACKEND="Agg")
os.environ.update(MNE_DATA=str(_SHARED / "mne_data"), BCI_MTML_CACHE=str(_SHARED / "cache"))
os.environ.update(MOABB_RESULTS=_HOME, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ.update(MOABB_DOWNLOAD_PROVIDER="upstream", SCIPY_ARRAY_API="1")
# A shell's background job ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
gc.disable()  # until the tests are collected: imports make many objects and little garbage

import pytest  # noqa: E402
from filelock import FileLock  # noqa: E402
from hypothesis import settings  # noqa: E402

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# These start first, and files with no slow test go last, so that no core waits for a long file at the end.
_LONGEST_FILES = ("test_page.py", "test_online_lsl.py", "test_docs.py", "test_ecosystem.py")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests and those on real data")


def pytest_configure(config):
    if config.option.quick:
        config.option.markexpr = f"({config.option.markexpr}) and not slow" if config.option.markexpr else "not slow"


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """One more than the cores, because the slow tests of streams spend most of their time waiting for samples."""
    cores = yield
    return cores if config.option.quick else cores + 1


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "real_data" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
    rank = {name: place for place, name in enumerate(_LONGEST_FILES)}
    n_slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: (rank.get(item.path.name, len(rank)), -n_slow[item.path]))


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop():
    gc.freeze()  # The libraries' objects last to the end, and the collector need not go through them again.
    gc.enable()


def pytest_unconfigure():
    if _IS_FIRST_PROCESS:
        shutil.rmtree(os.environ.pop("BCI_MTML_TEST_FOLDER"), ignore_errors=True)


@pytest.fixture(autouse=True)
def default_log_level():
    """The command sets the package's level for the whole process, and no test may depend on the one before it."""
    logging.getLogger("bci_mtml").setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("BCI_MTML_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real data: set BCI_MTML_TEST_DATA to its folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def physionet(real_data):
    """MNE's data folder, holding a writable copy of PhysioNet subjects 1-8. Returns the subjects' parent."""
    folder, done = _SHARED / "mne_data", _SHARED / "copied"
    with FileLock(_SHARED / "copying"):
        if not done.exists():
            shutil.copytree(real_data / "mne_data", folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
            for path in [folder, *folder.rglob("*")]:
                path.chmod(0o755)
            done.touch()
    return folder / "MNE-eegbci-data/files/eegmmidb/1.0.0"


@pytest.fixture
def blank_figures(monkeypatch):
    """Figures are built, but their files are blank. Rendering takes seconds a report, and `tests/report` checks it."""

    monkeypatch.setattr("bci_mtml.report.drawing.rendered", lambda *_: b'<svg xmlns="http://www.w3.org/2000/svg"/>')


@pytest.fixture
def no_report(monkeypatch, no_scalp_maps):
    """An evaluation writes its tables alone."""
    monkeypatch.setattr("bci_mtml.report.write_report", lambda *_: None)


@pytest.fixture
def no_scalp_maps(monkeypatch):
    """A report leaves out the decoder's patterns, which take a fit and most of the drawing."""
    monkeypatch.setattr("bci_mtml.evaluation.eeg_study.EEGStudy.patterns", lambda _: None)
