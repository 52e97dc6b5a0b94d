import json
from functools import partial
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from bci_mtml.cli.main import main
from bci_mtml.datasets import UNLABELLED, load_trials
from bci_mtml.datasets.files.recordings import read_recording
from bci_mtml.datasets.request import Request
from bci_mtml.utils.errors import InputError
from tests.datasets import board_files as files
from tests.datasets.board_files import CUES, NAMES, ROWS, board_table, write_brainflow, write_openbci
from tests.datasets.eeg_files import assert_bursts, save, small_raw

LABELS = ["1", "2", "2", "1"]


def read(source, **options):
    return load_trials(source, cache=False, **options)


def assert_whole(trials, labels=LABELS):
    assert trials.y.tolist() == labels
    assert_bursts(trials, ROWS)


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"n_columns": 32, "n_channels": 16, "sfreq": 125, "step": 2, "burst": 60},
        {"n_columns": 32, "n_channels": 16},
        {"n_columns": 19, "first": 0, "counter": 15},
        {"n_columns": 15, "n_channels": 4, "sfreq": 200, "step": 0},
    ],
    ids=["cyton", "daisy in bursts", "synthetic", "unicorn", "ganglion"],
)
def test_a_brainflow_file_tells_its_board_by_its_columns_and_stamps(tmp_path, layout, caplog):
    trials = read(write_brainflow(tmp_path / "run.csv", board_table(**layout)))
    assert_whole(trials)
    assert (trials.sfreq, len(trials.ch_names)) == (layout.get("sfreq", 250), layout.get("n_channels", 8))
    assert trials.ch_names[0] == "Channel 1" and not caplog.messages


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["neuropawn_knight_imu", "brainbit", "notion_1", "crown", "brainalive", "muse_s_athena", "pieeg", "galea"]
)
def test_a_boards_layout_is_brainflows_description(tmp_path, name):
    from bci_mtml.online.boards import find_board

    board = find_board(name)
    eeg, markers = files.signal(len(board.eeg_rows), int(board.sfreq))
    count = np.arange(len(markers))
    table = np.random.default_rng(0).normal(0, 0.01, (board.n_rows, len(count)))
    table[list(board.eeg_rows)], table[board.marker_row] = eeg, markers
    table[board.counter_row], table[board.stamp_row] = count % 256, 1.7e9 + count / board.sfreq
    raw = read_recording(write_brainflow(tmp_path / "run.csv", table.T))
    assert raw.info["sfreq"] == board.sfreq
    np.testing.assert_allclose(raw.get_data() * 1e6, eeg, atol=1e-3)
    np.testing.assert_allclose(raw.annotations.onset, CUES)


@pytest.mark.slow
def test_a_synthetic_board_is_no_person(tmp_path):
    daisy = board_table(32, 16)
    synthetic = board_table(32, 16, seed=1)
    synthetic[:, 17:23] = 0.9
    assert not read(write_brainflow(tmp_path / "P1.csv", daisy)).simulated
    assert read(write_brainflow(tmp_path / "P2.csv", synthetic)).simulated
    both = read(tmp_path)
    assert set(both.subject) == {"P1"} and not both.simulated
    gui = write_openbci(tmp_path / "gui.txt")
    gui.write_text(gui.read_text().replace("BoardCytonSerial", "BoardBrainFlowSynthetic"))
    assert read(gui).simulated


@pytest.mark.parametrize("simulated", [True, False])
def test_a_recorded_folder_says_whether_it_is_simulated(tmp_path, simulated):
    (folder := tmp_path / "sub-01/ses-1/eeg").mkdir(parents=True)
    path = save(small_raw(), folder / "sub-01_ses-1_task-mi_eeg.fif")
    (tmp_path / "dataset_description.json").write_text(json.dumps({"Simulated": simulated}))
    assert read(tmp_path).simulated == read(path).simulated == simulated


@pytest.mark.parametrize(("stated", "burst"), [(125, 1), (125, 120), (1000, 60)])
def test_time_stamps_overrule_a_headers_rate(tmp_path, stated, burst):
    path = write_openbci(tmp_path / "run.txt", board_table(burst=burst))
    path.write_text(path.read_text().replace("250 Hz", f"{stated} Hz"))
    assert_whole(trials := read(path))
    assert trials.sfreq == 250


