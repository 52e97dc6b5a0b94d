"""Only BrainFlow's synthetic and playback boards are opened, and a Cyton that a pseudo-terminal plays."""

import gc
import json
import os
import select
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bci_mtml.cli.main import main
from bci_mtml.online import OnlineDecoder
from bci_mtml.online.boards import (
    BrainFlowSource,
    EvenStamps,
    find_board,
    input_params,
    list_boards,
    parse_board_options,
)
from bci_mtml.online.source import Clock, SourceAbsent, SourceEnded
from bci_mtml.online.windows import GapFinder
from bci_mtml.utils.errors import InputError

on_posix = pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")


def board(name, **options):
    return BrainFlowSource(name, options, Clock())


def chunks_of(source, n_samples=np.inf):
    """Until there are so many samples, or the file ends."""
    chunks = []
    deadline = time.monotonic() + 60
    try:
        while sum(len(chunk.times) for chunk in chunks) < n_samples:
            assert time.monotonic() < deadline
            chunks += filter(None, [source.read()])
            time.sleep(0.002)
    except SourceEnded:
        source.close()
    return chunks


def joined(chunks, field):
    return np.concatenate([getattr(chunk, field) for chunk in chunks], axis=-1)


def write_playback(path, master, eeg, numbers=None, markers=(), rate=100_000):
    """The board paces itself by the stamps, so a `rate` beyond any amplifier's plays the file at once."""
    layout = find_board(master)
    count = eeg.shape[1]
    table = np.zeros((layout.n_rows, count))
    table[list(layout.eeg_rows)] = eeg
    table[layout.counter_row] = np.arange(count) % 256 if numbers is None else numbers
    table[layout.stamp_row] = 1.7e9 + np.arange(count) / rate
    for sample, code in markers:
        table[layout.marker_row, sample] = code
    np.savetxt(path, table.T, "%.6f", "\t")
    return path


def test_the_list_says_what_each_board_has_and_needs():
    boards = {board.name: board for board in list_boards()}
    daisy, ganglion = boards["cyton_daisy"], boards["ganglion"]
    assert (daisy.sfreq, len(daisy.eeg_rows), daisy.needs) == (125, 16, ("serial_port",))
    assert (ganglion.default_names, boards["cyton"].default_names[2]) == (None, "C3")
    assert (boards["unicorn"].counter_row, boards["unicorn"].needs) == (15, ())
    assert boards["playback_file"].needs == ("file", "master_board")
    assert not {"no", "emotibit", "callibri_ecg"} & set(boards)
    assert find_board("CYTON_DAISY_BOARD") == find_board("cyton-daisy") == find_board(2) == daisy
    assert find_board("-1") == boards["synthetic"]


def test_options_get_brainflows_types():
    options = parse_board_options(["master_board=cyton_daisy", "file = a=b.csv", "timeout=5", "ip_protocol=TCP"])
    params = input_params(find_board("playback_file"), options)
    assert (params.master_board, params.file, params.timeout, params.ip_protocol) == (2, "a=b.csv", 5, 2)


@pytest.mark.parametrize(
    ("name", "pairs", "message"),
    [
        ("cyten", [], "'cyten'. Did you mean cyton"),
        ("emotibit", [], "no BrainFlow board with two channels of EEG"),
        ("cyton", [], "needs the option serial_port="),
        ("cyton", ["serial_port="], "needs the option serial_port="),
        ("cyton", ["serial-port=COM3"], "no option 'serial-port'. Did you mean serial_port"),
        ("synthetic", ["to_json=1"], "no option 'to_json'"),
        ("cyton", ["COM3"], "must be KEY=VALUE"),
        ("cyton", ["serial_port=A", "serial_port=B"], "given twice"),
        ("synthetic", ["timeout=soon"], "timeout must be a whole number"),
        ("synthetic", ["master_board=cyton"], "Leave it out"),
        ("playback_file", ["file=run.csv"], "needs the option master_board=cyton"),
        ("playback_file", ["file=run.csv", "master_board=streaming"], "the board that took the signal"),
        ("playback_file", ["file=run.csv", "master_board=cyten"], "master_board names no"),
        ("playback_file", ["file=run.csv", "master_board=cyton"], "run.csv: no such file"),
    ],
)
def test_a_wrong_board_or_option_is_refused_before_anything_opens(name, pairs, message):
    with pytest.raises(InputError, match=message) as caught:
        BrainFlowSource(name, parse_board_options(pairs), Clock())
    assert not isinstance(caught.value, SourceAbsent)


