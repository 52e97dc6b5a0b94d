import os
import shutil
import signal
import tempfile
from pathlib import Path

# Before any library reads them: MNE and MOABB write to the home folder, and small matrices gain nothing
# from threads.
_HOME = tempfile.mkdtemp(prefix="bci-mtml-home-")
os.environ.update(HOME=_HOME, USERPROFILE=_HOME, XDG_CACHE_HOME=f"{_HOME}/.cache", MPLBACKEND="Agg")
os.environ.update(MNE_DATA=f"{_HOME}/mne_data", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ.update(MOABB_DOWNLOAD_PROVIDER="upstream", SCIPY_ARRAY_API="1")
os.mkdir(os.environ["MNE_DATA"])
# A shell's background job ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests and those on real data")


def pytest_configure(config):
    if config.option.quick:
        config.option.markexpr = f"({config.option.markexpr}) and not slow" if config.option.markexpr else "not slow"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "real_data" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
    # The longest first, so that no core waits for one of them at the end.
    items.sort(key=lambda item: item.path.name != "test_notebooks.py")


def pytest_unconfigure():
    shutil.rmtree(_HOME, ignore_errors=True)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("BCI_MTML_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real data: set BCI_MTML_TEST_DATA to its folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def physionet(real_data):
    """MNE's data folder, holding a writable copy of PhysioNet subjects 1-8. Returns the subjects' parent."""
    folder = Path(os.environ["MNE_DATA"])
    shutil.copytree(real_data / "mne_data", folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for path in [folder, *folder.rglob("*")]:
        path.chmod(0o755)
    return folder / "MNE-eegbci-data/files/eegmmidb/1.0.0"
