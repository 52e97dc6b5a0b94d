import os
import shutil

import numpy as np
import pytest

from bci_mtml.datasets import cache, load_trials
from bci_mtml.datasets.events import parse_events
from bci_mtml.datasets.files import loading
from bci_mtml.datasets.files.layout import Entry, read_manifest
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.utils.errors import InputError
from tests.datasets.eeg_files import SMALL_ROWS, assert_bursts, save, small_raw

CLEAN = "file,subject,session,events\neeg/a.edf,01,été,T1=left T2=right\neeg/b.edf,02,été,T1=left T2=right\n"


@pytest.fixture(autouse=True)
def write(tmp_path):
    (tmp_path / "eeg").mkdir()
    for name in ("a", "b", "r2", "r10"):
        (tmp_path / f"eeg/{name}.edf").touch()

    def write_manifest(content):
        (tmp_path / "list.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "list.csv"

    return write_manifest


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "My study, spring\n\n" + CLEAN.replace("\n", ",,\n,,,\n\n"),
        CLEAN.replace("file,subject,session,events", " File Name ,SUBJECT,Session,Events"),
        CLEAN.replace("eeg/a.edf", ".\\eeg\\a.edf").replace("eeg/b.edf", "EEG\\B.EDF"),
        CLEAN.replace(",01,", ',"=""01""",').replace(",02,été", ", '02 ,ÉTÉ"),
        CLEAN.replace("left T2", "left, T2"),
        CLEAN.replace("T1=left T2=right", '"T1 = left; T2 = right"'),
    ],
)
def test_manifests_as_people_save_them(write, tmp_path, content):
    events = {"T1": "left", "T2": "right"}
    assert read_manifest(write(content)) == [
        Entry(tmp_path / "eeg/a.edf", "01", "été", "0", events),
        Entry(tmp_path / "eeg/b.edf", "02", "été", "0", events),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        (CLEAN.encode("cp1252"), "line 2: the text is not UTF-8. Save"),
        (CLEAN.encode("utf-16"), "line 1: the text is not UTF-8. Save"),
        ("file,subject,dose\neeg/a.edf,1,2,5", "line 2 has more cells"),
        ("file,who\neeg/a.edf,1", "no header with the columns 'file' and 'subject'"),
        ("file,subject\n", "lists no recordings"),
        ("file,path,subject\n", "more than one column for 'file'"),
        ("file,subject\neeg/a.edf,1\neeg/b.edf,", "line 3: the column 'subject' is empty"),
        ("file,subject\n\neeg/c.edf,1", "line 3: there is no file .*c.edf"),
        ("file,subject\neeg/a.edf,1\neeg/../eeg/a.edf,2", "on line 2 too"),
        ("file,subject\neeg/a.edf,Smith, J", "line 2 has more cells"),
        ("file,subject,events\neeg/a.edf,1,left right", "line 2: cannot read the events"),
        ("file,subject,run\neeg/a.edf,1,1\neeg/b.edf,1,", "b.edf has no run"),
        ("file,subject,session\neeg/a.edf,1,x\neeg/b.edf,1,", "line 3: the column 'session' is empty"),
    ],
)
def test_broken_manifests_name_the_line(write, content, message):
    with pytest.raises(InputError, match=message):
        read_manifest(write(content))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("file,subject\neeg/r10.edf,1\neeg/r2.edf,1", ["r2 0 2", "r10 0 10"]),
        ("file,subject\neeg/b.edf,1\neeg/a.edf,1", ["b 0 0", "a 0 1"]),
        ("file,subject,run\neeg/a.edf,1,10\neeg/b.edf,1,9", ["b 0 9", "a 0 10"]),
        ("file,subject,session\neeg/b.edf,1,pre\neeg/a.edf,1,post", ["b pre 0", "a post 0"]),
        ("file,subject,session\neeg/a.edf,1,day10\neeg/b.edf,1,day2", ["b day2 0", "a day10 0"]),
    ],
)
def test_numbers_set_the_order_and_otherwise_the_rows_do(write, content, expected):
    entries = read_manifest(write(content))
    assert [f"{entry.file.stem} {entry.session} {entry.run}" for entry in entries] == expected


def test_event_syntax():
    assert parse_events("S  1=left S  2=right") == {"S  1": "left", "S  2": "right"}
    assert parse_events("T1=left hand, T2=right hand") == {"T1": "left hand", "T2": "right hand"}
    with_commas = {"go,1,0": "left", "go,1,1": "right"}
    for text in ("go,1,0=left,go,1,1=right", "go,1,0=left go,1,1=right", """'go,1,0'=left "go,1,1" = right;"""):
        assert parse_events(text) == with_commas
    assert parse_events("a,b=left hand, c,d=right hand") == {"a,b": "left hand", "c,d": "right hand"}
    assert parse_events("""'{"side=1"}'=left,it's=right""") == {'{"side=1"}': "left", "it's": "right"}
    for text in ("T1=a,T2", "=a", "T1=a=b", "T1=left hand T2=right hand", "T1=", "T1=a T1=b", ""):
        with pytest.raises(InputError, match="`events="):
            parse_events(text)