def test_the_synthetic_board_is_quiet_on_time_and_called_simulated(capfd):
    source = board("synthetic")
    start = time.perf_counter()
    info = source.open()
    assert (info.sfreq, info.n_channels, info.ch_names[:2]) == (250, 16, ("Fz", "C3"))
    assert info.simulated and info.names_are_defaults
    source._session.insert_marker(769)
    chunks = chunks_of(source, 25)
    source.close()
    source.close()
    times = joined(chunks, "times")
    assert start - 0.1 < times[0] < times[-1] < time.perf_counter() + 0.1
    assert (np.diff(times) > 0).all() and not joined(chunks, "n_lost").any()
    assert [marker.text for chunk in chunks for marker in chunk.markers] == ["769"]
    assert capfd.readouterr() == ("", "")


def test_a_board_in_use_is_busy_and_stays_with_its_user():
    first, second = board("synthetic"), board("synthetic")
    first.open()
    with pytest.raises(SourceAbsent, match="already using it"):
        second.open()
    gc.collect()
    assert chunks_of(first, 1)
    del first  # without `close`
    gc.collect()
    second.open()
    gc.collect()
    assert chunks_of(second, 1)
    second.close()


@pytest.mark.parametrize(("master", "step"), [("cyton", 1), ("cyton_daisy", 2), ("unicorn", 1)])
def test_playback_gives_the_files_samples_markers_and_losses_once(tmp_path, master, step):
    layout = find_board(master)
    eeg = np.random.default_rng(0).normal(0, 20, (len(layout.eeg_rows), 600)).round(6)
    numbers = np.delete(step * np.arange(640) % 256, np.s_[500:540])
    file = write_playback(tmp_path / "run.csv", master, eeg, numbers, [(0, 1), (520, 2.5)])
    source = board("playback_file", file=file, master_board=master)
    info = source.open()
    chunks = chunks_of(source)
    assert (info.sfreq, info.ch_names, info.simulated) == (layout.sfreq, layout.default_names, False)
    np.testing.assert_array_equal(joined(chunks, "samples"), eeg)
    assert joined(chunks, "n_lost").tolist() == [0] * 500 + [40] + [0] * 99
    times = joined(chunks, "times")
    np.testing.assert_allclose((times - times[0]) * info.sfreq, np.r_[:500, 540:640], atol=1e-3)
    assert [marker[:2] for chunk in chunks for marker in chunk.markers] == [("1", times[0]), ("2.5", times[520])]
    with pytest.raises(SourceEnded, match="has played all of"):
        source.open()


def test_a_file_that_would_play_nothing_is_refused(tmp_path, caplog):
    file = write_playback(tmp_path / "run.csv", "cyton", np.ones((8, 20)), rate=250)
    with pytest.raises(InputError, match="24 columns, but master_board=ganglion writes 15. That fits cyton, "):
        board("playback_file", file=file, master_board="ganglion")
    board("playback_file", file=file, master_board="cyton")
    assert not caplog.messages
    source = board("playback_file", file=file, master_board="cyton_wifi")
    assert source.open().sfreq == 250
    source.close()
    for text in ("", "%OpenBCI Raw EXG Data\n" + file.read_text(), file.read_text()[:-30]):
        (tmp_path / "bad.csv").write_text(text)
        with pytest.raises(InputError, match="cannot play .*bad.csv"):
            board("playback_file", file=tmp_path / "bad.csv", master_board="cyton")
    write_playback(file, "cyton", np.ones((8, 20)), rate=0.25)
    with pytest.raises(InputError, match="jump by 4 after line 1"):
        board("playback_file", file=file, master_board="cyton")


def test_a_physionet_run_is_decided_as_through_push(physionet, tmp_path, capsys):
    from bci_mtml import MultitaskDecoder
    from bci_mtml.datasets import Preparation, load_trials
    from bci_mtml.datasets.files.recordings import read_recording
    from bci_mtml.datasets.preparation import resampled

    names = ["FC3", "FC4", "C3", "Cz", "C4", "CP3", "CP4", "Pz"]
    settings = {"events": "T1=left T2=right", "channels": names, "preparation": Preparation(causal=True)}
    model = MultitaskDecoder().fit(load_trials(physionet / "S007/S007R08.edf", **settings))
    eeg = resampled(read_recording(physionet / "S007/S007R04.edf").get_data(names, stop=6400) * 1e6, 160, 250).round(6)
    model.save(tmp_path / "model")
    options = f"file={write_playback(tmp_path / 'run.csv', 'cyton', eeg)}", "master_board=cyton"
    words = ["--board", "playback_file", "--board-option", *options, "--stream-channels", ",".join(names)]
    assert main(["stream", str(tmp_path / "model"), *words, "--max-lag", "100"]) == 0  # it is played at once
    played = list(map(json.loads, capsys.readouterr().out.splitlines()))
    pushed = OnlineDecoder(model, ch_names=names, sfreq=250).push(eeg)
    assert {"left", "right"} <= {decision.label for decision in pushed}
    assert [line["label"] for line in played] == [decision.label for decision in pushed]
    found = [list(line["probabilities"].values()) for line in played]
    np.testing.assert_allclose(found, [decision.probabilities for decision in pushed])


