"""Telling that a recording was cut short. MNE would read what is left of it, with a warning at most."""

import re
from pathlib import Path

from bci_mtml.core.errors import InputError

_BYTES_PER_SAMPLE = {".edf": 2, ".bdf": 3}
_TRUNCATION_WARNING = re.compile(r"Invalid tag with only|Omitted \d+ annotation.*outside data range")


def truncated(path: Path, evidence: str) -> InputError:
    return InputError(f"{path} is truncated: {evidence}. Copy, export or download it again.")


def check_size(path: Path) -> None:
    """Refuse an empty file, and an EDF or BDF file that is shorter than its header says."""
    size = path.stat().st_size
    if path.is_file() and not size:
        raise truncated(path, "it is empty")
    if width := _BYTES_PER_SAMPLE.get(path.suffix.lower()):
        try:
            with path.open("rb") as file:
                header = file.read(256).replace(b"\0", b" ")
                header_bytes, n_records, n_signals = (
                    int(header[184:192]),
                    int(header[236:244]),
                    int(header[252:]),
                )
                file.seek(256 + 216 * n_signals)
                record = sum(int(file.read(8).strip(b"\0")) for _ in range(n_signals))
        except (ValueError, OSError):
            return  # MNE's reader says what is wrong with the header
        # A recorder that was never stopped leaves the count at -1, and its file is read to the end.
        if size < (expected := header_bytes + n_records * record * width):
            raise truncated(path, f"it has {size} bytes, and its header promises {expected}")


def check_reading(path: Path, n_samples: int, warnings: list[str]) -> None:
    """Refuse a FIF or BrainVision recording whose reading showed that its end is missing."""
    if path.suffix.lower() == ".vhdr":
        promised = re.search(rb"(?im)^DataPoints=(\d+)", path.read_bytes())
        if promised and n_samples < int(promised[1]):
            raise truncated(path, f"its data file has {n_samples} of {int(promised[1])} samples")
    if path.name.lower().endswith((".vhdr", ".fif", ".fif.gz")):
        for warning in filter(_TRUNCATION_WARNING.search, warnings):
            late_events = warning.startswith("Omitted")
            raise truncated(path, "it has events after its last sample" if late_events else "it ends abruptly")
