"""The summary's picture of the person's spectrum in each class, and of the decoder's bands."""

from collections.abc import Sequence

import numpy as np

from bci_mtml.decoder.patterns import Patterns
from bci_mtml.online.decoding.decision import ScoredTrial
from bci_mtml.preprocessing.spectra import TrialSpectra, class_spectra
from bci_mtml.report.rhythm_figure import Size, rhythm_figure
from bci_mtml.report.rhythms import NO_BANDS, rhythms_of

_SIZE = Size(width=580, columns=1, spectra=120, bands=32)  # small, so that its lettering is large on the page
_STAND_IN = "* In place of C3, Cz or C4: the classes differ most here."


def spectra_picture(trials: Sequence[ScoredTrial], patterns: Patterns, subject: str, simulated: bool) -> bytes | None:
    """As SVG; None if no trial has a spectrum."""
    if not (kept := [(trial.spectra, trial.label) for trial in trials if trial.spectra and trial.label]):
        return None
    parts, labels = zip(*kept, strict=True)
    spectra = class_spectra(TrialSpectra.joined(parts), np.array(labels))
    notes = [_STAND_IN] * bool(spectra.stand_ins) + [NO_BANDS] * (not patterns.bands)
    return rhythm_figure([rhythms_of("", spectra, patterns, subject)], _SIZE, simulated, notes=notes).encode()
