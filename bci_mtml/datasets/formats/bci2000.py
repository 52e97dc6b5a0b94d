"""BCI2000's .dat. MNE's public reader leaves out the channels' names and gains, and every state but StimulusCode."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

import numpy as np

from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array

if TYPE_CHECKING:
    import mne

_CUE_STATES = ("StimulusCode", "TargetCode")  # of the stimulus presentation and of the cursor task
_GAIN = re.compile(r"([-+\d.e]+)(V|mV|muV|uV|nV|)")
_VOLTS = {"V": 1, "mV": 1e-3, "muV": 1e-6, "uV": 1e-6, "nV": 1e-9, "": 1e-6}


def is_bci2000(path: Path) -> bool:
    """Many programs call their files .dat."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(10).startswith((b"BCI2000V=", b"HeaderLen="))
    return False


def open_bci2000(path: Path) -> "mne.io.BaseRaw":
    """In volts, with the first of the cues' states that is in use as its trigger channel."""
    import mne

    from bci_mtml.datasets.formats.repairs import truncated  # it loads MNE

    check_memory(12 * path.stat().st_size, f"{path}: its samples", "Split the recording.")
    with path.open("rb") as file:
        facts = {"DataFormat": "int16"} | dict(re.findall(r"(\w+) *= *(\S+)", file.readline().decode("latin-1")))
        file.seek(0)
        header = file.read(int(facts["HeaderLen"])).decode("latin-1")
        body = file.read()
    count = int(facts["SourceCh"])
    frame = np.dtype([("signal", facts["DataFormat"], (count,)), ("states", "u1", (int(facts["StatevectorLen"]),))])
    if len(body) % frame.itemsize:
        raise truncated(path, "it ends within a sample")
    if not (rate := re.search(r"\sSamplingRate= *([\d.e+]+)", header)):
        raise InputError(f"{path} states no SamplingRate. Export it as EDF or BrainVision.")
    frames = np.frombuffer(body, frame)
    data = frames["signal"].T.astype(float)
    offsets, gains = (_listed(header, name, count) for name in ("SourceChOffset", "SourceChGain"))
    data -= np.array(offsets or ["0"], float)[:, None]
    data *= np.array([_volts(gain, path) for gain in gains or ["1"]])[:, None]
    names = _listed(header, "ChannelNames", count)
    names += map(str, range(len(names) + 1, count + 1))
    cues = next(filter(np.any, (_state(header, name, frames["states"]) for name in _CUE_STATES)), np.zeros(len(frames)))
    info = mne.create_info([*names, "STI 014"], float(rate[1]), ["eeg"] * count + ["stim"])
    return mne.io.RawArray(np.vstack([data, cues]), info)


def _state(header: str, name: str, states: Array) -> Array:
    """Its line gives its length in bits, a first value, and the byte and the bit at which it starts."""
    found = re.search(rf"^{name} +(\d+) +\d+ +(\d+) +(\d+)", header, re.MULTILINE)
    length, byte, bit = map(int, found.groups()) if found else (0, 0, 0)
    bits = np.unpackbits(states[:, byte : byte + length // 8 + 2], axis=1, bitorder="little")[:, bit : bit + length]
    return bits @ 2 ** np.arange(bits.shape[1])


def _listed(header: str, name: str, most: int) -> list[str]:
    """A list starts with its length, or with its entries' labels in braces. Defaults and limits follow its values."""
    if not (found := re.search(rf"\s{name}= *(?:(\d+)|\{{(.*?)\}})(.*)", header)):
        return []
    length = int(found[1]) if found[1] else len(found[2].split())
    values = found[3].partition("//")[0].split()[: min(length, most)]
    return [] if "auto" in values else [unquote(value, "latin-1") for value in values]


def _volts(gain: str, path: Path) -> float:
    if not (found := _GAIN.fullmatch(gain)):
        raise InputError(f"{path}: its SourceChGain {gain!r} is no voltage. Export it as EDF or BrainVision.")
    return float(found[1]) * _VOLTS[found[2]]