class Cyton(threading.Thread):
    """Answers on a pseudo-terminal as the dongle does. Asked to stream, it sends the packets with these numbers."""

    def __init__(self, link, numbers=(), is_on=True):
        super().__init__()
        self.link = link
        self.numbers = numbers
        self.is_on = is_on
        self.commands = b""
        self.end, self.port = os.openpty()
        link.symlink_to(os.ttyname(self.port))
        self.start()

    def run(self):
        while self.link.exists():
            command = os.read(self.end, 1) if select.select([self.end], [], [], 0.01)[0] else b""
            self.commands += command
            if command in (b"v", b"d"):
                os.write(self.end, b"OpenBCI V3$$$" if self.is_on else b"Failure: Communications timeout$$$")
            if command == b"b":
                for number in self.numbers:
                    os.write(self.end, bytes([0xA0, number % 256, *(1000).to_bytes(3) * 8, *bytes(6), 0xC0]))

    def unplug(self):
        self.link.unlink()
        self.join()
        os.close(self.end)
        os.close(self.port)


@on_posix
@pytest.mark.slow
def test_a_cyton_may_be_absent_off_busy_and_unplugged(tmp_path):
    import psutil

    port = tmp_path / "ttyUSB0"
    source = board("cyton", serial_port=port)
    with pytest.raises(SourceAbsent, match="there is no port .*ttyUSB0. Plug in the dongle"):
        source.open()
    n_open = psutil.Process().num_fds()
    cyton = Cyton(port, [*range(240, 270), *range(280, 290)], is_on=False)
    try:
        with pytest.raises(SourceAbsent, match="switched on"):
            source.open()
        cyton.is_on = True
        source.open()
        with pytest.raises(SourceAbsent, match="is busy"):
            board("cyton", serial_port=port).open()
        chunks = chunks_of(source, 40)
    finally:
        cyton.unplug()
    np.testing.assert_allclose(joined(chunks, "samples"), 1000 * 0.02235, rtol=1e-3)
    assert joined(chunks, "n_lost").tolist() == [0] * 30 + [10] + [0] * 9
    with pytest.raises(SourceAbsent, match="was unplugged"):
        source.read()
    source.close()
    assert psutil.Process().num_fds() == n_open


def test_a_file_that_is_no_port_is_not_written_to(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not a serial port"):
        board("cyton", serial_port=notes).open()
    assert notes.read_text() == "mine"


def evened(arrivals, read_every=0.02):
    stamps = EvenStamps(125)
    reads = np.flatnonzero(np.diff(arrivals // read_every)) + 1
    return np.concatenate([stamps(part, np.zeros(len(part), int)) for part in np.split(arrivals, reads)])


@given(burst=st.integers(1, 75), speed=st.floats(0.99, 1.01), seed=st.integers(0, 9))
def test_bursts_jitter_and_drift_make_no_gap(burst, speed, seed):
    taken = np.arange(1, 50 * 75 // burst * burst + 1) / (125 * speed)
    jitter = np.random.default_rng(seed).uniform(0, 0.03, len(taken) // burst)
    times = evened(np.maximum.accumulate(np.repeat(taken[burst - 1 :: burst] + jitter, burst)))
    assert np.abs(times - taken).max() < 0.05
    assert (np.diff(times) > 0).all() and not GapFinder(125, 0.1)(times).any()


@pytest.mark.parametrize(("seconds", "latest"), [(2.048, 500), (0.5, 700)])
def test_a_loss_that_the_counter_misses_shows_as_a_jump(seconds, latest):
    taken = np.arange(1000) / 125 + seconds * (np.arange(1000) >= 500)
    times = evened(taken)
    (gap,) = np.flatnonzero(GapFinder(125, 0.1)(times))
    assert 500 <= gap <= latest
    np.testing.assert_allclose(times[gap:], taken[gap:])
