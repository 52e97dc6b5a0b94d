"""A cohort answers for its source as it is now, whatever was cached or handed out before."""

import os
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from bci_mtml import Cohort
from bci_mtml.cli import inspect
from bci_mtml.cli.main import main
from bci_mtml.datasets import Trials, load_trials
from bci_mtml.datasets.cache import cache_entry, without_cache

pytestmark = pytest.mark.slow
CLASSES = ["left_hand", "right_hand"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BCI_MTML_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def write_recording(path, labels):
    import mne

    signal = 1e-5 * np.random.default_rng(0).normal(size=(3, 100 * (4 * len(labels) + 4)))
    raw = mne.io.RawArray(signal, mne.create_info(["C3", "Cz", "C4"], 100, "eeg"), verbose="error")
    raw.set_annotations(mne.Annotations(2 + 4 * np.arange(len(labels)), 3, labels))
    raw.save(path, overwrite=True, verbose="error")


@pytest.mark.parametrize("is_cached", [True, False])
def test_a_source_replaced_by_one_of_the_same_size_and_time_is_noticed(is_cached, tmp_path, cache):
    path = tmp_path / "ada_raw.fif"
    write_recording(path, CLASSES * 4)
    before = path.stat()
    with nullcontext() if is_cached else without_cache():
        assert Cohort(path).trials().y.tolist() == CLASSES * 4
        write_recording(path, CLASSES[::-1] * 4)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert path.stat().st_size == before.st_size
        assert Cohort(path).trials().y.tolist() == CLASSES[::-1] * 4
    assert any(cache.glob("*")) == is_cached


def test_no_cache_holds_for_the_whole_command_and_no_longer(monkeypatch):
    entries = []
    monkeypatch.setattr(inspect, "run", lambda _: entries.append(cache_entry("cohort", 1)))
    assert [main(["inspect", "demo", *flags]) for flags in (["--no-cache"], [])] == [0, 0]
    assert [entry is None for entry in entries] == [True, False]


def test_no_caller_changes_what_the_next_one_gets():
    demo = load_trials("demo", subjects=[1])
    classes = np.unique(demo.y).tolist()
    cohort = Cohort(replace(demo, conditions={"cap": np.full(len(demo), "wet")}))
    first = cohort.trials(classes=classes)
    arrays = [value for value in (*vars(first).values(), *first.conditions.values()) if isinstance(value, np.ndarray)]
    assert [array.flags.writeable for array in arrays] == [False] * 6
    first.conditions.clear()
    first.positions["C3"] = (1, 2, 3)
    second = cohort.trials(classes=classes)
    assert (list(second.conditions), second.positions) == (["cap"], {})
    dry = Cohort(replace(demo, conditions={"cap": np.full(len(demo), "dry")})).trials(classes=classes)
    assert set(dry.conditions["cap"]) == {"dry"}


WRITER = """
from bci_mtml.utils.files import atomic_path
from bci_mtml.datasets.cache import cache_entry, writing
with writing(entry := cache_entry("trials", 1)), atomic_path(entry) as scratch, scratch.open("wb"):
    print(flush=True)
    input()
"""


def test_an_unfinished_file_is_removed_only_once_its_run_is_dead(cache):
    with subprocess.Popen([sys.executable, "-c", WRITER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        cache_entry("trials", 2)
        assert len(list(cache.glob(".*.part"))) == 1
        writer.kill()
        writer.wait()
    cache_entry("trials", 2)
    assert not list(cache.iterdir())


@pytest.mark.parametrize(("other", "is_aligned"), [("rest", False), ("left_hand", True)])
def test_runs_are_aligned_by_their_movements_alone(other, is_aligned):
    """Output folders know a cohort by these trials, and would not resume if they changed."""
    X = np.random.default_rng(0).normal(size=(40, 3, 200)) * np.repeat([1, 2], 20)[:, None, None]
    y, run = np.tile(["right_hand", other], 20), np.repeat(["1", "2"], 20)
    given = Trials.of(X, "epochs", y=y, run=run, subject=np.full(40, "1"), ch_names=("C3", "Cz", "C4"), sfreq=100)
    found = Cohort(given).trials(classes=["right_hand", other]).X
    assert found[20:].std() / found[:20].std() == pytest.approx(1 if is_aligned else 2, rel=0.05)
