"""GDF stores a missing sample as the lowest value of its range, which MNE reads as signal: -100 µV in Graz's files."""

import mne
import numpy as np

from bci_mtml.data.channels import is_eeg
from bci_mtml.datasets.epoching.stretches import fill_in, frozen_samples, spans
from bci_mtml.datasets.events import FILLED_IN

_EXTREMES = 2  # where the range was fitted to the data, so many samples may truly lie at its end


def fill_in_missing(raw: mne.io.BaseRaw) -> None:
    """Interpolate over them, and mark them. A long stretch on all channels, as between runs, stays frozen."""
    header = raw._raw_extras[0]  # MNE has no public way to the ranges
    sfreq = raw.info["sfreq"]
    if not (picks := [index for index, name in enumerate(raw.ch_names) if is_eeg(name)]):
        return
    frozen = frozen_samples(np.nan_to_num(raw.get_data(picks), copy=False), sfreq)
    for index in picks:
        low, high, step, unit = (header[key][index] for key in ("physical_min", "physical_max", "cal", "units"))
        stored = raw.get_data([index])[0]
        missing = stored <= (low + min(step, (high - low) / 2**8) / 2) * unit
        if missing.all() or missing.sum() <= (0 if np.isclose(low, -high, rtol=1e-3) else _EXTREMES):
            continue
        mended = stored.copy()
        fill_in(mended, missing)
        raw[index] = np.where(frozen, stored, mended)
        if len(found := spans(missing & ~frozen) / sfreq):
            names = [(raw.ch_names[index],)] * len(found)
            raw.annotations.append(found[:, 0] + raw.first_time, found[:, 1] - found[:, 0], FILLED_IN, names)