def write_headset(path, maker):
    eeg, markers = files.signal(8, 128)
    count, named = np.arange(len(markers)), dict(zip(NAMES, eeg.round(3), strict=True))
    columns = {
        "unicorn": {f"EEG {number}": row for number, row in enumerate(named.values(), 1)}
        | {"Accelerometer X": 0.1, "Battery Level": 93.3, "Counter": count + 1, "DeltaTime": 4, "Trigger": markers},
        "emotiv": {"Timestamp": 1.7e9 + count / 128, "EEG.Counter": count % 128, "EEG.Interpolated": 0}
        | {f"EEG.{name}": row + 4200 for name, row in named.items()}
        | {"EEG.RawCq": 500, "MarkerIndex": np.where(markers, 7, np.nan)}
        | {"MarkerValueInt": np.where(markers, markers, np.nan), "CQ.C3": 4, "POW.C3.Alpha": np.nan},
        "muse": {"timestamps": (1.7e9 + count / 128).round(3)} | named | {"Right AUX": 0.5, "Marker0": markers},
        "own": {"Time (ms)": count / 0.128}
        | named
        | {"Marker": markers}
        | {f"Spare {letter}": 1 for letter in "abcdefghij"},
    }[maker]
    notes = "title:run, start timestamp:1.7e9, sampling rate:eeg_128;mot_32, samples:2304\n" * (maker == "emotiv")
    path.write_text(notes + pd.DataFrame(columns).to_csv(index=False))
    return path


@pytest.mark.parametrize("maker", ["emotiv", "muse", "own"])
def test_a_table_is_read_by_its_titles(tmp_path, maker, caplog):
    path = write_headset(tmp_path / "run.csv", maker)
    path.write_text(path.read_text().replace(",-", ",\u2212"), "utf-8")
    assert_whole(trials := read(path))
    assert (trials.ch_names, trials.sfreq) == (tuple(NAMES), 128) and not caplog.messages


def test_a_recording_in_another_encoding_is_not_passed_over_in_silence(tmp_path, caplog):
    text = write_headset(tmp_path / "P1.csv", "muse").read_text()
    (tmp_path / "P2.csv").write_text(text, "utf-16")
    assert len(read(tmp_path)) == 4 and "P2.csv is not UTF-8" in caplog.text
    (tmp_path / "P2.csv").write_text("Müller\n" + text, "cp1252")
    with pytest.raises(InputError, match="P2.csv, line 1: the text is not UTF-8"):
        read(tmp_path)


def test_a_table_without_a_rate_asks_for_one(tmp_path, capsys):
    path = write_headset(tmp_path / "run.csv", "unicorn")
    assert_whole(trials := read(path, sfreq=128))
    assert trials.ch_names == tuple(f"EEG {number}" for number in range(1, 9))
    assert main(["inspect", str(path)]) == 2
    assert "--sfreq" in capsys.readouterr().err
    with pytest.raises(InputError, match="cannot be 0"):
        read(path, sfreq=0)


@pytest.mark.parametrize("version", [4, 6])
def test_decimal_commas_beside_commas_are_refused(tmp_path, version):
    path = write_openbci(tmp_path / "run.txt", version=version)
    path.write_text(path.read_text().replace(".", ","))
    with pytest.raises(InputError, match="more cells than the header"):
        read(path)


@pytest.mark.slow
def test_brainflows_array_may_be_saved_by_pandas_or_with_decimal_commas(tmp_path):
    table = pd.DataFrame(board_table().round(3))
    for options in ({}, {"index": False}, {"index": False, "header": False, "sep": "\t", "decimal": ","}):
        table.to_csv(tmp_path / "run.csv", **options)
        assert_whole(read(tmp_path / "run.csv"))


def test_a_rate_that_the_board_does_not_have_is_taken_from_the_stamps(tmp_path, caplog):
    assert_whole(read(write_brainflow(tmp_path / "run.csv", board_table(sfreq=160))))
    assert "is read at 160 Hz" in caplog.text


@pytest.mark.parametrize("version", [4, 5, 6])
def test_the_openbci_guis_versions(tmp_path, version, caplog):
    trials = read(write_openbci(tmp_path / "OpenBCI-RAW.txt", version=version), channel_names=NAMES)
    assert_whole(trials)
    assert trials.ch_names == tuple(NAMES) and not caplog.messages


def test_a_button_on_the_board_is_an_event_where_there_are_no_markers(tmp_path):
    table = board_table()
    table[:, 16], table[:, -1] = np.convolve(table[:, -1] > 0, np.ones(30))[: len(table)], 0
    assert_whole(read(write_openbci(tmp_path / "run.txt", table)), ["D17"] * 4)


