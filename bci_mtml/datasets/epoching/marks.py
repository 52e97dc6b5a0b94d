"""What a recording's annotations say about its samples."""

from collections.abc import Callable, Mapping

import mne
import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.datasets.events import FILLED_IN, GDF_REJECTED_TRIAL, PAUSE, cue_classes, is_artefact, is_join

_HALFWAY = 0.2  # EEGLAB puts a join between two samples, and it belongs to the later


class Marks:
    """`starts` has each annotation's sample, and `rejected` that of each rejected cue. The others are (spans, 2).

    An annotation that is a cue, or that concerns only channels outside `picks`, marks nothing.
    """

    def __init__(self, raw: mne.io.BaseRaw, events: Mapping[str, str] | None, picks: list[int]) -> None:
        annotations = raw.annotations
        rate = raw.info["sfreq"]
        descriptions = annotations.description.tolist()
        picked = {raw.ch_names[index] for index in picks}
        classes = cue_classes(descriptions, events)
        applies = np.array([not names or not picked.isdisjoint(names) for names in annotations.ch_names], bool)
        applies &= np.array([text not in classes for text in descriptions], bool)
        exact = (annotations.onset - raw.first_time) * rate
        self.starts = np.round(exact)
        stops = self.starts + np.round(annotations.duration * rate)

        def where(is_meant: Callable[[str], bool], starts: Array = self.starts, stops: Array = stops) -> Array:
            return np.column_stack([starts, stops])[applies & np.array(list(map(is_meant, descriptions)), bool)]

        self.joins = where(is_join, *[np.round(exact + _HALFWAY)] * 2)
        self.pauses = where(lambda text: text == PAUSE)
        self.filled_in = where(lambda text: text == FILLED_IN)
        self.artefacts = where(is_artefact)
        classes |= cue_classes(descriptions, None)
        cues = self.starts[[text in classes and text != GDF_REJECTED_TRIAL for text in descriptions]]
        # GDF's mark stands at the trial's start, before its cue.
        following = np.searchsorted(cues, self.starts[[text == GDF_REJECTED_TRIAL for text in descriptions]])
        self.rejected = cues[following[following < len(cues)]]
