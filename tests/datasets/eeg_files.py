"""Small simulated recordings, written in the layouts of real formats, with a burst at a known time."""

import struct

import mne
import numpy as np
from scipy.io import savemat

CLASSES = ("left_hand", "right_hand", "feet", "tongue")
BURST = (1.0, 1.5)  # seconds after the cue
BURST_MICROVOLTS = 40
IV_IIA_GDF_NAMES = [
    *("EEG-Fz", "EEG-0", "EEG-1", "EEG-2", "EEG-3", "EEG-4", "EEG-5", "EEG-C3", "EEG-6", "EEG-Cz", "EEG-7"),
    *("EEG-C4", "EEG-8", "EEG-9", "EEG-10", "EEG-11", "EEG-12", "EEG-13", "EEG-14", "EEG-Pz", "EEG-15"),
    *("EEG-16", "EOG-left", "EOG-central", "EOG-right"),
]
III_IIIA_GDF_NAMES = [f"#{number:3d}" for number in range(1, 61)]


def planted(n_channels, sfreq, cues, rows, seconds, seed=0):
    """Noise in microvolts, with a 16 Hz burst after each cue on the given channel."""
    times = np.arange(round(seconds * sfreq)) / sfreq
    data = np.random.default_rng(seed).normal(0, 1, (n_channels, len(times)))
    for cue, row in zip(cues, rows, strict=True):
        during = (times >= cue + BURST[0]) & (times < cue + BURST[1])
        data[row, during] += BURST_MICROVOLTS * np.sin(2 * np.pi * 16 * (times[during] - cue))
    return data


def assert_bursts(trials, rows):
    """Each trial has its burst on the right channel, at the right time, and in microvolts."""
    power = trials.X**2
    assert power.sum(axis=2).argmax(axis=1).tolist() == list(rows)
    power = power[np.arange(len(trials)), list(rows)]
    times = trials.preparation.window[0] + np.arange(power.shape[1]) / trials.sfreq
    np.testing.assert_allclose(power @ times / power.sum(axis=1), np.mean(BURST), atol=0.01)
    np.testing.assert_allclose(np.abs(trials.X).max(axis=(1, 2)), BURST_MICROVOLTS, rtol=0.25)


def small_raw(ch_names=("C3", "Cz", "C4"), sfreq=128, events=("T1", "T2", "T2", "T1"), seed=0):
    """A cue every 4 s from 2 s on; the burst is on the first channel after T1, else on the third."""
    cues = 2 + 4 * np.arange(len(events))
    rows = [0 if event == "T1" else 2 for event in events]
    data = planted(len(ch_names), sfreq, cues, rows, cues[-1] + 4, seed)
    raw = mne.io.RawArray(data * 1e-6, mne.create_info(list(ch_names), sfreq, "eeg"), verbose="error")
    return raw.set_annotations(mne.Annotations(cues, 0, events))


SMALL_ROWS = [0, 2, 2, 0]