def test_a_short_loss_is_filled_in_and_a_long_one_drops_its_trial(tmp_path, caplog):
    table = board_table()
    assert_whole(read(write_brainflow(tmp_path / "short.csv", np.delete(table, np.s_[660:680], axis=0))))
    assert "lost 20 samples" in caplog.text
    assert len(read(tmp_path / "short.csv", drop_artefacts=True)) == 3
    for lost in (100, 256):  # the counter cannot show the second
        trials = read(write_brainflow(tmp_path / "long.csv", np.delete(table, np.s_[700 : 700 + lost], axis=0)))
        assert_bursts(trials, ROWS[1:])
    assert caplog.text.count("1 of 4 trials cut by a pause") == 2


def test_an_unfinished_last_line_is_left_out_and_other_damage_is_named(tmp_path):
    text = (path := write_openbci(tmp_path / "run.txt")).read_text()
    path.write_text(text[:-80])
    assert_whole(read(path))
    lines = text.splitlines()
    for line, message in (
        (lines[4], "line 101: column"),
        (lines[9] + ", 1, 2", "line 101 has more cells"),
        ("7, 1", "line 101"),
    ):
        path.write_text("\n".join([*lines[:100], line, *lines[100:]]))
        with pytest.raises(InputError, match=message):
            read(path)
    path.write_text("\n".join(lines[4:]))
    assert read(path).sfreq == 250  # without the lines that state it


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write", "delimiter", "line"),
    [
        (write_brainflow, "\t", 1),
        (partial(write_openbci, version=4), ",", 5),
        (write_openbci, ",", 6),
        (files.write_openvibe, ",", 2),
    ],
)
def test_a_first_sample_with_a_cell_amiss_is_not_taken_for_the_header(tmp_path, write, delimiter, line):
    lines = (path := write(tmp_path / "run.csv")).read_text().splitlines()
    whole = read_recording(path)

    def read_with(column, cell):
        cells = lines[line - 1].split(delimiter)
        cells[column] = cell
        path.write_text("\n".join([*lines[: line - 1], delimiter.join(cells), *lines[line:]]))
        return read_recording(path)

    for column in (2, 5):  # pandas writes a missing value of the signal as a blank
        raw = read_with(column, "")
        assert raw.ch_names == whole.ch_names and raw.n_times == whole.n_times
    with pytest.raises(InputError, match=f"line {line}: column 1 has '#DIV/0!'"):
        read_with(0, "#DIV/0!")


def test_openvibe_events_have_times_of_their_own(tmp_path):
    trials = read(files.write_openvibe(tmp_path / "run.csv", start=100))
    assert_whole(trials, ["left_hand", "right_hand", "right_hand", "left_hand"])
    assert trials.ch_names == tuple(NAMES)
    lines = (tmp_path / "run.csv").read_text().splitlines()
    (tmp_path / "run.csv").write_text("\n".join([*lines[:65], *lines[33:]]))
    with pytest.raises(InputError, match="line 66: the time goes back"):
        read(tmp_path / "run.csv")


def test_fieldtrips_continuous_data_has_a_trigger_channel_or_a_list_of_events(tmp_path):
    assert_whole(read(files.write_fieldtrip(tmp_path / "run.mat")))
    eeg, _ = files.signal(8, 128)
    events = np.array(
        [("cue", 256 * (cue + 10) + 1, code, []) for cue, code in zip(CUES, ["left", 2, 2, []], strict=True)],
        [(name, object) for name in ("type", "sample", "value", "duration")],
    )
    # In volts, cut from 10 s on, and resampled from 256 Hz.
    data = files.fieldtrip_struct([eeg / 1e6], [10 + np.arange(eeg.shape[1]) / 128], hdr={"Fs": 256.0})
    for content in ({"eeg": data, "events": events}, {"eeg": data | {"cfg": {"previous": {"event": events}}}}):
        savemat(tmp_path / "run.mat", content)
        assert_whole(read(tmp_path / "run.mat"), ["left", "2", "2", "cue"])


def test_fieldtrips_trials_may_differ_in_length(tmp_path):
    eeg, _ = files.signal(8, 128)
    spans = [np.arange(-64 - 8 * number, 400 + 8 * number) for number in range(4)]
    data = files.fieldtrip_struct(
        [eeg[:, 128 * cue + span] for cue, span in zip(CUES, spans, strict=True)], [span / 128 for span in spans]
    )
    savemat(path := tmp_path / "trials.mat", {"data": data})
    assert_whole(read(path), [UNLABELLED] * 4)
    savemat(path, {"data": data | {"trialinfo": np.c_[files.CODES, [7.0, 7, 8, 8]]}})
    assert_whole(read(path))
    assert_whole(read(path, class_column="2", events="7=a 8=b"), ["a", "a", "b", "b"])
    with pytest.raises(InputError, match="from 1 to 2"):
        read(path, class_column="side")


