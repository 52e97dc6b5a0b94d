"""What the page shows of the head: where the electrodes lie, their traces, and the person's scalp maps."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.data.channels import channel_key, is_eeg
from bci_mtml.data.preparation import CausalFilter, Preparation
from bci_mtml.decoder.patterns import Patterns
from bci_mtml.report.drawing import rendered
from bci_mtml.report.patterns import pattern_figures
from bci_mtml.report.topography import electrode_places

_BAND, _DRAWN_RATE = (1.0, 40.0), 125  # Hz
_MOST_MICROVOLTS = 1e7
_MOST_CHUNKS = 200


class Traces:
    """The EEG channels of a stream, filtered and thinned for the eye."""

    def __init__(self, ch_names: Sequence[str], sfreq: float) -> None:
        self._picks = [index for index, name in enumerate(ch_names) if is_eeg(name)]
        self.channels: list[dict[str, Any]] = []
        for name in (ch_names[index] for index in self._picks):
            short, place = electrode_places().get(channel_key(name), (name, None))
            self.channels.append({"name": name, "key": channel_key(name), "short": short or "?", "place": place})
        self._every, self._seen = max(1, int(sfreq // _DRAWN_RATE)), 0
        self.rate = sfreq / self._every
        self._filter = CausalFilter(Preparation(band=(_BAND[0], min(_BAND[1], 0.45 * sfreq))).sections(sfreq))
        self._chunks: deque[Array] = deque(maxlen=_MOST_CHUNKS)

    def push(self, microvolts: Array) -> None:
        self._chunks.append(microvolts[self._picks])

    def take(self) -> list[list[float]]:
        """Each channel's samples since the last call."""
        if not self._chunks or not self._picks:
            return []
        samples = np.nan_to_num(np.concatenate(self._chunks, axis=1)).clip(-_MOST_MICROVOLTS, _MOST_MICROVOLTS)
        self._chunks.clear()
        first, self._seen = -self._seen % self._every, self._seen + samples.shape[1]
        return self._filter(samples)[:, first :: self._every].round(1).tolist()


def scalp_maps(
    patterns: Patterns, subject: str, classes: Sequence[str], baseline: Sequence[str], simulated: bool
) -> bytes:
    """A PNG of the person's power during each of `classes`, against its mean during those of `baseline`."""
    personal = dict(zip(patterns.classes, patterns.personal[patterns.subjects.index(subject)], strict=True))
    changes = np.array([personal[name] for name in classes]) - np.mean([personal[name] for name in baseline], axis=0)
    titles = [name.replace("_", " ").capitalize() for name in classes]
    alone = replace(patterns, classes=titles, shared=changes, subjects=[], personal=np.empty(0))
    figure = pattern_figures(alone, simulated=simulated)["shared-patterns"]
    figure.set_size_inches(1.2 + 1.45 * len(classes), 2.4)  # small, so that its lettering is large on the page
    return rendered(figure, "png", dpi=240)