def test_channels_and_rates_are_brought_together(write, tmp_path, caplog):
    save(small_raw(("C3", "Cz", "C4", "Pz"), 250), tmp_path / "a.fif")
    save(
        small_raw(("c3..", "EEG CZ", "C4"), 160).reorder_channels(["C4", "c3..", "EEG CZ"]),
        tmp_path / "b.fif",
    )
    trials = load_trials(write("file,subject\na.fif,1\nb.fif,2"))
    assert (trials.ch_names, trials.sfreq) == (("C3", "Cz", "C4"), 160)
    assert_bursts(trials, SMALL_ROWS * 2)
    assert "b.fif lacks the channel(s) Pz" in caplog.text
    assert "mixes sampling rates (160, 250 Hz)" in caplog.text

    save(small_raw(("1", "2", "3")), tmp_path / "b.fif")
    with pytest.raises(InputError, match="b.fif lacks the channels C3, C4, Cz, Pz"):
        load_trials(tmp_path / "list.csv")


def test_a_run_may_lack_a_class(write, tmp_path, caplog):
    save(small_raw(events=["T1"]), tmp_path / "a.fif")
    save(small_raw(events=["T2"], seed=1), tmp_path / "b.fif")
    trials = load_trials(write("file,subject,events\na.fif,1,\nb.fif,1,T2=feet"), events="T1=left T2=right")
    assert trials.y.tolist() == ["left", "feet"]
    assert "a.fif has no event 'T2'" in caplog.text


@pytest.fixture
def reads(monkeypatch):
    """The recordings that were really opened."""
    opened, read_signal = [], loading.read_signal
    monkeypatch.setattr(loading, "read_signal", lambda *args: opened.append(args[0]) or read_signal(*args))
    return opened


def test_the_cache_repeats_trials_and_warnings_until_a_file_changes(write, tmp_path, reads, caplog):
    save(small_raw().crop(tmax=15), tmp_path / "a.vhdr")
    manifest = write("file,subject\na.vhdr,1")
    first, again = load_trials(manifest), load_trials(manifest)
    assert len(reads) == 1
    np.testing.assert_equal(vars(again), vars(first))
    assert caplog.text.count("dropped 1 of 4 trials whose window lies outside") == 2

    markers = tmp_path / "a.vmrk"
    markers.write_bytes(markers.read_bytes().replace(b"T1", b"T11"))
    assert "Comment/T11" in load_trials(manifest).y
    assert set(load_trials(write("file,subject\na.vhdr,22")).subject) == {"22"}


def test_every_setting_is_part_of_the_cache_key(tmp_path, reads):
    path = save(small_raw(), tmp_path / "a.fif")
    settings = [
        {},
        {"cache": False},
        {"subjects": "a"},
        {"sessions": "0"},
        {"classes": "T1"},
        {"channels": ["C4", "C3"]},
        {"channels": ["C3", "C4"]},
        {"resample": 100},
        {"events": "T1=x"},
        {"drop_artefacts": True},
        {"preparation": Preparation(band=(8, 20))},
        {"preparation": Preparation(window=(0, 1))},
        {"preparation": Preparation(causal=True)},
    ]
    for options in settings:
        load_trials(path, **options)
    assert len(reads) == len(settings)


def test_a_damaged_full_or_unwritable_cache_does_no_harm(tmp_path, monkeypatch, caplog):
    path = save(small_raw(), tmp_path / "a.fif")
    expected = load_trials(path).X
    (entry,) = (tmp_path / "cache").iterdir()
    os.truncate(entry, 2000)
    np.testing.assert_array_equal(load_trials(path).X, expected)

    monkeypatch.setattr(cache, "MAX_BYTES", 1)
    load_trials(path, classes="T1")
    assert not entry.exists()
    assert len(list(entry.parent.iterdir())) == 1

    monkeypatch.setenv("BCI_MTML_CACHE", str(path / "cache"))
    np.testing.assert_array_equal(load_trials(path).X, expected)
    assert "not cached" in caplog.text


def test_trials_cached_by_other_readers_are_not_served(tmp_path, monkeypatch, reads):
    path = save(small_raw(), tmp_path / "a.fif")
    monkeypatch.setattr(cache, "_READERS", [shutil.copytree(code, tmp_path / code.name) for code in cache._READERS])
    monkeypatch.setattr(cache, "_readers", cache._readers.__wrapped__)  # as if each call were a new process
    load_trials(path)
    load_trials(path)
    assert len(reads) == 1
    with (tmp_path / "datasets/formats/edf.py").open("a") as reader:
        reader.write("# mended")
    load_trials(path)
    assert len(reads) == 2


@pytest.mark.parametrize(
    ("name", "subject", "change"),
    [
        ("b.fif", 1, lambda raw: raw),
        ("b.edf", 2, lambda raw: raw),
        ("b.fif", 1, lambda raw: raw.crop(5).reorder_channels(["C4", "Cz", "C3"]).apply_function(lambda x: 2 * x)),
    ],
)
def test_a_copy_under_another_name_is_refused(write, tmp_path, name, subject, change):
    save(small_raw(), tmp_path / "a.fif")
    save(change(small_raw()), tmp_path / name)
    with pytest.raises(InputError, match=f"{name} is a copy of .*a.fif: they share the signal of [34] trials"):
        load_trials(write(f"file,subject\na.fif,1\n{name},{subject}"))


def test_a_test_signal_that_is_alike_in_two_recordings_makes_no_copy(write, tmp_path):
    for seed in (0, 1):
        raw = small_raw(seed=seed)
        raw[1] = 0.01 * np.sin(2 * np.pi * 16 * raw.times)
        save(raw, tmp_path / f"{seed}.fif")
    assert len(load_trials(write("file,subject\n0.fif,1\n1.fif,1"))) == 8