def test_any_other_matlab_file_is_told_the_way_in(tmp_path):
    savemat(path := tmp_path / "s1.mat", {"cnt": np.ones((9, 3)), "mrk": {"pos": [1, 2], "y": [1, 2]}})
    with pytest.raises(InputError, match=r"keys cnt, mrk \(pos, y\).*np.savez") as caught:
        read(path)
    assert "truncated" not in str(caught.value)
    path.write_bytes(files.write_fieldtrip(path).read_bytes()[:5000])
    with pytest.raises(InputError, match="truncated"):
        read(path)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A person for each format, among other tables and MATLAB files."""
    folder = tmp_path_factory.mktemp("study")
    session = folder / "P1/OpenBCISession_2023-11-14_22-13-20"
    write_openbci(session / "OpenBCI-RAW-2023-11-14_22-13-25.txt", board_table(seed=1))
    write_brainflow(session / "BrainFlow-RAW_2023-11-14_22-13-20_0.csv", board_table(seed=1)[3:])
    write_brainflow(folder / "P2.csv", board_table(seed=2))
    files.write_openvibe(folder / "P3.csv", [f"Channel {number}" for number in range(1, 9)], seed=3)
    files.write_fieldtrip(folder / "P4.mat", seed=4)
    savemat(folder / "results.mat", {"scores": {"mean": 1.0}})
    (folder / "notes.txt").write_text("1,2,3,4,5,6,7,8\n")
    (folder / "study.csv").write_text(
        "file,subject,events\nP2.csv,b,1=left 2=right\nP3.csv,c,769=left 770=right\nP4.mat,d,1=left 2=right\n"
    )
    return folder


def test_they_open_in_folders_globs_lists_and_manifests(study, caplog):
    options = {"channel_names": NAMES, "resample": 125}
    trials = read(study, **options)
    assert trials.subject.tolist() == np.repeat(["P1", "P2", "P3", "P4"], 4).tolist()
    assert "same trials in another format: BrainFlow-RAW_" in caplog.text
    assert set(read(study / "P*.csv", **options).subject) == {"P2", "P3"}
    assert set(read([study / "P2.csv", study / "P4.mat"], **options).subject) == {"P2", "P4"}
    assert read(study / "study.csv", **options).y.tolist() == ["left", "right", "right", "left"] * 3


def test_a_command_takes_such_a_file_for_a_recording(study, capsys):
    assert main(["inspect", str(study / "P2.csv"), "--channel-names", "none,C3,Cz,C4,-,none,none,EMG"]) == 0
    assert "C3, Cz, C4" in capsys.readouterr().out
    assert main(["predict", "public", str(study / "P2.csv")]) == 2
    assert "--channel-names" in capsys.readouterr().err


def test_channel_names_replace_those_of_any_file(tmp_path, caplog):
    path = save(small_raw(("C3", "EOG", "C4", "E9")), tmp_path / "run_raw.fif")
    assert read_recording(path, Request.of(channel_names="c4,C3,Cz")).ch_names == ["C4", "C3", "Cz"]
    assert "changes C3 to c4, C4 to C3." in caplog.text
    assert read(path, channel_names=["A1", "C4", "none"], channels=["C4"]).X.std() > 5  # the channel with the bursts
    np.savez(tmp_path / "trials.npz", X=(X := np.random.default_rng(0).normal(size=(4, 3, 50))))
    trials = read(tmp_path / "trials.npz", channel_names="C3,none,C4")
    assert trials.ch_names == ("C3", "C4") and (X[:, ::2] == trials.X).all()
    for source in (path, tmp_path / "trials.npz"):
        with pytest.raises(InputError, match="has 3 EEG channels, but `channel_names=` gives 2"):
            read(source, channel_names="C3,C4")
    with pytest.raises(InputError, match="has C3 twice"):
        read(path, channel_names="C3,c3,C4")


@pytest.mark.slow
def test_replay_takes_a_rate_and_knows_a_synthetic_board(tmp_path, monkeypatch):
    monkeypatch.setattr("bci_mtml.online.lsl.Player", player := MagicMock())
    synthetic = board_table(32, 16)
    synthetic[:, 17:23] = 0.9
    main(["replay", str(write_brainflow(tmp_path / "a.csv", synthetic))])
    write_headset(tmp_path / "b.csv", "unicorn")
    main(["replay", str(tmp_path / "b.csv"), "--sfreq", "128"])
    assert [(call.args[0].info["sfreq"], call.kwargs["simulated"]) for call in player.call_args_list] == [
        (250, True),
        (128, False),
    ]