def save(raw, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".fif":
        raw.save(path, fmt="double", overwrite=True, verbose="error")
    else:
        mne.export.export_raw(path, raw, overwrite=True, verbose="error")
    return path


def write_gdf(path, microvolts, ch_names, events, sfreq=250, unit=b"uV"):
    """GDF 1.25 with 16-bit samples. `events` are pairs of a time in seconds and a code."""
    n_channels, n_samples = microvolts.shape

    def each(code, value):
        return struct.pack("<" + code * n_channels, *[value] * n_channels)

    header = b"GDF 1.25" + b"X X".ljust(160) + b"2004010112000000"
    header += struct.pack("<q44xqIII", 256 * (n_channels + 1), n_samples // sfreq, 1, 1, n_channels)
    header += b"".join(name.encode().ljust(16) for name in ch_names) + b" " * 80 * n_channels
    header += unit.ljust(8) * n_channels + each("d", -100) + each("d", 100)
    header += each("q", -32000) + each("q", 32000) + b" " * 80 * n_channels
    header += each("i", sfreq) + each("i", 3) + bytes(32 * n_channels)
    records = np.round(microvolts * 320).astype("<i2").reshape(n_channels, -1, sfreq).transpose(1, 0, 2)
    times, codes = np.array(sorted(events)).T
    table = struct.pack("<BHxI", 1, sfreq, len(codes))
    table += np.round(times * sfreq + 1).astype("<u4").tobytes() + codes.astype("<u2").tobytes()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header + records.tobytes() + table)
    return path


def write_competition_gdf(path, ch_names, labels, *, lead, hidden=(), rejected=(), new_runs=(), unit=b"uV"):
    """Trials of classes 1-4 whose cue comes `lead` s after their start; class k bursts on channel k - 1."""
    starts = 1 + (lead + 4) * np.arange(len(labels))
    events = [(start, 768) for start in starts] + [(start + 1, 785) for start in starts]
    events += [(starts[trial] + lead, 783 if trial in hidden else 768 + k) for trial, k in enumerate(labels)]
    events += [(starts[trial], 1023) for trial in rejected]
    events += [(starts[trial] - 0.5, 32766) for trial in new_runs]
    data = planted(len(ch_names), 250, starts + lead, np.array(labels) - 1, starts[-1] + lead + 5)
    return write_gdf(path, data, ch_names, events, unit=unit)


def write_bnci(path, runs, rejected=(), lead=2, n_channels=25):
    """BNCI's layout of IV-2a: a cell of runs, the first without trials. Trials start `lead` s before the cue."""
    cells = []
    for labels in [[], *runs]:
        starts = 1 + (lead + 5) * np.arange(len(labels))
        cells.append(
            {
                "X": planted(
                    n_channels, 250, starts + lead, np.array(labels) - 1, 2 + (lead + 5) * len(labels), len(cells)
                ).T,
                "trial": (starts * 250 + 1).astype("int32")[:, None],
                "y": np.array(labels, dtype="uint8")[:, None],
                "fs": 250.0,
                "classes": np.array(["left hand", "right hand", "feet", "tongue"], dtype=object),
                "artifacts": np.isin(np.arange(len(labels)), rejected).astype("uint8")[:, None],
                "gender": "female",
                "age": 22,
            }
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, {"data": np.array(cells, dtype=object)})


def small_signals(**options):
    """`small_raw`'s channels by name, in microvolts."""
    raw = small_raw(**options)
    return dict(zip(raw.ch_names, raw.get_data() * 1e6, strict=True))


def pulses(codes=(1, 2, 2, 1), sfreq=128, idle=0, seconds=0.1):
    """A trigger channel for `small_raw`'s cues."""
    levels = np.full(18 * sfreq, float(idle))
    for cue, code in zip(range(2, 15, 4), codes, strict=True):
        levels[cue * sfreq : round((cue + seconds) * sfreq)] = code
    return levels


def write_edf(path, signals, notes=(), starts=None):
    """EDF+ or BDF+ of 18 records of 1 s. `notes` are (time, bytes). With each record's start, it is discontinuous."""
    kind, width = path.suffix[1:].upper(), 3 if path.suffix == ".bdf" else 2
    times, top = np.arange(18) if starts is None else np.asarray(starts), 2 ** (8 * width - 1) - 1
    steps = {
        label: 0.01 if np.abs(values).max() < 100 and (values % 1).any() else 1 for label, values in signals.items()
    }
    sizes = [len(values) // 18 for values in signals.values()] + [60]
    limits = [f"{top * step:.2f}".removesuffix(".00")[:7] for step in [*steps.values(), 1]]

    def fields(length, *values):
        return b"".join(str(value).encode().ljust(length) for value in values)

    count = len(sizes)
    header = (b"\xffBIOSEMI" if width == 3 else fields(8, 0)) + fields(80, "X X X X", "Startdate X X X X")
    header += fields(8, "01.01.20", "12.00.00", 256 * (count + 1)) + fields(
        44, f"{kind}+{'C' if starts is None else 'D'}"
    )
    header += (
        fields(8, 18, 1) + fields(4, count) + fields(16, *signals, f"{kind} Annotations") + fields(80, *[""] * count)
    )
    header += fields(8, *["uV"] * count, *(f"-{limit}" for limit in limits), *limits, *[-top] * count, *[top] * count)
    header += fields(80, *[""] * count) + fields(8, *sizes) + fields(32, *[""] * count)
    records = []
    for index, (start, following) in enumerate(zip(times, [*times[1:], np.inf], strict=True)):
        for label, values in signals.items():
            digits = np.round(np.split(values, 18)[index] / steps[label]).astype("<i4")
            records.append(digits.view("u1").reshape(-1, 4)[:, :width].tobytes())
        inside = [(start, b""), *(note for note in notes if start <= note[0] < following)]
        records.append(b"".join(b"+%g\x14%s\x14\0" % note for note in inside).ljust(60 * width, b"\0"))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header + b"".join(records))
    return path


def write_xdf(path, *streams):
    """Each stream is a dict of `name`, `kind`, `rate`, `stamps`, `samples` and, optionally, `labels` and `unit`."""

    def chunk(tag, content):
        return struct.pack("<BIH", 4, len(content) + 2, tag) + content

    content = b"XDF:" + chunk(1, b"<info><version>1.0</version></info>")
    for number, stream in enumerate(streams, 1):
        is_text, unit = isinstance(stream["samples"][0][0], str), stream.get("unit", "microvolts")
        channels = "".join(
            f"<channel><label>{label}</label><unit>{unit}</unit></channel>" for label in stream.get("labels", ())
        )
        facts = {"name": stream["name"], "type": stream["kind"], "nominal_srate": stream["rate"]}
        facts |= {"channel_count": len(stream["samples"][0]), "channel_format": "string" if is_text else "double64"}
        facts["desc"] = f"<channels>{channels}</channels>"
        xml = "".join(f"<{key}>{value}</{key}>" for key, value in facts.items())
        rows = []
        for stamp, sample in zip(stream["stamps"], stream["samples"], strict=True):
            values = [
                bytes([1, len(cell.encode())]) + cell.encode() if is_text else struct.pack("<d", cell)
                for cell in sample
            ]
            rows.append(struct.pack("<Bd", 8, stamp) + b"".join(values))
        content += chunk(2, struct.pack("<I", number) + f"<info>{xml}</info>".encode())
        content += chunk(3, struct.pack("<IBI", number, 4, len(rows)) + b"".join(rows))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path
