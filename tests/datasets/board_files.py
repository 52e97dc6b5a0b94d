"""Small simulated recordings as BrainFlow, the OpenBCI GUI, OpenViBE and FieldTrip write them."""

import numpy as np
from scipy.io import savemat

from tests.datasets.eeg_files import planted

NAMES = ["FC3", "FC4", "C3", "Cz", "C4", "CP3", "CP4", "Pz"]
CUES, CODES, ROWS = np.array([2, 6, 10, 14]), [1, 2, 2, 1], [0, 2, 2, 0]
_SECONDS = 18
_GUI_HEADER = (
    "%OpenBCI Raw EXG Data\n%Number of channels = 8\n%Sample Rate = 250 Hz\n%Board = OpenBCI_GUI$BoardCytonSerial\n"
)
_OLD_GUI_HEADER = (
    "%OpenBCI Raw EEG Data\n%Number of channels = 8\n%Sample Rate = 250.0 Hz\n%First Column = SampleIndex\n"
)
_PINS = ["Not Used", *(f"Digital Channel {n} (D{pin})" for n, pin in enumerate((11, 12, 13, 17))), "Not Used", "Other"]


def signal(n_channels=8, sfreq=250, seed=0):
    """(channels, samples) in microvolts, and each sample's marker."""
    eeg, markers = planted(n_channels, sfreq, CUES, ROWS, _SECONDS, seed), np.zeros(_SECONDS * sfreq)
    markers[CUES * sfreq] = CODES
    return eeg, markers


def board_table(n_columns=24, n_channels=8, sfreq=250, first=1, counter=0, step=1, burst=1, seed=0):
    """(samples, columns) as BrainFlow has them, with the offsets of an amplifier that has no high-pass."""
    eeg, markers = signal(n_channels, sfreq, seed)
    table, count = np.zeros((len(markers), n_columns)), np.arange(len(markers))
    table[:, first : first + n_channels] = eeg.T + 9000 * np.arange(1, n_channels + 1)
    table[:, counter] = step * count % 256
    table[:, -2] = 1.7e9 + 1000 * seed + (count // burst + 1) * burst / sfreq
    table[:, -1] = markers
    return table


def write_brainflow(path, table=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, board_table() if table is None else table, "%.3f", "\t")
    return path


def write_openbci(path, table=None, version=6):
    """Version 4 is in marker mode, the only one in which it has markers."""
    table = board_table() if table is None else table
    if version == 4:
        rows = [
            f"{row[0]:.0f}, {', '.join(f'{value:.2f}' for value in row[1:9])}, {row[-1]:.0f}, "
            f"12:00:53.329, {1e3 * row[-2]:.0f}"
            for row in table
        ]
        head = _OLD_GUI_HEADER
    else:
        titles = ["Sample Index", *(f"EXG Channel {n}" for n in range(8)), *(f"Accel Channel {n}" for n in range(3))]
        titles += [*(_PINS if version == 6 else ["Other"] * 7), *(f"Analog Channel {n}" for n in range(3)), "Timestamp"]
        titles += ["Marker Channel" if version == 6 else "Other", "Timestamp (Formatted)"]
        rows = [", ".join(map(str, row)) + ", 2023-11-14 22:13:20.000" for row in table.round(3).tolist()]
        head = _GUI_HEADER + ", ".join(titles) + "\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(head + "\n".join(rows) + "\n")
    return path


def write_openvibe(path, names=NAMES, start=0.0, seed=0):
    """As OpenViBE does, it puts events on the first line of their buffer. Each cue comes with the trial's start."""
    eeg, _ = signal(len(names), 128, seed)
    events = [",,"] * eeg.shape[1]
    for cue, code in zip(CUES, CODES, strict=True):
        events[cue * 128 - 32] = f"768:{768 + code},{start + cue - 0.2}:{start + cue},0:0"
    rows = [
        f"{start + index / 128:.10f},{index // 32},{','.join(map(str, values))},{events[index]}"
        for index, values in enumerate(eeg.T.round(3).tolist())
    ]
    path.write_text("\n".join([f"Time:128Hz,Epoch,{','.join(names)},Event Id,Event Date,Event Duration", *rows, ""]))
    return path


def fieldtrip_struct(trials, times, labels=NAMES, **fields):
    cells = np.empty((2, 1, len(trials)), object)
    for index, (trial, time) in enumerate(zip(trials, times, strict=True)):
        cells[0, 0, index], cells[1, 0, index] = trial, time[None]
    return {"label": np.array(labels, object)[:, None], "trial": cells[0], "time": cells[1], **fields}


def write_fieldtrip(path, seed=0):
    """Continuous, with a trigger channel."""
    eeg, markers = signal(8, 128, seed)
    data = fieldtrip_struct([np.vstack([eeg, markers])], [np.arange(len(markers)) / 128], [*NAMES, "Trigger"])
    savemat(path, {"data": data | {"fsample": 128.0}})
    return path
