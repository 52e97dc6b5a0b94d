"""The one record that every EEG source is read into."""

from dataclasses import dataclass, replace

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.core.validation import Kind
from bci_mtml.data.preparation import Preparation

UNLABELLED = ""


def in_order(names: Array) -> list[str]:
    """The distinct names, in the order in which they first appear."""
    return list(dict.fromkeys(names.tolist()))


@dataclass(frozen=True, eq=False)
class Trials:
    """Trials of one or more subjects; each subject's are in recording order.

    `X` holds band-passed epochs (trials, channels, samples) or covariances (trials, channels, channels).
    `y`, `subject`, `session` and `run` are arrays of text, one entry a trial; `y` is `UNLABELLED` where
    the class is hidden. `preparation` is None when the source came already cut and filtered.
    """

    X: Array
    kind: Kind
    y: Array
    subject: Array
    session: Array
    run: Array
    source: str
    ch_names: tuple[str, ...] | None = None
    sfreq: float | None = None
    preparation: Preparation | None = None
    simulated: bool = False

    def __len__(self) -> int:
        return len(self.X)

    def select(self, index: Array) -> "Trials":
        """The trials at the given positions, or under the given mask."""
        columns = {name: getattr(self, name)[index] for name in ("X", "y", "subject", "session", "run")}
        return replace(self, **columns)

    def session_runs(self) -> Array:
        """A name for each trial's run that is unique within its subject."""
        return np.char.add(np.char.add(self.session, "/"), self.run)

    def without_labels(self) -> "Trials":
        return replace(self, y=np.full(len(self), UNLABELLED))
